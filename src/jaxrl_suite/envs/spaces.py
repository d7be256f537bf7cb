"""Observation and action spaces, reduced to the few forms that trainers handle."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxrl_suite.errors import InputError

Bounds = tuple[list[float], list[float]]
"""The lowest and the highest value of each number of a flat action."""


class Actions(NamedTuple):
    """An action space: `size` choices, or a box of `size` numbers with the given `shape`."""

    discrete: bool
    size: int
    shape: tuple[int, ...]


def read_actions(space: Any) -> Actions:
    """Describe a gymnax action space."""
    if _is_discrete(space):
        return Actions(True, int(space.n), ())
    if hasattr(space, "low"):
        shape = (space.shape,) if isinstance(space.shape, int) else tuple(map(int, space.shape))
        return Actions(False, math.prod(shape), shape)
    raise InputError(
        f"Actions of a {type(space).__name__} space are not supported. Use Discrete or Box."
    )


def read_bounds(space: Any) -> Bounds | None:
    """Return the bounds of a box of actions. Other spaces, and infinite bounds, give None."""
    if _is_discrete(space):
        return None
    shape = read_actions(space).shape
    sides = np.array([np.broadcast_to(side, shape).ravel() for side in (space.low, space.high)])
    low, high = sides.astype(np.float32).tolist()
    return (low, high) if np.isfinite([low, high]).all() else None


def fit_action(action: Array, space: Any, clip: bool) -> Array:
    """Give a policy's flat action the shape of `space` and, if asked, its bounds."""
    if _is_discrete(space):
        return action
    action = action.reshape(read_actions(space).shape)
    return jnp.clip(action, jnp.asarray(space.low), jnp.asarray(space.high)) if clip else action


def encode(obs: Any, space: Any) -> Array:
    """Turn one observation into one array.

    Arrays become float32, except that uint8 images stay as they are. A `Discrete` observation
    becomes one-hot. The entries of a dictionary or tuple are flattened and joined, in key order.
    """
    inner = getattr(space, "spaces", None)
    if _is_discrete(space):
        return jax.nn.one_hot(jnp.reshape(obs, ()).astype(jnp.int32), space.n, dtype=jnp.float32)
    if isinstance(obs, Mapping):
        known = inner if isinstance(inner, Mapping) else {}
        parts = [encode(obs[key], known.get(key)) for key in sorted(obs)]
    elif isinstance(obs, tuple) and isinstance(inner, tuple | list):
        parts = [encode(*pair) for pair in zip(obs, inner, strict=True)]
    elif jax.tree_util.all_leaves([obs]) or (isinstance(obs, list | tuple) and inner is None):
        array = jnp.atleast_1d(jnp.asarray(obs))
        return array if array.dtype == jnp.uint8 else array.astype(jnp.float32)
    else:
        parts = [encode(leaf, None) for leaf in jax.tree.leaves(obs)]
    floats = [part / 255 if part.dtype == jnp.uint8 else part for part in parts]
    return jnp.concatenate([part.ravel() for part in floats])


def _is_discrete(space: Any) -> bool:
    return hasattr(space, "n") and not getattr(space, "shape", ())
