"""The map from a Gaussian policy's own units, in which ±1 spans the bounds, to the environment's.

It is fitted when a run starts and then kept with the weights, as a normaliser is. So a policy gives
the same actions in an environment whose bounds have since been changed.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Shaped

UNBOUNDED = 1e18
"""A bound this large, such as float32's largest number, stands for no bound."""

_SMALLEST_UNIT = 1e-3
"""Beside a single bound, the least unit as a share of that bound, for float32 to resolve."""


class ActionScale(NamedTuple):
    """The environment's action is `center + unit * action`."""

    center: Float[Array, "*tasks actions"]
    unit: Float[Array, "*tasks actions"]

    @classmethod
    def identity(cls, size: int) -> Self:
        """Return the scale that changes nothing."""
        return cls(jnp.zeros(size), jnp.ones(size))

    @classmethod
    def fit(cls, low: Float[ArrayLike, "*shape"], high: Float[ArrayLike, "*shape"]) -> Self:
        """Map −1 and 1 to the bounds of each dimension.

        A dimension that lacks a bound has the unit 1. Its centre is the point nearest to 0 that
        lies a unit inside the other bound.
        """
        low, high = jnp.ravel(low), jnp.ravel(high)
        is_bounded = jnp.maximum(jnp.abs(low), jnp.abs(high)) < UNBOUNDED
        margin = jnp.maximum(1, _SMALLEST_UNIT * jnp.abs(jnp.clip(0, low, high)))
        center = jnp.where(is_bounded, (low + high) / 2, jnp.clip(0, low + margin, high - margin))
        return cls(center, jnp.where(is_bounded & (high > low), (high - low) / 2, margin))


def to_env(scale: ActionScale | None, actions: Shaped[Array, "*shape"]) -> Shaped[Array, "*shape"]:
    """Give actions in the environment's units. Discrete ones have no scale."""
    if scale is None:
        return actions
    center, unit = (jnp.broadcast_to(x, actions.shape) for x in scale)
    return center + unit * actions
