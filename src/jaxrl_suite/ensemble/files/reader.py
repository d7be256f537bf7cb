"""Finding the files of a log and joining them."""

import dataclasses
import glob
import os
import re
from collections import Counter
from pathlib import Path

import numpy as np

from jaxrl_suite.ensemble.files.arrays import read_npz
from jaxrl_suite.ensemble.files.columns import Columns, Roles, choose, is_wanted
from jaxrl_suite.ensemble.files.pairs import Pairing
from jaxrl_suite.ensemble.files.table import Table, read_csv
from jaxrl_suite.ensemble.log import EpisodeMarks, Log
from jaxrl_suite.ensemble.units import STEPS, UNSTATED, Clock, conversion
from jaxrl_suite.errors import InputError, nearest

SUFFIXES = (".csv", ".tsv", ".npz", ".csv.gz", ".tsv.gz")


def read_log(
    pattern: str,
    columns: Columns,
    *,
    max_gap: float | None = None,
    dt: float | None = None,
    time_unit: str | None = None,
    clock: Clock | None = None,
    is_literal: bool = False,
) -> Log:
    """Read transitions or time series from CSV and .npz files.

    Args:
        pattern: A file, a folder of files or a glob. Each file starts a new episode.
        columns: Which column is what. The first file decides the observations and actions.
        max_gap: The longest step that is no gap, in the result's unit. By default it is inferred.
        dt: How long a step takes, where a file does not say.
        time_unit: The unit of a clock that states none.
        clock: What gives the result's unit of time, such as a model. By default, the first file.
        is_literal: Take the files as they stand: allow for no rounding between rows, and
            question no choice of columns and no difference between the files' rates.

    Raises:
        InputError: If a file cannot be read beyond doubt, or there are no transitions.
    """
    pairing = Pairing(max_gap, dt, columns.delta is not None, is_literal)
    paths, logs, found = _find(os.fspath(pattern)), [], []
    for path in paths:
        table, roles = _read(path, columns, pairing.notes, is_literal)
        found.append(roles)
        _check_alike(path, roles, paths[0], found[0], dt)
        logs.append(log := _pair(table, roles, pairing, time_unit, clock))
        if clock is None and len(log.obs) and (roles.time or roles.delta):
            clock = log.clock(str(path))
        names = {"observations": logs[0].obs_names, "actions": logs[0].action_names}
        columns = columns.model_copy(update=names)
    if empty := [path for path, log in zip(paths, logs, strict=True) if not len(log.obs)]:
        pairing.notes[f"{{n}} file(s) gave no transitions, such as {empty[0]}."] += len(empty)
    notes = (found[0].describe(), *_notes(pairing))
    if len(empty) == len(paths):
        raise InputError(
            f"{pattern} has no transitions: no two rows follow each other within an episode and "
            f"max_gap. {' '.join(notes)}"
        )
    offsets = np.cumsum([0, *(log.episode.max(initial=-1) + 1 for log in logs[:-1])])
    marks = [
        log.marks._replace(file=log.marks.file + at) for at, log in enumerate(logs) if log.marks
    ]
    return Log(
        obs=np.concatenate([log.obs for log in logs]),
        action=np.concatenate([log.action for log in logs]),
        delta=np.concatenate([log.delta for log in logs]),
        next_obs=np.concatenate([log.next_obs for log in logs]),
        episode=np.concatenate([log.episode + n for log, n in zip(logs, offsets, strict=True)]),
        follows=np.concatenate([log.follows for log in logs]),
        obs_names=logs[0].obs_names,
        action_names=logs[0].action_names,
        notes=notes,
        time_unit=(clock and clock.unit) or logs[0].time_unit,
        marks=EpisodeMarks(*map(np.concatenate, zip(*marks, strict=True))),
    )


