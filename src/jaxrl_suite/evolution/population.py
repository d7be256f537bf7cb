"""Playing a generation in blocks, so that memory does not grow with the population."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrl_suite import splitting
from jaxrl_suite.evolution import gradients
from jaxrl_suite.evolution.gradients import Gaussian, Method

KEPT_NOISE = 2**23
"""Up to this many numbers, a generation's noise is kept for the gradient, not drawn again."""


def pair_noise(key: PRNGKeyArray, pair: Int[Array, ""], size: int) -> Float[Array, " size"]:
    """Return a pair's ε, from its generation's key."""
    return jax.random.normal(jax.random.fold_in(key, pair), (size,))


@dataclasses.dataclass(frozen=True)
class Population:
    """`pairs` antithetic pairs in each of `environments`, played at most `block` rollouts at once.

    Pair p belongs to environment p // pairs. Its noise depends on p alone, so the block size
    changes only the rounding.
    """

    environments: int
    pairs: int
    block: int
    method: Method

    @property
    def rollouts(self) -> int:
        """The rollouts of one generation."""
        return 2 * self.environments * self.pairs

    def estimate(
        self,
        now: Gaussian,
        noise_of: Callable[[Int[Array, ""]], Float[Array, " size"]],
        cost_of: Callable[[Float[Array, " size"], Any], Float[Array, ""]],
        environments: Any,
    ) -> tuple[Gaussian, Float[Array, "environments pairs 2"]]:
        """Return the gradient of the mean cost, and the costs of μ + σε and of μ − σε.

        Args:
            now: The distribution.
            noise_of: Gives ε for a pair's number.
            cost_of: Gives the cost of flat weights in one environment.
            environments: Arrays whose first axis is the environment.
        """
        total, ways, blocks = self.rollouts // 2, splitting.ways(), self._blocks()
        count, size = blocks.shape
        is_kept = count == ways or blocks.size * now.mu.size <= KEPT_NOISE * ways
        sigma = jnp.exp(now.logvar / 2)

        def play(numbers: Array) -> tuple[Array, Array | None]:
            noise = jax.vmap(noise_of)(numbers)
            places = jnp.tile(jnp.minimum(numbers, total - 1) // self.pairs, 2)
            flats = now.mu[None] + sigma[None] * jnp.concatenate([noise, -noise])
            theirs = jax.tree.map(lambda x: x[places], environments)
            if self.block > 1:
                costs = jax.vmap(cost_of)(flats, theirs)
            else:  # A rollout that runs alone can end early.
                costs = jax.lax.map(lambda one: cost_of(*one), (flats, theirs))
            return costs.reshape(2, size).T, noise if is_kept else None

        costs, kept = jax.lax.map(play, splitting.shard(blocks))
        costs = splitting.all_gather(costs, count).reshape(-1, 2)
        costs = costs[:total].reshape(self.environments, 2 * self.pairs)
        gradient = self._gradient(now, noise_of, costs, blocks, kept)
        return gradient, costs.reshape(self.environments, self.pairs, 2)

    def gradient(
        self,
        now: Gaussian,
        noise_of: Callable[[Int[Array, ""]], Float[Array, " size"]],
        costs: Float[Array, " rollouts"],
    ) -> Gaussian:
        """Return `estimate`'s gradient from costs that were played elsewhere, in its order."""
        costs = costs.reshape(self.environments, 2 * self.pairs)
        return self._gradient(now, noise_of, costs, self._blocks(), None)

    def _blocks(self) -> Int[Array, "blocks pairs"]:
        """Number the pairs. The last blocks are filled up with pairs that are given no weight."""
        total, ways = self.rollouts // 2, splitting.ways()
        count = -(-total // (max(self.block // 2, 1) * ways)) * ways
        return jnp.arange(count * -(-total // count)).reshape(count, -1)

    def _gradient(
        self, now: Gaussian, noise_of: Any, costs: Array, blocks: Array, kept: Array | None
    ) -> Gaussian:
        total = self.rollouts // 2
        weights = jax.vmap(lambda own: gradients.shape_costs(own, self.method))(costs)
        weights = jnp.pad(weights.reshape(total, 2), ((0, blocks.size - total), (0, 0)))

        def add(sums: Any, block: tuple[Array, Array, Array | None]) -> tuple[Any, None]:
            numbers, weights, noise = block
            noise = jax.vmap(noise_of)(numbers) if noise is None else noise
            return jax.tree.map(jnp.add, sums, gradients.weighted_sums(weights, noise)), None

        zero = jnp.zeros_like(now.mu)
        numbers, weights = splitting.shard((blocks, weights.reshape(*blocks.shape, 2)))
        sums, _ = jax.lax.scan(add, (zero, zero), (numbers, weights, kept))
        return gradients.gradient_of(splitting.total(sums), self.rollouts, now.logvar)
