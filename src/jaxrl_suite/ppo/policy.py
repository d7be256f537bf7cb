"""A trained policy as a plain function of the environment's observations."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxrl_suite.envs.task import Task
from jaxrl_suite.errors import InputError
from jaxrl_suite.ppo.agent import Agent, Weights
from jaxrl_suite.trainer import Hyper


def make_policy(
    task: Task, agent: Agent, hyper: Hyper, weights: Weights, clip_actions: bool
) -> Callable[..., Array]:
    """Return `policy(obs, key=None)`, with the normalisers frozen inside it.

    `obs` is one raw observation, or a batch with any leading axes. Without a key the action is
    the likeliest one; with one it is sampled.
    """
    structure: Any = jax.tree.structure(task.raw_obs)
    likes = jax.tree.leaves(task.raw_obs)

    @jax.jit
    def act(weights: Weights, obs: Any, key: PRNGKeyArray | None) -> Array:
        encoded = jax.vmap(task.encode)(obs)
        batch = encoded.shape[:1]
        noise = jnp.zeros((*batch, task.actions.size)) if key is None else agent.noise(key, batch)
        actions, _ = agent.act(hyper, weights, encoded, noise)
        params = task.params(hyper)
        return jax.vmap(lambda action: task.env_action(action, params, clip_actions))(actions)

    def policy(obs: Any, key: PRNGKeyArray | None = None) -> Array:
        leaves = []
        batch: tuple[int, ...] = ()
        for given, like in zip(structure.flatten_up_to(obs), likes, strict=True):
            leaf = jnp.asarray(given, like.dtype)
            batch = leaf.shape[: max(leaf.ndim - like.ndim, 0)]
            if leaf.shape != (*batch, *like.shape):
                raise InputError(
                    f"The policy takes observations of shape {list(like.shape)}, or a batch of "
                    f"them, but got {list(leaf.shape)}."
                )
            leaves.append(leaf.reshape(-1, *like.shape))
        actions = act(weights, structure.unflatten(leaves), key)
        return actions.reshape((*batch, *task.actions.shape))

    return policy
