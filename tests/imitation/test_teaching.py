"""From nothing to a table of variants."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxrl_suite import load_run
from jaxrl_suite.imitation.config import ImitationConfig
from jaxrl_suite.imitation.trainer import Imitation
from tests.support.helpers import call, contents

TINY = (
    "teachers.games=Breakout teachers.total_steps=1 teachers.episodes=3 total_steps=10 "
    "eval_n_traj=2 test_n_traj=3 variants=TestAll batch_size=4 teachers.num_envs=256"
)


@pytest.mark.slow
def test_teachers_are_trained_once_and_move_with_their_run(capfd):
    code, out, err = call(
        capfd, "train", "imitation/quick", *TINY.split(), "--out", "first", "--stop-after", 0
    )
    assert code == 0, err
    teacher = load_run("first/teachers/Breakout")
    assert teacher.members[0].status == "finished"
    assert (teacher.config["num_envs"], teacher.config["rollout_steps"]) == (256, 32)
    shutil.move("first", "second")
    before = contents("second/teachers")

    code, out, err = call(capfd, "train", "second")
    assert code == 0, err
    assert contents("second/teachers") == before
    run = load_run("second")
    assert run.config["demos"] == [str(Path("second/teachers/Breakout.npz").resolve())]
    results = run.members[0].results
    assert list(results) == ["Test/Breakout/Demo", "Test/Breakout/TestAll"]
    row = ["Breakout", *(f"{value:.2f}" for value in results.values())]
    assert row in [line.split() for line in out.splitlines()]
    assert np.isfinite(run.progress()["ScoreBreakoutMax"]).all()

    def first_frame(variant):
        config = ImitationConfig(aug_mode=None, net_width_mul=1, variants=[variant])
        trainer = Imitation.reopen(config, record["parts"][0]["description"])
        return next(trainer.frames({}, trainer.agent.init(jax.random.key(0), None), 0))

    record = json.loads(Path("second/run.json").read_text())
    assert not np.array_equal(first_frame("Demo"), first_frame("TestShape"))
