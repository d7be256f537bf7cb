"""The presets reach their stated costs on new seeds, in environments that they have not seen."""

import os
import secrets
import statistics

import pytest

from jaxrl_suite.run.presets import presets
from tests.support.helpers import run_command

# For the quadrotor, what all-zero weights cost on the same seeds.
TARGETS = {"biped": 0.08, "minitaur": 0.15, "cartpole": 0.05, "quadrotor": 0.279}


def test_every_preset_that_suits_a_cpu_has_a_target():
    names = {name.removeprefix("evolution/") for name in presets() if name.startswith("evolution/")}
    assert names == {*TARGETS, "quadrotor-published", "quadrotor-gpu"}


@pytest.mark.presets
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("task", TARGETS)
def test_the_median_seed_reaches_the_target(task):
    seed = os.environ.get("JAXRL_FIRST_SEED", secrets.randbelow(10**6))
    run = run_command("train", f"evolution/{task}", "--seeds", 8, "--seed", seed)
    unseen = ("--seed", 580, "--episodes", 500)
    scores = [m["score"] for m in run_command("eval", run["run_dir"], *unseen)["members"]]
    print(f"JAXRL_FIRST_SEED={seed}: {run['train_seconds']:.0f} + {run['compile_seconds']:.0f} s")
    print("training", sorted(member["score"] for member in run["members"]))
    print("unseen", sorted(scores))
    assert statistics.median(scores) < TARGETS[task]


@pytest.mark.presets
@pytest.mark.timeout(3600)
def test_cartpole_learns_in_gymnasium_and_its_certificate_covers_the_held_out_cost():
    seed = os.environ.get("JAXRL_FIRST_SEED", secrets.randbelow(10**6))
    run = run_command("train", "evolution/cartpole", "env=gymnasium:CartPole-v1", "--seed", seed)
    [unseen] = run_command("eval", run["run_dir"])["members"]
    found = run_command("certify", run["run_dir"], "--policies", 10, "--environments", 200)
    print(f"JAXRL_FIRST_SEED={seed}: {run['train_seconds']:.0f} + {run['compile_seconds']:.0f} s")
    print(f"unseen {unseen['score']}, test cost {found['test_cost']}, bound {found['bound']}")
    assert unseen["score"] < TARGETS["cartpole"]
    assert found["test_cost"] <= found["bound"] < 0.2
