"""Running a network over a whole rollout, in passes that fit in memory."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Shaped

from jaxrl_suite import splitting
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.rollout import Rollout
from jaxrl_suite.trainer import is_for_cpu

Read = Callable[[Shaped[Array, "batch *obs"]], Any]
"""From a batch of observations to a tree of arrays [batch, ...]."""

_LARGEST_PASS = 2**24
"""With more numbers than this in its observations, a rollout is read a minibatch at a time."""

_PASSES = 4
"""An accelerator holds all its members' activations at once, so it reads a rollout in quarters."""


def merge(x: Shaped[Array, "time envs ..."]) -> Shaped[Array, "samples ..."]:
    """Make one axis of time and environments."""
    return x.reshape(-1, *x.shape[2:])


def read_samples(config: PPOConfig, read: Read, obs: Shaped[Array, "samples *obs"]) -> Any:
    """Return `read(obs)`."""
    most = config.micro_batch_size or (config.minibatch_size if obs.size > _LARGEST_PASS else None)
    if most is None and not is_for_cpu() and len(obs) > _PASSES * config.minibatch_size:
        most = -(-len(obs) // _PASSES)
    if most is None or most >= config.num_envs * config.rollout_steps:
        return splitting.rows(read, obs)

    def in_passes(obs: Array) -> Any:
        count = len(obs)
        passes = -(-count // most)
        padded = jnp.pad(obs, [(0, -count % passes)] + [(0, 0)] * (obs.ndim - 1))
        found = jax.lax.map(read, padded.reshape(passes, -1, *obs.shape[1:]))
        return jax.tree.map(lambda x: merge(x)[:count], found)

    return splitting.rows(in_passes, obs)


def read_steps(config: PPOConfig, read: Read, obs: Shaped[Array, "time envs *obs"]) -> Any:
    """Return `read` of every step, as arrays [time, envs, ...]."""
    found = read_samples(config, read, merge(obs))
    return jax.tree.map(lambda x: x.reshape(*obs.shape[:2], *x.shape[1:]), found)


def read_rollout(
    config: PPOConfig, read: Read, rollout: Rollout, spacing: int | None
) -> tuple[Any, Any]:
    """Read values of a rollout. `spacing` is the fewest steps between time limits, or None.

    Returns:
        Those of each step and of the state after the last, [time + 1, envs, ...]. And what each
        episode was still worth at its end, [time, envs, ...]: the value of its final observation
        where a time limit is bootstrapped through, and 0 elsewhere.
    """
    steps, obs = len(rollout.obs), jnp.concatenate([rollout.obs, rollout.next_obs[None]])
    wanted = rollout.truncated & ~rollout.terminated
    if not config.bootstrap_time_limits or (not spacing and (is_for_cpu() or config.is_hosted)):
        values = read_steps(config, read, obs)
        finals = jax.tree.map(lambda x: jnp.zeros_like(x[1:]), values)
        if config.bootstrap_time_limits:
            finals = _read_where(read, rollout.final_obs, wanted, finals)
        return values, finals

    # Without a spacing an accelerator reads every step, since its host would wait in that loop.
    span = min(spacing or 1, steps)
    last = _one_in_each_span(rollout.final_obs, wanted, span)
    found = read_steps(config, read, jnp.concatenate([obs, last]))
    return (
        jax.tree.map(lambda x: x[: steps + 1], found),
        jax.tree.map(lambda x: _where(wanted, x[steps + 1 :].repeat(span, 0)[:steps], 0), found),
    )


def _one_in_each_span(
    obs: Shaped[Array, "time envs *obs"], wanted: Bool[Array, "time envs"], span: int
) -> Shaped[Array, "spans envs *obs"]:
    """Take an environment's wanted observation, or else its first, from every `span` steps."""
    if span == 1:
        return obs
    steps, envs = wanted.shape
    offsets = jnp.pad(wanted, [(0, -steps % span), (0, 0)]).reshape(-1, span, envs).argmax(1)
    return obs[jnp.arange(0, steps, span)[:, None] + offsets, jnp.arange(envs)[None]]


def _where(mask: Bool[Array, "time envs"], chosen: Array, other: ArrayLike) -> Array:
    return jnp.where(jnp.expand_dims(mask, tuple(range(2, chosen.ndim))), chosen, other)


def _read_where(
    read: Read, obs: Shaped[Array, "time envs *obs"], wanted: Bool[Array, "time envs"], into: Any
) -> Any:
    """Time limits are rare, so each pass takes just the first wanted step of every environment."""
    times, envs = (jnp.arange(size) for size in wanted.shape)

    def fill(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        left, values = carry
        first = left.argmax(0)
        now = left & (times[:, None] == first[None])
        found = read(obs[first, envs])
        return left & ~now, jax.tree.map(lambda x, old: _where(now, x[None], old), found, values)

    return jax.lax.while_loop(lambda carry: carry[0].any(), fill, (wanted, into))[1]
