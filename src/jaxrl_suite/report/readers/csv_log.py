"""A few columns of a CSV log that may be huge, cut short, or saved again by a spreadsheet."""

import array
import contextlib
import csv
import io
import itertools
import operator
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxrl_suite.errors import InputError
from jaxrl_suite.io.cells import SUMMARY, TEXT, Cells
from jaxrl_suite.io.encoding import BLANK, encodings_of, unpacked

_SEPARATORS = ",;\t|"
_FILLER = BLANK + _SEPARATORS + "\n"
_HEADER_WITHIN = 50
_CHUNK_CELLS = 100_000
_GAPS = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none")

Lines = Iterator[tuple[int, str]]


class Header(NamedTuple):
    """The start of a log. It has no names while its writer has not finished a first row.

    Attributes:
        width: How many cells the line has, with the empty ones that a spreadsheet adds.
        above: The lines before it.
    """

    names: list[str]
    separator: str
    width: int
    above: str


class CsvLog:
    """A log whose header is the first line that has one of the names in `landmarks`.

    Failing that, it is the first line that is no comment. A landmark may be in other capitals, and
    the header then has it as `landmarks` spells it.

    Attributes:
        notes: What to tell the user. Reading adds to it.
    """

    def __init__(self, path: Path, landmarks: Collection[str], notes: list[str]) -> None:
        self.path, self.notes, self._landmarks = path, notes, set(landmarks)
        self._doubtful: str | None = None
        with self._opened() as (header, _):
            self.header = header

    def first_of(self, names: Sequence[str]) -> str | None:
        """Return the first of these names that the log has."""
        return next((name for name in names if name in self.header.names), None)

    def read(self, names: Sequence[str], clock: str | None, *, is_live: bool = False) -> Cells:
        """Read some columns as text, leaving out the rows in which all of them are empty.

        A last line with too few cells is dropped. One with no line end may be cut inside its last
        cell. If that is among `names`, the log is refused; or the line dropped, if it `is_live`.
        The column `clock` is read too. Its cell may be cut, which `elapsed` allows for.
        """
        vital, names = set(names), list(dict.fromkeys([*names, *filter(None, [clock])]))
        # A writer that adds a column replaces the file, so the header may be a new one.
        with self._opened() as (header, lines):
            places = [self._place(header, name) for name in names]
            numbers, pending, chunks = array.array("q"), [], []
            pick = operator.itemgetter(*places, places[0])  # Always gives a tuple.
            for number, cells in self._rows(lines, header, max(places), vital, is_live):
                numbers.append(number)
                pending += pick(cells)
                if len(pending) >= _CHUNK_CELLS:
                    chunks.append(_as_columns(pending, len(names)))
                    pending = []
        if numbers and SUMMARY.fullmatch(label := cells[0].strip(BLANK)):
            raise InputError(f"{self.path}, line {number}: {label!r} is a summary. Delete it.")
        table = np.concatenate([*chunks, _as_columns(pending, len(names))], axis=1)
        is_filled = (table != "").any(axis=0)
        at = np.array(numbers, np.int64)[is_filled]
        columns = dict(zip(names, table if is_filled.all() else table[:, is_filled], strict=True))
        return Cells(str(self.path), columns, lambda row: f"line {at[row]}")

    def elapsed(self, cells: Cells, clock: str) -> Float[np.ndarray, " rows"]:
        """Read the seconds. A last cell that may be cut counts as no less than the one before."""
        seconds = measured(cells, clock)
        if self._doubtful == clock:
            seconds[-1:] = np.fmax.reduce(seconds[-2:], initial=0)
        return seconds

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[Header, Lines]]:
        """Give the header, and the numbered lines after it."""
        with unpacked(self.path) as file:
            encoding = encodings_of(file.read(8))[0]
            file.seek(0)
            with io.TextIOWrapper(file, encoding, errors="replace") as text:
                start = list(itertools.islice(text, _HEADER_WITHIN))
                header, length = self._find_header(start)
                yield header, enumerate(itertools.chain(start[length:], text), length + 1)

    def _find_header(self, lines: list[str]) -> tuple[Header, int]:
        """Return the header, and how many lines it ends after."""
        first = None
        for at, line in enumerate(lines):
            splits = []
            for separator in _SEPARATORS if line.endswith("\n") else ():
                with contextlib.suppress(csv.Error):
                    splits.append((_split(iter([line]), separator), separator))
            for cells, separator in sorted(splits, key=lambda each: -len(each[0])):
                width = max((index + 1 for index, cell in enumerate(cells) if cell), default=0)
                names = self._respelled(cells[:width])
                found = Header(names, separator, len(cells), "".join(lines[:at])), at + 1
                if self._landmarks.intersection(cells) or len(self._landmarks & set(names)) > 1:
                    return found
                if not first and line.strip(_FILLER + '"')[:1] not in ("", "#"):
                    first = found
        if "\0" in "".join(lines).strip("\0"):
            raise InputError(f"{self.path} is a binary or damaged file, not a CSV log.")
        return first or (Header([], ",", 0, "".join(lines)), len(lines))

    def _respelled(self, names: list[str]) -> list[str]:
        absent = {name.lower(): name for name in sorted(self._landmarks.difference(names))}
        return [x if x in self._landmarks else absent.pop(x.lower(), x) for x in names]

    def _place(self, header: Header, name: str) -> int:
        if (count := header.names.count(name)) != 1:
            raise InputError(
                f"{self.path} has {count} columns named {name!r}, and needs one. "
                "Put back the log as it was written."
            )
        return header.names.index(name)

    def _rows(
        self, lines: Lines, header: Header, furthest: int, vital: set[str], is_live: bool
    ) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line number and cells, which are split only as far as `furthest`."""
        separator, width = header.separator, len(header.names)
        padded = None
        for number, line in lines:
            is_ended = line[-1] == "\n"
            if is_ended and line.count(separator) == width - 1 and '"' not in line:
                yield number, line.split(separator, furthest + 1)
                continue
            if not line.strip(_FILLER):
                continue
            try:
                cells = _split(itertools.chain([line], (text for _, text in lines)), separator)
            except csv.Error as error:
                if is_ended:
                    raise InputError(
                        f"{self.path}, line {number}: {error}. Look for an unclosed quote."
                    ) from None
                cells = [line]
            if not any(cells):
                continue
            if len(cells) < width and not any(text.strip(_FILLER) for _, text in lines):
                self.notes.append(f"The last line of {self.path} is cut short, and was left out.")
                return
            padded = padded or max(header.width, len(cells))
            if len(cells) not in (width, padded) or any(cells[width:]):
                raise InputError(f"{self.path}, line {number}: {_ragged(len(cells), header)}")
            if not (is_ended or len(cells) > width or line.endswith('"')):
                self._doubtful = header.names[-1]
            if self._doubtful in vital:
                doubt = f"has no line end, so its {header.names[-1]}, {cells[-1]!r}, may be cut"
                if not is_live:
                    raise InputError(
                        f"{self.path}, line {number} {doubt} short. End the line if it is whole, "
                        "or else delete it."
                    )
                self.notes.append(f"The last line of {self.path} {doubt} short. It was left out.")
                return
            yield number, cells


def measured(cells: Cells, name: str) -> Float[np.ndarray, " rows"]:
    """Read a column that may have gaps, as NaN. Any other text in it is refused."""
    values = cells.numbers(name, np.arange(len(cells)), strict=False)
    unread = np.flatnonzero(np.isnan(values))
    words = np.strings.lower(cells.columns[name][unread])
    cells.numbers(name, unread[~np.any([words == gap for gap in _GAPS], axis=0)])
    return values


def counted(cells: Cells, name: str, rows: np.ndarray | None = None) -> Float[np.ndarray, " rows"]:
    """Read a column of counts, which has no gaps in `rows`."""
    rows = np.arange(len(cells)) if rows is None else rows
    values = cells.numbers(name, rows)
    if (wrong := (values % 1 != 0) | (values < 0)).any():
        row = rows[wrong][0]
        problem = f"{cells.columns[name][row]!r} is not a count. Save it as a plain whole number."
        raise cells.error(name, row, problem)
    return values


def _split(lines: Iterator[str], separator: str) -> list[str]:
    """Split one row, which takes more than a line if a quoted cell does."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    return [cell.strip(BLANK) for cell in next(reader, [])]


def _as_columns(picked: list[str], count: int) -> np.ndarray:
    blank = BLANK + "\n"
    return np.array(
        [[x.strip(blank) for x in picked[at :: count + 1]] for at in range(count)], TEXT
    )


def _ragged(count: int, header: Header) -> str:
    problem = f"{count} cell(s), but the header has {len(header.names)}."
    if count > len(header.names) and header.separator == ",":
        return f"{problem} If numbers have decimal commas, separate the cells with ';'."
    return f"{problem} Delete the line, or put back the log as it was written."
