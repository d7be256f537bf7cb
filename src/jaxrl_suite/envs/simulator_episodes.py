"""Episodes of a host simulator: the host steps it, and the devices act."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from jaxrl_suite.envs.demonstrating import Explorer, Steps, blocks_of, join_steps
from jaxrl_suite.envs.simulator_queue import EpisodeQueue
from jaxrl_suite.envs.simulator_seeding import SeedCheck
from jaxrl_suite.envs.simulator_task import Batch, SimulatorTask, hashed_seeds
from jaxrl_suite.errors import InputError
from jaxrl_suite.trainer import Demonstration, Demonstrations, Policy, Spread, episode_keys
from jaxrl_suite.trainer.episodes import HostEpisodes
from jaxrl_suite.trainer.policy import Actor

_EVALUATION_STREAM = 2**31  # Past every iteration.
_BLOCK_TURNS = 8
"""Episodes that a copy plays in one block of results. Only a block's end leaves copies idle."""

Seeds = UInt32[np.ndarray, " episodes"]
Play = Callable[[Any, np.ndarray], tuple[EpisodeQueue, Iterator[tuple[np.ndarray, Any]]]]
"""Starts the episodes of seeds [members, episodes], given the members' placed weights.

It returns their queue, and an iterator that plays it and gives each step with its actions.
"""


def evaluation_seeds(seeds: Iterable[int]) -> Seeds:
    """Seed the simulators of an evaluation's episodes, so that they are not those of training."""
    return hashed_seeds(seeds, _EVALUATION_STREAM, 1)


