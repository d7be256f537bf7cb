"""Splitting a CSV file, however it was saved, into columns of text."""

import array
import csv
import io
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrl_suite.ensemble.files.table import Table
from jaxrl_suite.errors import InputError
from jaxrl_suite.io.cells import SUMMARY, TEXT, is_value
from jaxrl_suite.io.encoding import BLANK, encodings_of, unpacked

SEPARATORS = "\t;|, "  # Where several fit, the first is taken. A space stands for any whitespace.
SAMPLE_LINES = 500
CHUNK_CELLS = 100_000

_UNIT = re.compile(
    r"|[\[(].*[\])]|.*[/°%^²·*].*|-+|[mµunk]?(?:s|m|g|N|Nm|V|A|W|J|Pa|Hz)|sec|rad|deg|rpm|bar|K|1"
)


class _Layout(NamedTuple):
    agreeing: int  # How many sampled rows of numbers are as wide as the header.
    separator: str
    header: int | None  # The header's line, from 0.


def read_csv(path: Path, is_known: Callable[[str], bool], notes: Counter[str]) -> Table:
    """Read a table of text. `is_known` recognises column names, to tell a header from a title."""
    stream, ends_line = _open(path)
    sample = list(itertools.islice(stream, SAMPLE_LINES))
    declared = re.fullmatch(r'"?sep=(.)"?[;,\s]*', sample[0], re.IGNORECASE) if sample else None
    separators = declared[1] if declared else SEPARATORS
    layouts = [layout for each in separators if (layout := _layout(sample, each, is_known))]
    if not layouts:
        raise InputError(
            f"{path} has no rows of numbers. "
            "It needs a header, then a row of observations and actions for each step."
        )
    _, separator, start = max(layouts, key=lambda each: (each.agreeing, each.header is not None))
    if start is None:
        raise InputError(f"{path} has no header. Add a first line that names each column.")
    titles = [cells for line in sample[:start] if any(cells := _split(line, separator))]
    if len(titles) > bool(declared):
        notes["Skipped {n} line(s) above the header."] += len(titles) - bool(declared)
    reader = _reader(itertools.chain(sample[start:], stream), separator)
    try:
        table = _read_rows(str(path), reader, start, titles, notes)
    except csv.Error as error:
        line = start + reader.line_num
        raise InputError(f"{path}, line {line}: {error}. Look for an unclosed quote.") from None
    if not ends_line:
        _check_last_cell(table)
    return table


def _open(path: Path) -> tuple[io.TextIOWrapper, bool]:
    """Return a file's lines, and whether the last of them is ended."""
    with unpacked(path) as file:
        raw = file.read(2**16)
        if b"\0" not in raw or encodings_of(raw)[0] != "utf-8-sig":  # Else it is refused below.
            raw += file.read()
    if not raw or raw.isspace():
        raise InputError(f"{path} is empty. It needs a header and a row for each step.")
    for encoding in encodings_of(raw):
        try:
            nul = (text := raw.decode(encoding)).find("\0")
        except UnicodeDecodeError:
            continue
        if nul < 0:
            return io.TextIOWrapper(io.BytesIO(raw), encoding), text.endswith(("\n", "\r"))
        if (line := text.count("\n", 0, nul) + 1) > 2:
            raise InputError(
                f"{path}, line {line}: NUL bytes, as in a binary file or one cut by a crash. "
                "Delete the damaged lines."
            )
    raise InputError(f"{path} is a binary or damaged file, not text. Save it as CSV or .npz.")


def _reader(lines: Iterable[str], separator: str) -> Any:
    if separator == " ":
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _split(line: str, separator: str) -> list[str]:
    try:
        return _clean(next(_reader([line], separator)), separator)
    except csv.Error:
        return []


def _clean(row: list[str], separator: str) -> list[str]:
    """Strip the cells, and the mark that makes a header a comment."""
    cells = [cell.strip(BLANK + "\n") for cell in row]
    if cells and cells[0][:1] in ("#", "%") and not is_value(cells[0]):
        cells[0] = cells[0].lstrip("#% \t")
        return cells[1:] if separator == " " and not cells[0] else cells
    return cells


