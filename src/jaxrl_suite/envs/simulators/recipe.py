"""What the parent and a worker tell each other about a simulator."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

ATARI_TIME_LIMIT = 27_000
SMALLEST_IMAGE = 16
"""An array of bytes with sides this long is an image, and its channels are put last."""


def procgen_time_limit(game: str) -> int:
    """Return the steps after which the DNA code cuts off an episode of a game."""
    return {"bigfish": 6000, "bossfight": 8000, "plunder": 4000}.get(game, 1000)


class Recipe(SimpleNamespace):
    """How to build a simulator: the fields of `SimulatorConfig`, with its family's defaults.

    A worker cannot take the config itself, whose module is slow to import.

    Attributes:
        title: The value of `env`, for messages.
        name: The game or id. Empty for a user's own environment.
        source: A user's reference, class or object, or an id's entry in the parent's registry.
    """

    title: str
    family: str
    name: str
    source: Any
    kwargs: dict[str, Any]


class Description(NamedTuple):
    """A simulator as an agent meets it.

    Attributes:
        observation_space: A Gymnasium space, after preprocessing.
        action_space: `Discrete`, `MultiDiscrete`, `MultiBinary`, or a `Box` of floats.
        time_limit: The most steps in an episode, if that is known.
        label: The game or id, such as `Pong`.
        notes: What a user should be told once.
        mask_source: Where it gives an action mask, if it does.
    """

    observation_space: Any
    action_space: Any
    time_limit: int | None
    label: str
    notes: tuple[str, ...]
    mask_source: str | None = None


class Step(NamedTuple):
    """One step, in shared arrays with a row for each copy, which the next call overwrites.

    Attributes:
        obs: Where an episode has ended, the first observation of the next one, if that has begun.
        final_obs: Where an episode has ended, its last observation. Other rows are stale.
        life_lost: The game goes on with a life fewer. Only with `terminal_on_life_loss`.
        mask: The choices that are allowed at `obs`, if a mask is obeyed.
    """

    obs: Any
    final_obs: Any
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    life_lost: np.ndarray
    mask: np.ndarray | None = None
