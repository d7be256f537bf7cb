"""What each family of simulators gives to a worker."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxrl_suite.errors import InputError, nearest


class Outcome(NamedTuple):
    """One step of some copies. Where an episode has ended, `frames` holds its last observation.

    `info_of` gives a copy's `info`, from its place among them.
    """

    frames: Any
    reward: Any
    terminated: Any
    truncated: Any
    life_lost: Any = False
    info_of: Callable[[int], Any] = lambda row: {}


class Simulator(Protocol):
    """Some copies of one task, which start an episode only when told to.

    Attributes:
        observation_space: Of one frame, before stacking and embedding.
        time_limit: The steps after which the worker is to cut an episode off.
    """

    observation_space: Any
    action_space: Any
    time_limit: int | None
    label: str
    notes: tuple[str, ...]

    def reset(self, seeds: Sequence[int]) -> Any:
        """Seed every copy, and return the first frames."""

    def restart(self, row: int) -> Any:
        """Start one copy's next episode, and return its first frame."""

    def reseed(self, row: int, seed: int) -> Any:
        """Start the episode of `seed` in one copy, and return its first frame."""

    def step(self, actions: np.ndarray, rows: Sequence[int] | None = None) -> Outcome:
        """Step every copy after a `reset`, or only `rows`, each of which `reseed` has started."""

    def render(self) -> Any:
        """Draw the first copy."""

    def close(self) -> None:
        """Release what the copies hold."""


def row_of(info: Any, row: int) -> Any:
    """Take one copy's part of a vector environment's `info`, whose `_KEY` marks who has `KEY`."""
    if isinstance(info, Mapping):
        given = (key for key in info if np.all(row_of(info.get(f"_{key}", True), row)))
        return {key: row_of(info[key], row) for key in given}
    has_rows = isinstance(info, list) or (isinstance(info, np.ndarray) and info.ndim > 0)
    return info[row] if has_rows and len(info) > row else info


def find_name(name: str, known: Iterable[str], what: str) -> str:
    """Return the known name that `name` spells, whatever its case and underscores."""
    by_letters = {_letters(other): other for other in known}
    if _letters(name) not in by_letters:
        names = sorted(by_letters.values())
        hint = nearest(name, names) or f" Choose from: {', '.join(names)}."
        raise InputError(f"Unknown {what} {name!r}.{hint}")
    return by_letters[_letters(name)]


def small_seed(seed: int) -> int:
    """Hash a seed to the 31 bits that the C++ simulators take."""
    return int(np.random.SeedSequence(seed).generate_state(1)[0] >> 1)


def _letters(name: str) -> str:
    return name.replace("_", "").casefold()
