"""The reasons to save and stop before the end: signals, a time budget, a disallowed device."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jaxrl_suite.errors import InputError
from jaxrl_suite.run import devices, distributed
from jaxrl_suite.run.settings import Settings

_PATIENCE = 5.0


class Stopper:
    """Decides, between chunks, whether to go on.

    Attributes:
        signal: The signal that asked for the stop, if one did.
    """

    def __init__(
        self, settings: Settings, in_use: Sequence[Any], warn: Callable[[str], None]
    ) -> None:
        self._settings, self._in_use, self._warn = settings, in_use, warn
        self._unreadable = 0
        self.signal: signal.Signals | None = None
        self._signalled = 0.0
        self._reason: str | None = None

    @contextlib.contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Turn SIGINT and SIGTERM into a request to stop.

        Another one, seconds later, ends the run without waiting for a save. A prompt repeat does
        not, as wrappers and job schedulers often deliver one signal twice.
        """

        def note(number: int, _: object) -> None:
            if self.signal is None:
                self.signal, self._signalled = signal.Signals(number), time.monotonic()
            elif time.monotonic() - self._signalled > _PATIENCE:
                signal.signal(number, before[signal.Signals(number)] or signal.SIG_DFL)
                signal.raise_signal(number)

        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        before = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def is_signalled(self) -> bool:
        """Whether a signal has come, so that even half an iteration is too long to wait."""
        return self.signal is not None

    def reason(self, train_seconds: float) -> str | None:
        """Say why to stop, or return None. A reason stays, and one process's holds for all."""
        if self._reason is None:
            reasons = distributed.exchange(self._find(train_seconds))
            for process, reason in enumerate(reasons):
                if reason and not self._reason:
                    self._reason = reason + f" (process {process})" * (len(reasons) > 1)
        return self._reason

    def _find(self, train_seconds: float) -> str | None:
        if self.signal:
            return f"received {self.signal.name}"
        budget = self._settings.max_seconds
        if budget is not None and train_seconds >= budget:
            return f"max_seconds={budget:g} has passed"
        excluded = [*self._settings.ignore_devices, *self._disallowed()]
        for device in self._in_use:
            if devices.is_listed(device, excluded):
                return (
                    f"{devices.name_of(device)} is listed in {devices.DISALLOWED_FILE} or "
                    "ignore_devices"
                )
        return None

    def _disallowed(self) -> list[str]:
        try:
            names, self._unreadable = devices.read_disallowed(), 0
        except InputError as error:
            names, self._unreadable = [], self._unreadable + 1
            if self._unreadable == 2:  # The first time, it may be half-way through an edit.
                self._warn(f"{error} Training goes on until it can be read.")
        return names
