"""The presets reach their stated errors on a new seed, and the published pendulum swings up."""

import os
import secrets
import statistics

import pytest

from jaxrl_suite.run.presets import presets
from tests.support.helpers import run_command
from tests.support.samples import sample

# The published weights' mse_short. For the pendulum the noise alone is 1e-4.
TARGETS = {"pendulum": 1.5e-4, "cartpole": 0.00199, "acrobot": 0.0256, "cancer": 567}


def test_every_preset_of_a_task_has_a_target():
    names = {name.removeprefix("ensemble/") for name in presets() if name.startswith("ensemble/")}
    assert names == {*TARGETS, "logs", "pendulum-gpu", "pets-pendulum"}


@pytest.mark.presets
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("task", TARGETS)
def test_one_euler_step_is_learned_better_than_by_the_published_weights(task):
    seed = os.environ.get("JAXRL_FIRST_SEED", secrets.randbelow(10**6))
    run = run_command("train", f"ensemble/{task}", "substeps=false", "--seed", seed)
    [member] = run_command("eval", run["run_dir"])["members"]
    print(f"JAXRL_FIRST_SEED={seed}: {run['train_seconds']:.0f} + {run['compile_seconds']:.0f} s")
    print(member)
    assert member["mse_short"] < TARGETS[task]


@pytest.mark.presets
@pytest.mark.timeout(1800)
def test_planning_online_swings_the_pendulum_up_within_3000_steps():
    seed = os.environ.get("JAXRL_FIRST_SEED", secrets.randbelow(10**6))
    run = run_command("train", "ensemble/pets-pendulum", "--seeds", 4, "--seed", seed)
    scores = [member["score"] for member in run["members"]]
    print(f"JAXRL_FIRST_SEED={seed}: {scores}")
    assert (run["unit"], run["score_name"]) == ("steps", "Eval/ReturnAverage")
    assert all(member["steps"] <= 3000 for member in run["members"])
    assert statistics.median(scores) >= -200


@pytest.mark.presets
@pytest.mark.timeout(1800)
def test_the_published_pendulum_swings_up():
    [file] = sample("ensemble/pe_oderl-pendulum*")
    result = run_command("plan", file, "--policy", "continuous_planning")
    print(result)
    assert result["reward"] > -2.8