def _find(pattern: str) -> list[Path]:
    text = os.path.expanduser(pattern)  # noqa: PTH111 (Path raises for an unknown user)
    path = Path(text)
    try:
        if text and path.is_dir():
            found = [each for each in path.iterdir() if each.name.lower().endswith(SUFFIXES)]
            found = [each for each in found if each.is_file() and each.name[0] not in ".~"]
            if not found:
                raise InputError(
                    f"{pattern} holds no .csv, .tsv or .npz files. Give a file or glob."
                )
        elif text and path.exists():
            found = [path]
        else:
            matches = map(Path, glob.glob(text, recursive=True))  # noqa: PTH207 (may be absolute)
            found = [each for each in set(matches) if each.is_file()]
        if not found:
            beside = (each.name for each in path.parent.glob("*"))
            raise InputError(f"No file matches {pattern!r}.{nearest(path.name, beside)}")
    except OSError as error:
        raise InputError(f"Cannot read {pattern}: {error.strerror}.") from error
    return sorted(found, key=_natural)


def _natural(path: Path) -> tuple[list[int | str], str]:
    """Sort run2 before run10."""
    pieces = re.split(r"(\d+)", str(path).casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], str(path)


def _read(
    path: Path, columns: Columns, notes: Counter[str], is_literal: bool
) -> tuple[Table, Roles]:
    try:
        if path.suffix.lower() == ".npz":
            return read_npz(path, columns, notes, is_literal)
        table = read_csv(path, lambda name: is_wanted(name, columns), notes)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    return table, choose(table.path, table.columns, {}, columns, is_literal)


def _pair(
    table: Table, roles: Roles, pairing: Pairing, time_unit: str | None, clock: Clock | None
) -> Log:
    """Make one file's transitions, with their durations in the unit of `clock`."""

    def paired(how: Pairing) -> Log:
        log = how.pair(table, roles)
        is_given = time_unit and log.time_unit == UNSTATED
        return dataclasses.replace(log, time_unit=str(time_unit)) if is_given else log

    if clock is None or not (roles.time or roles.delta):
        return paired(pairing)
    # max_gap is in the wanted unit, so the file's own has to be known before it can apply.
    trial = Pairing(None, pairing.dt, pairing.trusts_delta, pairing.is_literal)
    log = paired(trial if pairing.max_gap else pairing)
    if not len(log.obs) or log.time_unit == STEPS:
        return paired(pairing) if pairing.max_gap else log
    factor = conversion(log.clock(table.path), clock, bool(time_unit) or pairing.is_literal)
    if pairing.max_gap:
        log = paired(dataclasses.replace(pairing, max_gap=pairing.max_gap / factor))
    if factor != 1:
        note = f"Multiplied the steps of {{n}} file(s) by {factor:g}, into {clock.owner}'s unit."
        pairing.notes[note] += 1
    return dataclasses.replace(log, delta=log.delta * factor)


def _check_alike(path: Path, roles: Roles, lead: Path, first: Roles, dt: float | None) -> None:
    """Refuse files whose signals or steps cannot be mixed."""
    if len({(len(each.observations), len(each.actions)) for each in (roles, first)}) > 1:
        raise InputError(f"{path} and {lead} have arrays of different widths. Save them alike.")
    ours, theirs = (each.delta or each.time for each in (roles, first))
    if bool(ours) != bool(theirs) and dt is None:
        having, lacking = (path, lead) if ours else (lead, path)
        raise InputError(
            f"{lacking} has no column of time, but {having} has {ours or theirs!r}. "
            "Add one, or set dt."
        )


def _notes(pairing: Pairing) -> list[str]:
    notes = [text.replace("{n}", f"{count:,}") for text, count in pairing.notes.items()]
    if gaps := pairing.gaps:
        limit = " to ".join(dict.fromkeys(f"{value:.4g}" for value in (min(gaps), max(gaps))))
        notes.append(
            f"Found {len(gaps):,} gap(s), steps longer than {limit}, which no pair spans. "
            "Set max_gap to change the limit."
        )
    return notes
