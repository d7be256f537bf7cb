"""The columns of a log of transitions, and their cells read as flags, labels or times."""

import contextlib
import dataclasses
import datetime
import re
from collections.abc import Sequence

import numpy as np

from jaxrl_suite.io.cells import TEXT, Cells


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
