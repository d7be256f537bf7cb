"""The presets reach their stated scores on new seeds, and the suite's baselines are right."""

import os
import secrets

import pytest
from scipy import stats

from jaxrl_suite.envs.suite import SUITE
from jaxrl_suite.imitation.eval_envs import EvalEnv
from jaxrl_suite.run.presets import presets
from tests.support.helpers import run_command


def cloned(preset, *args):
    seed = os.environ.get("JAXRL_FIRST_SEED", secrets.randbelow(10**6))
    [member] = run_command("train", preset, *args, "--seed", seed, f"teachers.seed={seed}")[
        "members"
    ]
    print(f"JAXRL_FIRST_SEED={seed}", member["score"], member["results"])
    return member


def test_every_preset_that_has_data_has_a_target():
    names = {name.removeprefix("imitation/") for name in presets() if name.startswith("imitation/")}
    assert names == {"quick", "minatar", "recorded", "magical", "minatar-gpu"}


@pytest.mark.presets
def test_quick():
    assert cloned("imitation/quick")["score"] > 0.2


@pytest.mark.presets
@pytest.mark.timeout(3600)
def test_minatar_reaches_half_of_three_teachers():
    results = cloned("imitation/minatar")["results"]
    assert sum(score >= 0.5 for name, score in results.items() if name.endswith("/Demo")) >= 3


@pytest.mark.presets
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("task", ["cartpole", "pendulum"])
def test_recorded(task):
    run_command("record", run_command("train", f"ppo/{task}")["run_dir"], "--out", "demos.npz")
    assert cloned("imitation/recorded", "demos=demos.npz")["score"] > 0.8


@pytest.mark.presets
@pytest.mark.parametrize("name", SUITE)
def test_the_returns_of_random_actions(name):
    returns = EvalEnv({"env": name}).random_returns()
    assert returns.mean() == pytest.approx(SUITE[name].random_return, abs=3 * stats.sem(returns))
