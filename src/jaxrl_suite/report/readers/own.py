"""Our own run folders, finished or not: a group for each setting."""

import hashlib
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_suite.diagnostics.metric_names import (
    EVAL,
    Columns,
    direction,
    find_metric,
    no_column,
    task_metrics,
)
from jaxrl_suite.diagnostics.rows import MEMBER, SECONDS, STEPS
from jaxrl_suite.fields import flatten
from jaxrl_suite.references import SIMULATORS
from jaxrl_suite.report.readers.csv_log import CsvLog, counted, measured
from jaxrl_suite.report.readers.curves import EMPTY, EPISODES_IN_EVAL, RETURN
from jaxrl_suite.report.results import Curve, Evaluations, Group, Trial, grouped
from jaxrl_suite.report.text import setting_name
from jaxrl_suite.store.folder import RunFolder
from jaxrl_suite.store.manifest import Member, RunManifest

PROGRAM = "jaxrl-suite"

_Log = dict[str, Curve]
"""One member's rows, by column."""


def read_run(path: Path, column: str | None) -> list[Group]:
    """Read a run without its lock, its checkpoints or the code that it names."""
    folder = RunFolder(path)
    record = folder.read_record()
    notes: list[str] = []
    columns, logs = _read_logs(folder.table.file.stored, record, column, notes)
    name = columns.training or columns.evaluation or record.score_name
    is_score = name.removeprefix(EVAL) == record.score_name.removeprefix(EVAL)
    lost = _diverged_since_saving(record, [log[STEPS] for log in logs])

    points = grouped(record.members, lambda member: repr(member.swept))
    subjects = {i: part.description.get("subject") for part in record.parts for i in part.members}
    shared = trainer_settings(record.config)
    sweep = record.config.get("sweep")
    ranges = sweep.items() if isinstance(sweep, dict) else ()
    drawn = {key: text.partition(":")[0] for key, text in ranges if isinstance(text, str)}
    return [
        Group(
            name=setting_name(members[0].swept) or folder.path.resolve().name,
            path=folder.path,
            program=PROGRAM,
            trials=[
                _trial(member, logs[member.index], member.index in lost, record, columns)
                for member in members
            ],
            score_name=name,
            evaluation_name=columns.evaluation,
            higher_is_better=record.higher_is_better if is_score else direction(name),
            unit=record.unit,
            subject=subjects.get(members[0].index) or _subject(shared | members[0].swept),
            settings=shared | members[0].swept,
            swept=members[0].swept,
            drawn=drawn,
            notes=tuple(notes),
            source=_source(shared | members[0].swept, record),
        )
        for members in points.values()
    ]


def trainer_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Keep the trainer's keys of a saved config. The runner's follow them, from `seeds` on."""
    return flatten(dict(itertools.takewhile(lambda item: item[0] != "seeds", config.items())))


def _subject(settings: dict[str, Any]) -> str | None:
    """Name the task of a trainer that names none: by its data's files, or else its `env`."""
    data, env = settings.get("data"), settings.get("env")
    if isinstance(data, str) and len(parts := Path(data).parts) > 1:
        return "/".join(parts[-2:])
    return env if isinstance(env, str) else None


def _source(settings: dict[str, Any], record: RunManifest) -> str:
    """Name what implements the task: two files may each have an `Env`, or a file be edited."""
    hashes = [
        each.sha256
        for each in record.inputs
        if each.key.partition(".")[0] in ("env", "cost", "env_kwargs")
        if each.kind == "module" or each.reference == settings.get(each.key)
    ]
    if hashes:
        return f"code {hashlib.sha256(''.join(sorted(hashes)).encode()).hexdigest()[:6]}"
    family = str(settings.get("env")).partition(":")[0]
    return family if family in SIMULATORS and family != "gymnasium" else "built in"


def _columns(record: RunManifest, name: str | None, known: Sequence[str]) -> Columns:
    """Find the columns of a metric, or of the score. An evaluation brings training's with it."""
    if name is None:
        score = record.score_name.removeprefix(EVAL)
        return Columns(score, EVAL + score if EVAL + score in known else None)
    training, evaluation = find_metric(name, known)
    if evaluation and (twin := evaluation.removeprefix(EVAL)) in known:
        return Columns(twin, evaluation)
    return Columns(training, evaluation)


