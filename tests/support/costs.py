"""Costs for evolution whose minimum is known."""

import jax
import jax.numpy as jnp


def bowl(weights, key):
    """In [0, 1), and lowest where the weights are 1, give or take the environment's offset."""
    target = 1 + 0.1 * jax.random.normal(key, weights.shape)
    return 1 - jnp.exp(-jnp.mean((weights - target) ** 2) / 8)


def cliff(weights, key):
    """The bowl, with a half-space that would win if −inf or NaN could."""
    failed = jnp.where(weights[1] > 0, jnp.nan, -jnp.inf)
    return jnp.where(weights[0] < -0.5, failed, bowl(weights, key))


def island(weights, key):
    return jnp.where(abs(weights[0]) > 0.5, jnp.nan, bowl(weights, key))


def unbounded(weights, key):
    return 1 + bowl(weights, key)


def two_costs(weights, key):
    return weights[:2]
