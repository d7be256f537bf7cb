"""What a run tells its user: messages and progress on standard error, and log.txt."""

import contextlib
import datetime
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import rich.console
import rich.progress

from jaxrl_suite.redaction import scrubbed

_PLAIN_INTERVAL = 10.0
"""Seconds between progress lines when standard error is no terminal."""


class Console:
    """Messages of one run. A quiet console shows only warnings; the file gets everything.

    The secrets of `config` are kept out of the file.
    """

    def __init__(
        self,
        log_file: Path | None = None,
        *,
        quiet: bool = False,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self._file, self._quiet, self._config = log_file, quiet, config or {}
        self._screen = rich.console.Console(
            stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._bar: rich.progress.Progress | None = None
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
                self._show(f"Warning: Cannot write {self._file}: {error.strerror}.")

    def info(self, message: str) -> None:
        """Tell the user, unless quiet."""
        self.record(message, "INFO")
        if not self._quiet:
            self._show(message)

    def warn(self, message: str) -> None:
        """Tell the user in any case."""
        self.record(message, "WARNING")
        self._show(f"Warning: {message}")

    @contextlib.contextmanager
    def bar(self) -> Iterator[None]:
        """Show `progress` as a bar, where there is a terminal to draw it on."""
        if self._quiet or not sys.stderr.isatty():
            yield
            return
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(bar_width=20),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=self._screen,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
        )
        self._bar.add_task("starting", total=1)
        try:
            with self._bar:
                yield
        finally:
            self._bar = None

    def progress(self, share: float, text: str) -> None:
        """Report that `share` of the work is done."""
        line = f"{share:4.0%}  {text}"
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], completed=share, description=line)
        if time.monotonic() - self._last_line >= _PLAIN_INTERVAL:
            self._last_line = time.monotonic()
            if self._bar is None:
                self.info(line)
            else:
                self.record(line, "INFO")

    def _show(self, message: str) -> None:
        with contextlib.suppress(OSError):  # A closed pipe or terminal must not end the run.
            if self._bar is None:
                print(message, file=sys.stderr, flush=True)
            else:
                self._screen.print(message)


class MuteConsole(Console):
    """The console of a process whose messages another one gives."""

    def __init__(self) -> None:
        super().__init__(quiet=True)

    def _show(self, message: str) -> None:
        pass
