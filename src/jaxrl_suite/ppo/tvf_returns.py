"""The targets of truncated value functions: averages of n-step returns, for every horizon."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxrl_suite.ppo.horizons import Horizons, bracket
from jaxrl_suite.ppo.part_configs import TVFConfig
from jaxrl_suite.trainer.loops import discounted_sums

Draws = tuple[Int[Array, "draws heads"], Float[Array, " draws"]]
"""Values of n for each head, and the weight of each draw."""


def draw_steps(
    config: TVFConfig, horizons: Horizons, steps: int, typical: Float[Array, ""], key: PRNGKeyArray
) -> Draws:
    """Choose the n, from 1 to the rollout's `steps`, of the returns that each head averages.

    `typical` is n̄, the mean of the exponential distribution and the value of the fixed one.
    """
    heads, mode = len(horizons), config.return_mode
    if config.return_distribution == "fixed":
        return jnp.full((1, heads), jnp.minimum(typical, steps), jnp.int32), jnp.ones(1)
    n = jnp.arange(1, steps + 1)
    weights = {
        "exponential": jnp.power(1 - 1 / typical, n - 1.0),
        "uniform": jnp.ones(steps),
        "hyperbolic": 1 / n,
        "quadratic": 1 / (steps + jnp.square(n.astype(jnp.float32))),
    }[config.return_distribution]
    if mode == "full":
        return jnp.broadcast_to(n[:, None], (steps, heads)), weights / weights.sum()

    limits = {"clipped": horizons, "adaptive": horizons // 2}.get(mode, np.full(heads, steps))
    limits = np.clip(limits, 1, steps)[None]
    count, cumulative = config.return_samples, jnp.cumsum(weights)
    step_noises = jax.random.uniform(key, (count, 1 if mode == "standard" else heads))
    drawn = jnp.searchsorted(cumulative, step_noises * cumulative[limits - 1], side="right") + 1
    drawn = jnp.minimum(drawn, limits)
    if mode == "mcx":
        drawn = jnp.where(horizons[None] <= 2 * typical, np.clip(horizons, 1, steps)[None], drawn)
    return drawn, jnp.full(count, 1 / count)


def targets(
    horizons: Horizons,
    rewards: Float[Array, "time envs"],
    dones: Bool[Array, "time envs"],
    next_values: Float[Array, "time envs heads"],
    gamma: Float[ArrayLike, ""],
    draws: Draws,
    *,
    log: bool,
) -> Float[Array, "time envs heads"]:
    """Average G = Σ_{i<m} γⁱ r_{t+i} + γᵐ V(s_{t+m}, h − m) over the draws of n.

    m is the least of n, h, and the steps left in the episode and in the rollout. With R the
    discounted sum of all the rewards that are left, G = R_t + γᵐ (V − R)(s_{t+m}, h − m). So a draw
    costs two shifted reads of one array, whatever its n.

    Args:
        horizons: h of each head.
        rewards: r.
        dones: Whether the step ended its episode for either reason.
        next_values: V of each step's true successor, and 0 after a true end. The first head is 0.
        gamma: γ.
        draws: The values of n, and their weights.
        log: Interpolate V in log(10 + h).
    """
    steps, envs = rewards.shape
    times = jnp.arange(steps)

    totals = discounted_sums(rewards, jnp.where(dones, 0.0, gamma), reverse=True)
    left = discounted_sums(jnp.ones_like(dones, jnp.int32), jnp.int32(~dones), reverse=True)
    after = jnp.where(dones, 0, jnp.pad(totals[1:], [(0, 1), (0, 0)]))
    excess = jnp.moveaxis(next_values - after[..., None], -1, 0)

    # For every head and every m: where h − m lies among the heads, and γᵐ.
    lower, share = bracket(horizons, horizons[:, None] - np.arange(steps + 1), log=log)
    discounts = jnp.power(gamma, jnp.arange(steps + 1.0))

    def tail(head: Array, m: Array, *place: Array) -> Array:
        below, above = (excess[lower[head, m] + k, *place] for k in range(2))
        weight, discount = share[head, m], discounts[m]
        if len(place) == 1:  # Whole rows of environments were read.
            weight, discount = weight[..., None], discount[..., None]
        return discount * (below + weight * (above - below))

    heads = jnp.arange(len(horizons))
    ends = (times[:, None] + left - 1)[None]
    at_end = tail(heads[:, None, None], left[None], ends, jnp.arange(envs)[None, None])

    def add(total: Array, draw: tuple[Array, Array]) -> tuple[Array, None]:
        n, weight = draw
        m = jnp.clip(jnp.minimum(n, horizons), 1, steps)[:, None]
        early = tail(heads[:, None], m, jnp.minimum(times[None] + m - 1, steps - 1))
        return total + weight * jnp.where(m[..., None] < left[None], early, at_end), None

    tails, _ = jax.lax.scan(add, jnp.zeros_like(excess), draws)
    return jnp.moveaxis(jnp.where(heads[:, None, None] > 0, totals[None] + tails, 0), 0, -1)
