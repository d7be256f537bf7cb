"""Running a network over a whole rollout, in passes that fit in memory."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Shaped

from jaxrl_suite import splitting
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.rollout import Rollout

Read = Callable[[Shaped[Array, "batch *obs"]], Any]
"""From a batch of observations to a tree of arrays [batch, ...]."""

_LARGEST_PASS = 2**24
"""With more numbers than this in its observations, a rollout is read a minibatch at a time."""


def merge(x: Shaped[Array, "time envs ..."]) -> Shaped[Array, "samples ..."]:
    """Make one axis of time and environments."""
    return x.reshape(-1, *x.shape[2:])


def read_samples(config: PPOConfig, read: Read, obs: Shaped[Array, "samples *obs"]) -> Any:
    """Return `read(obs)`."""
    most = config.micro_batch_size or (config.minibatch_size if obs.size > _LARGEST_PASS else None)
    if most is None or most >= config.num_envs * config.rollout_steps:
        return splitting.rows(read, obs)

    def read_one(one: Array) -> Any:
        return jax.tree.map(lambda x: x[0], read(one[None]))

    return splitting.rows(lambda obs: jax.lax.map(read_one, obs, batch_size=most), obs)


def read_steps(config: PPOConfig, read: Read, obs: Shaped[Array, "time envs *obs"]) -> Any:
    """Return `read` of every step, as arrays [time, envs, ...]."""
    found = read_samples(config, read, merge(obs))
    return jax.tree.map(lambda x: x.reshape(*obs.shape[:2], *x.shape[1:]), found)


def read_rollout(config: PPOConfig, read: Read, rollout: Rollout) -> tuple[Any, Any]:
    """Read values of a rollout.

    Returns:
        Those of each step and of the state after the last, [time + 1, envs, ...]. And what each
        episode was still worth at its end, [time, envs, ...]: the value of its final observation
        where a time limit is bootstrapped through, and 0 elsewhere.
    """
    values = read_steps(config, read, jnp.concatenate([rollout.obs, rollout.next_obs[None]]))
    finals = jax.tree.map(lambda x: jnp.zeros_like(x[1:]), values)
    if config.bootstrap_time_limits:
        finals = _read_where(
            read, rollout.final_obs, rollout.truncated & ~rollout.terminated, finals
        )
    return values, finals


def _read_where(
    read: Read, obs: Shaped[Array, "time envs *obs"], wanted: Bool[Array, "time envs"], into: Any
) -> Any:
    """Time limits are rare, so each pass takes just the first wanted step of every environment."""
    times, envs = (jnp.arange(size) for size in wanted.shape)

    def fill(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        left, values = carry
        first = left.argmax(0)
        now = left & (times[:, None] == first[None])

        def put(found: Array, old: Array) -> Array:
            return jnp.where(jnp.expand_dims(now, tuple(range(2, old.ndim))), found[None], old)

        return left & ~now, jax.tree.map(put, read(obs[first, envs]), values)

    return jax.lax.while_loop(lambda carry: carry[0].any(), fill, (wanted, into))[1]
