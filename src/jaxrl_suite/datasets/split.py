"""The train or test runs of a manifest, and fast reads of their checkpoints."""

import itertools
import os

import numpy as np
from jaxtyping import Float32, Float64, Int, Shaped
from numpy.typing import ArrayLike

from jaxrl_suite.datasets import reader
from jaxrl_suite.datasets.values import checksums, read_rows, row_views
from jaxrl_suite.errors import InputError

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

    def metrics(self, runs: ArrayLike, indices: ArrayLike) -> Float64[np.ndarray, " n"]:
        """Return the manifest's metric for each checkpoint."""
        return self._index["metric"][self._places(runs, indices)[1]]

    def read(self, runs: ArrayLike, indices: ArrayLike) -> Float32[np.ndarray, "n D"]:
        """Read raw vectors, each file once and in order, and check that they are as scanned."""
        positions, places = self._places(runs, indices)
        out = np.empty((len(places), self._size), np.float32)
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
        runs, indices = np.array(np.broadcast_arrays(runs, indices), np.int64).reshape(2, -1)
        if ((runs < 0) | (runs >= len(self.ids))).any():
            raise IndexError(f"A run's position is outside the split's {len(self.ids):,} runs.")
        counts = self.counts[runs]
        if ((indices < -counts) | (indices >= counts)).any():
            raise IndexError("A checkpoint's index is outside its run.")
        return runs, self._starts[runs] + indices % counts
