"""Every preset reaches its stated return, and PPO trains on every gymnax task."""

import os
import secrets
import statistics

import gymnax
import pytest

from jaxrl_suite.run.presets import presets
from tests.support.helpers import result_of, spawn

TARGETS = {
    "ppo/cartpole": 475,
    "ppo/acrobot": -90,
    "ppo/pendulum": -200,
    "ppo/mountaincar-continuous": 85,
    "ppo/gpt-cartpole": 450,
    "ppo/gpt-cartpole-small": 450,
}


def test_every_preset_but_the_benchmark_has_a_target():
    assert {name for name in presets() if name.startswith("ppo/")} == {*TARGETS, "ppo/benchmark"}


@pytest.mark.presets
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("preset", TARGETS)
def test_the_median_of_any_eight_seeds_reaches_the_target(preset):
    first = int(os.environ.get("JAXRL_FIRST_SEED", secrets.randbelow(10**6)))
    result = result_of(
        spawn("train", preset, "--seeds", 8, "--seed", first, "--json"), timeout=1800
    )
    scores = sorted(member["score"] for member in result["members"])
    print(f"JAXRL_FIRST_SEED={first}: {[round(score, 1) for score in scores]}")
    assert statistics.median(scores) >= TARGETS[preset]


@pytest.mark.presets
@pytest.mark.parametrize("env", [name for name in gymnax.registered_envs if "MNIST" not in name])
def test_ppo_trains_on(env):
    result = result_of(spawn("train", "ppo/cartpole", f"env={env}", "total_steps=21000", "--json"))
    [member] = result["members"]
    assert member["status"] == "finished"
    assert member["score"] is not None
