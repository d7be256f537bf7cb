"""Recorded transitions on the host, wherever they came from."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float64, Int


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
