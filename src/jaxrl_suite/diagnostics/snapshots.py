"""rlpyt's snapshot schedule, around a function of the user's that does the saving."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_suite.errors import InputError
from jaxrl_suite.io.files import draft_of

MODES = ("none", "all", "last", "gap", "last+gap")


class Snapshots:
    """Takes a state at each iteration that offers one, and saves those that are due."""

    def __init__(
        self, folder: Path, save: Callable[[Path, Any], object], mode: str, gap: int
    ) -> None:
        if mode not in MODES:
            raise InputError(f"The snapshot mode should be {', '.join(MODES)}, not {mode!r}.")
        if not isinstance(gap, int | np.integer) or gap < 1:
            raise InputError(f"The snapshot gap should be a whole number from 1, not {gap!r}.")
        self._folder, self._save, self._mode, self._gap = folder, save, mode, gap
        self._unsaved: tuple[int, Any] | None = None

    def offer(self, iteration: int, state: Any) -> None:
        """Save the state after `iteration`, counted from 0, if the schedule says so."""
        is_at_gap = iteration == 0 or (iteration + 1) % self._gap == 0
        self._unsaved = (iteration, state) if self._mode == "gap" and not is_at_gap else None
        if self._mode == "all" or ("gap" in self._mode and is_at_gap):
            self._write(f"itr_{iteration}", state)
        if "last" in self._mode:
            self._write("params", state)

    def finish(self) -> None:
        """Save the last state offered, if the schedule passed over it."""
        if self._unsaved is not None:
            (iteration, state), self._unsaved = self._unsaved, None
            self._write(f"itr_{iteration}", state)

    def _write(self, name: str, state: Any) -> None:
        """Replace a snapshot only once its successor is whole."""
        path, old = self._folder / name, self._folder / f"{name}.old"
        draft = draft_of(path)
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            self._save(draft, state)
            if path.exists():
                shutil.rmtree(old, ignore_errors=True)
                path.rename(old)
            draft.rename(path)
            shutil.rmtree(old, ignore_errors=True)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
