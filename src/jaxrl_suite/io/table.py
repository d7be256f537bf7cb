"""The one reader of CSV tables, however they were saved.

pandas splits the rows into columns. It would pad a short row in silence and knows no line numbers,
so the header is found and the unusual rows are checked first. Rows pass through a few thousand at
a time, and only the wanted columns are kept.
"""

import array
import collections
import contextlib
import csv
import gzip
import io
import itertools
import re
import statistics
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple, cast

import numpy as np

from jaxrl_suite.errors import InputError
from jaxrl_suite.io.cells import TEXT, Cells, is_value
from jaxrl_suite.io.limits import MAX_CELL, MAX_TEXT, Refusal, check_packing
from jaxrl_suite.io.packed import GZIP, gzip_sizes

UNIT = re.compile(
    r"|[\[(].*[\])]|.*[/°%^²·*].*|-+|[mµunk]?(?:s|m|g|N|Nm|V|A|W|J|Pa|Hz)|sec|rad|deg|rpm|bar|K|1"
)
"""A cell in a row of units."""

_SEPARATORS = "\t;|, "  # Where several fit, the first is taken. A space stands for any whitespace.
_DECLARED = re.compile(r'"?sep=([\t !#-~])"?[;,\s]*', re.IGNORECASE)
_BLANK = " \t\n\x1a\xa0\ufeff\u200b"  # ASCII comes first, or NumPy's strip may miss it.
_SUMMARY = re.compile(r"(?:(?:grand )?totals?|sum|mean|average):?", re.IGNORECASE)
_UNCLOSED = "a quote is not closed. Look for an unclosed quote, and close or delete it."
_HEADER_WITHIN = 500
_CHUNK_CELLS = 1_000_000


class _Header(NamedTuple):
    agreeing: int  # How many sampled rows of numbers are as wide as it is.
    separator: str
    line: int | None  # From 0.


@contextlib.contextmanager
def open_table(path: Path, *, is_measured: bool = False) -> Iterator[IO[bytes]]:
    """Open a table's file, through gzip if it is packed.

    Measuring a packed file takes a pass over all of it, so set `is_measured` to open one again.
    """
    with path.open("rb") as opened:
        raw = opened if opened.seekable() else io.BytesIO(opened.read())
        is_packed = raw.read(2) == GZIP
        raw.seek(0)
        try:
            for sizes in gzip_sizes(raw) if is_packed and not is_measured else ():
                check_packing(*sizes)
            file = cast("IO[bytes]", gzip.GzipFile(fileobj=raw)) if is_packed else raw
            _check_first_line(file.readline(MAX_TEXT + 1), file.read(2**16))
            file.seek(0)
            yield file
        except Refusal as refusal:
            raise InputError(f"{path} {refusal}") from None
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise InputError(f"{path} is a cut or damaged gzip file. Copy it again.") from None


def _check_first_line(line: bytes, following: bytes) -> None:
    """Refuse a file of another kind before all of it is in memory."""
    if line.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise Refusal("is an Excel workbook or a zip archive. Save the table as CSV.")
    if len(line) > MAX_TEXT and b"\r" not in line:
        raise Refusal(f"has no line end in its first {MAX_TEXT:,} bytes. Give a CSV file.")
    if len(following) == 2**16 and bytes(8) in following:
        raise Refusal("is a binary or damaged file, not text. Give a CSV file.")


def lines_in(text: str) -> Callable[[], Iterator[str]]:
    """Make a `CsvTable`'s lines from text. StringIO would take 4 bytes for each letter."""
    return lambda: (line[0] for line in re.finditer(r".*\n|.+", text))


