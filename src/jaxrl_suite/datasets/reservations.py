"""The ids that unfinished sweeps will write, so that no other sweep takes them meanwhile."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxrl_suite.datasets import quarantine, reader
from jaxrl_suite.errors import InputError

FOLDER = ".sweeps"
_NAME = re.compile(r"(\d+)-(\d+)-\w+")


class Reservation(NamedTuple):
    """The ids `first` to `last` of a dataset, for the sweep `owner`. It is an empty file."""

    directory: Path
    first: int
    last: int
    owner: str

    @property
    def path(self) -> Path:
        """The file."""
        return self.directory / FOLDER / f"{self.first:06d}-{self.last:06d}-{self.owner}"

    def check_free(self) -> None:
        """Refuse ids that a run has, in the dataset or its quarantine, or that a sweep awaits."""
        taken = list(self._taken())
        for first, last, holder in taken:
            if max(first, self.first) <= min(last, self.last):
                raise InputError(
                    f"Run {max(first, self.first):06d} of {self.directory} is taken, by {holder}. "
                    "To go on with the sweep that took it, give that sweep's --out. To add runs, "
                    f"use --seed {max(last for _, last, _ in taken) + 1}."
                )

    def take(self) -> None:
        """Reserve the ids, unless that is done. Of two sweeps that race, at most one succeeds."""
        if self.path.exists():
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        try:
            self.check_free()
        except InputError:
            self.release()
            raise

    def release(self) -> None:
        """Remove the file, once every run has its folder."""
        with contextlib.suppress(OSError):
            self.path.unlink()
            self.path.parent.rmdir()

    def _taken(self) -> Iterator[tuple[int, int, str]]:
        for name in _names_in(self.directory / FOLDER):
            if name != self.path.name and (found := _NAME.fullmatch(name)):
                holder = f"an unfinished sweep (to abandon it, delete {FOLDER}/{name})"
                yield int(found[1]), int(found[2]), holder
        for name in _names_in(self.directory):
            for run in filter(str.isdecimal, reader.ids_in(self.directory / name)):
                yield int(run), int(run), f"the folder {name}"
        for name in _names_in(self.directory / quarantine.FOLDER):
            if (run := name.removesuffix(".json")).isdecimal():
                yield int(run), int(run), "a run in quarantine"


def _names_in(folder: Path) -> list[str]:
    return sorted(os.listdir(folder)) if folder.is_dir() else []  # noqa: PTH208
