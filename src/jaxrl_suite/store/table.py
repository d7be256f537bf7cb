"""progress.csv: one table for a whole sweep, with a `member` column first."""

import csv
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxrl_suite.diagnostics.rows import ITERATION, MEMBER
from jaxrl_suite.errors import InputError
from jaxrl_suite.files import replacing


class Table:
    """The log rows of a run. Rows are appended; any other change replaces the file."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, members: Sequence[int], row: Mapping[str, np.ndarray]) -> None:
        """Add one line for each member. A column that a line lacks is `nan`."""
        header = next(self._lines(), [])
        if new := [name for name in (MEMBER, *row) if name not in header]:
            header += new
            self._rewrite(header, lambda _: True)
        cells = {MEMBER: members, **{name: _numbers(column) for name, column in row.items()}}
        absent = ["nan"] * len(members)
        with self.path.open("a", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(
                zip(*(cells.get(name, absent) for name in header), strict=True)
            )

    def sync(self) -> None:
        """Put the rows on disk, as they must be before a checkpoint that covers them."""
        if self.path.exists():
            with self.path.open("a") as file:
                os.fsync(file.fileno())

    def trim(self, members: Collection[int], iterations: int) -> None:
        """Keep the first `iterations` of these members' rows, and drop a half-written line."""
        header = next(self._lines(), None)
        if header is None:
            return
        member, iteration, chosen = header.index(MEMBER), header.index(ITERATION), set(members)

        def keep(line: list[str]) -> bool:
            return int(line[member]) not in chosen or int(line[iteration]) < iterations

        lines = self._lines()
        next(lines)
        with self.path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            is_whole = file.read() == b"\n"
        if not (is_whole and all(map(keep, lines))):
            self._rewrite(header, keep)

    def read(self, member: int | None = None) -> dict[str, np.ndarray]:
        """Return every column, for one member or for all."""
        lines = self._lines()
        header = next(lines, [MEMBER, ITERATION])
        at = header.index(MEMBER)
        wanted = [np.array(line, float) for line in lines if member in (None, int(line[at]))]
        columns = dict(zip(header, np.array(wanted).reshape(-1, len(header)).T, strict=True))
        return columns | {MEMBER: columns[MEMBER].astype(int)}

    def _lines(self) -> Iterator[list[str]]:
        """Yield the header and then the rows, without a last line that a kill cut short."""
        if not self.path.exists():
            return
        with self.path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            reader = csv.reader(text for text in file if text.endswith("\n"))
            header: list[str] = []
            for line in filter(lambda line: "".join(line).strip(), reader):
                if not header:
                    header = line
                    is_sound = MEMBER in header and ITERATION in header
                else:
                    is_sound = len(line) == len(header) and all(
                        line[header.index(name)].isdecimal() for name in (MEMBER, ITERATION)
                    )
                if not is_sound:
                    raise InputError(
                        f"Line {reader.line_num} of {self.path} is not as the run wrote it. Put "
                        "the original back, or move the file away to go on without its rows."
                    )
                yield list(line)

    def _rewrite(self, header: list[str], keep: Callable[[list[str]], bool]) -> None:
        lines = self._lines()
        padding = ["nan"] * (len(header) - len(next(lines, [])))
        with replacing(self.path) as file:
            writer = csv.writer(file)
            writer.writerow(header)
            writer.writerows(line + padding for line in lines if keep(line))


def _numbers(column: np.ndarray) -> list[float]:
    return list((column.astype(int) if column.dtype == bool else column).tolist())
