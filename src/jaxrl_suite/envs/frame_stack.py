"""`frame_stack`: wrappers under which a task shows its last few observations, newest first.

An episode's first observation fills its stack. Training collects through these wrappers. A trained
policy takes the task's own observations, and keeps the older ones in its carry.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray, Shaped

from jaxrl_suite.envs.entries import Entries, Entry, spans_of
from jaxrl_suite.envs.jax_env import EnvState, Outcome, StepNoise
from jaxrl_suite.envs.simulator_task import AnyTask, Batch, SimulatorTask


def stacked(task: AnyTask, count: int) -> Any:
    """Return a task with the same actions, whose observation is `count` of this one's."""
    if count == 1:
        return task
    return (_StackedSimulator if isinstance(task, SimulatorTask) else _StackedTask)(task, count)


class Stacked:
    """A task's stacks. Whatever else is asked of it goes to the task.

    Attributes:
        obs: The network's input.
        entries: Those that it is joined from, each with all its frames, if it has several.
    """

    def __init__(self, task: Any, count: int) -> None:
        self._task, self.count = task, count
        self._own: Entries = tuple(entry for entry in task.entries or () if entry.keys)
        self.obs = jax.eval_shape(self.join, _times(count, task.obs))
        self.entries = tuple(map(self._stacked_entry, self._own)) or None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__getattribute__("_task"), name)  # A copy starts without it.

    def join(self, frames: Shaped[Array, "count *obs"]) -> Shaped[Array, "..."]:
        """Turn encoded observations into one input. An image's frames become its channels."""
        if not self._own:
            return _along_last(frames[..., None] if frames.ndim == 3 else frames)
        parts = (_of_entry(x, frames[:, slice(*span)]) for x, span in spans_of(self._own).items())
        return jnp.concatenate([part.ravel() for part in parts])

    def _stacked_entry(self, entry: Entry) -> Entry:
        frames = jax.ShapeDtypeStruct((self.count, entry.size), jnp.float32)
        return Entry(
            entry.keys, jax.eval_shape(lambda x: _of_entry(entry, x), frames).shape, "float32"
        )


def _times(count: int, like: Any) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((count, *x.shape), x.dtype), like)


def _of_entry(entry: Entry, frames: Shaped[Array, "count size"]) -> Shaped[Array, "..."]:
    shape = entry.shape or (entry.size,)
    frames = frames.reshape(len(frames), *shape)
    if entry.has_channels_first:
        frames = jnp.moveaxis(frames.reshape(len(frames), -1, *shape[-2:]), 1, -1)
    return _along_last(frames)


def _along_last(frames: Shaped[Array, "count *shape"]) -> Shaped[Array, "..."]:
    return jnp.concatenate(list(frames), -1)


class _StackedTask(Stacked):
    """A position's `state` is the task's own, and the frames."""

    def reset(self, key: PRNGKeyArray, params: Any) -> EnvState:
        start = self._task.reset(key, params)
        return self._showing(start, jnp.stack([start.obs] * self.count))

    def step(
        self, step_noise: StepNoise, position: EnvState, action: Array, params: Any
    ) -> tuple[EnvState, Outcome]:
        state, frames = position.state
        own = position._replace(obs=frames[0], state=state)
        after, outcome = self._task.step(step_noise, own, action, params)
        final = self.join(jnp.concatenate([outcome.final_obs[None], frames[:-1]]))
        older = jnp.where(outcome.terminated | outcome.truncated, after.obs[None], frames[:-1])
        frames = jnp.concatenate([after.obs[None], older])
        return self._showing(after, frames), outcome._replace(final_obs=final)

    def _showing(self, position: EnvState, frames: Shaped[Array, "count *obs"]) -> EnvState:
        return position._replace(obs=self.join(frames), state=(position.state, frames))


class _StackedSimulator(Stacked):
    """Each array of a raw observation has a first axis of frames."""

    @property
    def raw_obs(self) -> Any:
        return _times(self.count, self._task.raw_obs)

    def encode(self, obs: tuple[Array, ...]) -> Shaped[Array, "*obs"]:
        return self.join(jax.vmap(self._task.encode)(obs))

    @contextlib.contextmanager
    def open(self, members: int, each: int) -> Iterator["_StackedBatch"]:
        with self._task.open(members, each) as batch:
            yield _StackedBatch(batch, self.count)


class _StackedBatch:
    """A `Batch` whose observations are arrays [members, envs, frames, ...]."""

    def __init__(self, batch: Batch, count: int) -> None:
        self._batch, self._count = batch, count
        self.obs: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def reset(self, seeds: np.ndarray) -> None:
        self._batch.reset(seeds)
        self.obs = tuple(x[:, :, None].repeat(self._count, 2) for x in self._batch.obs)

    def restart(self, mask: Bool[np.ndarray, "members envs"]) -> None:
        self._batch.restart(mask)
        self.obs = tuple(x.copy() for x in self.obs)  # A device may still be reading them.
        self._fill(mask)

    def step(self, actions: Any) -> Any:
        step = self._batch.step(actions)
        final, self.obs = self._pushed(step.final_obs), self._pushed(self._batch.obs)
        self._fill(step.terminated | step.truncated)
        return step._replace(final_obs=final)

    def _pushed(self, obs: Any) -> tuple[np.ndarray, ...]:
        pairs = zip(obs, self.obs, strict=True)
        return tuple(np.concatenate([new[:, :, None], old[:, :, :-1]], 2) for new, old in pairs)

    def _fill(self, has_started: Bool[np.ndarray, "members envs"]) -> None:
        for frames, first in zip(self.obs, self._batch.obs, strict=True):
            frames[has_started] = first[has_started][:, None]
