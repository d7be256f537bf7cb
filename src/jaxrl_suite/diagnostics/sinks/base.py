"""What every row sink is given and does, and the one that needs no other package."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class RowSource:
    """The run, or the member of a sweep, whose rows a sink takes.

    Attributes:
        name: Unique in its log, and fit to be a folder's name.
        setting: What it shares with its other seeds, as a folder's name; empty if all are alike.
        group: The same, named so that it stands out among other logs.
        config: Its settings, as JSON can hold them.
    """

    name: str
    setting: str
    group: str
    config: Mapping[str, Any]


class RowSink(abc.ABC):
    """Takes one source's rows, in the order of their steps."""

    takes_images = False

    @abc.abstractmethod
    def rewind(self, step: float) -> float:
        """Forget the rows past `step`, if it can. Return the step up to which it wants no rows.

        A `step` below 0 begins another log in the same place.
        """

    def open(self) -> None:
        """Pay now what the first row would have to wait for."""
        return

    @abc.abstractmethod
    def write(self, step: int, row: Mapping[str, float]) -> None:
        """Take a row."""

    def show(self, step: int, images: Mapping[str, bytes]) -> None:
        """Take PNG files by name, if it `takes_images`."""
        return

    def summarize(self, summary: Mapping[str, Any]) -> None:
        """Take the best and final values so far, if it has a place for them."""
        return

    def close(self) -> None:
        """Let go of what it holds."""
        return


class ConsoleSink(RowSink):
    """Says each row as rlpyt's aligned table, under `title` if there is one."""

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
