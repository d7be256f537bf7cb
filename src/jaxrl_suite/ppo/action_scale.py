"""The map from a Gaussian policy's own units, in which ±1 spans the bounds, to the environment's.

It is fitted when a run starts and then kept with the weights, as a normaliser is. So a policy gives
the same actions in an environment whose bounds have since been changed.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

_UNBOUNDED = 1e18
"""A bound this large, such as float32's largest number, stands for no bound."""

_SMALLEST_UNIT = 1e-3
"""Beside a single bound, the least unit as a share of that bound, for float32 to resolve."""


class ActionScale(NamedTuple):
    """The environment's action is `center + unit * action`."""

    center: Float[Array, " actions"]
    unit: Float[Array, " actions"]

    @classmethod
    def fit(cls, low: Float[ArrayLike, "*shape"], high: Float[ArrayLike, "*shape"]) -> Self:
        """Map −1 and 1 to the bounds of each dimension.

        A dimension that lacks a bound has the unit 1. Its centre is the point nearest to 0 that
        lies a unit inside the other bound.
        """
        low, high = jnp.ravel(low), jnp.ravel(high)
        is_bounded = jnp.maximum(jnp.abs(low), jnp.abs(high)) < _UNBOUNDED
        margin = jnp.maximum(1, _SMALLEST_UNIT * jnp.abs(jnp.clip(0, low, high)))
        center = jnp.where(is_bounded, (low + high) / 2, jnp.clip(0, low + margin, high - margin))
        return cls(center, jnp.where(is_bounded & (high > low), (high - low) / 2, margin))


def to_env(
    scale: ActionScale | None, actions: Float[Array, "*batch actions"]
) -> Float[Array, "*batch actions"]:
    """Give actions in the environment's units."""
    if scale is None:
        return actions
    center, unit = (jnp.broadcast_to(x, actions.shape) for x in scale)
    return center + unit * actions


def fold(scale: ActionScale | None, policy: dict[str, Any], log_std_scale: float) -> dict[str, Any]:
    """Return the parameters of an actor that gives the environment's units by itself.

    A head without a bias cannot hold the centre, so the caller must see that it is 0.
    """
    if scale is None:
        return policy
    head = dict(policy["policy_head"])
    head["kernel"] = head["kernel"] * scale.unit[None]
    if "bias" in head:
        head["bias"] = to_env(scale, head["bias"])
    log_std = policy["log_std"] + jnp.log(scale.unit) / log_std_scale
    return {**policy, "policy_head": head, "log_std": log_std}
