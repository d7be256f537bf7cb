"""Changes to the rewards that are learned from. Logged returns never include them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxrl_suite.trainer import Hyper


class Repeats(NamedTuple):
    """Each environment's last action, and how often it has been repeated since it was chosen."""

    action: Int[Array, " envs"]
    times: Int[Array, " envs"]


def squash(hyper: Hyper, rewards: Float[Array, "*shape"], *, sqrt: bool) -> Float[Array, "*shape"]:
    """Clip to ±`raw_reward_clip`, or take sign(r)(√(|r| + 1) − 1) + 0.001r (Pohlen et al. 2018)."""
    if sqrt:
        return jnp.sign(rewards) * (jnp.sqrt(jnp.abs(rewards) + 1) - 1) + 0.001 * rewards
    if "raw_reward_clip" in hyper:
        return jnp.clip(rewards, -hyper["raw_reward_clip"], hyper["raw_reward_clip"])
    return rewards


def init_repeats(num_envs: int) -> Repeats:
    """Return the state before any action."""
    return Repeats(jnp.full(num_envs, -1, jnp.int32), jnp.zeros(num_envs, jnp.int32))


def find_repeats(
    repeats: Repeats, actions: Int[Array, "time envs"], most: ArrayLike
) -> tuple[Repeats, Bool[Array, "time envs"]]:
    """Mark the actions that have been repeated more than `most` times running."""

    def step(before: Repeats, action: Array) -> tuple[Repeats, Array]:
        times = jnp.where(action == before.action, before.times + 1, 0)
        return Repeats(action, times), times > most

    return jax.lax.scan(step, repeats, actions)
