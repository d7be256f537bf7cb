"""Where the arrays that a trainer emits go. The sinks of log rows are in `diagnostics.sinks`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxrl_suite.store.manifest import RunManifest


class Sink:
    """Takes one part's emissions at a time. Emission n is that of the state after n iterations.

    After a kill, training goes back to its last checkpoint and emits the same arrays again. So all
    that a checkpoint covers must be on disk before it, and writing twice must do no harm.

    This class writes nothing, and so serves a process whose emissions another one writes.

    Attributes:
        notes: What to tell the user.
    """

    notes: Sequence[str] = ()

    def open(self, members: Sequence[int], reached: Int[np.ndarray, " members"] | None) -> None:
        """Begin a part: anew, or from a checkpoint at which each member had `reached` so far."""

    def add(self, first: int, emitted: Any, reached: Int[np.ndarray, " members"]) -> None:
        """Take emissions from `first` on, as [members, count, ...]. Any past `reached` is void."""

    def flush(self) -> None:
        """Put all that was added on disk."""

    def reserve(self, record: RunManifest) -> None:
        """Take a place outside the run, before training."""

    def release(self, record: RunManifest) -> None:
        """Give that place up, if the run is over."""
