"""The scan of a whole dataset, saved folder by folder so that no folder is read twice."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxrl_suite.cores import usable_cores
from jaxrl_suite.datasets.measure import ROW, Facts, Measured
from jaxrl_suite.datasets.reader import FILES, RunEntry
from jaxrl_suite.diagnostics.messages import Messages
from jaxrl_suite.errors import RunError
from jaxrl_suite.io import workers
from jaxrl_suite.io.files import cache_folder

if TYPE_CHECKING:
    from jaxtyping import Float64, Shaped

_VERSION = 1
"""Raise it when `Facts` or `ROW` change, or what goes into them."""
_MEASURE = "jaxrl_suite.datasets.measure:measure_folder"
_SAVE_SECONDS = 1.0
_HANG_SECONDS, _SLOWEST_BYTES_PER_SECOND = 120.0, 1e6
_BYTES_PER_WORKER = 32e6
"""With less to read, another worker costs more to start than it saves."""


class FileState(NamedTuple):
    """Enough to tell that a file is as it was. The size of a missing file is -1."""

    size: int = -1
    modified: int = 0
    changed: int = 0
    inode: int = 0


def file_states(folder: str | Path) -> list[FileState]:
    """Look at a folder's data.mdb and runs.json."""
    states = []
    for name in FILES:
        try:
            found = os.stat(f"{folder}/{name}")  # noqa: PTH116
        except OSError:
            states.append(FileState())
        else:
            times = found.st_mtime_ns, found.st_ctime_ns
            states.append(FileState(found.st_size, *times, found.st_ino))
    return states


def by_folder(runs: Sequence[RunEntry]) -> dict[Path, list[str]]:
    """Group ids by their folders, in run order."""
    folders: dict[Path, list[str]] = {}
    for run in runs:
        folders.setdefault(run.folder, []).append(run.id)
    return folders


def saved_scan_path(directory: Path, otherwise: Path) -> Path:
    """Return where a dataset's scan is kept: in the user's cache, or else in `otherwise`."""
    digest = hashlib.sha256(os.fsencode(directory.resolve())).hexdigest()[:16]
    name, cache = f"scan-{_VERSION}-{digest}.sqlite", cache_folder()
    return cache / name if cache else otherwise / f".{name}"


class Scan:
    """The measurements of a dataset. Only each run's `facts` stay in memory."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._saved = connection
        self.facts: dict[str, Facts] = {}
        self.states: dict[str, list[FileState]] = {}
        """By run: the files as they were just before they were read."""
        self.scanned_folders = 0
        self._stamps: dict[str, str] = {}

    def rows(self, run: str) -> Shaped[np.ndarray, " K"]:
        """Return a `ROW` for each checkpoint of a run."""
        return np.frombuffer(self._fetch("rows", run), ROW)

    def metric(self, run: str, name: str) -> Float64[np.ndarray, " K"]:
        """Return a metric for each checkpoint of a run."""
        names = self.facts[run].metrics
        columns = np.frombuffer(self._fetch("metrics", run), "<f8").reshape(len(names), -1)
        return columns[names.index(name)]

    def update(
        self, runs: Sequence[RunEntry], count: int | None, messages: Messages, *, rescan: bool
    ) -> None:
        """Read the folders that are new or have changed, in `count` processes."""
        if rescan:
            with self._saved:
                self._saved.execute("DELETE FROM runs")
        folders = by_folder(runs)
        for folder, ids in folders.items():
            states = file_states(folder)
            self.states |= dict.fromkeys(ids, states)
            self._stamps |= dict.fromkeys(ids, json.dumps(states))
        for run, stamp, text in self._saved.execute("SELECT id, stamp, facts FROM runs"):
            run = os.fsdecode(run)
            if stamp == self._stamps.get(run) and not (facts := Facts(*json.loads(text))).may_pass:
                self.facts[run] = facts
        due = [(f, ids) for f, ids in folders.items() if not all(i in self.facts for i in ids)]
        if known := len(folders) - len(due):
            messages.info(f"Reusing the saved scan of {known:,} of {len(folders):,} folders.")
        if due:
            with messages.bar():
                self._measure(due, count, messages)
        self.scanned_folders = len(due)
        self._saved.execute("BEGIN")  # One lock for all the reads that follow, not one for each.

    def _measure(
        self, due: list[tuple[Path, list[str]]], count: int | None, messages: Messages
    ) -> None:
        sizes = [1 + sum(max(file.size, 0) for file in self.states[ids[0]]) for _, ids in due]
        tasks = [
            workers.Task((str(folder), ids), _HANG_SECONDS + size / _SLOWEST_BYTES_PER_SECOND)
            for (folder, ids), size in zip(due, sizes, strict=True)
        ]
        total, done, saved_at = sum(sizes), 0, time.monotonic()
        count = count or min(usable_cores(), 1 + int(total / _BYTES_PER_WORKER))
        fresh: dict[str, Measured] = {}
        try:
            with contextlib.closing(workers.run_tasks(_MEASURE, tasks, count)) as results:
                for number, (position, result) in enumerate(results, 1):
                    ids = due[position][1]
                    if isinstance(result, workers.Failure):
                        result = [Measured(Facts(result.cause, may_pass=True))] * len(ids)
                    fresh.update(zip(ids, result, strict=True))
                    if time.monotonic() - saved_at >= _SAVE_SECONDS:
                        self._save(fresh)
                        fresh, saved_at = {}, time.monotonic()
                    done += sizes[position]
                    messages.progress(done / total, f"scanned {number:,} of {len(due):,} folders")
        finally:
            self._save(fresh)

    def _save(self, fresh: dict[str, Measured]) -> None:
        self.facts |= {run: measured.facts for run, measured in fresh.items()}
        with self._saved:
            self._saved.executemany(
                "REPLACE INTO runs VALUES (?, ?, ?, ?, ?)",
                (
                    (os.fsencode(run), self._stamps[run], json.dumps(facts), metrics, rows)
                    for run, (facts, rows, metrics) in fresh.items()
                ),
            )

    def _fetch(self, column: str, run: str) -> bytes:
        query = f"SELECT {column} FROM runs WHERE id = ? AND stamp = ?"
        found = self._saved.execute(query, (os.fsencode(run), self._stamps[run])).fetchone()
        if found is None:
            raise RunError(f"Another command is scanning run {run} anew. Try again after it.")
        return found[0]


@contextlib.contextmanager
def saved_scan(path: Path) -> Iterator[Scan]:
    """Open the scan that is kept at `path`. One that is no database is started anew."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            _create_table(path)
        except sqlite3.OperationalError:  # Locked, read-only or out of space, but not damaged.
            raise
        except sqlite3.DatabaseError:
            path.unlink()
            _create_table(path)
        with contextlib.closing(sqlite3.connect(path, timeout=60)) as connection:
            yield Scan(connection)
    except sqlite3.Error as error:
        raise RunError(
            f"Cannot use the saved scan {path}: {error}. "
            "Delete it, or set XDG_CACHE_HOME to a local folder with room."
        ) from error


def _create_table(path: Path) -> None:
    with contextlib.closing(sqlite3.connect(path, timeout=60)) as connection:
        connection.execute(
            "CREATE TABLE IF NOT EXISTS runs (id BLOB PRIMARY KEY, stamp, facts, metrics, rows)"
        )
