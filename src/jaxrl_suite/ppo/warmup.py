"""The warm-up: steps that spread the environments over their episodes and prime the normalisers.

Every environment takes `warmup_steps` steps, and starts again after a random number of them. So it
ends between 1 and `warmup_steps` steps from a start, and the batch is always stepped as a whole.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxrl_suite.envs.jax_env import EnvState
from jaxrl_suite.envs.task import Task
from jaxrl_suite.ppo.agent import Agent, Weights
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.rollout import collect, start_episodes
from jaxrl_suite.trainer import Hyper

WARMUP_STREAM = 0x7761726D


class Warmup(NamedTuple):
    """What its steps earned, and which of them ended an episode or were cut."""

    rewards: Float[Array, "steps envs"]
    ends: Bool[Array, "steps envs"]


def draw_cuts(config: PPOConfig, key: PRNGKeyArray) -> Bool[Array, "steps envs"]:
    """Mark the step after which each environment starts again, if it does."""
    dropped = jax.random.randint(key, (1, config.num_envs), 0, config.warmup_steps)
    return jnp.arange(1, config.warmup_steps + 1)[:, None] == dropped


def warm_up(
    config: PPOConfig,
    task: Task,
    agent: Agent,
    hyper: Hyper,
    weights: Weights,
    positions: EnvState,
    key: PRNGKeyArray,
) -> tuple[Weights, EnvState, Warmup]:
    """Take the steps in a JAX environment, updating the observation moments."""
    one_step, (cut_key, key) = config.model_copy(update={"rollout_steps": 1}), jax.random.split(key)

    def step(carry: Any, now: tuple[Array, PRNGKeyArray]) -> Any:
        (moments, positions), (cut, (step_key, reset_key)) = carry, now
        acting = weights._replace(obs_moments=moments)
        acting, after, rollout = collect(one_step, task, agent, hyper, acting, positions, step_key)
        fresh = start_episodes(config, task, hyper, reset_key)
        after = jax.tree.map(lambda a, b: jax.vmap(jnp.where)(cut, a, b), fresh, after)
        return (acting.obs_moments, after), Warmup(rollout.rewards[0], rollout.dones[0] | cut)

    each = draw_cuts(config, cut_key), jax.random.split(key, (config.warmup_steps, 2))
    (moments, positions), warmup = jax.lax.scan(step, (weights.obs_moments, positions), each)
    return weights._replace(obs_moments=moments), positions, warmup
