"""The members of a sweep whose rows also go to the console, TensorBoard or W&B."""

import contextlib
import functools
import math
import time
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from jaxrl_suite.diagnostics.messages import Messages
from jaxrl_suite.diagnostics.rows import STEPS
from jaxrl_suite.diagnostics.sinks.base import RowSource
from jaxrl_suite.diagnostics.sinks.writers import Choice, MetricWriter, MetricWriters
from jaxrl_suite.diagnostics.summary import Summary
from jaxrl_suite.run.evaluating import EVALUATED
from jaxrl_suite.run.labels import member_params, setting_name
from jaxrl_suite.run.settings import Settings
from jaxrl_suite.store.folder import RunFolder
from jaxrl_suite.store.manifest import RunManifest
from jaxrl_suite.store.table import numbers
from jaxrl_suite.trainer import Score, Trainer

_FIGURE_SHARE = 0.02
"""The most of a run's time that figures take, but for those at the end of training."""


def choice_of(settings: Settings) -> Choice:
    """Read the settings that choose the sinks."""
    return Choice(
        settings.log_to, settings.log_columns, settings.wandb_project, settings.wandb_entity
    )


class MemberWriters:
    """At most `log_members` of a sweep: every setting's first seed, then its second, and so on.

    Attributes:
        notes: What to tell the user about that limit.
    """

    def __init__(
        self,
        settings: Settings,
        folder: RunFolder,
        record: RunManifest,
        messages: Messages,
        score: Score,
    ) -> None:
        self._folder, self._record, self._scores = folder, record, (score, EVALUATED)
        self._writers = MetricWriters(
            choice_of(settings), folder.path, messages.info, messages.warn, is_sweep=True
        )
        self._open: dict[int, MetricWriter] = {}
        self._figures_from = 0.0
        self._earlier: dict[int, Iterator[dict[str, float]]] | None = None
        sinks, size, seeds = self._writers.working(), len(record.members), settings.seeds
        points, count = size // seeds, min(size, settings.log_members) if sinks else 0
        self._chosen = {at % points * seeds + at // points for at in range(count)}
        self.notes = []
        if 0 < count < size:
            self.notes.append(
                f"Only {count:,} of the {size:,} members go to {', '.join(sinks)}, first seeds "
                "first. Raise log_members for more; progress.csv has them all."
            )

    @contextlib.contextmanager
    def following(self, members: Sequence[int], step: float) -> Iterator[None]:
        """Take these members' rows from `step` on, after any earlier ones that a sink lacks."""
        record = self._record
        best = {x.column: "max" if x.higher_is_better else "min" for x in self._scores}
        try:
            for index in sorted(self._chosen.intersection(members)):
                source = self._source(index)
                self._open[index] = MetricWriter(self._writers, source, step, Summary(best))
            if self._open and step and self._earlier is None:
                self._earlier = self._folder.table.rows_by_member(self._chosen)
            for index, writer in self._open.items() if step else ():
                for row in (self._earlier or {}).pop(index, ()):
                    writer.write(int(row[STEPS]), row)
            yield
        finally:
            writers, self._open = self._open, {}
            for index, writer in writers.items():
                status = record.members[index].status
                facts = {"status": "stopped" if status == "running" else status}
                writer.close(facts, is_news=math.isfinite(step))

    def open(self) -> None:
        """Get ready for new rows of the members that are being followed."""
        for writer in self._open.values():
            writer.open()

    def catch_up(self, members: Sequence[int]) -> None:
        """Give the sinks what they lack of members that this command does not train."""
        if set(self._writers.working()) - {"console"}:
            with self.following(members, math.inf):
                pass

    def write(self, members: Sequence[int], row: Mapping[str, np.ndarray]) -> None:
        """Pass on a row, which has a value for each of `members`."""
        if self._open and self._writers.working():
            places = [at for at, index in enumerate(members) if index in self._open]
            lines = zip(*(numbers(column[places]) for column in row.values()), strict=True)
            for at, line in zip(places, lines, strict=True):
                member_row = dict(zip(row, line, strict=True))
                self._open[members[at]].write(int(member_row[STEPS]), member_row)

    def show(
        self,
        members: Sequence[int],
        trainer: Trainer,
        weights: Mapping[str, np.ndarray],
        *,
        is_last: bool,
    ) -> None:
        """Pass on the trainer's figures of `weights`, which have a row for each of `members`."""
        if (began := time.monotonic()) < self._figures_from and not is_last:
            return
        for at, index in enumerate(members):
            member = self._record.members[index]
            if index in self._open and member.status != "diverged":
                own = {name: array[at] for name, array in weights.items()}
                self._open[index].show(member.steps, functools.partial(trainer.figures, own))
        self._figures_from = began + (time.monotonic() - began) / _FIGURE_SHARE

    def _source(self, index: int) -> RowSource:
        record, setting = self._record, setting_name(self._record, index)
        group = f"{self._folder.path.name[:40]}-{record.id[:4]} {setting}".strip()
        return RowSource(f"member_{index}", setting, group, member_params(record, index))
