"""Rows as rlpyt's aligned table."""

import contextlib
import sys
from collections.abc import Callable, Mapping

from jaxrl_suite.diagnostics.sinks.base import RowSink


def show(text: str) -> None:
    """Write to standard error, as a user who chose this sink has asked."""
    with contextlib.suppress(OSError):  # A closed pipe or terminal must not end the run.
        sys.stderr.write(f"{text}\n")


class ConsoleSink(RowSink):
    """Says each row as a table, under `title` if there is one."""

    def __init__(self, say: Callable[[str], None], title: str) -> None:
        self._say, self._title = say, [title] if title else []

    def rewind(self, step: float) -> float:
        return step

    def write(self, step: int, row: Mapping[str, float]) -> None:
        cells = {name: f"{x}" if isinstance(x, int) else f"{x:.6g}" for name, x in row.items()}
        left, right = max(map(len, cells)), max(map(len, cells.values()))
        rule = f"{'-' * left}  {'-' * right}"
        lines = [f"{name:<{left}}  {text:>{right}}" for name, text in cells.items()]
        self._say("\n".join([*self._title, rule, *lines, rule]))
