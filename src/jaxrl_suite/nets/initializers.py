"""Initialisers for kernels whose last axis is the outputs."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer
from jaxtyping import Array, Float, PRNGKeyArray

from jaxrl_suite.trainer.tracing import is_for_gpu


def orthogonal(gain: float) -> Initializer:
    """JAX's orthogonal initialiser, to rounding.

    Its QR takes a GPU's members in turn. So a GPU makes the same draw orthogonal by sums.
    """

    def init(key: PRNGKeyArray, shape: Sequence[int], dtype: Any = None, *_: Any) -> Array:
        rows, columns = math.prod(shape[:-1]), shape[-1]
        if not (is_for_gpu() and rows and columns):
            return jax.nn.initializers.orthogonal(gain)(key, shape, dtype)
        drawn = jax.random.normal(key, (max(rows, columns), min(rows, columns)), dtype)
        basis = _gram_schmidt(drawn.T)
        return gain * (basis if rows < columns else basis.T).reshape(shape)

    return init  # type: ignore[return-value]


@jax.jit
def _gram_schmidt(vectors: Float[Array, "count size"]) -> Float[Array, "count size"]:
    """Make the rows orthonormal, in order. Projecting twice is as exact as Householder's QR."""

    def add(at: Array, basis: Array) -> Array:
        vector = vectors[at]
        for _ in range(2):
            vector -= (basis * (basis * vector[None]).sum(1, keepdims=True)).sum(0)
        unit = vector / jnp.linalg.norm(vector)
        return jax.lax.dynamic_update_index_in_dim(basis, unit, at, 0)

    return jax.lax.fori_loop(0, len(vectors), add, jnp.zeros_like(vectors))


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
