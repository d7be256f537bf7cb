"""A trained policy as a plain function: for users, and for evaluations."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxrl_suite.envs import entries
from jaxrl_suite.envs.batches import over_batches
from jaxrl_suite.envs.simulator_task import AnyTask, SimulatorTask, entries_of
from jaxrl_suite.envs.task import Act, Task
from jaxrl_suite.nets.action_scale import to_env
from jaxrl_suite.ppo.agent import Agent, Weights
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.trainer import Hyper


def make_policy(
    task: AnyTask, agent: Agent, hyper: Hyper, weights: Weights, clip_actions: bool
) -> Callable[..., Array]:
    """Return `policy(obs, key=None)`, with the normalisers frozen inside it.

    `obs` is one raw observation, or a batch with any leading axes. Without a key the action is
    the likeliest one; with one it is sampled. It is what the environment's `step` takes.
    """

    @jax.jit
    def act(weights: Weights, obs: Any, key: PRNGKeyArray | None) -> Array:
        encoded = jax.vmap(task.encode)(obs)
        batch = encoded.shape[:1]
        noise = jnp.zeros((*batch, task.actions.size)) if key is None else agent.noise(key, batch)
        actions = to_env(weights.action_scale, agent.act(hyper, weights, encoded, noise)[0])
        params = task.params(hyper)
        return jax.vmap(lambda action: task.env_action(action, params, clip_actions))(actions)

    batched, listed = over_batches(functools.partial(act, weights), task.raw_obs), entries_of(task)

    def policy(obs: Any, key: PRNGKeyArray | None = None) -> Any:
        arrays = entries.read(listed or (), obs)  # This also refuses what lies outside its space.
        if isinstance(task, SimulatorTask):
            return task.own_actions(batched(arrays, key))
        return batched(obs, key)

    return policy


def action_bounds(task: AnyTask, hyper: Any, clip: bool = True) -> tuple[Array, Array]:
    """Return the least and the greatest continuous action that reaches the environment."""
    params, ends = task.params(hyper), jnp.full(task.actions.size, jnp.inf)
    return task.env_action(-ends, params, clip), task.env_action(ends, params, clip)


def player(config: PPOConfig, task: Task, agent: Agent, hyper: Hyper, weights: Weights) -> Act:
    """Return how an evaluation acts."""

    def act(obs: Array, key: PRNGKeyArray) -> tuple[Array, bool]:
        noise = agent.noise(key, (1,)) * (not config.greedy)
        actions = to_env(weights.action_scale, agent.act(hyper, weights, obs[None], noise)[0])
        return task.env_action(actions[0], task.params(hyper), config.clip_actions), True

    return act
