"""Named columns from one file, and their cells read as numbers, with either decimal mark."""

import dataclasses
import functools
import re
from collections.abc import Callable

import numpy as np

from jaxrl_suite.errors import InputError

TEXT = np.dtypes.StringDType()
FLOAT32_MAX = float(np.finfo(np.float32).max)

_WORDS = {"true": 1.0, "yes": 1.0, "on": 1.0, "false": 0.0, "no": 0.0, "off": 0.0}
_VALUE = re.compile(
    r"[-+−]?(?:[.,]?\d(?:[\d.,']*\d)?\.?(?:e[-+−]?\d+)?|nan|inf(?:inity)?)|#?n/?a|null|"
    + "|".join(_WORDS),
    re.IGNORECASE,
)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:[.,' \xa0\u202f]\d{3})+(?:[.,]\d+)?")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 or 1.234: a fraction, or thousands?
_FRACTION = re.compile(r"[-+]?\d*([.,])\d+(?:[eE][-+]?\d+)?")


def is_value(cell: str) -> bool:
    """Whether a cell looks like data, good or bad, rather than like a name."""
    return _VALUE.fullmatch(cell) is not None


def is_numeric(column: np.ndarray) -> bool:
    """Whether a column is mostly numbers, so that a stray word in it is a fault to report."""
    if column.dtype != TEXT:
        return column.dtype.kind in "biuf"
    cells = _sample(column[column != ""])
    return bool(cells) and 2 * sum(map(_has_quantity, cells)) >= len(cells)


@dataclasses.dataclass(frozen=True)
class Cells:
    """Columns of equal length, of text or of numbers.

    Attributes:
        path: The file.
        columns: Each column by its name.
        place: Says where a row lies in the file, as "line 7".
    """

    path: str
    columns: dict[str, np.ndarray]
    place: Callable[[int], str]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def take(self, rows: np.ndarray) -> "Cells":
        """Keep some rows."""
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Cells(self.path, columns, lambda row: self.place(int(rows[row])))

    def error(self, name: str, row: int, problem: str) -> InputError:
        """Word a problem with one cell."""
        return InputError(f"{self.path}, {self.place(int(row))}, column {name!r}: {problem}")

    def numbers(self, name: str, rows: np.ndarray, *, strict: bool = True) -> np.ndarray:
        """Read some rows of a column as float64, all finite if `strict`."""
        cells = self.columns[name][rows]
        if cells.dtype == TEXT:
            values = self._parse(name, cells, rows)
        elif cells.dtype.kind in "biuf":
            values = cells.astype(np.float64)
        else:
            raise InputError(f"{self.path}: {name!r} holds {cells.dtype}. Save it as real numbers.")
        if strict and (bad := ~(np.abs(values) <= FLOAT32_MAX)).any():
            row = rows[bad].min()
            raise self.error(name, row, _fault(str(self.columns[name][row])))
        return values

    def _parse(self, name: str, cells: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Read text as numbers, with NaN for what is not one."""
        try:
            values = cells.astype(np.float64)
        except ValueError:
            values = None
        if values is None or "," in self._marks:
            cells = np.strings.replace(cells, "−", "-")
            self._check_marks(name, cells, rows)
            cells = np.strings.replace(cells, ",", ".")
            values = np.fromiter(map(_number, cells), np.float64, len(cells))
        return np.where(np.strings.find(cells, "_") < 0, values, np.nan)  # Python reads 1_2 as 12.

    def _check_marks(self, name: str, cells: np.ndarray, rows: np.ndarray) -> None:
        """Refuse commas and points that may be thousands separators."""
        marked = {mark: np.strings.find(cells, mark) >= 0 for mark in ".,"}
        for mark, other in (",.", ".,"):
            if not (has := marked[mark]).any():
                continue
            cell, row = cells[has][0], rows[has][0]
            is_sure = not all(map(_EITHER.fullmatch, cells[has]))
            is_sure |= other not in self._marks and (mark == "." or mark in self._marks)
            if not is_sure:
                problem = (
                    f"{cell!r} may have a decimal mark or a thousands separator. "
                    "Save the numbers with a decimal point and no thousands separators."
                )
                raise self.error(name, row, problem)
        alone = [has & ~marked[other] for has, other in zip(marked.values(), ",.", strict=True)]
        if all(map(np.any, alone)):
            rare = min(alone, key=np.count_nonzero)
            if _FRACTION.fullmatch(cell := cells[rare][0]):
                problem = f"{cell!r} is in a column that mixes decimal commas and points. Use one."
                raise self.error(name, rows[rare][0], problem)

    @functools.cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that the file uses beyond doubt."""
        texts = (column for column in self.columns.values() if column.dtype == TEXT)
        cells = (cell for column in texts for cell in _sample(column))
        matches = (_FRACTION.fullmatch(cell) for cell in cells if not _EITHER.fullmatch(cell))
        return {match[1] for match in matches if match}


def _sample(column: np.ndarray) -> list[str]:
    return column[:: len(column) // 200 + 1].tolist()


def _has_quantity(cell: str) -> bool:
    """Whether a cell is a number, even one dressed up as 12 %, (3.5) or 1 234."""
    dressed = r"[-+('$€£=\" ]*\d[\d., \xa0\u202f]*(?:[-%)\"$€£]|[ \xa0][^\d\s]{1,6})?"
    return is_value(cell) or re.fullmatch(dressed, cell) is not None


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return _WORDS.get(cell.lower(), np.nan)


def _fault(cell: str) -> str:
    """Say why a cell is not a usable number."""
    remedy = "Correct it, or delete the row."
    value = _number(cell.replace(",", "."))
    if not cell:
        return f"the cell is empty (NaN). {remedy}"
    if cell.lower().lstrip("+-") == "nan":
        return f"the value is NaN. {remedy}"
    if np.isinf(value):
        return f"the value {cell} is infinite. {remedy}"
    if abs(value) > FLOAT32_MAX:
        return f"{cell} is too large for float32. Rescale the column."
    if _GROUPED.fullmatch(cell):
        return f"{cell!r} has thousands separators. Save the numbers without them."
    return f"{cell[:40]!r} is not a number. {remedy}"
