"""progress.csv: one table for a whole sweep, with a `member` column first."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxrl_suite.diagnostics.csv_file import CsvFile
from jaxrl_suite.diagnostics.rows import ITERATION, MEMBER


class Table:
    """The log rows of a run, member by member."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = CsvFile(path, (MEMBER, ITERATION))
        # Each member's last iteration. The run's only writer finds it once, and keeps it current.
        self._reached: dict[int, int] | None = None

    def append(self, members: Sequence[int], row: Mapping[str, np.ndarray]) -> None:
        """Add one line for each member. A column that a line lacks is `nan`."""
        cells = {name: numbers(column) for name, column in row.items()}
        self.file.append({MEMBER: members, **cells})
        if self._reached is not None:
            self._reached.update(zip(members, row[ITERATION].tolist(), strict=True))

    def sync(self) -> None:
        """Put the rows on disk, as they must be before a checkpoint that covers them."""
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

    def trim(self, members: Collection[int], iterations: int) -> None:
        """Keep the first `iterations` of these members' rows, and drop a half-written line."""
        (member, iteration), chosen, reached = self._counters(), set(members), self.scan()
        ahead = [index for index in chosen if reached.get(index, -1) >= iterations]
        if ahead or self.file.is_cut():
            self.file.keep(
                lambda line: int(line[member]) not in chosen or int(line[iteration]) < iterations
            )
            reached |= dict.fromkeys(ahead, iterations - 1)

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

    def rows_of(self, members: Collection[int]) -> Iterator[tuple[int, dict[str, float]]]:
        """Yield these members' rows in the file's order, each after its member."""
        at, chosen = (self.file.header() or [MEMBER]).index(MEMBER), set(members)
        for row in self.file.rows(lambda line: int(line[at]) in chosen):
            yield int(row.pop(MEMBER)), row


def numbers(column: np.ndarray) -> list[float]:
    """Return a column as the numbers that the table holds."""
    return list((column.astype(int) if column.dtype == bool else column).tolist())
