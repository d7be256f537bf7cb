"""Collecting experience in a JAX environment."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped

from jaxrl_suite import splitting
from jaxrl_suite.envs.jax_env import EnvState, StepNoise
from jaxrl_suite.envs.task import Task
from jaxrl_suite.nets.action_scale import to_env
from jaxrl_suite.ppo.agent import Agent, Weights
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.normalizers import Moments
from jaxrl_suite.trainer import Hyper


class Rollout(NamedTuple):
    """An iteration's experience, with raw observations and rewards, and actions as drawn."""

    obs: Shaped[Array, "time envs *obs"]
    actions: Shaped[Array, "time envs ..."]
    policy_heads: Float[Array, "time envs actions"]
    rewards: Float[Array, "time envs"]
    terminated: Bool[Array, "time envs"]
    truncated: Bool[Array, "time envs"]
    final_obs: Shaped[Array, "time envs *obs"]
    next_obs: Shaped[Array, "envs *obs"]

    @property
    def dones(self) -> Bool[Array, "time envs"]:
        """Whether each step ended its episode, for either reason."""
        return self.terminated | self.truncated


def start_episodes(config: PPOConfig, task: Task, hyper: Hyper, key: PRNGKeyArray) -> EnvState:
    """Start an episode in each environment."""
    params = task.params(hyper)
    return jax.vmap(lambda key: task.reset(key, params))(jax.random.split(key, config.num_envs))


def collect(
    config: PPOConfig,
    task: Task,
    agent: Agent,
    hyper: Hyper,
    weights: Weights,
    positions: EnvState,
    key: PRNGKeyArray,
) -> tuple[Weights, EnvState, Rollout]:
    """Step every environment `rollout_steps` times, updating the observation moments.

    The loop is bound by its count of small operations, so all that can be drawn before it is,
    and the critic runs after it.
    """
    params = task.params(hyper)
    shape = (config.rollout_steps, config.num_envs)
    noise_key, env_key = jax.random.split(key)
    step_noises = task.draw(env_key, shape, params)

    def step_env(step_noise: StepNoise, position: EnvState, action: Array) -> Any:
        action = task.env_action(action, params, config.clip_actions)
        return task.step(step_noise, position, action, params)

    def step(carry: tuple[Moments | None, EnvState], drawn: tuple[Array, StepNoise]) -> Any:
        (moments, before), (noise, step_noise) = carry, drawn
        moments = agent.observe(moments, splitting.all_gather(before.obs, config.num_envs))
        actions, heads = agent.act(hyper, weights._replace(obs_moments=moments), before.obs, noise)
        after, outcome = jax.vmap(step_env)(
            step_noise, before, to_env(weights.action_scale, actions)
        )
        return (moments, after), (before.obs, actions, heads, *outcome)

    drawn = splitting.shard((agent.noise(noise_key, shape), step_noises), axis=1)
    start = (weights.obs_moments, splitting.shard(positions))
    (moments, positions), steps = jax.lax.scan(step, start, drawn)
    positions = splitting.all_gather(positions, config.num_envs)
    rollout = Rollout._make([*splitting.all_gather(steps, config.num_envs, axis=1), positions.obs])
    return weights._replace(obs_moments=moments), positions, rollout


def first_return(
    config: PPOConfig, task: Task, agent: Agent, hyper: Hyper, weights: Weights, key: PRNGKeyArray
) -> Float[Array, ""]:
    """Act in `num_envs` new environments until more than `episode_window` episodes have ended.

    Returns:
        The mean return of those episodes, or 0 if none has ended by the cap on an episode.
    """
    one_step = config.model_copy(update={"rollout_steps": 1})
    reset_key, key = jax.random.split(key)
    cap = task.cap(task.params(hyper), config.max_eval_steps)

    def step(carry: Any) -> Any:
        steps, count, total, running, positions = carry
        now = jax.random.fold_in(key, steps)
        _, positions, rollout = collect(one_step, task, agent, hyper, weights, positions, now)
        running, ended = running + rollout.rewards[0], rollout.dones[0]
        count, total = count + ended.sum(), total + running.sum(where=ended)
        return steps + 1, count, total, jnp.where(ended, 0, running), positions

    positions = start_episodes(config, task, hyper, reset_key)
    _, count, total, _, _ = jax.lax.while_loop(
        lambda carry: (carry[0] < cap) & (carry[1] <= config.episode_window),
        step,
        (0, 0, 0.0, jnp.zeros(config.num_envs), positions),
    )
    return total / jnp.maximum(count, 1)
