"""A CSV file of steps, which may have units under its header, or the header again further down."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from jaxrl_suite.ensemble.files.table import Table
from jaxrl_suite.errors import InputError
from jaxrl_suite.io.cells import is_value
from jaxrl_suite.io.table import UNIT, CsvTable, read_bytes
from jaxrl_suite.io.text import decode


def read_csv(path: Path, is_known: Callable[[str], bool], notes: Counter[str]) -> Table:
    """Read a table of text. `is_known` recognises column names, to tell a header from a title."""
    if not (text := decode(read_bytes(path), path)).strip():
        raise InputError(f"{path} is empty. It needs a header and a row for each step.")
    file = CsvTable(path, text, is_known=is_known)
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