def _trim(cells: list[str]) -> list[str]:
    return cells[: max((index + 1 for index, cell in enumerate(cells) if cell), default=0)]


def _layout(lines: list[str], separator: str, is_known: Callable[[str], bool]) -> _Layout | None:
    """Find the header, supposing this separator. Return None if no row holds numbers."""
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
            not all(map(_UNIT.fullmatch, row)),
            index,
        )

    named = (i for i, row in enumerate(rows) if sum(map(bool, row)) > 1 and values[i] < 2)
    header = max((index for index in named if above[index] < len(data)), key=rank, default=None)
    if header is None:
        return _Layout(0, separator, None)
    width = len(_trim(rows[header]))
    return _Layout(sum(len(_trim(row)) <= width <= len(row) for row in data), separator, header)


def _read_rows(
    path: str, reader: Any, start: int, titles: list[list[str]], notes: Counter[str]
) -> Table:
    separator = reader.dialect.delimiter
    names = _trim(_clean(next(reader), separator))
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise InputError(
                f"{path}, line {start + 1}: two columns are named {name!r}. Rename one."
            )
    width, skipped = len(names), [_trim(title) for title in titles]
    suspect = {"", names[0], *(title[0] for title in skipped)}
    lines, restarts = array.array("q"), []
    pending: list[str] = []  # Flat: a list of rows keeps the garbage collector busy.
    chunks: list[np.ndarray] = []
    end = start + reader.line_num
    for row in reader:
        line, end = end + 1, start + reader.line_num
        if end > line and _swallows_rows(row, separator, width):
            raise InputError(f"{path}, line {line}: a quote is not closed. Close or delete it.")
        while len(row) > width and not row[-1].strip(BLANK):
            row.pop()
        first = row[0].strip(BLANK) if row else ""
        if len(row) != width or first in suspect or first[0] in "#%" or not lines:
            cells = _trim(_clean(row, separator))
            if cells == names:
                restarts.append(len(lines))
                continue
            if not cells or cells in skipped or first.startswith("```"):
                continue
            if first[:1] in ("#", "%") and not (len(row) == width and any(map(is_value, cells))):
                continue
            if not lines and _is_units(cells):
                notes["Skipped {n} line(s) of units or text under the header."] += 1
                skipped.append(cells)
                suspect.add(cells[0])
                continue
            if len(row) != width:
                raise InputError(f"{path}, line {line}: {_ragged(len(row), width, reader)}")
        pending += row
        lines.append(line)
        if len(pending) >= CHUNK_CELLS:
            chunks.append(np.array(pending, TEXT).reshape(-1, width))
            pending = []
    if not lines:
        raise InputError(f"{path} has no rows of numbers under its header on line {start + 1}.")
    chunks.append(np.array(pending, TEXT).reshape(-1, width))
    if SUMMARY.fullmatch(label := np.concatenate([c[-1:, 0] for c in chunks])[-1].strip()):
        raise InputError(
            f"{path}, line {lines[-1]}: {label!r} is a summary, not a step. Delete it."
        )
    if "" in names[1:]:
        notes["Left out {n} column(s) with no name."] += names[1:].count("")
    columns = {
        name: np.concatenate([np.strings.strip(chunk[:, index], BLANK) for chunk in chunks])
        for index, name in enumerate(names)
        if name
    }
    return Table(path, columns, lambda row: f"line {lines[row]}", restarts=restarts)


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
    return not values or (values < len(cells) and all(c and _UNIT.fullmatch(c) for c in cells))


def _swallows_rows(row: list[str], separator: str, width: int) -> bool:
    """Whether a quoted cell of several lines holds what should be rows of the table."""
    inner = (_split(line, separator) for cell in row for line in cell.split("\n")[1:])
    return any(len(cells) >= width and sum(map(is_value, cells)) > 1 for cells in inner)


def _ragged(count: int, width: int, reader: Any) -> str:
    problem = f"{count} cell(s), but the header has {width}."
    if count > width and reader.dialect.delimiter == ",":
        return f"{problem} If numbers hold commas, as decimal commas, separate the cells with ';'."
    if count < width and not any(map(any, reader)):
        return f"{problem} The file is cut short or has a footer. Delete this line."
    return f"{problem} Give every row one cell for each column."
