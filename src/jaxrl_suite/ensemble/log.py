"""Recorded transitions on the host, wherever they came from."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float64, Int

from jaxrl_suite.ensemble.units import UNSTATED, Clock


class EpisodeMarks(NamedTuple):
    """What a user's files show of each row's episode.

    Attributes:
        file: The number of the row's file.
        label: The number of its name in the file's episode column, or 0 without one.
        is_start: Whether a new file, name or flag, or a reset of the clock, starts an episode.
        is_break: Whether the row starts away from where the one before ended, in a file that does
            not say whether that is a reset or a gap.
    """

    file: Int[np.ndarray, " rows"]
    label: Int[np.ndarray, " rows"]
    is_start: Bool[np.ndarray, " rows"]
    is_break: Bool[np.ndarray, " rows"]


@dataclasses.dataclass(frozen=True)
class Log:
    """Finite transitions, in the order in which they happened.

    Attributes:
        obs: The observation before each action.
        action: The action, held for `delta`.
        delta: The time that it took.
        next_obs: The observation after it.
        episode: Each row's episode, numbered from 0. Validation holds out whole episodes.
        follows: Whether a row starts where the one before ended: no reset or gap lies between.
        obs_names: A name for each column of `obs`.
        action_names: A name for each column of `action`.
        notes: What was assumed or left out, to tell the user.
        time_unit: The unit of `delta`, as `Clock.unit`.
        marks: For rows that were read from files.
    """

    obs: Float64[np.ndarray, "rows n"]
    action: Float64[np.ndarray, "rows m"]
    delta: Float64[np.ndarray, " rows"]
    next_obs: Float64[np.ndarray, "rows n"]
    episode: Int[np.ndarray, " rows"]
    follows: Bool[np.ndarray, " rows"]
    obs_names: tuple[str, ...]
    action_names: tuple[str, ...]
    notes: tuple[str, ...] = ()
    time_unit: str = UNSTATED
    marks: EpisodeMarks | None = None

    def clock(self, owner: str) -> Clock:
        """Return the median step, with its unit."""
        return Clock(float(np.median(self.delta)), self.time_unit, owner)


def select(log: Log, is_kept: Bool[np.ndarray, " rows"]) -> Log:
    """Keep some of a log's rows."""
    arrays = {k: x[is_kept] for k, x in vars(log).items() if isinstance(x, np.ndarray)}
    follows = (log.follows & np.append(False, is_kept[:-1]))[is_kept]
    return dataclasses.replace(log, marks=None, **arrays | {"follows": follows})


def jump_unit(
    obs: Float64[np.ndarray, "rows n"], next_obs: Float64[np.ndarray, "rows n"]
) -> Float64[np.ndarray, " n"]:
    """Return each column's typical change in a step, to measure the jumps between rows in."""
    change = np.sqrt(np.mean((next_obs - obs) ** 2, 0))
    # A constant shows no jump. One that changes only between episodes shows any as a long one.
    return np.where(np.ptp(obs, 0) > 0, np.where(change > 0, change, 1e-3 * obs.std(0)), np.inf)
