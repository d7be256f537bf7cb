"""progress.csv: one table for a whole sweep, with a `member` column first."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxrl_suite.diagnostics.csv_file import CsvFile, Line
from jaxrl_suite.diagnostics.rows import ITERATION, MEMBER


class Table:
    """The log rows of a run, member by member. Only its keeper changes it."""

    def __init__(self, path: Path, *, is_keeper: bool = True) -> None:
        self.path, self._is_keeper = path, is_keeper
        self.file = CsvFile(path, (MEMBER, ITERATION))
        # Each member's last iteration. The run's only writer finds it once, and keeps it current.
        self._reached: dict[int, int] | None = None

    def append(self, members: Sequence[int], row: Mapping[str, np.ndarray]) -> None:
        """Add one line for each member. A column that a line lacks is `nan`."""
        if not self._is_keeper:
            return
        cells = {name: numbers(column) for name, column in row.items()}
        self.file.append({MEMBER: members, **cells})
        if self._reached is not None:
            self._reached.update(zip(members, row[ITERATION].tolist(), strict=True))

    def sync(self) -> None:
        """Put the rows on disk, as they must be before a checkpoint that covers them."""
        if self._is_keeper:
            self.file.sync()

    def scan(self) -> dict[int, int]:
        """Return each member's last iteration, or refuse a table that cannot be added to."""
        if self._reached is None:
            (member, iteration), reached = self._counters(), dict[int, int]()
            for line in itertools.islice(self.file.lines(), 1, None):
                index = int(line[member])
                reached[index] = max(int(line[iteration]), reached.get(index, 0))
            self._reached = reached
        return self._reached

    def _counters(self) -> tuple[int, int]:
        header = self.file.header() or [MEMBER, ITERATION]
        return header.index(MEMBER), header.index(ITERATION)

    def trim(self, iterations: Mapping[int, int]) -> list[Line]:
        """Keep each member's rows of its first `iterations`, and drop a half-written line.

        Returns:
            The rows that were dropped.
        """
        if not self._is_keeper:
            return []
        (member, iteration), reached, dropped = self._counters(), self.scan(), []
        ahead = {m: count for m, count in iterations.items() if reached.get(m, -1) >= count}

        def is_kept(line: Line) -> bool:
            is_early = int(line[iteration]) < ahead.get(int(line[member]), math.inf)
            if not is_early:
                dropped.append(line)
            return is_early

        if ahead or self.file.is_cut():
            self.file.keep(is_kept)
            reached |= {index: count - 1 for index, count in ahead.items()}
        return dropped

    def put_back(self, dropped: Sequence[Line], members: Collection[int]) -> None:
        """Add these members' rows, of those that `trim` dropped, again."""
        at, chosen = self._counters()[0], set(members)
        if rows := [self.file.numbers(line) for line in dropped if int(line[at]) in chosen]:
            self.file.append(dict(zip(self.file.header(), zip(*rows, strict=True), strict=False)))
            self._reached = None

    def lacks(self, members: Collection[int], iterations: int) -> bool:
        """Whether `trim` found that the rows of one of these members end before `iterations`."""
        reached = self._reached
        return reached is not None and any(reached.get(m, -1) < iterations - 1 for m in members)

    def read(self, member: int | None = None) -> dict[str, np.ndarray]:
        """Return every column, for one member or for all."""
        lines = self.file.lines()
        header = next(lines, [MEMBER, ITERATION])
        at = header.index(MEMBER)
        chosen = (line for line in lines if member in (None, int(line[at])))
        wanted = [np.array(self.file.numbers(line), float) for line in chosen]
        columns = dict(zip(header, np.array(wanted).reshape(-1, len(header)).T, strict=True))
        return columns | {MEMBER: columns[MEMBER].astype(int)}

    def rows_by_member(self, members: Collection[int]) -> dict[int, Iterator[dict[str, float]]]:
        """Read these members' rows in one pass. They wait as text, until they are asked for."""
        lines, texts = self.file.lines(), {index: list[str]() for index in members}
        header = next(lines, [MEMBER])
        at = header.index(MEMBER)
        for line in lines:
            if (index := int(line[at])) in texts:
                texts[index].append(",".join(line))

        def row(text: str) -> dict[str, float]:
            cells = zip(header, self.file.numbers(text.split(",")), strict=True)
            return {name: cell for name, cell in cells if name != MEMBER}

        return {index: map(row, own) for index, own in texts.items()}


def numbers(column: np.ndarray) -> list[float]:
    """Return a column as the numbers that the table holds."""
    return list((column.astype(int) if column.dtype == bool else column).tolist())
