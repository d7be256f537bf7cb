"""The train or test runs of a manifest, and fast reads of their checkpoints."""

from __future__ import annotations

import itertools
import os
from typing import TYPE_CHECKING

import numpy as np

from jaxrl_suite.datasets import reader
from jaxrl_suite.datasets.values import checksums, read_rows, row_views
from jaxrl_suite.errors import InputError

if TYPE_CHECKING:
    from jaxtyping import Float32, Float64, Int, Shaped
    from numpy.typing import ArrayLike

AGAIN = "Curate the dataset again."


class Split:
    """Runs in run order. Methods take a run's position here, and a checkpoint's index in it.

    It holds no open file of the dataset, so threads and forked processes may share it.

    Attributes:
        runs: Where each one lies.
        ids: The runs' ids.
        counts: The number of checkpoints in each.
    """

    def __init__(
        self,
        runs: list[reader.RunEntry],
        counts: Int[np.ndarray, " runs"],
        index: Shaped[np.ndarray, " checkpoints"],
        size: int,
    ) -> None:
        self.ids = [run.id for run in runs]
        self.counts = counts
        self.runs, self._index, self._size = runs, index, size
        self._starts = np.cumsum(counts) - counts
        self._files = [f"{run.folder}/data.mdb" for run in runs]
        self._last_keys: tuple[int, list[str]] = (-1, [])

    def __len__(self) -> int:
        return len(self.ids)

    def metrics(self, runs: ArrayLike, indices: ArrayLike) -> Float64[np.ndarray, " n"]:
        """Return the manifest's metric for each checkpoint."""
        return self._index["metric"][self._places(runs, indices)[1]]

    def key(self, run: int, index: int) -> str:
        """Return a checkpoint's key, from its run's runs.json."""
        self._places(run, index)
        known, keys = self._last_keys
        if known != run:
            keys = list(reader.read_record(self.runs[run]).checkpoints)
            if len(keys) != self.counts[run]:
                raise InputError(f"{self.runs[run].folder / 'runs.json'} has changed. {AGAIN}")
            self._last_keys = (run, keys)
        return keys[index]

    def read(
        self, runs: ArrayLike, indices: ArrayLike, out: Float32[np.ndarray, "n D"] | None = None
    ) -> Float32[np.ndarray, "n D"]:
        """Read raw vectors, each file once and in order, and check that they are as scanned."""
        positions, places = (array.ravel() for array in self._places(runs, indices))
        shape = (len(places), self._size)
        if out is None:
            out = np.empty(shape, np.float32)
        elif out.shape != shape or out.dtype != np.float32 or not out.flags.carray:
            raise ValueError(f"out must be a writable, contiguous float32 array of shape {shape}.")
        if not len(places):
            return out

        entries, order = self._index[places], np.argsort(places)
        offsets, rows = entries["offset"][order].tolist(), row_views(out, order.tolist())
        present, amounts = np.unique(positions, return_counts=True)
        edges = itertools.pairwise(itertools.accumulate(amounts.tolist(), initial=0))
        for run, (start, stop) in zip(present.tolist(), edges, strict=True):
            path = self._files[run]
            try:
                descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
                try:
                    is_whole = read_rows(descriptor, offsets[start:stop], rows[start:stop])
                finally:
                    os.close(descriptor)
            except OSError as error:
                raise InputError(
                    f"Cannot read {path}: {error.strerror}. Restore it, or curate again."
                ) from error
            if not is_whole:
                raise InputError(f"{path} has changed since its scan: it is cut short. {AGAIN}")

        for row in np.flatnonzero(checksums(out) != entries["checksum"])[:1]:
            run = positions[row]
            raise InputError(
                f"{self._files[run]} has changed since its scan: checkpoint "
                f"{places[row] - self._starts[run]} of run {self.ids[run]} holds other numbers. "
                "Restore it, or curate the dataset again with --rescan."
            )
        return out

    def _places(
        self, runs: ArrayLike, indices: ArrayLike
    ) -> tuple[Int[np.ndarray, " n"], Int[np.ndarray, " n"]]:
        """Return the checkpoints' runs and their rows of the index."""
        runs, indices = np.broadcast_arrays(runs, indices)
        if runs.size and not (runs.dtype.kind in "iu" and indices.dtype.kind in "iu"):
            raise TypeError("Runs and checkpoints are given by position, as whole numbers.")
        runs, indices = runs.astype(np.int64), indices.astype(np.int64)
        if ((runs < 0) | (runs >= len(self))).any():
            raise IndexError(f"A run's position is outside the split's {len(self):,} runs.")
        counts = self.counts[runs]
        if ((indices < -counts) | (indices >= counts)).any():
            raise IndexError("A checkpoint's index is outside its run.")
        return runs, self._starts[runs] + indices % counts
