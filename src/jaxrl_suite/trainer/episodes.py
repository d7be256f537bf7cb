"""Episodes played with saved weights: what plays them, their keys, and their recorded steps."""

import abc
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Shaped, UInt32

from jaxrl_suite.errors import InputError
from jaxrl_suite.trainer.outside_jax import Spread
from jaxrl_suite.trainer.policy import Policy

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
            For an action of several parts, a flat list with the choices of each.
        bounds: The lowest and the highest value of each continuous action, flattened, if known.
        env: The `env`, `env_kwargs` and `env_params` played in, where the config has none.
        first_action: The least of the discrete actions, which are the environment's own numbers.
            For an action of several parts, it may be a flat list.
        entries: How the environment's own observations were encoded, if they are no plain array.
    """

    task: str
    episodes: Iterable[Demonstration]
    num_actions: int | list[int] | None = None
    bounds: tuple[list[float], list[float]] | None = None
    env: Mapping[str, Any] | None = None
    first_action: int | list[int] = 0
    entries: Sequence[Any] | None = None


class Episodes(abc.ABC):
    """An environment in which policies are played, recorded and filmed.

    A seed gives the same episode to all three, and each episode starts from the policy's
    `initial_carry()`. `envs.episodes.TaskEpisodes` is the one for a JAX task, and has an example.

    Attributes:
        measure: What an episode's score is, for people.
    """

    measure = "return"

    @abc.abstractmethod
    def play(self, policy: Policy, start: Any) -> dict[str, Array]:
        """Play one episode, as a pure function.

        Args:
            policy: What acts.
            start: What `Trainer.episodes` makes of the episode's seed: by default, a key.

        Returns:
            Scalar metrics: `score` and, if an episode can be stopped before its end, `cut`. A task
            metric is named `info_final_NAME`, and is NaN in an episode that lacks it.
        """

    @abc.abstractmethod
    def record(
        self, policy: Policy, seeds: UInt32[np.ndarray, " episodes"], epsilon: float
    ) -> Demonstrations:
        """Keep each seed's steps. With chance `epsilon`, an action is uniformly random."""

    @abc.abstractmethod
    def film(self, policy: Policy, seed: int) -> Iterator[np.ndarray]:
        """Yield an RGB picture for each step of one episode."""


class HostEpisodes(Episodes):
    """Episodes that run outside JAX, and so are played by `play_all`."""

    def play(self, policy: Policy, start: Any) -> dict[str, Array]:
        raise InputError("These episodes run outside JAX. Play them with run.evaluate().")

    def for_certificate(self) -> Self:
        """Return episodes that also check, where they can, that each depends on its seed alone."""
        return self

    @abc.abstractmethod
    def play_all(
        self, spread: Spread, policies: Sequence[Policy], seeds: UInt32[np.ndarray, "... episodes"]
    ) -> Iterator[dict[str, np.ndarray]]:
        """Yield metrics [policies, episodes], block by block. The last block may be padded.

        In a trainer's `Evaluation`, `seeds` has a row for each policy. A block has only the task
        metrics that its episodes gave, and `join_blocks` fills in the rest.
        """


def join_blocks(
    blocks: Iterable[Mapping[str, np.ndarray]], episodes: int
) -> dict[str, Float[np.ndarray, "policies episodes"]]:
    """Join blocks of metrics in float64, without their padding. What a block lacks is NaN."""
    blocks = list(blocks)
    return {
        name: np.hstack(
            [block.get(name, np.full(block["score"].shape, np.nan)) for block in blocks],
            dtype=np.float64,
        )[:, :episodes]
        for name in sorted({name for block in blocks for name in block})
    }
