"""The files of the Active Observing code."""

import json
import pickle
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxrl_suite import import_run, torch_io
from jaxrl_suite.api.plan_models import open_subject
from jaxrl_suite.ensemble.network import Network
from jaxrl_suite.ensemble.synthetic import task_scales
from jaxrl_suite.envs.control import TASKS
from jaxrl_suite.interop.active_observing import model_files
from tests.support.helpers import TOY, call, contents, reference_cases, slow_but_the_first
from tests.support.samples import sample

NAME = (
    "pe_oderl-acrobot_ts-grid-uniform-0.2_7_train-with-expert-trajectories-True_"
    "observation-noise-1e-05_friction-True_model-2-4-log-var-True_training_for_epochs-50_samples_used-64.pt"
)


@pytest.fixture(scope="module")
def state():
    network, scales = Network(True, "tanh", True, True), task_scales(TASKS["oderl-acrobot"])
    weights = network.init(jax.random.key(0), scales, 2, [4] * 3, "xavier")
    return model_files.to_state_dict(weights, network)


def write(state, name=NAME):
    Path(name).write_bytes(torch_io.dumps(state))
    return name


@pytest.mark.reference
@pytest.mark.parametrize(
    "case", slow_but_the_first(reference_cases("ensemble.json", "models")), ids=lambda x: x["env"]
)
def test_a_published_file_imports_scores_as_published_and_exports_unchanged(case, capfd):
    [file] = sample(f"ensemble/{case['file']}")
    assert call(capfd, "import", file, "--out", "run")[0] == 0
    [member] = json.loads(call(capfd, "eval", "run", "--json")[1])["members"]
    [quality] = reference_cases("ensemble.json", "quality")
    theirs = quality[f"{case['env']}/{case['model']}/true"]
    # About four standard errors of the difference between two samples of 40,000 rows. The full
    # MSE has a long tail.
    assert member["mse_short"] == pytest.approx(theirs["mse_short"], rel=0.06)
    assert member["mse"] == pytest.approx(theirs["mse"], rel=0.25)
    assert member["nll_short"] == pytest.approx(theirs["nll_short"], abs=0.15)
    assert member["score"] == member["nll"] == pytest.approx(theirs["nll"], abs=0.2)

    assert call(capfd, "export", "run", "--to", "original", "--out", "out/")[0] == 0
    before, after = torch_io.load(file), torch_io.load(Path("out", file.name))
    assert list(after) == list(before)
    for key, tensor in before.items():
        np.testing.assert_array_equal(after[key], tensor, strict=True)


def test_the_name_supplies_the_config_and_comes_back(state):
    run = import_run(write(state), "run")
    config, [member] = run.config, run.members
    assert (member.status, member.seed, member.steps) == ("imported", None, 0)
    assert (config["env"], config["time_grid"], config["dt"]) == ("oderl-acrobot", "uniform", 0.2)
    assert config["env_params"] == {"observation_noise": 1e-5, "friction": True}
    assert (config["substeps"], config["max_samples"]) == (False, 64)
    exported = run.export("out/", to="original")
    assert exported.name == NAME
    for source in (run, NAME, exported):
        assert open_subject(source, 0, "best", {}).published_threshold == 0.27656594


def test_weights_start_a_run_only_as_the_function_that_they_were(state, capfd):
    import_run(write(state), "run")
    options = "init_from=run ensemble_size=2 widths=4,4,4"
    code, _, err = call(capfd, "train", "ensemble/acrobot", *options.split())
    assert code == 2
    assert "activation=silu would change what the weights" in err


def test_a_renamed_file_is_known_by_its_tensors(state, capfd):
    config = import_run(write(state, "model.pt"), "run").config
    assert (config["env"], config["model"], config["widths"]) == ("oderl-acrobot", "pe", [4] * 3)
    assert "dt and the noise are the defaults" in capfd.readouterr().err


def test_nothing_is_overwritten_and_an_import_is_not_restored(state, capfd):
    import_run(write(state), "run")
    before = contents(".")
    for command, cause in (
        (["import", NAME, "--out", "run"], "holds a run already"),
        (["import", NAME, "--out", "."], "is not a run"),
        (["export", "run", "--to", "original", "--out", "."], "--overwrite"),
        (["export", "run", "--to", "original", "--out", f"{NAME}/x.pt"], "Cannot write"),
        (["train", "run"], "init_from="),
    ):
        code, _, err = call(capfd, *command)
        assert (code, contents(".")) == (2, before)
        assert cause in err
    assert call(capfd, "export", "run", "--to", "original", "--out", NAME, "--overwrite")[0] == 0


def test_only_an_ensemble_exports_or_plans(capfd):
    call(capfd, "train", TOY, "--out", "run")
    for command, cause in {
        "export run --to onnx --out x.onnx --trust-code": "trains no policy",
        "export run --to original --out x.pt --trust-code": "runs of ensemble, evolution, ppo",
        "plan run --policy random": "holds no dynamics model",
        "eval run --data x.csv --trust-code": "holds no dynamics model",
    }.items():
        code, _, err = call(capfd, *command.split())
        assert code == 2
        assert cause in err


def without(state, prefix):
    return {key: value for key, value in state.items() if not key.startswith(prefix)}


BAD_FILES = {
    "cut short": lambda state: torch_io.dumps(state)[:3000],
    "not a torch file": lambda state: pickle.dumps(state),
    "has no tensor models.0.stack.0.weight": lambda state: torch_io.dumps({"w": state["dt"]}),
    "Give an ensemble's state dict": lambda state: torch_io.dumps([1, 2]),
    "has no tensor models.1": lambda state: torch_io.dumps(without(state, "models.1")),
    "holds extra": lambda state: torch_io.dumps(state | {"extra": state["dt"]}),
    "shape [5, 4], but its config needs [4, 4]": lambda state: torch_io.dumps(
        state | {"models.1.stack.2.weight": np.ones((5, 4), np.float32)}
    ),
    "NaN or infinity in min_logvar": lambda state: torch_io.dumps(
        state | {"min_logvar": state["min_logvar"] * np.nan}
    ),
    "above 0": lambda state: torch_io.dumps(state | {"dt": np.zeros((), np.float32)}),
    "its note": lambda state: torch_io.dumps(state, note="[]"),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_exits_2_and_names_the_cause(cause, state, capfd):
    Path(NAME).write_bytes(BAD_FILES[cause](state))
    code, _, err = call(capfd, "import", NAME, "--out", "run")
    assert (code, len(err.splitlines())) == (2, 1)
    assert cause in err
    assert not Path("run").exists()
