"""Where the arrays that a trainer emits go. The sinks of log rows are in `diagnostics.sinks`."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from jaxtyping import Int

from jaxrl_suite.store.manifest import RunManifest


class Sink(Protocol):
    """Takes one part's emissions at a time. Emission n is that of the state after n iterations.

    After a kill, training goes back to its last checkpoint and emits the same arrays again. So all
    that a checkpoint covers must be on disk before it, and writing twice must do no harm.
    """

    def open(self, members: Sequence[int], reached: Int[np.ndarray, " members"] | None) -> None:
        """Begin a part: anew, or from a checkpoint at which each member had `reached` so far."""

    def add(self, first: int, emitted: Any, reached: Int[np.ndarray, " members"]) -> None:
        """Take emissions from `first` on, as [members, count, ...]. Any past `reached` is void."""

    def flush(self) -> None:
        """Put all that was added on disk."""


class RunSink(Sink, Protocol):
    """A sink that holds a place outside the run for as long as the run is unfinished."""

    notes: list[str]

    def reserve(self, record: RunManifest) -> None:
        """Take that place, before training."""

    def release(self, record: RunManifest) -> None:
        """Give it up, if the run is over."""


class NoSink:
    """The sink of a process whose emissions another one writes."""

    def open(self, members: Sequence[int], reached: Int[np.ndarray, " members"] | None) -> None:
        pass

    def add(self, first: int, emitted: Any, reached: Int[np.ndarray, " members"]) -> None:
        pass

    def flush(self) -> None:
        pass
