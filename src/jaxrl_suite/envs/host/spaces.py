"""Gymnasium's spaces, reduced to `Discrete` from 0, `Box`, and `Dict` and `Tuple` of those."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from jaxrl_suite.errors import InputError

Keys = tuple[str | int, ...]


def leaves_of(space: Any, keys: Keys = ()) -> list[tuple[Keys, Any]]:
    """List the spaces inside nested `Dict` and `Tuple` spaces, each with the keys that reach it."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [(keys, space)]
    parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
    return [leaf for key, part in parts for leaf in leaves_of(part, (*keys, key))]


def nest(space: Any, leaves: Iterator[Any], mapping: Any = dict, sequence: Any = tuple) -> Any:
    """Arrange values, in the order of `leaves_of`, as `space` is nested."""
    if isinstance(space, spaces.Dict):
        return mapping([(key, nest(space[key], leaves, mapping, sequence)) for key in space.spaces])
    if isinstance(space, spaces.Tuple):
        return sequence([nest(part, leaves, mapping, sequence) for part in space.spaces])
    return next(leaves)


def plain_observations(space: Any, title: str) -> Any:
    """Return the space of the arrays that hold `space`: uint8 stays, other numbers are float32."""
    leaves = [_plain_leaf(leaf, keys, title) for keys, leaf in leaves_of(space)]
    if not leaves:
        raise InputError(f"env={title} has an empty observation space. Give it an entry.")
    return nest(space, iter(leaves), spaces.Dict, spaces.Tuple)


def plain_actions(space: Any, title: str) -> Any:
    """Return the space of the actions that an agent sends."""
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(int(space.n))
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        return float_box(space.low, space.high)
    kind = f"{space.dtype} Box" if isinstance(space, spaces.Box) else type(space).__name__
    raise InputError(
        f"env={title} has a {kind} action space, which is not supported. Wrap it so that its "
        "actions are Discrete, or a Box of floats."
    )


def float_box(low: Any, high: Any) -> spaces.Box:
    """Make a float32 box from bounds of any type."""
    with np.errstate(over="ignore"):  # float64's largest number becomes infinity.
        return spaces.Box(np.asarray(low, np.float32), np.asarray(high, np.float32))


def _plain_leaf(space: Any, keys: Keys, title: str) -> Any:
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(int(space.n))
    if isinstance(space, spaces.Box):
        if space.dtype == np.uint8:
            return spaces.Box(space.low, space.high, dtype=np.uint8)
        return float_box(space.low, space.high)
    if isinstance(space, spaces.MultiBinary):
        return float_box(np.zeros(space.shape), np.ones(space.shape))
    if isinstance(space, spaces.MultiDiscrete):
        return float_box(space.start, space.start + space.nvec - 1)
    where = f" at {'.'.join(map(str, keys))}" if keys else ""
    raise InputError(
        f"env={title} has a {type(space).__name__} observation space{where}, which is not "
        "supported. Wrap it to give Box, Discrete, MultiBinary or MultiDiscrete, or a Dict or "
        "Tuple of those."
    )
