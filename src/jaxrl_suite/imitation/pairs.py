"""Demonstrated steps on the device: drawing balanced batches, and going through held-out ones."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from jaxrl_suite import trees
from jaxrl_suite.envs.spaces import Bounds
from jaxrl_suite.imitation.learner import Batch
from jaxrl_suite.nets.action_scale import UNBOUNDED, ActionScale
from jaxrl_suite.trainer import default_device

_FRAMES_IN_USE: weakref.WeakValueDictionary[tuple[str, Any], Array] = weakref.WeakValueDictionary()


class Pairs(NamedTuple):
    """Observations, as the numbers of their frames, with their actions. Tasks are in order."""

    stacks: Int[Any, "pairs stacked"]
    actions: Shaped[Any, "pairs ..."]
    tasks: Int[Any, " pairs"]
    sources: Int[Any, " pairs"]


class Scales(NamedTuple):
    """What standardises observations that are not uint8."""

    mean: Float[Any, " features"]
    std: Float[Any, " features"]


class Data(NamedTuple):
    """What all members share. Each frame is held once, images as uint8."""

    frames: Shaped[Any, "frames *frame"]
    training: Pairs
    held_out: Pairs | None
    scales: Scales | None


def shared(data: Data) -> Data:
    """Move the frames to the default device, unless another trainer holds the same ones there.

    A sweep builds a trainer for each value of a static key, such as `aug_mode`.
    """
    key = trees.sha256({"frames": data.frames}), default_device()
    if (held := _FRAMES_IN_USE.get(key)) is None:
        held = _FRAMES_IN_USE[key] = jnp.asarray(data.frames)
    return data._replace(frames=held)


def action_scale(pairs: Pairs, bounds: Sequence[Bounds | None]) -> ActionScale:
    """Fit a row for each task: to its `bounds` or, where it has none, to its actions' range."""
    rows = []
    for task, own in enumerate(bounds):
        is_own = (pairs.tasks == task)[:, None]
        low = jnp.where(is_own, pairs.actions, jnp.inf).min(0)
        ends = jnp.stack([low, jnp.where(is_own, pairs.actions, -jnp.inf).max(0)])
        if own is not None:
            ends = jnp.where(jnp.abs(jnp.array(own)) < UNBOUNDED, jnp.array(own), ends)
        rows.append(ActionScale.fit(*ends))
    return jax.tree.map(lambda *each: jnp.stack(each), *rows)


def draw(data: Data, key: PRNGKeyArray, tasks: int, size: int) -> Int[Array, " batch"]:
    """Draw training rows with replacement, each with the chance 1 / (tasks × pairs of its task)."""
    task_key, pair_key = jax.random.split(key)
    edges = jnp.searchsorted(data.training.tasks, jnp.arange(tasks + 1), method="scan_unrolled")
    task = jax.random.randint(task_key, (size,), 0, tasks)
    return jax.random.randint(pair_key, (size,), edges[task], edges[task + 1])


def held_out_means(
    data: Data, tasks: int, size: int, measure: Callable[[Batch], Float[Array, "batch values"]]
) -> Float[Array, "tasks values"]:
    """Average what `measure` gives for each task's held-out pairs, `size` pairs at a time."""
    assert data.held_out is not None
    pairs, count = data.held_out, len(data.held_out.tasks)
    rows = jnp.minimum(jnp.arange(count + -count % size), count - 1).reshape(-1, size)
    values = jax.lax.map(lambda rows: measure(batch_of(data.frames, pairs, rows)), rows)
    sums = jax.ops.segment_sum(jax.lax.collapse(values, 0, 2)[:count], pairs.tasks, tasks)
    return sums / jnp.bincount(pairs.tasks, length=tasks)[:, None]


def batch_of(frames: Array, pairs: Pairs, rows: Int[Array, " batch"]) -> Batch:
    """Look rows up, and stack their frames."""
    stacks, *rest = (column[rows] for column in pairs)
    return Batch(jnp.concatenate([frames[each] for each in stacks.T], -1), *rest)
