"""Orbax checkpoints. This is the only module that imports Orbax.

A checkpoint has two items, `weights` and `state`. Each is a nested dictionary of arrays whose
first axis is the part's members. It is read as NumPy arrays, so it is tied to no device, and
reading it runs no code.
"""

import contextlib
import logging
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from orbax.checkpoint import v1 as orbax

from jaxrl_suite import trees
from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import nest

Arrays = dict[str, np.ndarray]
_DISCARDED = ".discarded"


class Checkpoints:
    """The checkpoints of one part, each in a folder named by its step count.

    Of several processes, all save together, and only the keeper removes or renames anything.
    """

    def __init__(self, path: Path, *, is_keeper: bool = True) -> None:
        self.path, self._is_keeper = path, is_keeper

    def steps(self) -> list[int]:
        """List the complete checkpoints, oldest first."""
        entries = self.path.iterdir() if self.path.is_dir() else ()
        return sorted(int(entry.name) for entry in entries if entry.name.isdecimal())

    def save(self, step: int, items: Mapping[str, Mapping[str, Any]], keep: int) -> None:
        """Write a checkpoint, then drop all but the newest `keep` (0 keeps all).

        Orbax writes under another name and renames, so a checkpoint is whole or absent.
        """
        self._drop_leftovers()
        trees_by_item = {
            item: nest({name: array for name, array in arrays.items() if array.size}, "/")
            for item, arrays in items.items()
        }
        _align_operations()
        try:
            with _hushed(), _without_echoes():
                orbax.save_checkpointables(self.path / str(step), trees_by_item)
        except Exception:
            with contextlib.suppress(OSError):  # On a full disk, run.json needs the room.
                self._drop_leftovers()
            raise
        for old in self.steps()[:-keep] if keep and self._is_keeper else ():
            shutil.rmtree((self.path / str(old)).rename(self.path / f"{old}{_DISCARDED}"))

    def newest(
        self, items: tuple[str, ...], warn: Callable[[str], None]
    ) -> tuple[int, dict[str, Arrays]] | None:
        """Read the newest checkpoint that can be read, or return None if there is none at all."""
        steps, failures = self.steps(), []
        for step in reversed(steps):
            try:
                loaded = _load(self.path / str(step), items)
            except Exception as error:  # Orbax and TensorStore raise many types.
                failures.append(error)
                continue
            if failures:
                warn(f"{self.path / str(steps[-1])} is damaged. Using the checkpoint at {step}.")
            return step, {item: trees.named_leaves(loaded[item]) for item in items}
        if failures:
            raise InputError(
                f"No checkpoint in {self.path} can be read ({type(failures[0]).__name__}). Put "
                "back a copy, or give another --out to train from the start."
            ) from failures[0]
        return None

    def set_aside_after(self, step: int) -> None:
        """Rename the unreadable checkpoints past `step`, so that training can pass them again."""
        for later in (later for later in self.steps() if later > step and self._is_keeper):
            taken = len(list(self.path.glob(f"{later}.damaged*")))
            (self.path / str(later)).rename(self.path / f"{later}.damaged{taken or ''}")

    def _drop_leftovers(self) -> None:
        """Remove what a failed save, or a killed process, left half done."""
        if not self._is_keeper:
            return
        self.path.mkdir(parents=True, exist_ok=True)
        for entry in self.path.iterdir():
            if entry.name.endswith((_DISCARDED, "orbax-checkpoint-tmp")):
                shutil.rmtree(entry)


def _align_operations() -> None:
    """Orbax's processes meet by their count of saves and loads, which a lone load shifts."""
    if orbax.multihost.process_count() > 1:
        from orbax.checkpoint._src.futures.synchronization import OperationIdGenerator

        own = OperationIdGenerator.next_operation_id()
        for _ in range(own, int(multihost_utils.process_allgather(own).max())):
            OperationIdGenerator.next_operation_id()


def _load(path: Path, items: tuple[str, ...]) -> dict[str, Any]:
    """Read NumPy arrays, whatever devices they were saved from, and with no other process."""
    context, own = orbax.Context(), orbax.multihost.process_index()
    options = context.multiprocessing
    options.primary_host, options.active_processes = own, {own}
    with _hushed(), context:
        like = dict.fromkeys(items)
        if sharded := [item for item in items if (path / item / "_sharding").exists()]:
            shapes = orbax.checkpointables_metadata(path).metadata
            for item in sharded:
                like[item] = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), shapes[item])
        return orbax.load_checkpointables(path, like)


@contextlib.contextmanager
def _hushed() -> Iterator[None]:
    """Keep Orbax's running commentary off the user's screen. Failures still raise."""
    logger = logging.getLogger("absl")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


@contextlib.contextmanager
def _without_echoes() -> Iterator[None]:
    """Keep a failed save's other writes from each printing that their event loop is closed.

    They may end after the failure is raised, so only a success takes the filter away again.
    """
    usual = sys.unraisablehook

    def report(unraisable: Any) -> None:
        if repr(unraisable.exc_value) != repr(RuntimeError("Event loop is closed")):
            usual(unraisable)

    sys.unraisablehook = report
    yield
    sys.unraisablehook = usual
