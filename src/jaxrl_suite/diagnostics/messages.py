"""What the library tells its user, through `logging` and `warnings`, and a run's log.txt."""

import contextlib
import datetime
import itertools
import logging
import sys
import time
import traceback
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxrl_suite.errors import JaxrlWarning
from jaxrl_suite.io.redaction import scrubbed

LOGGER = logging.getLogger("jaxrl_suite")
"""Messages have the level INFO, and so has a line of progress every ten seconds."""

PROGRESS = "progress"
"""The attribute of a log record that holds the share of work done, or None once the work ends."""

_PROGRESS_SECONDS = 10.0


def warn(message: str) -> None:
    """Tell the user of something that they may not expect, at the line of their own call."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    ours = itertools.takewhile(lambda name: name.startswith(("jaxrl_suite", "contextlib")), modules)
    warnings.warn(message, JaxrlWarning, stacklevel=len(list(ours)) + 1)


class Messages:
    """The messages of one job. If it is `quiet`, only warnings reach the user.

    The `log_file` gets everything, less the secrets of `config`.
    """

    def __init__(
        self,
        log_file: Path | None = None,
        *,
        quiet: bool = False,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self._file, self._quiet, self._config = log_file, quiet, config or {}
        self._last_line = time.monotonic()
        self._has_lost_lines = False

    def record(self, message: str, level: str = "DEBUG") -> None:
        """Write to the file alone. A log that cannot be written never ends a run."""
        if self._file is None:
            return
        now = datetime.datetime.now().astimezone().isoformat(" ", "seconds")
        try:
            with self._file.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(f"{f'[{level}]':<10}{now} {scrubbed(message, self._config)}\n")
        except OSError as error:
            if not self._has_lost_lines:
                self._has_lost_lines = True
                warn(f"Cannot write {self._file}: {error.strerror}.")

    def info(self, message: str) -> None:
        """Tell the user, unless quiet."""
        self.record(message, "INFO")
        self._log(logging.INFO, message)

    def warn(self, message: str) -> None:
        """Tell the user in any case."""
        self.record(message, "WARNING")
        warn(message)

    @contextlib.contextmanager
    def bar(self) -> Iterator[None]:
        """Mark the work that `progress` reports on, so that a terminal can draw a bar for it."""
        self._log(logging.DEBUG, "starting", {PROGRESS: 0.0})
        try:
            yield
        finally:
            self._log(logging.DEBUG, "ended", {PROGRESS: None})

    def progress(self, share: float, text: str) -> None:
        """Report that `share` of the work is done."""
        line, level = f"{share:4.0%}  {text}", logging.DEBUG
        if time.monotonic() - self._last_line >= _PROGRESS_SECONDS:
            self._last_line, level = time.monotonic(), logging.INFO
            self.record(line, "INFO")
        self._log(level, line, {PROGRESS: share})

    def _log(self, level: int, message: str, extra: Mapping[str, Any] | None = None) -> None:
        if not self._quiet:
            text = message.encode(errors="backslashreplace").decode()  # A path need not be UTF-8.
            LOGGER.log(level, "%s", text, extra=extra)


class MuteMessages(Messages):
    """Those of a process whose messages another one gives."""

    def __init__(self) -> None:
        super().__init__(quiet=True)

    def warn(self, message: str) -> None:
        pass
