"""The diagnostics of a loop of the user's own. This imports no JAX."""

import collections
import contextlib
import dataclasses
import math
import numbers
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from jaxrl_suite.diagnostics import rlpyt_files, values
from jaxrl_suite.diagnostics.csv_file import CsvFile
from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.diagnostics.sinks.base import RowSource
from jaxrl_suite.diagnostics.sinks.writers import Choice, MetricWriter, MetricWriters
from jaxrl_suite.diagnostics.snapshots import Snapshots
from jaxrl_suite.diagnostics.stats import five_stats
from jaxrl_suite.diagnostics.summary import Summary
from jaxrl_suite.diagnostics.values import Elements
from jaxrl_suite.errors import InputError, nearest
from jaxrl_suite.io.files import expanded
from jaxrl_suite.io.redaction import redacted

Row = dict[str, float]
_Episode = dict[str, Elements]


class Logger:
    """Gathers numbers in a row, and writes each row to rlpyt's files and to the chosen sinks.

    A row holds, in this order, what `record` and `stats` gave, the statistics of `episodes`, those
    of `collect`, and the derived columns. docs/logging.md has examples.

    Args:
        log_dir: The files go in its folder `run_<run_id>`.
        params: The run's settings, for params.json and the sinks.
        name: The experiment. Runs of one name are a group in W&B.
        run_id: Which of its runs this is, such as the seed.
        log_to: Any of `console`, `tensorboard` and `wandb`. progress.csv is always written.
        log_columns: Patterns, such as `*Average`, for the columns that those sinks get.
        step: The column that counts steps. By default a row's step is its number, from 1.
        resume_after: Go on with the folder's log, and drop its rows past this step.
        derive: A function from a row to further columns.
        best: Columns for `summary`, each with `max` or `min`.
        wandb_project: By default `WANDB_PROJECT`, or `jaxrl-suite`.
        wandb_entity: W&B's user or team.

    Attributes:
        path: The folder.

    Examples:
        >>> import jaxrl_suite
        >>> with jaxrl_suite.Logger("logs", log_to=(), best={"Loss": "min"}) as log:
        ...     for loss in (0.9, 0.4, 0.5):
        ...         log.record("Loss", loss)
        ...         _ = log.dump()
        >>> log.summary["LossBest"]
        0.4
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str],
        params: Any = None,
        *,
        name: str = "run",
        run_id: int | str = 0,
        log_to: str | Sequence[str] = "console",
        log_columns: str | Sequence[str] = (),
        step: str | None = None,
        resume_after: int | None = None,
        derive: Callable[[Row], Mapping[str, Any]] | None = None,
        best: Mapping[str, str] | None = None,
        wandb_project: str | None = None,
        wandb_entity: str | None = None,
    ) -> None:
        choice = Choice(_listed(log_to), _listed(log_columns), wandb_project, wandb_entity)
        choice.check()
        settings = values.plain({} if params is None else params)
        if not isinstance(settings, dict):
            raise InputError(f"params should be a dictionary or a dataclass, not {params!r:.40}.")
        run_id = values.plain(run_id)
        if "/" in str(run_id) or os.sep in str(run_id):
            raise InputError(f"run_id={run_id!r} names a folder. Put the path in log_dir.")
        self._summary = Summary(best or {})
        self.path = (expanded(log_dir) / f"run_{run_id}").absolute()
        self._file = CsvFile(self.path / rlpyt_files.PROGRESS)
        self._step_column, self._derive = step, derive
        self._step = -1 if step else 0
        self._row: Row = {}
        self._windows: dict[str, collections.deque[_Episode]] = {}
        self._supplied: dict[str, list[_Episode]] = {}
        self._collected: dict[str, list[Elements]] = {}
        self._is_pending = self._is_closed = False
        self._prefixes: list[str] = []
        self._text_prefixes = [f"{name}_{run_id} "]
        self._snapshots: list[Snapshots] = []
        self._is_shown = "console" in choice.names
        self._unwritable: set[str] = set()

        try:
            last = self._keep_rows(resume_after)
            self.path.mkdir(parents=True, exist_ok=True)
            rlpyt_files.write_params(self.path, settings, name, run_id)
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path}: {error.strerror}. Give another log_dir."
            ) from error
        # debug.log gets the tables in any case.
        choice = dataclasses.replace(choice, names=("console", *choice.names))
        writers = MetricWriters(choice, self.path, self._say, self._warn, is_sweep=False)
        source = RowSource(f"run_{run_id}", "", name, redacted(settings))
        self._writer = MetricWriter(writers, source, last, self._summary)
        for row in self._file.rows():
            self._step = self._step_of(row)
            self._writer.write(self._step, row)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:  # The last state offered may since have been changed half-way.
            self._snapshots.clear()
        self.close()

    @property
    def latest(self) -> Row:
        """Each column's newest dumped value that is not NaN."""
        return dict(self._summary.latest)

    @property
    def summary(self) -> Row:
        """`<column>Best` and `<column>Final` for each column of `best`, ignoring NaN."""
        return self._summary.values()

    def prefix(self, text: str) -> contextlib.AbstractContextManager[None]:
        """Put `text` in front of the columns given inside, after any outer prefix."""
        return _pushed(self._prefixes, text)

    def record(self, key: str, value: Any) -> None:
        """Give the row one number. A key given twice keeps its first place and its last value."""
        name = self._name(key)
        self._row[name] = _number(name, value)

    def stats(self, key: str, array: Any, placement: Literal["back", "front"] = "back") -> None:
        """Give the row `<key>Average`, `Std`, `Median`, `Min` and `Max` of all the elements.

        With `placement="front"` they are `Average<key>` and so on.
        """
        if placement not in ("back", "front"):
            raise InputError(f"placement should be back or front, not {placement!r}.")
        found = _stats(key, values.elements(self._name(key), array), placement == "front")
        self._row |= {self._name(name): value for name, value in found.items()}

    def collect(self, fields: Any) -> None:
        """Keep each field's numbers, such as an update's losses, for the next row's statistics."""
        named = {self._name(key): value for key, value in values.fields_of(fields).items()}
        for name, found in [(name, values.elements(name, x)) for name, x in named.items()]:
            self._collected.setdefault(name, []).append(found)
            self._is_pending = True

    def episodes(
        self,
        finished: Iterable[Any],
        *,
        window: int | None = 100,
        skip: str | Collection[str] = (),
        infos: str = "env_infos",
    ) -> None:
        """Add finished episodes. Each field is summarised over the episodes that have it.

        Args:
            finished: A dictionary, named tuple or dataclass for each episode.
            window: How many of the newest episodes each row covers. Every prefix has a window of
                its own. With None these episodes take its place, for the next row alone.
            skip: Fields to leave out, beside those that start with `_`.
            infos: The field that lists a record for each step. The last record's fields are
                logged in its place, as `info_final_<field>`.
        """
        if window is not None and (not isinstance(window, numbers.Integral) or window < 1):
            raise InputError(f"window should be a whole number from 1, or None, not {window!r}.")
        if isinstance(finished, Mapping):
            raise InputError("episodes takes a list of episodes. Give one as [episode].")
        prefix, skip = "".join(self._prefixes), _listed(skip)
        new = [
            {self._name(key): x for key, x in values.episode_fields(each, skip, infos).items()}
            for each in finished
        ]
        kept = self._windows.setdefault(prefix, collections.deque())
        if window is None:
            self._supplied.setdefault(prefix, []).extend(new)
        else:
            kept.extend(new)
            while len(kept) > window:
                kept.popleft()
        self._is_pending |= bool(new)

    def dump(self) -> Row:
        """Write the row, begin the next, and return the one written. An empty row is skipped."""
        if self._is_closed:
            raise InputError(f"The log in {self.path} is closed. Open it again with resume_after.")
        if not (self._row or self._is_pending):
            return {}
        row = self._summarized()
        step = self._step_of(row)
        if self._step_column:
            row[self._step_column] = step
        self._row, self._supplied, self._is_pending, self._step = {}, {}, False, step
        self._collected = {name: [] for name in self._collected}
        with self._writing(rlpyt_files.PROGRESS):
            self._file.append({name: [value] for name, value in row.items()})
        self._writer.write(step, row)
        return row

    def text_prefix(self, text: str) -> contextlib.AbstractContextManager[None]:
        """Put `text`, such as `itr #3 `, in front of the messages given inside."""
        return _pushed(self._text_prefixes, text)

    def message(self, text: str) -> None:
        """Write a line to the console and to debug.log."""
        self._say("".join(self._text_prefixes) + str(text))

    def snapshots(
        self, save: Callable[[Path, Any], object], mode: str = "last", gap: int = 1
    ) -> Callable[[int, Any], None]:
        """Return `offer(iteration, state)`, which calls `save(folder, state)` when one is due.

        `save` fills an empty folder, which then takes its name.

        Args:
            save: Writes a state, in a format of your choice.
            mode: `last` replaces `params/`; `all` keeps each `itr_<i>/`; `gap` keeps the first,
                every `gap`th and, on closing, the last; `last+gap` does both; `none` nothing.
            gap: For the two modes that name it.
        """

        def save_after_rows(folder: Path, state: Any) -> None:
            with self._writing(rlpyt_files.PROGRESS):
                self._file.sync()
            save(folder, state)

        self._snapshots.append(Snapshots(self.path, save_after_rows, mode, gap))
        return self._snapshots[-1].offer

    def close(self) -> None:
        """Save a last snapshot that is due, and end the sinks. A row not dumped is dropped."""
        if not self._is_closed:
            self._is_closed = True
            try:
                for snapshots in self._snapshots:
                    snapshots.finish()
            finally:
                self._writer.close({})

    def _name(self, key: str) -> str:
        return values.column_name("".join(self._prefixes), key)

    def _summarized(self) -> Row:
        row = dict(self._row)
        fields: dict[str, list[Elements]] = {}
        for prefix, window in self._windows.items():
            for episode in self._supplied.get(prefix, window):
                for name, found in episode.items():
                    fields.setdefault(name, []).append(found)
        for name, parts in (*fields.items(), *self._collected.items()):
            row |= _stats(name, values.joined(parts), in_front=False)
        derived = self._derive(dict(row)) if self._derive else {}
        return row | {values.column_name("", k): _number(k, x) for k, x in derived.items()}

    def _step_of(self, row: Row) -> int:
        if self._step_column is None:
            return self._step + 1
        if (step := row.get(self._step_column)) is None:
            raise InputError(
                f"This row lacks its step, {self._step_column!r}."
                f"{nearest(self._step_column, row)} Record it before each dump."
            )
        if not (math.isfinite(step) and step % 1 == 0 and step > self._step):
            raise InputError(
                f"{self._step_column} is {step}, but a row's step should be a whole number from "
                f"{self._step + 1}. Dump once for each step."
            )
        return int(step)

    def _keep_rows(self, limit: int | None) -> int:
        """Drop the rows past step `limit`, and return the last step kept, or -1."""
        if limit is None:
            if self._file.stored.exists():
                raise InputError(
                    f"{self.path} holds a log. Give another log_dir or run_id, or go on with it "
                    "by resume_after=STEP."
                )
            return -1
        if not np.issubdtype(np.asarray(limit).dtype, np.integer):
            raise InputError(f"resume_after should be the step of your checkpoint, not {limit!r}.")
        column, header = self._step_column, self._file.header()
        if header and column and column not in header:
            raise InputError(
                f"{self._file.path} has no column {column!r}.{nearest(column, header)} Give the "
                "step that it was written with, or put the original file back."
            )
        rows = enumerate(self._file.rows(), 1)
        steps = [row[column] if column else number for number, row in rows]
        is_kept = (step <= limit for step in steps)
        self._file.keep(lambda _: next(is_kept))
        return int(max((step for step in steps if step <= limit), default=-1))

    def _say(self, text: str) -> None:
        lines = rlpyt_files.stamped(text)
        if self._is_shown:
            with contextlib.suppress(OSError):  # A closed pipe or terminal must not end the run.
                sys.stderr.write(f"{lines}\n")
        with self._writing("debug.log"):
            rlpyt_files.append_debug(self.path, lines)

    def _warn(self, text: str) -> None:
        warn(text)
        with contextlib.suppress(OSError):
            rlpyt_files.append_debug(self.path, rlpyt_files.stamped(f"Warning: {text}"))

    @contextlib.contextmanager
    def _writing(self, name: str) -> Iterator[None]:
        """Let the user's loop go on, and save its work, when a file cannot be written."""
        try:
            yield
        except OSError as error:
            if name not in self._unwritable:
                self._unwritable.add(name)
                self._warn(
                    f"Cannot write {self.path / name}: {error.strerror}. It misses its lines "
                    "until that is mended."
                )


@contextlib.contextmanager
def _pushed(stack: list[str], text: str) -> Iterator[None]:
    stack.append(str(text))
    try:
        yield
    finally:
        stack.pop()


def _listed(items: str | Iterable[str] | None) -> tuple[str, ...]:
    return tuple(map(str.strip, items.split(",")) if isinstance(items, str) else items or ())


def _number(name: str, value: Any) -> float:
    found = values.elements(name, value, " For text, use message.")
    if found.size != 1:
        raise InputError(f"{name} has {found.size} elements, and record takes one. Use stats.")
    return found.tolist()[0]


def _stats(name: str, found: Elements, in_front: bool) -> Row:
    columns = five_stats(name, found[None], in_front=in_front)
    return {column: each.tolist()[0] for column, each in columns.items()}