@dataclasses.dataclass(frozen=True)
class SimulatorEpisodes(HostEpisodes):
    """Plays many copies of a simulator as one batch.

    Attributes:
        task: The simulator.
        limit: The steps after which an episode is cut, in place of the task's own limit.
        greedy: Whether the policy acts without a key.
        hashes_seeds: Whether a seed is hashed before the simulator gets it.
        copies: How many copies play at once, or one for each policy if that is more.
        checks_seeding: Whether `play_all` refuses a simulator that its seed does not fix.
    """

    task: SimulatorTask
    limit: int | None = None
    greedy: bool = False
    hashes_seeds: bool = True
    copies: int = 32
    checks_seeding: bool = False

    @property
    def cap(self) -> int:
        """The most steps that an episode is played for."""
        return self.task.cap(None, self.limit)

    def for_certificate(self) -> Self:
        return dataclasses.replace(self, checks_seeding=True)

    def play_all(
        self, spread: Spread, policies: Sequence[Policy], seeds: UInt32[np.ndarray, "... episodes"]
    ) -> Iterator[dict[str, Float[np.ndarray, "policies block"]]]:
        seeds = np.broadcast_to(seeds, (len(policies), seeds.shape[-1]))
        each = min(max(self.copies // len(policies), 1), seeds.shape[1])
        with self.task.open(len(policies), each) as batch:
            check = None
            if self.checks_seeding:
                check = SeedCheck(self.task, batch.pool, self._own(seeds[0]), self.cap)
            _refuse_fault(check)
            play, placed = self.player(batch, spread), _placed(spread, policies)
            for first in range(0, seeds.shape[1], size := each * _BLOCK_TURNS):
                queue, steps = play(placed, seeds[:, first : first + size])
                for _ in steps:
                    pass
                yield queue.results
            _refuse_fault(check)  # A simulator may drift only after many episodes.

    def film(self, policy: Policy, seed: int) -> Iterator[np.ndarray]:
        with self.task.open(1, 1, renders=True) as batch:
            play = self.player(batch, _alone)
            queue, steps = play(_placed(_alone, [policy]), np.array([[seed]], np.uint32))
            while queue.is_playing.any():
                yield batch.pool.render()
                next(steps)

    def record(self, policy: Policy, seeds: Seeds, epsilon: float) -> Demonstrations:
        task = self.task
        explorer = Explorer.of(
            task.label, task.actions, task.bounds(None), epsilon, task.first_action
        )
        encode = _alone(jax.vmap(task.encode))

        def kept(queue: EpisodeQueue, steps: Iterable[tuple[np.ndarray, Any]]) -> Iterator[Steps]:
            for actions, step in steps:
                after = np.asarray(encode(queue.batch.obs))
                one = Steps(after, actions, step.reward, step.terminated, ~queue.is_playing)
                yield jax.tree.map(lambda x: x[0, :, None], one)

        def episodes() -> Iterator[Demonstration]:
            size, blocks = blocks_of(seeds, self.copies)
            with task.open(1, size) as batch:
                play = self.player(batch, _alone, explorer=explorer)
                placed = _placed(_alone, [policy])
                for block, count in blocks:  # Each copy plays one episode of a block.
                    steps = kept(*play(placed, block[None, :count]))
                    yield from join_steps(np.asarray(encode(batch.obs))[0, :count], steps)

        return explorer.describe(task.label, episodes(), task.entries)

    def player(
        self,
        batch: Batch,
        spread: Spread,
        policy_of: Callable[[Any, Int[Array, ""]], Policy] = lambda policy, number: policy,
        explorer: Explorer | None = None,
    ) -> Play:
        """Return the function that plays episodes in `batch`, with one call to act in all copies.

        Args:
            batch: The copies.
            spread: Compiles the acting.
            policy_of: From a member's weights and an episode's number to that episode's policy.
            explorer: Replaces some actions by random ones.
        """

        def act(
            weights: Any, carry: Any, number: Array, seed: Array, time: Array, obs: Any, mask: Any
        ) -> Any:
            actor = Actor.of(policy_of(weights, number), self.greedy)
            actor = explorer.around(actor) if explorer else actor
            carry = jax.tree.map(lambda new, old: jnp.where(time, old, new), actor.carry, carry)
            key = jax.random.fold_in(episode_keys(seed[None])[0], time)
            carry, action, is_finite = actor.step(carry, self.task.encode(obs), key, mask)
            # One member's NaN must not bring down the simulator that all members share.
            safe = self.task.env_action(jnp.zeros_like(action), None, clip=True)
            return carry, (jnp.where(jnp.isfinite(action), action, safe), is_finite)

        def first_carry(weights: Any, number: Array) -> Any:
            return Actor.of(policy_of(weights, number)).carry

        def in_all_copies(function: Callable[..., Any]) -> Callable[..., Any]:
            return spread(lambda weights, *each: jax.vmap(lambda x: function(weights, *x))(each))

        decide, begin = in_all_copies(act), in_all_copies(first_carry)

        def steps(
            weights: Any, seeds: np.ndarray, queue: EpisodeQueue
        ) -> Iterator[tuple[np.ndarray, Any]]:
            carry, members = begin(weights, queue.numbers), np.arange(batch.members)[:, None]
            while queue.is_playing.any():
                now = seeds[members, queue.numbers], queue.times, batch.obs, batch.mask
                carry, decided = decide(weights, carry, queue.numbers, *now)
                actions, is_finite = (np.asarray(x)[: batch.members] for x in decided)
                yield actions, queue.step(actions - self.task.first_action, is_finite)

        def play(weights: Any, seeds: UInt32[np.ndarray, "members episodes"]) -> Any:
            queue = EpisodeQueue(batch, self._own(seeds), self.cap)
            return queue, steps(weights, seeds, queue)

        return play

    def _own(self, seeds: UInt32[np.ndarray, "*shape"]) -> UInt32[np.ndarray, "*shape"]:
        """Return the seeds that the simulator gets."""
        return evaluation_seeds(seeds.ravel()).reshape(seeds.shape) if self.hashes_seeds else seeds


def _refuse_fault(check: SeedCheck | None) -> None:
    if check and (fault := check.fault()):
        raise InputError(
            f"{fault} A certificate needs environments that are drawn independently of one another."
        )


def _placed(spread: Spread, policies: Sequence[Policy]) -> Any:
    return spread(lambda x: x)(jax.tree.map(lambda *each: np.stack(each), *policies))


def _alone(function: Callable[..., Any]) -> Callable[..., Any]:
    """The `Spread` of one member on the default device."""
    return jax.jit(jax.vmap(function))
