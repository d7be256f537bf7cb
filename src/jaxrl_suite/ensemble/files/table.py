"""The columns of a log of transitions, and their cells read as flags, labels or times."""

import contextlib
import dataclasses
import datetime
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from jaxrl_suite.errors import InputError
from jaxrl_suite.io.cells import TEXT, Cells, is_value
from jaxrl_suite.io.table import UNIT, CsvTable, lines_in, open_table
from jaxrl_suite.io.text import decode


@dataclasses.dataclass(frozen=True)
class Table(Cells):
    """The steps in one file.

    Attributes:
        part: For each row, which of the file's stacked episodes it is in, if it has such.
        restarts: The rows that come just after a repeated header.
    """

    part: np.ndarray | None = None
    restarts: Sequence[int] = ()

    def flags(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Read some rows of a column as true or false."""
        values = self.numbers(name, rows)
        if (bad := (values != 0) & (values != 1)).any():
            problem = f"{values[bad][0]:g} is not a flag. Write 0 and 1, or set columns.done."
            raise self.error(name, rows[bad][0], problem)
        return values == 1

    def labels(self, name: str) -> np.ndarray:
        """Give each distinct value of a column a number."""
        cells = self.columns[name]
        values = cells.tolist()
        distinct = dict.fromkeys(values)
        for value in distinct:
            if value != value or str(value).lower() in ("", "nan"):
                problem = "the episode is empty or NaN. Name it on every row."
                raise self.error(name, values.index(value), problem)
        codes = {value: code for code, value in enumerate(distinct)}
        return np.fromiter(map(codes.__getitem__, values), np.int64, len(values))

    def holds_times(self, name: str) -> bool:
        """Whether a column holds dates, times of day or NumPy's times, and not bare numbers."""
        cells = self.columns[name]
        is_written = cells.dtype == TEXT and re.search(r"\d[-:/]\d|\d\.\d+\.\d", cells[0])
        return cells.dtype.kind in "mM" or bool(is_written)

    def ticks(self, name: str) -> tuple[np.ndarray, float]:
        """Read time stamps, as integers where they are, and say how many make a unit of time."""
        cells = self.columns[name]
        if cells.dtype.kind in "mM":
            if (bad := np.isnat(cells)).any():
                raise self.error(name, int(bad.argmax()), "the time is NaT. Fill it in.")
            return cells.astype(f"{cells.dtype.kind}8[ns]").astype(np.int64), 1e9
        if self.holds_times(name):
            return self._dates(name), 1e6
        if cells.dtype == TEXT or cells.dtype.kind in "iu":
            with contextlib.suppress(ValueError, OverflowError):
                return cells.astype(np.int64), 1.0
        return self.numbers(name, np.arange(len(cells))), 1.0

    def _dates(self, name: str) -> np.ndarray:
        cells = self.columns[name]
        ticks, origin = np.empty(len(cells), np.int64), None
        day = "2000-01-01T" if re.match(r"\d\d?:\d\d:\d\d", cells[0]) else ""
        tick = datetime.timedelta(microseconds=1)
        for row, cell in enumerate(cells):
            text = day + ("0" if day and cell[1:2] == ":" else "") + cell.replace("/", "-")
            try:
                moment = datetime.datetime.fromisoformat(text.replace(" UTC", "Z"))
                origin = origin or datetime.datetime(
                    2000, 1, 1, tzinfo=moment.tzinfo and datetime.UTC
                )
                ticks[row] = (moment - origin) // tick
            except ValueError:
                problem = f"{cell!r} is not an ISO time. Write 2024-01-31T12:00:00.5, or seconds."
                raise self.error(name, row, problem) from None
            except TypeError:
                problem = "only some times have a time zone. Give one to all or to none."
                raise self.error(name, row, problem) from None
        return ticks


def read_csv(path: Path, is_known: Callable[[str], bool], notes: Counter[str]) -> Table:
    """Read a CSV file, which may have units under its header, or the header again further down.

    `is_known` recognises column names, to tell a header from a title.
    """
    with open_table(path) as opened:
        text = decode(opened.read(), path)
    if not text.strip():
        raise InputError(f"{path} is empty. It needs a header and a row for each step.")
    file = CsvTable(path, lines_in(text), is_known=is_known)
    if file.has_numbers and not file.names:
        raise InputError(f"{path} has no header. Add a first line that names each column.")
    if skipped := file.titles():
        notes["Skipped {n} line(s) above the header."] += len(skipped)
    restarts = []

    def is_aside(cells: list[str], row: int) -> bool:
        if cells == file.names:
            restarts.append(row)
            return True
        if not row and cells not in skipped and _is_units(cells):
            notes["Skipped {n} line(s) of units or text under the header."] += 1
            skipped.append(cells)
        return cells in skipped

    if not (file.names and (cells := file.read(list(filter(None, file.names)), is_aside))):
        raise InputError(
            f"{path} has no rows of numbers. "
            "It needs a header, then a row of observations and actions for each step."
        )
    if "" in file.names[1:]:
        notes["Left out {n} column(s) with no name."] += file.names[1:].count("")
    table = Table(cells.path, cells.columns, cells.place, restarts=restarts)
    if file.open_line:
        _check_last_cell(table)
    return table


def _check_last_cell(table: Table) -> None:
    """Refuse a last number that stops short of the decimals that all those above it have."""
    name, column = list(table.columns.items())[-1]
    *above, last = (len(re.sub(r"^[^.,]*", "", cell)) for cell in column[-21:])
    if len(above) >= 10 and len(set(above)) == 1 and last < above[0] and column[-1]:
        problem = f"the file seems cut inside {column[-1]!r}. Delete this line, or end it."
        raise table.error(name, len(column) - 1, problem)


def _is_units(cells: list[str]) -> bool:
    """Whether a row holds words alone, or units among which 1 stands for none."""
    values = sum(map(is_value, cells))
    return not values or (values < len(cells) and all(c and UNIT.fullmatch(c) for c in cells))
