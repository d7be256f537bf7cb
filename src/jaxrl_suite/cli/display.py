"""Showing the library's messages, warnings and progress on standard error."""

import contextlib
import logging
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from jaxrl_suite.diagnostics.messages import LOGGER, PROGRESS
from jaxrl_suite.errors import JaxrlWarning


@contextlib.contextmanager
def showing_messages() -> Iterator[None]:
    """Show what the library reports inside. Other packages' warnings look as they usually do."""
    screen, usual = _Screen(), warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> None:
        if issubclass(category, JaxrlWarning):
            screen.show(f"Warning: {message}")
        else:
            usual(message, category, *args, **kwargs)

    before = LOGGER.handlers, LOGGER.propagate, LOGGER.level
    LOGGER.handlers, LOGGER.propagate = [screen], False
    LOGGER.setLevel(logging.DEBUG)
    try:
        with warnings.catch_warnings(action="always", category=JaxrlWarning):
            warnings.showwarning = show
            yield
    finally:
        screen.end_bar()
        LOGGER.handlers, LOGGER.propagate, level = before
        LOGGER.setLevel(level)


class _Screen(logging.Handler):
    """Draws progress as a bar on a terminal, and elsewhere as a line now and then."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: Any = None

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, PROGRESS, 0) is None:
            self.end_bar()
        elif hasattr(record, PROGRESS) and sys.stderr.isatty():
            self._draw(getattr(record, PROGRESS), record.getMessage())
        elif record.levelno >= logging.INFO:
            self.show(record.getMessage())

    def show(self, line: str) -> None:
        with contextlib.suppress(OSError):  # A closed pipe or terminal must not end the run.
            if self._bar is None:
                print(line, file=sys.stderr, flush=True)
            else:
                self._bar.console.print(line)

    def _draw(self, share: float, text: str) -> None:
        if self._bar is None:
            import rich.console
            import rich.progress

            self._bar = rich.progress.Progress(
                rich.progress.BarColumn(bar_width=20),
                rich.progress.TextColumn("{task.description}", markup=False),
                console=rich.console.Console(
                    stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True
                ),
                transient=True,
                refresh_per_second=2,
                redirect_stdout=False,
            )
            self._bar.add_task(text, total=1)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=share, description=text)

    def end_bar(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None