def _read_logs(
    path: Path, record: RunManifest, name: str | None, notes: list[str]
) -> tuple[Columns, list[_Log]]:
    """Read the columns of the score, the return and the task metrics."""
    count = len(record.members)
    landmarks = MEMBER, STEPS, SECONDS, record.score_name, record.score_name.removeprefix(EVAL)
    log = CsvLog(path, landmarks, notes) if path.exists() else None
    if log is None or not log.names:
        if any(member.steps and member.status != "imported" for member in record.members):
            notes.append(f"{path} is missing or empty, so there are no curves.")
        saved = [record.score_name, *(key for member in record.members for key in member.results)]
        columns = _columns(record, name, saved)
        return columns if any(columns) else Columns(name, None), [{STEPS: EMPTY}] * count
    columns = _columns(record, name, log.names)
    main = columns.training or columns.evaluation or str(name)
    if main not in log.names and MEMBER in log.names:
        raise no_column(path, main, log.names)
    beside = [RETURN, EVAL + RETURN, EPISODES_IN_EVAL, columns.evaluation]
    wanted = [STEPS, main, *(x for x in log.names if x != main if x in beside or task_metrics([x]))]
    is_live = any(member.status == "running" for member in record.members)
    cells = log.logged([MEMBER, SECONDS, *wanted], None, is_live=is_live)
    members = counted(cells, MEMBER)
    if (unknown := members >= count).any():
        problem = f"run.json lists only {count} member(s). Put back this run's own progress.csv."
        raise cells.error(MEMBER, int(unknown.argmax()), problem)
    steps = counted(cells, STEPS)
    order = np.lexsort((steps, members))
    steps, seconds = steps[order], measured(cells, SECONDS)[order]
    rows = {column: Curve(steps, seconds, measured(cells, column)[order]) for column in wanted}
    logs = [
        {column: curve.take(slice(start, end)) for column, curve in rows.items()}
        for start, end in itertools.pairwise(np.searchsorted(members[order], np.arange(count + 1)))
    ]
    if short := sum(
        member.status == "finished" and own[STEPS].steps.max(initial=0) < member.steps
        for member, own in zip(record.members, logs, strict=True)
    ):
        notes.append(f"{path} lacks the last rows of {short:,} member(s), whose curves end early.")
    return columns, logs


def _diverged_since_saving(record: RunManifest, curves: list[Curve]) -> set[int]:
    """Find running members that have stopped logging while the others of their part go on.

    A part writes each row member by member, so its last members may be one row behind.
    """
    lost = set()
    for part in record.parts:
        rows = np.array([len(curves[index].steps) for index in part.members])
        most_after = np.maximum.accumulate(rows[::-1])[::-1]
        is_behind = (rows < most_after) | (rows < rows.max() - 1)
        lost |= set(itertools.compress(part.members, is_behind))
    return {index for index in lost if record.members[index].status == "running"}


def _trial(
    member: Member, log: _Log, is_lost: bool, record: RunManifest, columns: Columns
) -> Trial:
    status = "diverged" if is_lost else member.status
    is_periodic = bool((record.config | member.swept).get("eval_interval"))
    curves = log | {x: _evaluated(log, x, is_periodic) for x in log if x.startswith(EVAL)}
    # An evaluation that has no value is not made up for by an earlier one.
    last = {
        name: (curve.take(slice(-1, None)) if name.startswith(EVAL) else curve).newest()
        for name, curve in curves.items()
    }
    if member.steps >= log[STEPS].steps.max(initial=0):
        last |= member.results | {record.score_name: member.score}
    if status == "diverged":
        last = {}
    main, evaluation = columns.training or columns.evaluation or "", columns.evaluation
    return Trial(
        str(member.index),
        member.seed,
        status,
        last.get(main),
        curves.get(main, EMPTY),
        Evaluations(last.get(evaluation), curves.get(evaluation, EMPTY)) if evaluation else None,
        {x: last[x] for x in last if x in (RETURN, EVAL + RETURN) or task_metrics([x])},
    )


def _evaluated(log: _Log, column: str, is_periodic: bool) -> Curve:
    """Keep the rows that have an evaluation, even one in which no episode ended.

    A run that was finished and then trained on has one at its former end. That has lapsed.
    """
    curve = log[column]
    has_one = ~np.isnan(curve.values) | ~np.isnan(log.get(EPISODES_IN_EVAL, curve).values)
    return curve.take(has_one & (is_periodic or has_one[-1:].all()))
