"""A run's folder: where things are, who may write there, and its record."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

import filelock
import pydantic

from jaxrl_suite import formats
from jaxrl_suite.errors import InputError, RunError
from jaxrl_suite.io.files import draft_of, expanded, replacing
from jaxrl_suite.io.json_text import parse_json
from jaxrl_suite.io.outputs import check_outside_runs
from jaxrl_suite.io.yaml_text import dump_yaml
from jaxrl_suite.store.checkpoints import Checkpoints
from jaxrl_suite.store.manifest import RunManifest
from jaxrl_suite.store.table import Table


class RunFolder:
    """The files of one run. A folder is a run once it holds run.json.

    That is written first, but for the `teachers` whose demonstrations the run is to learn from.

    Of several processes, only the keeper locks and writes it. The others read it, and write
    nothing but their shards of a checkpoint.
    """

    def __init__(self, path: Path, *, is_keeper: bool = True) -> None:
        self.path, self._is_keeper = expanded(path).absolute(), is_keeper
        self.log_file = self.path / "log.txt"
        self.config_file = self.path / "config.yaml"
        self.table = Table(self.path / "progress.csv", is_keeper=is_keeper)
        self.teachers = self.path / "teachers"
        self._record_file = self.path / "run.json"
        self._lock_file = self.path / ".lock"
        self._token_file = self.path / ".token"
        self._lock_inode: int | None = None

    def checkpoints(self, part: int) -> Checkpoints:
        """Return one part's checkpoints."""
        return Checkpoints(self.path / "checkpoints" / str(part), is_keeper=self._is_keeper)

    def holds_run(self) -> bool:
        """Whether there is a run here."""
        try:
            return self._record_file.is_file()
        except OSError as error:
            raise InputError(f"Cannot use {self.path}: {error.strerror}.") from error

    def check_free(self) -> None:
        """Refuse a place for a new run if anything else is there."""
        check_outside_runs(self.path)
        if not self.path.exists():
            return
        leftovers = {self._lock_file, self._token_file, draft_of(self._record_file), self.teachers}
        self._check_not_orphaned()
        if not self.path.is_dir() or set(self.path.iterdir()) - leftovers:
            raise InputError(
                f"{self.path} exists and is not a run. Give --out a new or an empty folder."
            )

    def read_record(self) -> RunManifest:
        """Read run.json."""
        if not self.holds_run():
            self._check_not_orphaned()
            inside = sorted(self.path.glob("*/run.json")) if self.path.is_dir() else []
            hint = f"Did you mean {inside[-1].parent}?" if inside else "Give the run's folder."
            raise InputError(f"{self.path} is not a run: it has no run.json. {hint}")
        try:
            raw = parse_json(self._record_file.read_bytes(), any_length=True)
            formats.refuse_newer(self.path, raw["format_version"], formats.RUN)
            return RunManifest.read(raw)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            is_invalid = isinstance(error, pydantic.ValidationError | KeyError | TypeError)
            reason = "it is not a run's record" if is_invalid else error
            raise InputError(
                f"{self._record_file} cannot be read: {reason}. Put back a copy of it."
            ) from error

    def _check_not_orphaned(self) -> None:
        if not self.holds_run() and self.checkpoints(0).steps():
            raise InputError(
                f"{self.path} is not a run: it has checkpoints, but no run.json. Put back a copy "
                "of that file, or give another folder."
            )

    def write_record(self, record: RunManifest) -> None:
        """Replace run.json."""
        if self._is_keeper:
            with replacing(self._record_file) as file:
                json.dump(record.model_dump(), file, indent=1)

    def write_config(self, record: RunManifest) -> None:
        """Replace config.yaml."""
        if self._is_keeper:
            with replacing(self.config_file) as file:
                file.write(dump_yaml(record.config))

    @contextlib.contextmanager
    def locked(self, *, or_read: bool = False) -> Iterator[None]:
        """Create the folder and be its only writer.

        The operating system holds the lock, and lets go of it however the process ends. With
        `or_read` a read-only run is not locked, and `check_writable` must precede any write.
        """
        is_read = or_read and self.holds_run() and _read_only([self.path, self._lock_file])
        if is_read or not self._is_keeper:
            yield
            return
        lock = filelock.FileLock(self._lock_file, timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            holder = "another process"
            with contextlib.suppress(InputError):
                record = self.read_record()
                holder = f"process {record.pid} on {record.host}"
            raise InputError(
                f"{self.path} is locked: {holder} is training there. Wait for it, stop it, or "
                "give another --out."
            ) from None
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path}: {error.strerror}. Give another --out."
            ) from error
        try:
            self._lock_inode = self._lock_file.stat().st_ino
            yield
        finally:
            lock.release()

    def read_only_path(self) -> Path | None:
        """Return a file or folder that training must write to and cannot, if there is one."""
        above = self.path / "checkpoints"
        parts = above.glob("[0-9]*")
        return _read_only([self.path, self._lock_file, self.table.path, above, *parts])

    def check_writable(self) -> None:
        """Refuse to train where that would fail at the first row or checkpoint."""
        if path := self.read_only_path():
            raise InputError(
                f"Cannot write to {path}: it is read-only. Make the run's folder writable with "
                "all that it holds, or go on in a copy that is."
            )

    @contextlib.contextmanager
    def showing(self, token: str) -> Iterator[None]:
        """Keep a token in the folder, for other hosts to find."""
        if not self._is_keeper:
            yield
            return
        self._token_file.write_text(token)
        try:
            yield
        finally:
            self._token_file.unlink(missing_ok=True)

    def check_token(self, token: str, seconds: float) -> None:
        """Refuse a folder in which that token does not show in time, such as a host's own copy."""
        deadline = time.monotonic() + seconds
        while True:
            with contextlib.suppress(OSError):
                if self._token_file.read_text() == token:
                    return
            if time.monotonic() > deadline:
                raise InputError(
                    f"{self.path} is not the folder that process 0 writes. Give --out a folder "
                    "that all hosts share, at the same path."
                )
            time.sleep(0.2)  # A network file system takes a while.

    def check_lock(self) -> None:
        """Stop if the lock was taken away, since another process may then be writing here."""
        with contextlib.suppress(FileNotFoundError):
            if not self._is_keeper or self._lock_file.stat().st_ino == self._lock_inode:
                return
        raise RunError(
            f"The lock on {self.path} was lost: the folder was moved, or its .lock deleted. "
            "Restore the run to go on from its last checkpoint."
        )


def _read_only(paths: list[Path]) -> Path | None:
    return next((path for path in paths if path.exists() and not os.access(path, os.W_OK)), None)
