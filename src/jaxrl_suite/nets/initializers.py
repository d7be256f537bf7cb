"""Initialisers for kernels whose last axis is the outputs."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer
from jaxtyping import Array, PRNGKeyArray


def uniform(limit: float) -> Initializer:
    """U(±limit)."""

    def init(key: PRNGKeyArray, shape: Sequence[int], dtype: Any = None, *_: Any) -> Array:
        return jax.random.uniform(key, shape, dtype or jnp.float32, -limit, limit)

    return init  # type: ignore[return-value]


def fan_in_uniform(scale: float = 1.0) -> Initializer:
    """scale · U(±1/√fan_in). With a scale of 1 this is torch's default."""
    return jax.nn.initializers.variance_scaling(scale**2 / 3, "fan_in", "uniform")


def normed(gain: float) -> Initializer:
    """A uniform draw, scaled so that each output's weights have the L2 norm `gain`."""

    def init(key: PRNGKeyArray, shape: Sequence[int], dtype: Any = None, *_: Any) -> Array:
        drawn = uniform(1.0)(key, (math.prod(shape[:-1]), shape[-1]), dtype)
        return (gain * drawn / jnp.linalg.norm(drawn, axis=0, keepdims=True)).reshape(shape)

    return init  # type: ignore[return-value]
