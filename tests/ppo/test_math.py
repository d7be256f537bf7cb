"""PPO's pieces against closed forms and other libraries."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special, stats

from jaxrl_suite.nets.distributions import Categorical, Gaussian
from jaxrl_suite.nets.optimizers import scale_by_adam
from jaxrl_suite.ppo import losses, normalizers, returns
from jaxrl_suite.shuffle import permutation


def test_a_cut_episode_takes_its_final_value_and_nothing_from_the_next():
    advantages, targets = returns.advantages_and_targets(
        rewards=jnp.array([[1.0], [2.0], [100.0]]),
        values=jnp.array([[0.0], [0.0], [50.0], [0.0]]),
        dones=jnp.array([[False], [True], [False]]),
        final_values=jnp.array([[0.0], [10.0], [0.0]]),
        gamma=jnp.array(0.5),
        lambda_policy=jnp.array(0.0),
        lambda_value=jnp.array(1.0),
    )
    np.testing.assert_allclose(advantages[:, 0], [1, 2 + 0.5 * 10, 50])
    np.testing.assert_allclose(targets[:, 0], [1 + 0.5 * 7, 7, 100])


def test_standardizing_and_explained_variance():
    x = jnp.array([1.0, 3.0])
    np.testing.assert_allclose(returns.standardize(x, jnp.array(1.0)), [-0.5, 0.5])
    assert returns.explained_variance(x / 2, x) == 0.75
    assert np.isnan(returns.explained_variance(x, jnp.ones(2)))


def test_categorical_agrees_with_scipy():
    logits, other = jax.random.normal(jax.random.key(0), (2, 4))
    p, q = special.softmax(logits), special.softmax(other)
    policy = Categorical(logits)
    np.testing.assert_allclose(policy.entropy(), stats.entropy(p), rtol=1e-5)
    np.testing.assert_allclose(policy.kl(Categorical(other)), stats.entropy(p, q), rtol=1e-5)
    noise = Categorical.noise(jax.random.key(1), (40_000, 4))
    draws = Categorical(jnp.broadcast_to(logits, noise.shape)).sample(noise)
    np.testing.assert_allclose(np.bincount(draws) / len(draws), p, atol=0.01)


@pytest.mark.parametrize("size", [2, 5])
def test_a_categorical_broadcasts_from_its_last_batch_axis(size):
    logits = np.random.default_rng(0).normal(size=(size, size)).astype(np.float32)
    log_p, actions = special.log_softmax(logits, -1), np.arange(size)[::-1]
    one, batch = Categorical(logits[0]), Categorical(logits)
    found = jax.jit(lambda: (one.log_probs(actions), batch.log_probs(1), one.kl(batch)))()
    kl = (np.exp(log_p[0]) * (log_p[0] - log_p)).sum(-1)
    for ours, wanted in zip(found, (log_p[0, actions, None], log_p[:, 1:2], kl), strict=True):
        np.testing.assert_allclose(ours, wanted, rtol=1e-5, atol=1e-6)


def test_gaussian_agrees_with_scipy():
    mean, log_std, other_mean, other_log_std, x = jax.random.normal(jax.random.key(0), (5, 3)) / 2
    policy = Gaussian(mean, log_std)
    p, q = stats.norm(mean, np.exp(log_std)), stats.norm(other_mean, np.exp(other_log_std))
    np.testing.assert_allclose(policy.log_probs(x), p.logpdf(x), rtol=1e-5)
    np.testing.assert_allclose(policy.entropy(), p.entropy().sum(), rtol=1e-5)
    grid = np.linspace(-30, 30, 60_001)[:, None]
    kl = np.trapezoid(p.pdf(grid) * (p.logpdf(grid) - q.logpdf(grid)), grid, axis=0).sum()
    np.testing.assert_allclose(policy.kl(Gaussian(other_mean, other_log_std)), kl, rtol=1e-4)


def test_the_default_gaussian_loss_has_a_joint_ratio_and_an_entropy_bonus():
    # Each dimension's ratio is exp(0.15), inside the clip; their product is outside it.
    zeros = jnp.zeros((1, 2))
    new, old = Gaussian(zeros, zeros), Gaussian(zeros + 0.3**0.5, zeros)
    args = (new, old, zeros, jnp.ones(1), jnp.array(0.2), jnp.array(0.1))
    bonus = 0.1 * 2 * stats.norm.entropy()
    np.testing.assert_allclose(losses.policy_loss(*args)[0], -1.2 - bonus, rtol=1e-6)
    each = losses.policy_loss(*args, per_dimension=True)[0]
    np.testing.assert_allclose(each, -np.exp(0.15) - bonus, rtol=1e-6)


def test_moments_keep_moving_where_plain_float32_would_stall():
    start = normalizers.init_moments(())._replace(
        mean=jnp.array(100.0), samples=jnp.array(1e9, jnp.float32)
    )
    batch, steps = jnp.array([109.0, 111.0]), 100_000
    end = jax.lax.fori_loop(0, steps, lambda _, m: normalizers.update_moments(m, batch), start)
    share = 2 * steps / (1e9 + 2 * steps)
    np.testing.assert_allclose(end.mean - 100, 10 * share, rtol=1e-2)
    np.testing.assert_allclose(end.var - 1, 100 * share * (1 - share), rtol=1e-3)


def test_our_adam_is_optax_s():
    ours, theirs = scale_by_adam(0.8, 0.99, 1e-3), optax.scale_by_adam(0.8, 0.99, 1e-3)
    grads = jax.random.normal(jax.random.key(0), (20, 5)) * jnp.logspace(-5, 1, 5)[None]
    states = [ours.init(grads[0]), theirs.init(grads[0])]
    for grad in grads:
        (step, states[0]), (wanted, states[1]) = (
            ours.update(grad, states[0]),
            theirs.update(grad, states[1]),
        )
        np.testing.assert_allclose(step, wanted, rtol=2e-5)


@pytest.mark.parametrize("size", [1, 7, 64, 96, 509, 512, 1000, 65_536])
def test_a_shuffle_is_a_permutation(size):
    np.testing.assert_array_equal(np.sort(permutation(jax.random.key(size), size)), range(size))


@pytest.mark.parametrize("size", [64, 512])
def test_a_shuffle_is_well_mixed(size):
    keys = jax.random.split(jax.random.key(0), 20_000)
    orders = np.asarray(jax.vmap(lambda key: permutation(key, size))(keys))
    for place in (0, size // 3, size - 1):
        assert stats.chisquare(np.bincount(orders[:, place], minlength=size)).pvalue > 1e-4
    # Two samples, however close in the rollout, are any distance apart afterwards, and share a
    # minibatch as often as under a uniform shuffle.
    places, step_noise = np.argsort(orders), (size // 4 - 1) / (size - 1)
    for other in (1, 4, 8, 32, size // 2):
        gaps = (places[:, other] - places[:, 0]) % size
        assert stats.chisquare(np.bincount(gaps, minlength=size)[1:]).pvalue > 1e-4
        together = np.sum(places[:, 0] // (size // 4) == places[:, other] // (size // 4))
        assert stats.binomtest(int(together), len(keys), step_noise).pvalue > 1e-4
