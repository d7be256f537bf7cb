"""What every row sink is given, and what it does."""

import abc
import dataclasses
from collections.abc import Mapping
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

    @abc.abstractmethod
    def rewind(self, step: float) -> float:
        """Forget the rows past `step`, if it can. Return the step up to which it wants no rows.

        A `step` below 0 begins another log in the same place.
        """

    @abc.abstractmethod
    def write(self, step: int, row: Mapping[str, float]) -> None:
        """Take a row."""

    def summarize(self, summary: Mapping[str, Any]) -> None:
        """Take the best and final values so far, if it has a place for them."""
        return

    def close(self) -> None:
        """Let go of what it holds."""
        return
