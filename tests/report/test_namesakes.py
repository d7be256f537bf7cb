"""Stepping gymnax's tasks beside Gymnasium's namesakes, to hold the table of differences."""

import gymnasium
import gymnax
import jax
import numpy as np
import pytest
from scipy import stats

from jaxrl_suite.envs.loading import load_env
from jaxrl_suite.report.namesakes import DIFFERENCES

RANGES = {
    "Acrobot-v1": [np.pi, np.pi, 4 * np.pi, 9 * np.pi],
    "CartPole-v1": [2.4, 3, 0.2094, 3],
    "MountainCar-v0": [(-1.2, 0.6), 0.07],
    "MountainCarContinuous-v0": [(-1.2, 0.6), 0.07],
    "Pendulum-v1": [3 * np.pi, 8],
}
"""The bounds of each number of a state. One number stands for plus and minus it."""

PLACES = {
    "MountainCarContinuous-v0": {
        "left wall": lambda obs: obs[0] <= -1.2 + 1e-6,
        "beyond the goal": lambda obs: obs[0] >= 0.45 and obs[1] < 0,
    }
}
"""Whether Gymnasium's next observation lies where a listed difference applies."""


def states(name, count=600):
    """Draw states over the whole range. In half, most numbers lie within 2% of an edge."""
    rng = np.random.default_rng(0)
    low, high = np.array([x if isinstance(x, tuple) else (-x, x) for x in RANGES[name]]).T
    shares = rng.random((count, len(low)))
    near_edge = np.round(shares) + (0.5 - np.round(shares)) * 0.04 * rng.random(shares.shape)
    is_moved = (rng.random(shares.shape) < 0.7) & (np.arange(count) % 2 == 0)[:, None]
    return np.float32(low + (high - low) * np.where(is_moved, near_edge, shares))


def actions(space, count):
    """Draw actions. Continuous ones reach half as far again as their bounds."""
    rng = np.random.default_rng(1)
    if isinstance(space, gymnasium.spaces.Discrete):
        return rng.integers(space.n, size=count)
    return np.float32(1.5 * rng.uniform(space.low, space.high, (count, *space.shape)))


def test_the_table_has_every_name_that_both_libraries_have():
    assert set(DIFFERENCES) == set(gymnax.registered_envs) & set(gymnasium.registry)


@pytest.mark.parametrize("name", DIFFERENCES)
def test_steps_differ_just_where_the_table_says(name):
    (env, params), theirs = load_env(name, {}), gymnasium.make(name).unwrapped
    key, starts = jax.random.key(0), states(name)
    moves = actions(theirs.action_space, len(starts))

    def step(start, action):
        state = env.reset_env(key, params)[1]
        fields = [field for field in vars(state) if field not in ("time", "last_u")]
        state = state.replace(**dict(zip(fields, start, strict=True)))
        _, _, reward, terminated, _, info = env.step(key, state, action, params)
        return info["final_observation"], reward, terminated

    # At Acrobot's top speeds, one step's terms reach thousands, which float32 must cancel.
    tolerance = 1e-3 if name == "Acrobot-v1" else 1e-5
    found, ends = set(), 0
    results = jax.device_get(jax.jit(jax.vmap(step))(starts, moves))
    for start, action, obs, reward, terminated in zip(starts, moves, *results, strict=True):
        theirs.reset(seed=0)
        theirs.state = np.float64(start)
        expected = theirs.step(action)
        ends += expected[2]
        is_same = np.allclose([*obs, reward], [*expected[0], expected[1]], 1e-5, tolerance)
        if not (is_same and terminated == expected[2]):
            places = [x for x, holds in PLACES.get(name, {}).items() if holds(expected[0])]
            found.add(places[0] if places else f"from {start} with {action}: {obs}, {expected}")
    assert found == set(DIFFERENCES[name])
    assert (ends > 10) == (name != "Pendulum-v1")


@pytest.mark.parametrize("name", DIFFERENCES)
def test_limits_actions_and_start_states_are_the_same(name):
    (env, params), theirs = load_env(name, {}), gymnasium.make(name)
    assert params.max_steps_in_episode == theirs.spec.max_episode_steps
    for bound in ("n", "low", "high"):
        pair = (getattr(x, bound, 0) for x in (env.action_space(params), theirs.action_space))
        np.testing.assert_array_equal(*pair)

    keys = jax.random.split(jax.random.key(0), 2000)
    ours = np.asarray(jax.jit(jax.vmap(lambda key: env.reset(key, params)[0]))(keys))
    expected = np.array([theirs.reset(seed=seed)[0] for seed in range(len(keys))])
    for own, other in zip(ours.T, expected.T, strict=True):
        assert stats.ks_2samp(own, other).pvalue > 1e-4
        edges = [[x.min(), x.max()] for x in (own, other)]
        np.testing.assert_allclose(*edges, atol=0.01 * np.ptp(other), rtol=0)
