"""Loops over time, in the form that suits the device.

A CPU takes small steps in turn at almost no cost. An accelerator launches every kernel of every
step, so it gets forms with fewer steps or fewer kernels. They agree to rounding.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Num

from jaxrl_suite.trainer.tracing import is_for_cpu

_LARGEST_PACKED = 2**14


def cumulative(
    combine: Callable[[Any, Any], Any], start: Any, items: Any, *, reverse: bool = False
) -> Any:
    """Return `start` combined with the first item, with the first two, and so on.

    Args:
        combine: An associative `combine(earlier, later)`, which broadcasts over leading axes.
        start: What comes before the items.
        items: A tree of arrays [time, ...].
        reverse: Begin with the last item.
    """
    if is_for_cpu():
        return jax.lax.scan(lambda *x: (combine(*x),) * 2, start, items, reverse=reverse)[1]

    def double(items: Any, reach: int) -> Any:
        """Make each entry, which covers `reach` items, cover twice as many (Hillis and Steele)."""

        def earlier(x: Array) -> Array:
            ends = (-reach, reach, 0) if reverse else (reach, -reach, 0)
            return jax.lax.pad(x, jnp.zeros((), x.dtype), [ends] + [(0, 0, 0)] * (x.ndim - 1))

        def choose(both: Array, own: Array) -> Array:
            return jnp.where(earlier(jnp.ones_like(own, bool)), both, own)

        return jax.tree.map(choose, combine(jax.tree.map(earlier, items), items), items)

    for level in range((len(jax.tree.leaves(items)[0]) - 1).bit_length()):
        items = double(items, 2**level)
    return combine(jax.tree.map(lambda x: jnp.asarray(x)[None], start), items)


@functools.partial(jax.jit, static_argnames="reverse")
def discounted_sums(
    terms: Num[Array, "time ..."],
    decays: Num[Array, "time ..."],
    start: ArrayLike = 0,
    *,
    reverse: bool = False,
) -> Num[Array, "time ..."]:
    """y_t = terms_t + decays_t · y_{t−1}, from y_{−1} = `start`; with `reverse`, from the end.

    A decay of 0, as at an episode's end, forgets even a sum that is infinite or NaN.
    """

    def combine(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
        (before, first), (term, decay) = earlier, later
        return term + decay * jnp.where(
            jnp.isfinite(before) | (decay != 0), before, 0
        ), first * decay

    shape = jnp.broadcast_shapes(terms.shape, decays.shape)[1:]
    before = jnp.full(shape, start, terms.dtype), jnp.ones(decays.shape[1:], decays.dtype)
    return cumulative(combine, before, (terms, decays), reverse=reverse)[0]


def scan(step: Callable[[Any, Any], tuple[Any, Any]], start: Any, items: Any) -> tuple[Any, Any]:
    """`lax.scan`. On an accelerator, one kernel stores all of a step's small floats and flags."""
    if is_for_cpu():
        return jax.lax.scan(step, start, items)
    packed: dict[int, jax.ShapeDtypeStruct] = {}
    structures = []

    def packing(carry: Any, item: Any) -> tuple[Any, Any]:
        carry, outputs = step(carry, item)
        leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, outputs))
        structures.append(structure)
        row = [jnp.zeros(0)]
        for at, x in enumerate(leaves):
            if x.dtype in (jnp.float32, jnp.bool) and x.size <= _LARGEST_PACKED:
                packed[at], leaves[at] = jax.ShapeDtypeStruct(x.shape, x.dtype), None
                row.append(x.ravel())
        return carry, (leaves, jnp.concatenate(row, dtype=jnp.float32))

    carry, (leaves, rows) = jax.lax.scan(packing, start, items)
    ends = itertools.accumulate(like.size for like in packed.values())
    for (at, like), end in zip(packed.items(), ends, strict=True):
        leaves[at] = (
            rows[:, end - like.size : end].reshape(len(rows), *like.shape).astype(like.dtype)
        )
    return carry, jax.tree.unflatten(structures[-1], leaves)
