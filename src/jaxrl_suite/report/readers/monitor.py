"""Stable-Baselines3's monitor files: a row for each episode, and a file for each environment."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxrl_suite.errors import InputError
from jaxrl_suite.report.readers.csv_log import CsvLog, counted
from jaxrl_suite.report.readers.curves import EMPTY, RETURN, Reading, is_shuffled, running_mean
from jaxrl_suite.report.results import Curve

PROGRAM = "Stable-Baselines3"
COLUMNS = ("r", "l", "t")
_SLACK = 0.02
"""The share of its steps by which a file may lag, since a spreadsheet rounds the times."""

# The first line is JSON, but a spreadsheet splits it at its commas and quotes the pieces.
_START = re.compile(r"t_start\W+(\d+(?:[.,]\d+)?)", re.IGNORECASE)
_ENV = re.compile(r"env_id\W+([\w/:.-]+)")


class _Episodes(NamedTuple):
    ends: Float[np.ndarray, " episodes"]
    lengths: Float[np.ndarray, " episodes"]
    values: Float[np.ndarray, " episodes"]


def read_monitors(logs: Sequence[CsvLog], column: str | None) -> Reading:
    """Merge a run's files by the time at which each episode ended."""
    logs = [log for log in logs if log.header.names]
    if not logs:
        return Reading(PROGRAM, EMPTY)
    starts = [_start(log, is_needed=len(logs) > 1) for log in logs]
    files = [_episodes(log, column or "r") for log in logs]
    offsets = [start - min(starts) for start in starts]
    ends = [offset + file.ends for offset, file in zip(offsets, files, strict=True)]
    spans = sorted((at, end[-1]) for at, end in zip(offsets, ends, strict=True) if len(end))
    in_turn = len(spans) > 1 and all(a[1] <= b[0] for a, b in itertools.pairwise(spans))
    if in_turn:
        logs[0].notes.append(
            f"The monitor files in {logs[0].path.parent} were written one after another, and were "
            "read as one run. If they are several runs, give each a folder."
        )
    order = np.argsort(np.concatenate(ends), kind="stable")
    curve = Curve(
        steps=_steps(files, order, in_turn),
        seconds=np.concatenate(ends)[order],
        values=running_mean(np.concatenate([file.values for file in files])[order]),
    )
    env = _ENV.search(logs[0].header.above)
    settings: dict[str, object] = {"env": env[1]} if env and env[1] not in ("None", "null") else {}
    if env and "NoFrameskip" in env[1]:
        logs[0].notes.append(
            f"On {env[1]}, a monitor inside the Atari wrappers counts frames as steps, by default "
            "four for each of the agent's. For the agent's steps, give the runs' progress.csv."
        )
    return Reading(PROGRAM, curve, column or RETURN, settings=settings)


def _steps(
    files: Sequence[_Episodes], order: Int[np.ndarray, " episodes"], in_turn: bool
) -> Float[np.ndarray, " episodes"]:
    """Count the run's steps at each episode's end.

    The sum of the lengths leaves out the episodes under way. If the files kept pace with each
    other, as those of one vector of environments do, each had made as many steps as this one.
    """
    own = np.concatenate([file.lengths.cumsum() for file in files])[order]
    reached = np.maximum.accumulate(own)
    is_in_step = (reached - own <= _SLACK * own.max(initial=0)).all()
    if is_in_step and not in_turn and all(len(file.ends) for file in files):
        return len(files) * reached
    return np.concatenate([file.lengths for file in files])[order].cumsum()


def _start(log: CsvLog, is_needed: bool) -> float:
    found = _START.search(log.header.above)
    if is_needed and not found:
        raise InputError(
            f"{log.path} has lost its first line, which gives t_start, so it cannot be merged "
            "with the run's other monitor files. Put that line back."
        )
    return float(found[1].replace(",", ".")) if found else 0.0


def _episodes(log: CsvLog, column: str) -> _Episodes:
    cells = log.read(["l", column], clock="t")
    every = np.arange(len(cells))
    ends = log.elapsed(cells, "t")
    cells.numbers("t", every[~np.isfinite(ends)])  # Refuses gaps.
    episodes = _Episodes(ends, counted(cells, "l"), cells.numbers(column, every))
    if is_shuffled(episodes.ends):
        log.notes.append(f"The rows of {log.path} are out of order, and were sorted by their time.")
        order = np.argsort(ends, kind="stable")
        return _Episodes(ends[order], episodes.lengths[order], episodes.values[order])
    # A monitor that appends to an earlier one's file counts its time from 0 again.
    before = np.concatenate([[0], episodes.ends])[:-1]
    if (restarts := episodes.ends < before).any():
        log.notes.append(
            f"The time in {log.path} starts again, as after a restart. Episodes keep their order."
        )
    return episodes._replace(ends=episodes.ends + (before * restarts).cumsum())
