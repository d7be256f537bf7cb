"""The examples of docs/logging.md run, and do what the page says."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest

from jaxrl_suite import Logger
from tests.support.helpers import ROOT
from tests.support.sinks import offline_wandb, tensorboard_events  # noqa: F401

PAGE = (ROOT / "docs/logging.md").read_text()


@pytest.fixture
def names():
    names = {}
    for block in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(block, names)
    return names


def test_the_loop_resumes(capsys, names):
    with Path("logs/run_0/progress.csv").open() as file:
        steps = [int(row["Diagnostics/CumSteps"]) for row in csv.DictReader(file)]
    assert steps == list(range(1024, 7 * 1024, 1024))
    events = tensorboard_events("logs/run_0/tensorboard").Scalars("GameScoreNormalized")
    assert [event.step for event in events] == steps
    assert np.load("logs/run_0/itr_11/weights.npy").tolist() == [12] * 3
    assert names["log"].summary["GameScoreNormalizedBest"] == pytest.approx(9.2 / 35.3)
    assert capsys.readouterr().out.endswith("[0.  0.5]\n")


def test_the_table_of_recipes(names):
    table = PAGE.partition("### Recipes")[2].strip().partition("\n\n")[0]
    recipes = [line.split(" | ")[1].strip("`") for line in table.splitlines()[2:]]
    episode = {"Return": 2, "ObsMap": np.eye(2), "env_infos": [{"gap": 1, "total_steps": 5}]}
    names |= {"episodes": [episode], "cov": 4 * np.eye(2), "i": 9, "batch": 10, "train_size": 30}
    names |= {"final_obs": np.arange(18).reshape(2, 9), "done": np.array([False, True])}
    names |= dict.fromkeys(("losses", "mu", "returns", "log_std", "shaped"), np.array([0.0, 1.0]))
    rows = []
    for number, recipe in enumerate(recipes):
        with Logger("table", run_id=number, log_to=()) as log:
            exec(recipe, names | {"log": log})
            rows.append(log.dump())

    assert "ObsMapMax" in rows[1]
    assert "ObsMapMax" not in rows[2]
    assert "info_final_total_stepsMax" not in rows[3]
    wanted = {"info_final_gapMax": 1, "lossAverage": 0.5, "PlayerReturnAverage": 2, "Epochs": 3}
    wanted |= {"AgentCovAverage": 2, "AverageReturn": 0.5, "agent/std0": 1, "val_lossMax": 1}
    wanted |= {"final_obj_position_xMin": 17, "ShapingShapedRewardStd": 0.5}
    assert wanted.items() <= {item for row in rows for item in row.items()}
    assert {path.parent.name for path in Path("table").rglob("weights.npy")} == {"itr_9", "params"}
