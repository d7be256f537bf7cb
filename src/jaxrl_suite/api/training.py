"""Training a sweep: check everything, take the folder, run, and return the result."""

import contextlib
import dataclasses
import errno
import gc
import os
import shlex
import signal
import traceback
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxrl_suite.api.announcing import announce
from jaxrl_suite.api.job import Job, resolve_job
from jaxrl_suite.api.preparing import (
    Prepared,
    check_data,
    checked_sweep,
    find_saved,
    open_sink,
    prepare,
)
from jaxrl_suite.api.runs import Run
from jaxrl_suite.diagnostics.messages import Messages, MuteMessages
from jaxrl_suite.errors import InputError, RunError, gist
from jaxrl_suite.run import distributed
from jaxrl_suite.run.machine import cached_compilation
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.runner import Runner
from jaxrl_suite.run.sink import Sink
from jaxrl_suite.store.folder import RunFolder
from jaxrl_suite.store.manifest import RunManifest


def train(
    config: Any,
    /,
    *,
    seeds: int | None = None,
    seed: int | None = None,
    sweep: Mapping[str, Iterable[Any] | str] | None = None,
    out: str | os.PathLike[str] | None = None,
    restore: str = "auto",
    stop_after: int | None = None,
    trust_code: bool = False,
    **overrides: Any,
) -> Run:
    """Train seeds × swept values, or go on with a saved run.

    Call `jaxrl_suite.setup()` first to use every CPU core. SIGINT and SIGTERM save the run, and
    are then delivered again, so Ctrl-C still raises `KeyboardInterrupt`.

    Args:
        config: A preset's name, a YAML or JSON file, a run's folder, a mapping, or a `Trainer`
            subclass.
        seeds: How many seeds to run at each setting.
        seed: The first of them.
        sweep: Values to try, by dotted key. Every combination is trained. Text such as
            `loguniform:1e-4:1e-2` draws `draws` values at random.
        out: The run's folder. By default, a new one under `runs/`.
        restore: What to do about a run in that folder: `auto` goes on with it, `always` demands
            one, and `never` refuses one.
        stop_after: Save and stop at this step, counted from the run's start.
        trust_code: Allow importing the code that a run folder given as `config` names.
        **overrides: Config values. `env` takes a gymnax environment, and `network` a Flax
            module. Nested keys are dictionaries: `env_params={"g": 12}`. `dataset` names a folder
            in which to keep PPO's policies as a checkpoint dataset.

    Returns:
        The run, as far as it has come.

    Raises:
        InputError: For bad input, before anything is compiled or written.
        RunError: If training fails. Members that diverge are no failure; see their `status`.

    Examples:
        >>> import jaxrl_suite
        >>> def cost(weights, key):
        ...     return (weights**2).sum()
        >>> config = {"trainer": "evolution", "num_params": 3, "plot_parameters": False}
        >>> run = jaxrl_suite.train(config, cost=cost, total_steps=5, seeds=2)
        >>> [member.status for member in run.members]
        ['finished', 'finished']
    """
    named = {"seeds": seeds, "seed": seed, "sweep": sweep}
    overrides |= {key: value for key, value in named.items() if value is not None}
    with distributed.leaving_on_failure(), distributed.together():
        job = resolve_job(
            config,
            overrides,
            out=out,
            restore=restore,
            stop_after=stop_after,
            trust_code=trust_code,
        )
    with collecting_rarely():
        run, stopped_by = run_job(job)
    if stopped_by is not None:
        signal.raise_signal(stopped_by)
    return run


@contextlib.contextmanager
def collecting_rarely() -> Iterator[None]:
    """As in the command: importing and tracing make many objects that are not worth searching."""
    usual, *older = gc.get_threshold()
    gc.set_threshold(usual and max(usual, 100_000), *older)
    try:
        yield
    finally:
        gc.set_threshold(usual, *older)


def run_job(job: Job) -> tuple[Run, signal.Signals | None]:
    """Do a job. Return its run, and the signal that stopped it early, if one did."""
    with distributed.leaving_on_failure():
        if distributed.count() > 1:  # Without --out, each process has named a folder of its own.
            path = Path(distributed.of_first(str(job.folder.path)))
            folder = RunFolder(path, is_keeper=distributed.is_first())
            job = dataclasses.replace(job, folder=folder)
        sweep, saved = checked_sweep(job)
        with sweep.trainer.making_inputs(sweep, job.folder, saved, train) as (sweep, _):
            with cached_compilation(sweep.settings.compilation_cache):  # Such as collecting data.
                prepared = prepare(job, sweep, saved)
            stopped_by = _train(job, prepared, saved)
        distributed.wait()
    # The returned run keeps this command's objects and devices.
    values, swept = job.config.request.values, job.config.request.sweep
    kept = Request(
        {k: v for k, v in values.items() if k == "trainer" or sweep.kind(k) in ("code", "setting")},
        {key: items for key, items in swept.items() if sweep.kind(key) == "code"},
    )
    return Run(job.folder.path, kept, trust_code=True), stopped_by


