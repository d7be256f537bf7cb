"""The scores that count as 0 and as 1 on each task."""

import functools
import math
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxrl_suite.diagnostics.scores import normalized
from jaxrl_suite.errors import InputError, nearest
from jaxrl_suite.io.files import expanded
from jaxrl_suite.io.table import CsvTable, lines_in
from jaxrl_suite.io.text import read_text
from jaxrl_suite.report.entries import Entry

_COLUMNS = ("task", "low", "high")
_FORM = "Write the line task,low,high and then one such as CartPole-v1,22,500 for each task."


def normalise(entries: Sequence[Entry], source: str) -> None:
    """Give the entries their scales, from a CSV file or from the table named `atari`."""
    path = expanded(source)
    find = _atari if source == "atari" else functools.partial(_look_up, path, _read(path))
    for entry in entries:
        entry.scales = {task: find(task) for task in entry.tasks}
        if len({high > low for low, high in entry.scales.values()}) > 1:
            raise InputError(
                f"In {source}, high is above low for some tasks of {entry.name!r} and below it for "
                "others. Make low the poor score and high the good one for all."
            )


def _without_settings(task: str) -> str:
    """Drop the swept values from a task's name, but not the other games of a cloning run."""
    return re.split(r", [\w.]+=", task, maxsplit=1)[0]


def _atari(task: str) -> tuple[float, float]:
    """Return the random and the human score: those that the table's line takes to 0 and 1."""
    line = normalized("x", _without_settings(task))
    at_zero, at_one = (line({"x": x})["xNormalized"] for x in (0.0, 1.0))
    if math.isnan(at_zero):
        raise InputError(
            f"--baselines atari has no game {task!r}. Name the game with --task, or give a CSV "
            "file of task, low and high."
        )
    return -at_zero / (at_one - at_zero), (1 - at_zero) / (at_one - at_zero)


def _look_up(path: Path, table: dict[str, tuple[float, float]], task: str) -> tuple[float, float]:
    for name in map(_composed, (task, _without_settings(task))):
        if name in table:
            return table[name]
    if not task:
        raise InputError("--baselines needs a task, and the logs name none. Give --task NAME.")
    raise InputError(f"{path} has no line for the task {task!r}.{nearest(task, table)} Add one.")


def _composed(text: str) -> str:
    """Write an accent in one way: macOS keeps it apart from its letter."""
    return unicodedata.normalize("NFC", text)


def _read(path: Path) -> dict[str, tuple[float, float]]:
    """Read task, low and high."""
    try:
        text = _composed(read_text(path, "the baselines")) + "\n"
    except OSError as error:
        raise InputError(
            f"Cannot read the baselines {path}: {error.strerror}. Give a CSV file, or atari."
        ) from error
    file = CsvTable(path, lines_in(text), _COLUMNS)
    if missing := [name for name in _COLUMNS if name not in file.names]:
        raise InputError(f"{path} has no column {missing[0]}. {_FORM}")
    cells = file.read(_COLUMNS)
    lows, highs = (cells.numbers(name, np.arange(len(cells))).tolist() for name in _COLUMNS[1:])

    table: dict[str, tuple[float, float]] = {}
    for row, (task, low, high) in enumerate(zip(cells.columns["task"], lows, highs, strict=True)):
        place = f"{path}, {cells.place(row)}"
        if not task:
            raise InputError(f"{place}: the task is empty. Name it, or delete the row.")
        if low == high:
            raise InputError(f"{place}: low and high should differ.")
        if task in table:
            raise InputError(f"{place}: {task!r} is listed twice. Keep one.")
        table[task] = low, high
    return table
