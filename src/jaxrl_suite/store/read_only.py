"""A run's folder as its other processes see it: they write only their shards of a checkpoint."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxrl_suite.diagnostics.csv_file import Line
from jaxrl_suite.store.checkpoints import Checkpoints
from jaxrl_suite.store.folder import RunFolder
from jaxrl_suite.store.manifest import RunManifest
from jaxrl_suite.store.table import Table


class ReadOnlyRunFolder(RunFolder):
    """Reads as the first process's folder does. Locking it and writing to it do nothing."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.table = _ReadOnlyTable(self.table.path)

    def checkpoints(self, part: int) -> Checkpoints:
        return Checkpoints(super().checkpoints(part).path, is_keeper=False)

    def write_record(self, record: RunManifest) -> None:
        pass

    def write_config(self, record: RunManifest) -> None:
        pass

    @contextlib.contextmanager
    def locked(self, *, or_read: bool = False) -> Iterator[None]:
        yield

    @contextlib.contextmanager
    def showing(self, token: str) -> Iterator[None]:
        yield

    def check_lock(self) -> None:
        pass


class _ReadOnlyTable(Table):
    def append(self, members: Sequence[int], row: Mapping[str, np.ndarray]) -> None:
        pass

    def sync(self) -> None:
        pass

    def trim(self, iterations: Mapping[int, int]) -> list[Line]:
        return []
