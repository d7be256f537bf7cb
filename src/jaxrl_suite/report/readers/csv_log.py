"""A few columns of a CSV log that may be cut short, or saved again by a spreadsheet."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxrl_suite.errors import InputError
from jaxrl_suite.io.cells import TEXT, Cells
from jaxrl_suite.io.table import CsvTable, open_table
from jaxrl_suite.io.text import log_lines

_GAPS = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none")


class CsvLog(CsvTable):
    """A log. It has no `names` until its writer has ended a first row.

    Attributes:
        notes: What to tell the user. Reading adds to it.
    """

    def __init__(self, path: Path, landmarks: Collection[str], notes: list[str]) -> None:
        openings = itertools.count()

        def lines() -> Iterator[str]:
            with open_table(path, is_measured=next(openings) > 0) as file:
                yield from log_lines(file, path)

        super().__init__(path, lines, landmarks)
        self.notes = notes
        ended = (line.strip(' \t\n",;') for line in self.above if line.endswith("\n"))
        if not self.names and any(line and not line.startswith("#") for line in ended):
            raise InputError(f"{path} has no header above rows of numbers. Give a CSV log.")

    def first_of(self, names: Sequence[str]) -> str | None:
        """Return the first of these names that the log has."""
        return next((name for name in names if name in self.names), None)

    def logged(self, names: Sequence[str], clock: str | None, *, is_live: bool = False) -> Cells:
        """Read some columns, leaving out the rows in which all of them are empty.

        A last line with too few cells is dropped. One with no line end may be cut inside its last
        cell. If that is among `names`, the log is refused; or the line dropped, if it `is_live`.
        The column `clock` is read too. Its cell may be cut, which `elapsed` allows for.
        """
        wanted = [*names, *filter(None, [clock])]
        cells = self.read(wanted, may_be_cut=True, tries_numbers=True)
        is_kept = np.any([column != "" for column in cells.columns.values()], axis=0)
        if self.is_cut:
            self.notes.append(f"The last line of {self.path} is cut short, and was left out.")
        if self.open_line and (last := self.names[-1]) in names:
            doubt = f"has no line end, so its {last}, '{cells.columns[last][-1]}', may be cut short"
            if not is_live:
                raise InputError(
                    f"{self.path}, line {self.open_line} {doubt}. End the line if it is whole, or "
                    "else delete it."
                )
            self.notes.append(f"The last line of {self.path} {doubt}. It was left out.")
            is_kept[-1] = False
        return cells if is_kept.all() else cells.take(np.flatnonzero(is_kept))

    def elapsed(self, cells: Cells, clock: str) -> Float[np.ndarray, " rows"]:
        """Read the seconds. A last cell that may be cut counts as no less than the one before."""
        seconds = measured(cells, clock)
        if self.open_line and self.names[-1] == clock:
            seconds[-1:] = np.fmax.reduce(seconds[-2:], initial=0)
        return seconds


def measured(cells: Cells, name: str) -> Float[np.ndarray, " rows"]:
    """Read a column that may have gaps, as NaN. Any other text in it is refused."""
    values = cells.numbers(name, np.arange(len(cells)), strict=False)
    unread = np.flatnonzero(np.isnan(values))
    words = np.strings.lower(cells.columns[name][unread].astype(TEXT)).tolist()
    cells.numbers(name, unread[[word not in _GAPS for word in words]])
    return values


def counted(cells: Cells, name: str, rows: np.ndarray | None = None) -> Float[np.ndarray, " rows"]:
    """Read a column of counts, which has no gaps in `rows`."""
    rows = np.arange(len(cells)) if rows is None else rows
    values = cells.numbers(name, rows)
    if (wrong := (values % 1 != 0) | (values < 0)).any():
        row = rows[wrong][0]
        problem = f"'{cells.columns[name][row]}' is not a count. Save it as a plain whole number."
        raise cells.error(name, row, problem)
    return values