class CsvTable:
    """A CSV file, with its header found.

    Args:
        path: The file, for messages.
        lines: Yields its lines, from the first, each time that it is called.
        landmarks: Names of columns. The first line that has one is the header, and `names` then
            has the landmarks' capitals. Failing that, it is the line that best fits the numbers.
        is_known: Recognises names that make a line likelier to be that one.

    Attributes:
        names: The header's cells. There are none if the file has no header.
        above: The lines before the header.
        has_numbers: Whether any line looks like data.
        is_cut: Whether `read` left out a last row that has too few cells.
        open_line: The number of the last line, if `read` found that its last cell may be cut.
    """

    def __init__(
        self,
        path: Path,
        lines: Callable[[], Iterator[str]],
        landmarks: Collection[str] = (),
        is_known: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self.path, self._lines = path, lines
        self.is_cut, self.open_line = False, 0
        sample = list(itertools.islice(lines(), _HEADER_WITHIN))
        declared = _DECLARED.fullmatch(sample[0]) if sample else None
        separators = declared[1] if declared else _SEPARATORS
        header = _by_landmarks(sample, separators, set(landmarks)) or max(
            filter(None, (_by_numbers(sample, each, is_known) for each in separators)),
            key=lambda each: (each.agreeing, each.line is not None),
            default=None,
        )
        self.has_numbers = header is not None
        _, self._separator, index = header or (0, ",", None)
        self.above = sample[bool(declared) : index]
        self.names: list[str] = []
        self._start, self._header_line = len(sample), (index or 0) + 1
        if index is not None:
            first, *following = _evened(sample[index:], self._separator)
            cells, own = self._row(index, first, following)
            self._start = index + len(own)
            self.names = _respelled(_trim(_clean(cells, self._separator)), set(landmarks))
        self._plain = set("-0123456789").difference(line[0] for line in sample[: self._start])

    def titles(self) -> list[list[str]]:
        """Return the cells of the lines above the header that are not empty."""
        return [cells for line in self.above if (cells := _trim(_split(line, self._separator)))]

    def read(
        self,
        names: Sequence[str],
        is_aside: Callable[[list[str], int], bool] = lambda cells, row: False,
        *,
        may_be_cut: bool = False,
        tries_numbers: bool = False,
    ) -> Cells:
        """Read some columns as text.

        Args:
            names: The columns.
            is_aside: Tells from a row's cells, and the count of rows before it, whether to skip it.
                It sees the first row, and any that does not look like the usual row of numbers.
            may_be_cut: Leave out a last row that is too short, where it would be refused.
            tries_numbers: Give float64, which is faster, if all cells are numbers beyond doubt.
        """
        counts = collections.Counter(self.names)
        for name in names:
            if not counts[name]:
                raise self._error(self._header_line, f"there is no column {name!r}. Put it back.")
            if counts[name] > 1:
                raise self._error(self._header_line, f"two columns are named {name!r}. Rename one.")
        wanted = set(names)
        places = [at for at, name in enumerate(self.names) if name in wanted]

        def parsed(dtype: np.dtype) -> Cells:
            starts, chunks = array.array("q"), []
            rows = self._checked_rows(starts, is_aside, may_be_cut)
            while chunk := list(itertools.islice(rows, _CHUNK_CELLS // len(self.names) + 1)):
                chunks.append(self._parse(chunk, places, dtype))
            table = np.concatenate(chunks or [np.empty((0, len(places)), dtype)])
            columns = {self.names[at]: column for at, column in zip(places, table.T, strict=True)}
            return Cells(str(self.path), columns, lambda row: f"line {starts[row] + 1}")

        if tries_numbers and self._separator == ",":
            with contextlib.suppress(ValueError):
                return parsed(np.dtype(np.float64))
        return parsed(TEXT)

    def _parse(self, rows: list[str], places: list[int], dtype: np.dtype) -> np.ndarray:
        import pandas as pd

        # A header of our own, which no title, comment mark or byte-order mark can upset.
        header = self._separator.join(f"c{at}" for at in range(len(self.names)))
        data = "".join([header, "\n", *rows]).encode()
        if dtype != TEXT and b'"' in data:
            raise ValueError("A quoted cell may have a decimal comma.")
        frame = pd.read_csv(
            io.BytesIO(data),
            sep=self._separator,
            usecols=places,
            index_col=False,
            dtype=object if dtype == TEXT else dtype,
            na_values=[] if dtype == TEXT else ["nan"],
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
        table = frame.to_numpy().astype(dtype)
        return np.strings.strip(table, _BLANK) if dtype == TEXT else table

    def _checked_rows(
        self,
        starts: "array.array[int]",
        is_aside: Callable[[list[str], int], bool],
        may_be_cut: bool,
    ) -> Iterator[str]:
        """Yield each row's text, and add the index of its first line to `starts`."""
        separator, width = self._separator, len(self.names)
        lines = _evened(itertools.islice(self._lines(), self._start, None), separator)
        numbered = enumerate(lines, self._start)
        following = (line for _, line in numbered)
        self.is_cut, self.open_line, summary = False, 0, None
        for index, line in numbered:
            is_usual = line[0] in self._plain and line.count(separator) == width - 1
            row, text = None, line
            if not (is_usual and '"' not in line and starts and len(line) < MAX_CELL):
                row, own = self._row(index, line, following)
                text, cells = "".join(own), _trim(_clean(row, separator))
                if not cells or cells[0].startswith("```") or self._is_comment(row, cells):
                    continue
                if is_aside(cells, len(starts)):
                    continue
                if len(row) < width or len(cells) > width:
                    is_last = not any(map(_has_content, following))
                    if len(row) < width and is_last and may_be_cut:
                        self.is_cut = True
                        return
                    raise self._error(index + 1, self._ragged(len(row), is_last))
                if _SUMMARY.fullmatch(cells[0]):
                    summary = index, cells[0]
            if text[-1] not in '\n"' and (row is None or len(row) == width):
                self.open_line = index + 1
            starts.append(index)
            yield text
        if summary and summary[0] == starts[-1]:
            raise self._error(summary[0] + 1, f"{summary[1]!r} is a summary. Delete it.")

    def _row(self, index: int, line: str, following: Iterable[str]) -> tuple[list[str], list[str]]:
        """Split the row that starts at a line, and return its cells and the lines that it takes.

        A file that ends inside a quote on this line gives only one cell, as a row that is cut.
        """
        # Only an open quote takes the NUL in.
        lines, taken = itertools.tee(itertools.chain([line], following, ["\0"]))
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True)
        try:
            row = next(reader)
        except csv.Error as error:
            raise self._error(index + 1, f"{error}. Look for an unclosed quote.") from None
        if reader.line_num == 1:
            return row, [line]
        if not line.endswith("\n"):
            return [line], [line]
        inner = (_split(part, self._separator) for cell in row for part in cell.split("\n")[1:])
        has_rows = any(len(x) >= len(self.names) and sum(map(is_value, x)) > 1 for x in inner)
        if has_rows or row[-1].endswith("\0"):
            raise self._error(index + 1, _UNCLOSED)
        return row, list(itertools.islice(taken, reader.line_num))

    def _is_comment(self, row: list[str], cells: list[str]) -> bool:
        is_data = len(cells) <= len(self.names) <= len(row) and any(map(is_value, cells))
        return row[0].strip(_BLANK)[:1] in ("#", "%") and not is_data

    def _ragged(self, count: int, is_last: bool) -> str:
        problem = f"{count} cell(s), but the header has {len(self.names)}."
        if count > len(self.names) and self._separator == ",":
            return f"{problem} If numbers have decimal commas, separate the cells with ';'."
        if count < len(self.names) and is_last:
            return f"{problem} The file is cut short or has a footer. Delete this line."
        return f"{problem} Give every row one cell for each column."

    def _error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")


def _by_landmarks(lines: list[str], separators: str, landmarks: set[str]) -> _Header | None:
    """Find the first whole line that has a landmark, or two of them in other capitals."""
    for index, line in enumerate(lines if landmarks else ()):
        fitting = [each for each in separators if each != " " and line.endswith("\n")]
        for separator in sorted(fitting, key=lambda each: (-line.count(each), each != ",")):
            cells = _split(line, separator) if not line.startswith("#") else []
            if landmarks & set(cells) or len(landmarks & set(_respelled(cells, landmarks))) > 1:
                return _Header(0, separator, index)
    return None


def _by_numbers(
    lines: list[str], separator: str, is_known: Callable[[str], bool]
) -> _Header | None:
    """Find the line that best names the rows of numbers. Return None if there are no such rows."""
    rows = [_split(line, separator) for line in lines]
    is_comment = [line.lstrip().startswith(("#", "%")) for line in lines]
    values = [sum(map(is_value, row)) for row in rows]
    is_data = [n > 1 and not comment for n, comment in zip(values, is_comment, strict=True)]
    data = list(itertools.compress(rows, is_data))
    if not data:
        return None
    widest = statistics.mode(map(len, data))
    filled = statistics.mode(len(_trim(row)) for row in data)
    above = list(itertools.accumulate(is_data))

    def rank(index: int) -> tuple[int, ...]:
        row = rows[index]
        return (
            sum(map(bool, row)) >= filled - 1 and len(_trim(row)) <= widest,
            -above[index],
            not values[index],
            sum(map(is_known, row)),
            len(_trim(row)) >= filled,
            not is_comment[index],
            not all(map(UNIT.fullmatch, row)),
            index,
        )

    named = (i for i, row in enumerate(rows) if sum(map(bool, row)) > 1 and values[i] < 2)
    header = max((index for index in named if above[index] < len(data)), key=rank, default=None)
    if header is None:
        return _Header(0, separator, None)
    width = len(_trim(rows[header]))
    return _Header(sum(len(_trim(row)) <= width <= len(row) for row in data), separator, header)


def _respelled(names: list[str], landmarks: set[str]) -> list[str]:
    absent = {name.lower(): name for name in sorted(landmarks.difference(names))}
    return [x if x in landmarks else absent.pop(x.lower(), x) for x in names]


def _evened(lines: Iterable[str], separator: str) -> Iterable[str]:
    """Where whitespace separates the cells, make each run of it one space."""
    if separator != " ":
        return lines
    return (re.sub(r"[ \t]+", " ", x.strip()) + ("\n" if x[-1].isspace() else "") for x in lines)


def _has_content(line: str) -> bool:
    return bool(line.strip(_BLANK + _SEPARATORS + '"'))


def _split(line: str, separator: str) -> list[str]:
    reader = csv.reader(_evened([line], separator), delimiter=separator, skipinitialspace=True)
    try:
        return _clean(next(reader), separator)
    except csv.Error:
        return []


def _clean(row: list[str], separator: str) -> list[str]:
    """Strip the cells, and the mark that makes a header a comment."""
    cells = [cell.strip(_BLANK) for cell in row]
    if cells and cells[0][:1] in ("#", "%") and not is_value(cells[0]):
        cells[0] = cells[0].lstrip("#% \t")
        return cells[1:] if separator == " " and not cells[0] else cells
    return cells


def _trim(cells: list[str]) -> list[str]:
    return cells[: max((index + 1 for index, cell in enumerate(cells) if cell), default=0)]
