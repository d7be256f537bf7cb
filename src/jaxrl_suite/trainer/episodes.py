"""Episodes played with saved weights: their keys, and their recorded steps."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Shaped, UInt32

_EPISODE_STREAM = 0x6576616C
"""Folded into an episode's key, so that episode seed s shares no draws with member seed s."""


def episode_keys(seeds: UInt32[np.ndarray | Array, " episodes"]) -> PRNGKeyArray:
    """Return the key of each episode's seed."""
    return jax.vmap(lambda seed: jax.random.fold_in(jax.random.key(seed), _EPISODE_STREAM))(seeds)


class Demonstration(NamedTuple):
    """An episode, with its final observation. Unless it `terminated`, a time limit cut it off."""

    observations: Shaped[np.ndarray, "steps+1 *obs"]
    actions: Shaped[np.ndarray, "steps *action"]
    rewards: Float[np.ndarray, " steps"]
    terminated: bool


class Demonstrations(NamedTuple):
    """What `jaxrl record` writes.

    Attributes:
        task: The task's name.
        episodes: One for each seed. They may be played as they are asked for.
        num_actions: How many actions there are to choose from, or None if they are continuous.
        bounds: The lowest and the highest value of each continuous action, flattened, if known.
        env: The `env`, `env_kwargs` and `env_params` played in, where the config has none.
        first_action: The least of the discrete actions, which are the environment's own numbers.
        entries: How the environment's own observations were encoded, if they are no plain array.
    """

    task: str
    episodes: Iterable[Demonstration]
    num_actions: int | None = None
    bounds: tuple[list[float], list[float]] | None = None
    env: Mapping[str, Any] | None = None
    first_action: int = 0
    entries: Sequence[Any] | None = None
