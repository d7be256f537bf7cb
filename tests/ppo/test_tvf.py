"""Truncated value functions against their definitions, and against a closed form."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_suite import InputError
from jaxrl_suite.ppo import horizons, trimming, tvf_returns
from jaxrl_suite.ppo.part_configs import TVFConfig
from jaxrl_suite.ppo.phases import LearnerState
from jaxrl_suite.ppo.rollout import Warmup
from jaxrl_suite.ppo.trainer import PPO
from jaxrl_suite.ppo.tvf import TVF
from tests.support.envs import Ring

HORIZONS = np.array([0, 1, 3, 8, 20])
KEY = jax.random.key(0)


def test_targets_follow_their_definition_through_both_kinds_of_end():
    rng, (steps, envs) = np.random.default_rng(0), (9, 12)
    rewards, ends = (
        rng.normal(size=(steps, envs)),
        rng.choice(3, (steps, envs), p=[0.7, 0.15, 0.15]),
    )
    after = rng.normal(size=(steps, envs, 5)) * (HORIZONS > 0) * (ends != 1)[..., None]
    draws = rng.integers(1, steps + 1, (3, 5))
    wanted = np.zeros_like(after)
    for draw, t, env, k in np.ndindex(3, steps, envs, 5):
        m = min(draws[draw, k], HORIZONS[k], steps - t, 1 + np.flatnonzero([*ends[t:, env], 1])[0])
        total = sum(0.9**i * rewards[t + i, env] for i in range(m))
        total += 0.9**m * np.interp(HORIZONS[k] - m, HORIZONS, after[t + m - 1, env])
        wanted[t, env, k] += total / 3
    targets = jax.jit(functools.partial(tvf_returns.targets, HORIZONS, log=False))
    found = targets(rewards, ends > 0, after, 0.9, (draws, np.full(3, 1 / 3)))
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def drawn(typical=4.0, steps=12, **values):
    config = TVFConfig(return_samples=4000, **values)
    draw = jax.jit(functools.partial(tvf_returns.draw_steps, config, HORIZONS, steps))
    n, weights = draw(typical, KEY)
    assert weights.sum() == pytest.approx(1, abs=1e-4)
    return np.asarray(n)


@pytest.mark.parametrize(
    ("mode", "limits"),
    [("advanced", [12] * 5), ("clipped", [1, 1, 3, 8, 12]), ("adaptive", [1, 1, 1, 4, 10])],
)
def test_each_head_draws_from_the_distribution_cut_at_its_limit(mode, limits):
    for column, limit in zip(drawn(return_mode=mode).T, limits, strict=True):
        weights = 0.75 ** np.arange(limit)
        shares = np.bincount(column - 1, minlength=limit) / 4000
        np.testing.assert_allclose(shares, weights / weights.sum(), atol=0.03)


def test_the_other_modes():
    assert np.ptp(drawn(), axis=1).any()
    assert not np.ptp(drawn(return_mode="standard"), axis=1).any()
    exact = drawn(return_mode="mcx")
    assert (exact[:, :4] == [1, 1, 3, 8]).all()
    assert len(set(exact[:, 4])) == 12
    assert (drawn(return_distribution="fixed") == 4).all()
    assert (drawn(99.0, return_distribution="fixed") == 12).all(), "n is capped at the rollout"
    assert (drawn(1.0) == 1).all()


@pytest.mark.parametrize(("lambda_", "wanted"), [(0, 1), (0.6, 2), (0.9999, 10_000), (1, 500)])
def test_the_typical_number_of_steps(lambda_, wanted):
    config = PPO.Config.parse({"env": Ring, "tvf.enabled": True, "lambda_value": lambda_})
    assert TVF(config.tvf, 500, None)._typical_steps(config.hypers()) == wanted


def test_horizons_are_distinct_or_refused():
    for spacing in ("geometric", "linear"):
        for heads in range(2, 42):
            found, weights = horizons.spread(heads, 40, spacing)
            assert (len(found), len(weights), found[0], found[-1]) == (heads, heads, 0, 40)
            assert (np.diff(found) > 0).all()
        with pytest.raises(InputError, match="only 41"):
            horizons.spread(42, 40, spacing)


def test_the_clock_follows_episodes_and_their_lengths():
    dones = np.random.default_rng(0).random((30, 40)) < 0.9  # More environments than steps.
    dones[:, :8] = np.arange(30)[:, None] % 20 == 19
    hyper = {"tvf.eta_percentile": 99.0, "tvf.eta_minh": 2, "tvf.eta_buffer": 3}
    start = trimming.init_clock(40, "est_term")
    _, left = jax.jit(trimming.run_clock)(hyper, start, dones, 21)
    time, lengths = np.zeros(40), [1000]
    for found, done in zip(left, [*dones, dones[0]], strict=True):
        end = np.floor(np.percentile([*lengths[-1000:], *time], 99) + 1e-9) + 3.5
        np.testing.assert_array_equal(found, np.minimum(21 - time, np.maximum(end - time, 2)))
        lengths, time = [*lengths, *(time + 1)[done]], np.where(done, 0, time + 1)


def test_random_trimming_takes_any_head_from_the_first_past_the_end():
    values, left = jnp.tile(jnp.arange(5.0), (200, 1)), jnp.full(200, 2.5)
    trimmed = np.asarray(trimming.trim(HORIZONS, values, left, "random", None, KEY))
    assert [set(column) for column in trimmed.T] == [{0}, {1}, {2}, {2, 3}, {2, 3, 4}]


@pytest.mark.parametrize(
    ("values", "hyper", "wanted"),
    [
        ({}, {}, [3.0, 2.5, 2]),
        ({"trim_advantages": "untrimmed"}, {}, [4, 4, 4]),
        ({"trim_advantages": "average", "trim_clip": 0}, {"tvf.trim_clip": 0}, [3.0, 2.5, 2]),
        ({"trim_advantages": "untrimmed"}, {"tvf.gamma": 1.0}, [1 + 0.5 + 0.25 + 0.125] * 3),
    ],
)
def test_the_value_in_the_advantages(values, hyper, wanted):
    config = {"value_heads": 5, "max_horizon": 4, "head_spacing": "linear", "trimming": "timelimit"}
    tvf, heads = TVF(TVFConfig(**config, **values), 2, None), jnp.tile(jnp.arange(5.0), (3, 1, 1))
    hyper, nothing = {"gamma": 0.5, "tvf.typical_steps": 10.0, **hyper}, jnp.zeros((2, 1))
    rollout = (nothing, nothing > 0, heads, 0 * heads[1:])
    _, found = jax.jit(tvf.estimate)(hyper, trimming.init_clock(1, "timelimit"), *rollout, KEY)
    np.testing.assert_allclose(found.values[:, 0], wanted, rtol=1e-6)


def test_the_clock_counts_from_the_last_end_in_a_warmup():
    tvf = TVF(TVFConfig(value_heads=8, trimming="timelimit"), 9, None)
    state = tvf.init({}, LearnerState(None, {}, jnp.zeros(3)))
    ends = jnp.array([[0, 1, 0], [0, 1, 0], [0, 0, 1]], bool)
    for steps, wanted in ((3, [3, 1, 0]), (0, [0, 0, 0])):
        warmup = Warmup(jnp.zeros((steps, 3)), ends[:steps])
        assert tvf.restart({}, state, warmup).clock.time.tolist() == wanted


def test_dropout_keeps_the_mean_loss():
    tvf, errors = TVF(TVFConfig(value_heads=8), None, None), jnp.ones((2000, 8))
    loss = jax.jit(jax.value_and_grad(tvf.loss, 1))
    keys = jax.random.split(KEY, len(errors))
    whole, _ = loss({"tvf.coef": 1.0}, errors, 0 * errors, keys)
    thinned, gradient = loss(
        {"tvf.coef": 1.0, "tvf.horizon_dropout": 0.75}, errors, 0 * errors, keys
    )
    assert float(thinned) == pytest.approx(float(whole), rel=0.05)
    assert float((gradient == 0).mean()) == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize(
    "values",
    [
        {"architecture": "single", "rnd.enabled": True, "rnd.features": 4},
        {"architecture": "dual", "distil.enabled": True},
    ],
    ids=["single with RND", "DNA"],
)
@pytest.mark.slow
def test_the_heads_converge_to_the_true_truncated_values(values):
    """Episodes are cut after 7 steps, so the longer horizons are right only if that bootstraps."""
    base = {"env": Ring, "env_params": {"length": 99, "max_steps_in_episode": 7}, "widths": [32]}
    base |= {"num_envs": 8, "rollout_steps": 8, "minibatch_size": 32, "total_steps": 64 * 400}
    base |= {"learning_rate": 1e-2, "anneal_learning_rate": True, "normalize_observations": True}
    # No action matters here. Scaled up, the advantages' noise would keep shaking the actor's heads.
    base |= {"normalize_advantages": False}
    base |= {"tvf.enabled": True, "tvf.value_heads": 11, "tvf.max_horizon": 10, "tvf.gamma": 0.9}
    config = PPO.Config.parse(base | {"tvf.head_spacing": "linear"} | values)
    ppo, hyper = PPO(config), config.hypers()

    @jax.jit
    def train(key):
        state = ppo.init(hyper, {}, key)
        state = jax.lax.fori_loop(0, 400, lambda i, s: ppo.step(hyper, {}, s, i)[0], state)
        weights = state.learner.weights
        nets = {name: own for name, own in weights.params.items() if name.endswith("_net")}
        return ppo.agent.heads(nets, ppo.agent.inputs(hyper, weights.obs_moments, jnp.eye(4)))

    true = [
        [sum(0.9**i * ((cell + i) % 4) for i in range(h)) for h in range(11)] for cell in range(4)
    ]
    heads = train(KEY)
    for name in {"tvf", "distil"} & set(heads):
        np.testing.assert_allclose(heads[name], true, atol=0.05, err_msg=name)
