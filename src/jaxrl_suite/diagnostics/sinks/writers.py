"""A log's row sinks, kept in step with its CSV file and kept from harming its run."""

import contextlib
import dataclasses
import fnmatch
import functools
import io
import re
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxrl_suite import extras
from jaxrl_suite.diagnostics.sinks.base import ConsoleSink, RowSink, RowSource
from jaxrl_suite.diagnostics.summary import Summary
from jaxrl_suite.errors import InputError, gist, nearest

NAMES = ("console", "csv", "tensorboard", "wandb")
_SUMMARY_SECONDS = 30.0
"""The least time between two summaries before the last. One costs W&B as much as a row."""


@dataclasses.dataclass(frozen=True)
class Choice:
    """The sinks that a user asked for. `csv` changes nothing: that file is always written.

    Attributes:
        names: Some of `NAMES`.
        columns: Patterns, such as `*Average`, for the columns that sinks get. Empty for all.
        project: W&B's project.
        entity: W&B's user or team.
    """

    names: tuple[str, ...]
    columns: tuple[str, ...] = ()
    project: str | None = None
    entity: str | None = None

    def check(self) -> None:
        """Refuse what could not work, such as a missing extra."""
        for name in self.names:
            if name not in NAMES:
                raise InputError(
                    f"Cannot log to {name!r}.{nearest(str(name), NAMES)} Choose among "
                    f"{', '.join(NAMES)}."
                )
            if name in ("tensorboard", "wandb"):
                extras.need(name, name, f"Logging to {name}")
        if self.project is not None and not re.fullmatch(r"[^/\\#?%:]{1,128}", self.project):
            raise InputError(
                f"Bad value wandb_project={self.project!r}: W&B takes up to 128 characters, "
                "without / \\ # ? % or :."
            )


class MetricWriter:
    """One source's rows after `step`, in every sink that works. Give it the earlier rows again."""

    def __init__(
        self, owner: "MetricWriters", source: RowSource, step: float, summary: Summary
    ) -> None:
        self._owner, self._summary = owner, summary
        self._sinks: dict[str, RowSink] = {}
        self._held: dict[str, float] = {}
        self._used: set[str] = set()
        self._summarized = time.monotonic()
        for name in owner.working():
            with owner.guarded(name):
                self._sinks[name] = owner.build(name, source)
                self._held[name] = self._sinks[name].rewind(step)

    def open(self) -> None:
        """Get the sinks ready for rows that are sure to come."""
        for name in self._owner.working():
            self._used.add(name)
            with self._owner.guarded(name):
                self._sinks[name].open()

    def write(self, step: int, row: Mapping[str, float]) -> None:
        """Give a row, new or read back from the CSV file, to the sinks that lack it."""
        self._summary.add(row)
        shown = {name: value for name, value in row.items() if self._owner.shows(name)}
        if is_due := time.monotonic() - self._summarized > _SUMMARY_SECONDS:
            self._summarized = time.monotonic()
        for name in self._owner.working():
            if shown and step > self._held[name]:
                self._used.add(name)
                with self._owner.guarded(name):
                    self._sinks[name].write(step, shown)
                    if is_due:
                        self._sinks[name].summarize(self._summary.values())

    def show(self, step: int, draw: Callable[[], Mapping[str, Any]]) -> None:
        """Give Matplotlib figures to the sinks in use. They are drawn only if one takes images."""
        images = functools.cache(lambda: {name: _png(figure) for name, figure in draw().items()})
        for name in self._owner.working():
            if name in self._used and self._sinks[name].takes_images:
                with self._owner.guarded(name):
                    if images():
                        self._sinks[name].show(step, images())

    def close(self, facts: Mapping[str, Any], *, is_news: bool = False) -> None:
        """End the summaries with `facts`: where it opened or wrote, or everywhere if `is_news`."""
        for name in self._owner.working():
            if is_news or name in self._used:
                with self._owner.guarded(name):
                    self._sinks[name].summarize({**self._summary.values(), **facts})
        sinks, self._sinks = self._sinks, {}
        for name, sink in sinks.items():
            if name not in self._owner.stuck:
                with self._owner.guarded(name):
                    sink.close()


def _png(figure: Any) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return file.getvalue()


class MetricWriters:
    """The sinks of one log. One that fails is dropped for all sources, with one warning.

    Args:
        choice: Which sinks, checked already.
        folder: Where their files go.
        say: Shows a table.
        warn: Shows a warning.
        is_sweep: Whether there may be several sources, which then need names and folders.

    Attributes:
        stuck: The sinks that timed out. Closing each of their sources would wait as long again.
        shows: Whether the sinks get a column. With no pattern, they get all.
    """

    def __init__(
        self,
        choice: Choice,
        folder: Path,
        say: Callable[[str], None],
        warn: Callable[[str], None],
        *,
        is_sweep: bool,
    ) -> None:
        self._choice, self._folder, self._say, self._warn = choice, folder, say, warn
        self._is_sweep = is_sweep
        self._working = [name for name in dict.fromkeys(choice.names) if name != "csv"]
        self.stuck: set[str] = set()
        self.shows = re.compile("|".join(map(fnmatch.translate, choice.columns))).match

    def working(self) -> list[str]:
        """Name the sinks that have not failed."""
        return list(self._working)

    def build(self, name: str, source: RowSource) -> RowSink:
        """Make a sink. The extras are imported only here."""
        if name == "tensorboard":
            from jaxrl_suite.diagnostics.sinks.tensorboard import TensorBoardSink

            place = Path(source.setting, source.name) if self._is_sweep else ""
            return TensorBoardSink(self._folder / name / place, source)
        if name == "wandb":
            from jaxrl_suite.diagnostics.sinks.wandb import WandbSink

            return WandbSink(self._folder, source, self._choice.project, self._choice.entity)
        title = f"{source.name} {source.setting}".strip()
        return ConsoleSink(self._say, title if self._is_sweep else "")

    @contextlib.contextmanager
    def guarded(self, name: str) -> Iterator[None]:
        """Turn a sink's failure into its end."""
        try:
            yield
        except Exception as error:  # These libraries raise many types.
            if isinstance(error, TimeoutError):
                self.stuck.add(name)
            if name in self._working:
                self._working.remove(name)
                reason = gist(error)
                self._warn(
                    f"Logging to {name} failed, and stops here: {type(error).__name__}: {reason}\n"
                    "The run goes on, and progress.csv keeps its rows."
                )