def _train(job: Job, prepared: Prepared, saved: RunManifest | None) -> signal.Signals | None:
    folder, plan, record = job.folder, prepared.plan, prepared.record
    quiet, is_first = plan.sweep.settings.quiet, distributed.is_first()
    tell = job.series.messages if job.series else Messages
    messages = (
        tell(folder.log_file, quiet=quiet, config=record.config) if is_first else MuteMessages()
    )
    with distributed.together():
        sink = open_sink(job, prepared, saved)
    if sink and not is_first:
        sink = Sink()
    with _taking(folder, token=record.id):  # It is new in every command.
        with distributed.together():
            saved, notes = find_saved(job, plan.sweep)  # Another command may have been here since.
            if saved is not None:
                notes += check_data(plan, saved, record) + _carry_over(saved, record)
            runner = Runner(plan, folder, record, prepared.devices, messages, job.stop_after, sink)
        distributed.check_same(
            runner.outlook(), f"The processes see different states of {folder.path}."
        )
        if saved is not None and runner.is_done:
            unlogged = tell(quiet=quiet) if is_first else messages
            unlogged.info("The run has come this far already.")
            for note in job.config.notes:
                unlogged.warn(note)
            if not folder.read_only_path():
                runner.catch_up()
        else:
            with distributed.together():
                folder.check_writable()
            with _explaining_failures(folder, messages), runner.stopper.catching_signals():
                folder.write_record(record)
                folder.write_config(record)
                if sink:
                    sink.reserve(record)
                    notes += sink.notes
                announce(messages, plan, record, runner.devices, saved is not None, folder.path)
                for note in (*job.config.notes, *prepared.notes, *notes):
                    messages.warn(note)
                runner.run()
                if is_first:
                    plan.groups[0].traced.trainer.after_training(folder)
        is_over = all(member.status in ("finished", "diverged") for member in record.members)
        if plan.sweep.settings.compress_log and is_over and is_first:
            _compress_log(folder, messages)
        if sink:
            sink.release(record)
    return runner.stopper.signal


def _compress_log(folder: RunFolder, messages: Messages) -> None:
    try:
        folder.table.file.compress()
    except OSError as error:  # The run is whole without it.
        messages.warn(f"{folder.table.path} was not compressed: {error.strerror}.")


@contextlib.contextmanager
def _taking(folder: RunFolder, token: str) -> Iterator[None]:
    """Lock the folder, and check that every process sees the one that is locked."""
    with contextlib.ExitStack() as stack:
        with distributed.together():
            # Several hosts have to write a token there.
            stack.enter_context(folder.locked(or_read=distributed.count() == 1))
        if distributed.count() > 1:
            token = distributed.of_first(token)
            with folder.showing(token), distributed.together():
                folder.check_token(token, distributed.HEARTBEAT_SECONDS)
        yield


@contextlib.contextmanager
def _explaining_failures(folder: RunFolder, messages: Messages) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if folder.holds_run():  # Or else log.txt would bar the folder from a second try.
            messages.record(traceback.format_exc(), "ERROR")
        if _is_full_disk(error):
            raise RunError(_full_disk_message(folder)) from error
        if isinstance(error, InputError | RunError) or distributed.is_lost_peer(error):
            raise
        folder.check_lock()  # In a folder that has moved, any write fails.
        if not distributed.is_first():
            traceback.print_exc()
        where = f"in {folder.log_file}" if distributed.is_first() else "above"
        raise RunError(
            f"Training failed: {type(error).__name__}: {gist(error)}\nThe traceback is {where}. "
            "The checkpoints are intact."
        ) from error


def _is_full_disk(error: BaseException | None) -> bool:
    """Orbax and TensorStore wrap the system's error, or keep only its text."""
    texts = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))
    if error is None or isinstance(error, InputError | RunError):
        return False
    return any(text in str(error) for text in texts) or _is_full_disk(error.__cause__)


def _full_disk_message(folder: RunFolder) -> str:
    again = f"go on with: jaxrl train {shlex.quote(str(folder.path))}"
    return (
        f"The disk is full, or your quota is used up, at {folder.path}. The checkpoints are "
        f"intact. Free some space, and {again if folder.holds_run() else 'repeat the command.'}"
    )


def _carry_over(saved: RunManifest, record: RunManifest) -> list[str]:
    """Give this command's record the saved run's progress."""
    for member, now in zip(saved.members, record.members, strict=True):
        member.swept = now.swept
    record.id, record.parts, record.members = saved.id, saved.parts, saved.members
    record.inputs += [x for x in saved.inputs if x.kind == "weights" and x not in record.inputs]
    record.compile_seconds, record.train_seconds = saved.compile_seconds, saved.train_seconds
    record.eval_seconds, record.score_name = saved.eval_seconds, saved.score_name
    if (saved.versions, saved.code_hash) == (record.versions, record.code_hash):
        return []
    return ["The run was saved by other library versions, so it may differ from an unbroken one."]
