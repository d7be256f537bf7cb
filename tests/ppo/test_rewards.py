"""The warm-up in a JAX environment, and changes to the rewards that are learned from."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_suite.ppo import rewards
from tests.ppo.test_iteration import build


def test_squashing():
    raw = jnp.array([-8.0, 0.0, 0.5, 99.0])
    wanted = [-2.008, 0, 1.5**0.5 - 1 + 0.0005, 9.099]
    np.testing.assert_allclose(rewards.squash({}, raw, sqrt=True), wanted, rtol=1e-6)
    assert rewards.squash({"raw_reward_clip": 1}, raw, sqrt=False).tolist() == [-1, 0, 0.5, 1]


def test_repeats_are_counted_across_rollouts():
    repeats, found = rewards.init_repeats(1), []
    for actions in ([0, 0, 0], [0, 1, 1], [1, 1, 1]):
        repeats, is_stuck = rewards.find_repeats(repeats, jnp.array(actions)[:, None], 2)
        found += is_stuck.ravel().tolist()
    assert found == [0, 0, 0, 1, 0, 0, 0, 1, 1]


@pytest.mark.slow
def test_a_warm_up_happens_once_and_logged_returns_stay_raw():
    values = {"env_params": {"length": 99, "step_reward": 5.0}, "num_envs": 32, "warmup_steps": 4}
    values |= {"raw_reward_clip": 1, "repeated_action_penalty": 3, "max_repeated_actions": 0}
    values |= {"gamma": 0, "value_head_scale": 0, "learning_rate": 0}
    ppo, hyper, start = build(**values, normalize_observations=True)
    step = jax.jit(ppo.step)
    state, metrics = step(hyper, {}, start, 0)
    times = np.asarray(state.positions.state.time)
    assert set(times) == {17, 18, 19, 20}
    np.testing.assert_array_equal(state.episodes.running[:, :2], times[:, None] * [1, 5])
    assert round(float(state.learner.weights.obs_moments.samples)) == 32 * 20
    assert set(step(hyper, {}, start, 1)[0].positions.state.time.tolist()) == {16}
    stuck = metrics["penalizedFraction"]  # Those steps earn 1 − 3, and the others 1.
    assert 0.3 < stuck < 0.7
    np.testing.assert_allclose(metrics["valueLoss"].mean(), 0.5 * (1 + 3 * stuck), rtol=1e-5)
