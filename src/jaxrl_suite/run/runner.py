"""The chunk loop: parts in turn, and between chunks the logs, checkpoints and reasons to stop."""

import concurrent.futures
import contextlib
import datetime
import functools
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxrl_suite import trees
from jaxrl_suite.diagnostics.messages import Messages
from jaxrl_suite.diagnostics.rows import Pending
from jaxrl_suite.errors import InputError, RunError
from jaxrl_suite.run import distributed, inputs
from jaxrl_suite.run.chunk_schedule import ChunkSchedule
from jaxrl_suite.run.evaluating import settle_scores
from jaxrl_suite.run.host_programs import Unfinished
from jaxrl_suite.run.machine import cached_compilation
from jaxrl_suite.run.member_writers import MemberWriters
from jaxrl_suite.run.part import ActivePart, Snapshot
from jaxrl_suite.run.plan import Group, Plan
from jaxrl_suite.run.profiling import profiling
from jaxrl_suite.run.program import Program
from jaxrl_suite.run.sink import Sink
from jaxrl_suite.run.stopping import Stopper
from jaxrl_suite.store.checkpoints import ITEMS, import_orbax
from jaxrl_suite.store.folder import RunFolder
from jaxrl_suite.store.manifest import Part, RunManifest


class Runner:
    """Trains a planned sweep in a locked folder, keeping `record` and run.json up to date.

    Attributes:
        devices: Those that the largest part fills.
        stopper: Knows whether, and why, the run stopped early.
    """

    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        record: RunManifest,
        devices: Sequence[Any],
        messages: Messages,
        stop_after: int | None,
        sink: Sink | None,
    ) -> None:
        self._sink = sink
        self._plan, self._folder, self._record = plan, folder, record
        self._devices, self._messages, self._stop_after = devices, messages, stop_after
        self._settings = plan.sweep.settings
        logged = self._settings.model_copy(update={} if distributed.is_first() else {"log_to": ()})
        self._writers = MemberWriters(logged, folder, record, messages, plan.score)
        self._is_profile_due = self._settings.profile and distributed.is_first()
        self._program: Program | None = None
        self.devices = plan.devices_in_use(record.parts, devices)
        self.stopper = Stopper(self._settings, distributed.own(self.devices), messages.warn)

        self._earlier_seconds = record.train_seconds
        self._seconds_apart = 0.0
        self._began = time.perf_counter()
        self._steps_trained = 0
        self._steps_wanted = sum(self._steps(part, self._target(part)) for part in record.parts)
        self._due = [number for number in range(len(record.parts)) if not self._is_settled(number)]
        self._logged: dict[int, int] = {}
        for number in self._due:
            members = record.parts[number].members
            self._logged |= dict.fromkeys(members, self._logged_iterations(number))
        if self._due and distributed.is_first():
            folder.table.scan()  # A refusal must come before run.json changes.
        self._steps_done = [self._steps(part, part.iteration or 0) for part in record.parts]

    @property
    def is_done(self) -> bool:
        """Whether there is nothing to train or to repair."""
        return not self._due

    def outlook(self) -> list[Any]:
        """Say what it has found in the folder, and so what it will do."""
        return [self._due, [(len(part.members), part.iteration) for part in self._record.parts]]

    def catch_up(self) -> None:
        """Give the row sinks what they lack of the parts that need no training."""
        due = set(self._due)
        settled = [number for number in range(len(self._record.parts)) if number not in due]
        self._writers.catch_up(self._members_of(settled))

    def run(self) -> None:
        """Train every part as far as asked, or until there is a reason to stop."""
        record = self._record
        record.compile_seconds += self._plan.trace_seconds
        for note in self._writers.notes:
            self._messages.info(note)
        for index in self._members_of(self._due):
            if record.members[index].status != "diverged":
                record.members[index].status = "running"
        self._folder.write_record(record)
        dropped, waiting = self._folder.table.trim(self._logged), list(self._due)
        self.catch_up()
        self._began = time.perf_counter()
        with self._messages.bar():
            try:
                while waiting and self._reason_to_stop() is None:
                    self._check_unedited(waiting[0])
                    self._train(waiting.pop(0))
            finally:
                for member in record.members:
                    if member.status == "running":
                        member.status = "stopped"
                # After a failure, this must neither hide it nor write to a folder that is lost.
                with (
                    contextlib.suppress(Exception) if sys.exception() else contextlib.nullcontext()
                ):
                    self._folder.check_lock()
                    self._folder.table.put_back(dropped, self._members_of(waiting))
                    self._write_record()
        self._explain_missing_scores()
        if any(member.status == "stopped" for member in record.members):
            reason = self._reason_to_stop() or f"reached --stop-after {self._stop_after}"
            self._messages.info(f"Stopped: {reason}.")

    def _explain_missing_scores(self) -> None:
        members = self._record.members
        lacking = [
            m.index for m in members if m.steps and m.score is None and m.status != "diverged"
        ]
        if lacking and (reason := self._plan.groups[0].traced.trainer.no_score):
            who = f"In {len(lacking):,} of {len(members):,} members: "
            self._messages.warn(who + reason if len(lacking) < len(members) else reason)

    def _members_of(self, parts: Sequence[int]) -> list[int]:
        return [index for number in parts for index in self._record.parts[number].members]

    def _logged_iterations(self, number: int) -> int:
        """Count those whose rows a part's checkpoint covers. The part writes later rows again."""
        saved = self._folder.checkpoints(number)
        # The warning about a damaged one comes when the part is restored.
        if newest := saved.newest(ITEMS, lambda _: None, prefix="pending/"):
            return Pending.logged_in(trees.under("pending", newest[1]["state"]))
        if self._record.parts[number].iteration:
            raise InputError(
                f"Cannot restore: the checkpoints in {saved.path} are gone. Put them back, or give "
                "another --out to train from the start."
            )
        return 0

    def _check_unedited(self, number: int) -> None:
        """A host simulator's workers read the user's files anew for each part."""
        trainer = self._plan.group_of(self._record.parts[number]).traced.trainer
        if trainer.host_loop and number != self._due[0]:
            now = inputs.of_config(self._plan.sweep.request, self._plan.sweep.points[0].config)
            for note in inputs.check_code(self._record.inputs, now, self._settings):
                self._messages.warn(note)

    def _is_settled(self, number: int) -> bool:
        """Whether an earlier command left this part, in order, as far on as is now asked."""
        part = self._record.parts[number]
        statuses = {self._record.members[index].status for index in part.members}
        if part.iteration is None or "running" in statuses:
            return False
        traced = self._plan.group_of(part).traced
        right = "finished" if part.iteration >= traced.iterations else "stopped"
        is_done = part.iteration >= self._target(part) or statuses == {"diverged"}
        if not (is_done and statuses <= {right, "diverged"}):
            return False
        saved = self._folder.checkpoints(number)
        return not saved.steps() or saved.ends_at(self._step_of(part))

    def _train(self, number: int) -> None:
        part = self._record.parts[number]
        group = self._plan.group_of(part)
        program, hyper = self._program_of(group), self._plan.hyper_of(part.members)
        active = ActivePart(self._folder, number, part.members, program, self._messages, self._sink)
        is_new = not active.restore(hyper, self._step_of(part))
        goes_on = self._goes_on(part, active)
        logged = active.pending.row_iteration * group.traced.trainer.units_per_step

        def get_ready() -> None:
            if is_new:
                program.compile_start(group.start_weights)
            import_orbax()
            stack.enter_context(self._writers.following(part.members, logged))
            if goes_on:
                self._writers.open()
                if program.evaluator:  # It goes on compiling while the members train.
                    program.evaluator.compile(thread)

        with contextlib.ExitStack() as stack:  # The sinks close after the checkpoint.
            stack.enter_context(cached_compilation(self._settings.compilation_cache))
            thread = stack.enter_context(concurrent.futures.ThreadPoolExecutor(1))
            with self._compiling():
                # GPU hosts tune kernels together, so they must keep one order.
                if goes_on and distributed.count() == 1:
                    program.compile_chunk(meanwhile=get_ready)
                else:
                    get_ready()
            if is_new:
                active.start(*program.start(hyper, self._seeds(part), group.start_weights))
            self._train_and_save(number, program, active)

    def _train_and_save(self, number: int, program: Program, active: ActivePart) -> None:
        part, failure = self._record.parts[number], None
        if self._goes_on(part, active):
            with contextlib.ExitStack() as stack:
                try:
                    with self._compiling():
                        program.compile_chunk()
                        stack.enter_context(
                            active.running(self._seeds(part), self.stopper.is_signalled)
                        )
                    self._run_chunks(number, program, active)
                except Unfinished as reason:
                    failure = reason.__cause__

        # This row covers part of an interval. A restore drops it and completes the interval.
        active.write_row(self._writers)
        self._save(part, active, active.snapshot(), is_last=True)
        status = "finished" if active.pending.iteration >= program.traced.iterations else "stopped"
        for index in np.array(part.members)[active.alive]:
            self._record.members[index].status = status  # type: ignore[assignment]
        self._write_record()
        if failure:
            again = shlex.join(["jaxrl", "train", str(self._folder.path)])
            is_bad_input = isinstance(failure, InputError) and not active.pending.iteration
            kind = InputError if is_bad_input else RunError
            raise kind(f"{failure}\nThe run is saved. To go on: {again}") from failure

    def _goes_on(self, part: Part, active: ActivePart) -> bool:
        is_short = active.pending.iteration < self._target(part)
        return is_short and any(active.alive) and not self._reason_to_stop()

    def _run_chunks(self, number: int, program: Program, active: ActivePart) -> None:
        """While the devices run a chunk, the host writes what the one before has left."""
        part, pending, mark = self._record.parts[number], active.pending, self._seconds()
        trainer, target, first = program.traced.trainer, self._target(part), pending.iteration
        schedule = ChunkSchedule(self._settings, trainer, program.capacity, target, mark)
        end, may_skip = program.traced.iterations, self.stopper.is_signalled
        if self._plan.series:  # It compares its runs wherever they are told to stop.
            end, may_skip = target, lambda: False
        write: Callable[[], None] | None = None
        while self._goes_on(part, active):
            # A program's first call does more than compute, so the second is the one to profile.
            is_profiled = self._settings.profile and pending.iteration == min(first + 1, target - 1)
            count, began = 1 if is_profiled else schedule.length(pending.iteration), self._seconds()
            with self._profiling() if is_profiled else contextlib.nullcontext():
                metrics = active.advance(count, write)
            now = self._seconds()
            pending.add(count, now - mark, metrics)
            schedule.note(pending.iteration, count, began, now)
            mark = now
            if schedule.is_evaluation_due or pending.iteration == end:
                with self._apart("eval_seconds"):
                    active.evaluate(self._seeds(part), may_skip)

            self._folder.check_lock()
            snapshot = active.snapshot() if schedule.is_save_due else None
            write = None
            if snapshot and distributed.count() > 1:  # Hosts need their devices to save together.
                self._write(part, active, schedule, snapshot)
            elif snapshot or schedule.is_row_due:
                write = functools.partial(self._write, part, active, schedule, snapshot)
            self._steps_trained += self._steps(part, count)
            self._steps_done[number] = self._steps(part, pending.iteration)
            self._show_progress(active)
        if write:
            write()

    def _write(
        self, part: Part, active: ActivePart, schedule: ChunkSchedule, snapshot: Snapshot | None
    ) -> None:
        if schedule.is_row_due:
            active.write_row(self._writers)
            active.pending.start_row()
        if snapshot:
            self._save(part, active, snapshot)
            self._write_record()
            schedule.saved(self._seconds())

    def _profiling(self) -> contextlib.AbstractContextManager[None]:
        is_due, self._is_profile_due = self._is_profile_due, False
        folder = self._folder.path / "profile"
        return profiling(folder, self._messages) if is_due else contextlib.nullcontext()

    def _program_of(self, group: Group) -> Program:
        """A group's parts share one."""
        plan = self._plan
        if self._program is None or self._program.traced is not group.traced:
            most = max(len(p.members) for p in self._record.parts if plan.group_of(p) is group)
            self._program = plan.program(group, self._devices, most, emits=bool(self._sink))
        return self._program

    def _seeds(self, part: Part) -> list[int]:
        return [self._plan.sweep.seed_of(member) for member in part.members]

    def _save(
        self, part: Part, active: ActivePart, snapshot: Snapshot, *, is_last: bool = False
    ) -> None:
        self._folder.check_lock()
        active.save(snapshot, self._settings.keep_checkpoints, self._record.members)
        part.iteration = active.pending.iteration
        trainer, last = (
            self._plan.group_of(part).traced.trainer,
            trees.under("last", snapshot.weights),
        )
        self._writers.show(part.members, trainer, last, is_last=is_last)

    def _write_record(self) -> None:
        self._folder.check_lock()
        if self._plan.groups[0].traced.trainer.evaluation:
            settle_scores(self._record, self._plan.score)
        self._record.train_seconds = self._earlier_seconds + self._seconds()
        self._folder.write_record(self._record)

    def _target(self, part: Part) -> int:
        traced = self._plan.group_of(part).traced
        if self._stop_after is None:
            return traced.iterations
        return min(traced.iterations, -(-self._stop_after // traced.trainer.units_per_step))

    def _step_of(self, part: Part) -> int:
        """The step of the part's checkpoint, as run.json knows it."""
        return (part.iteration or 0) * self._plan.group_of(part).traced.trainer.units_per_step

    def _steps(self, part: Part, iterations: int) -> int:
        units = self._plan.group_of(part).traced.trainer.units_per_step
        return len(part.members) * iterations * units

    def _seconds(self) -> float:
        """The time spent training in this command: all but compiling and evaluating."""
        return time.perf_counter() - self._began - self._seconds_apart

    def _reason_to_stop(self) -> str | None:
        return self.stopper.reason(self._seconds() if self._steps_trained else 0)

    @contextlib.contextmanager
    def _compiling(self) -> Iterator[None]:
        self._messages.progress(self._share(), "compiling")
        with self._apart("compile_seconds"):
            yield
            distributed.wait()

    @contextlib.contextmanager
    def _apart(self, field: str) -> Iterator[None]:
        """Add the time spent inside to that field of the record, and not to training's."""
        began = time.perf_counter()
        yield
        seconds = time.perf_counter() - began
        self._seconds_apart += seconds
        setattr(self._record, field, getattr(self._record, field) + seconds)

    def _share(self) -> float:
        return min(sum(self._steps_done) / max(self._steps_wanted, 1), 1)

    def _show_progress(self, active: ActivePart) -> None:
        rate = self._steps_trained / self._seconds()
        left = round(max(self._steps_wanted - sum(self._steps_done), 0) / rate)
        speed = f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"
        text = f"{speed} {self._record.unit}/s  {datetime.timedelta(seconds=left)} left"
        scores = active.scores[active.alive & np.isfinite(active.scores)]
        if scores.size:
            text += f"  median {self._plan.score.column} {np.median(scores):.4g}"
        self._messages.progress(self._share(), text)
