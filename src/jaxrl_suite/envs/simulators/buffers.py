"""The arrays that the parent and its workers share, a row for each copy of the simulator."""

import math
import mmap
import os
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxrl_suite.envs.simulators.recipe import Description
from jaxrl_suite.envs.simulators.spaces import leaves_of

_ALIGNMENT = 64


class Buffers(NamedTuple):
    """`obs` and `final_obs` have an array for each leaf of the observation space."""

    actions: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    life_lost: np.ndarray
    obs: list[np.ndarray]
    final_obs: list[np.ndarray]


def new_memory() -> int:
    """Open a file that has no name, so that it goes with its last user however that ends."""
    if hasattr(os, "memfd_create"):  # Not bounded by /dev/shm, which is small in containers.
        return os.memfd_create("jaxrl-simulators")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def map_buffers(memory: int, description: Description, count: int, rows: slice) -> Buffers:
    """Lay out the arrays of `count` copies in the file `memory`, and return `rows` of each."""
    size = 0

    def measure(shape: tuple[int, ...], dtype: Any) -> int:
        nonlocal size
        start, length = size, count * math.prod(shape) * np.dtype(dtype).itemsize
        size += math.ceil(length / _ALIGNMENT) * _ALIGNMENT
        return start

    def view(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        return np.ndarray((count, *shape), dtype, mapped, measure(shape, dtype))[rows]

    _each(description, measure)
    if os.fstat(memory).st_size < size:
        os.ftruncate(memory, size)
    mapped, size = mmap.mmap(memory, size), 0
    return _each(description, view)


def _each(description: Description, make: Callable[[tuple[int, ...], Any], Any]) -> Buffers:
    def like(space: Any) -> Any:
        return make(space.shape, np.int32 if hasattr(space, "n") else space.dtype)

    actions = description.action_space
    leaves = [space for _, space in leaves_of(description.observation_space)]
    return Buffers(
        actions=make(actions.shape, np.int32 if hasattr(actions, "n") else np.float32),
        reward=make((), np.float32),
        terminated=make((), bool),
        truncated=make((), bool),
        life_lost=make((), bool),
        obs=[like(space) for space in leaves],
        final_obs=[like(space) for space in leaves],
    )
