"""Sharing one member's step among several devices: the mesh's second axis.

Each of those devices holds the member's whole state and runs its whole step, except where the step
calls these functions. So neither a checkpoint nor a random draw depends on the number of devices.
With one device, they change nothing.
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

AXIS = "split"


@dataclasses.dataclass
class Split:
    """How many devices share the step that is being traced, and whether it has used them."""

    ways: int
    is_used: bool = False


_SPLIT: contextvars.ContextVar[Split | None] = contextvars.ContextVar("split", default=None)


@contextlib.contextmanager
def over(devices: int) -> Iterator[Split]:
    """Split what is traced inside. The trace needs an axis called `AXIS`, of that size."""
    split = Split(devices)
    token = _SPLIT.set(split)
    try:
        yield split
    finally:
        _SPLIT.reset(token)


def ways() -> int:
    """Return how many devices share the step. Do not call it under a `jax.jit` of your own."""
    split = _SPLIT.get()
    if split is None:
        return 1
    split.is_used = True
    return split.ways


def shard(tree: Any, axis: int = 0) -> Any:
    """Return this device's share of an axis. The last entry fills up uneven shares."""
    if (count := ways()) == 1:
        return tree

    def share(x: Any) -> Any:
        size = x.shape[axis]
        each = -(-size // count)
        first = jax.lax.axis_index(AXIS) * each
        if each * count == size:
            return jax.lax.dynamic_slice_in_dim(x, first, each, axis)
        return jnp.asarray(x)[
            (slice(None),) * axis + (jnp.minimum(first + jnp.arange(each), size - 1),)
        ]

    return jax.tree.map(share, tree)


def all_gather(tree: Any, size: int, axis: int = 0) -> Any:
    """Undo `shard`: give every device the whole axis, which has `size` entries."""
    if ways() == 1:
        return tree

    def whole(x: Any) -> Any:
        return jax.lax.slice_in_dim(
            jax.lax.all_gather(x, AXIS, axis=axis, tiled=True), 0, size, axis=axis
        )

    return jax.tree.map(whole, tree)


def total(tree: Any) -> Any:
    """Add up the devices' arrays."""
    return tree if ways() == 1 else jax.lax.psum(tree, AXIS)


def rows(function: Callable[[Any], Any], batch: Any) -> Any:
    """Return `function(batch)`, where each row of the result depends on its own row alone."""
    return all_gather(function(shard(batch)), len(jax.tree.leaves(batch)[0]))


def mean(function: Callable[[Any], Any], batch: Any, axis: int = 0) -> Any:
    """Return `function(batch)`, which is a mean over the batch's `axis`, such as a gradient.

    Every device computes the few rows that are left over from even shares.
    """
    size = jax.tree.leaves(batch)[0].shape[axis]
    even = size - size % ways()
    if ways() == 1 or not even:
        return function(batch)

    def cut(start: int, end: int) -> Any:
        return jax.tree.map(lambda x: jax.lax.slice_in_dim(x, start, end, axis=axis), batch)

    found = jax.lax.pmean(function(shard(cut(0, even), axis)), AXIS)
    if even == size:
        return found
    rest = function(cut(even, size))
    return jax.tree.map(lambda a, b: a + (b - a) * (1 - even / size), found, rest)
