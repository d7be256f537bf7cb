"""Transitions of a control task, drawn afresh for every batch."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrl_suite.ensemble.config import EnsembleConfig
from jaxrl_suite.ensemble.network import Scales
from jaxrl_suite.ensemble.source import Batch, Source
from jaxrl_suite.envs.config import PREFIX
from jaxrl_suite.envs.control import Action, ControlTask, State
from jaxrl_suite.envs.loading import load_env
from jaxrl_suite.trainer import Hyper

EVALUATION_ROWS = 400
"""Rows that count as one episode of `jaxrl eval`."""

_VALIDATION_STREAM = 0x76616C


def task_scales(task: ControlTask) -> Scales:
    """Return the constants that the published models use. Their bounds are in raw units."""
    n, m = len(task.obs_names), len(task.action_names)
    mean, std = task.obs_mean, task.obs_std
    numbers = (mean, std, [0] * m, [task.limit / 2] * m, 0.4, [0] * n, std, [1] * n)
    return Scales(*(np.asarray(x, np.float32) for x in numbers), np.ones(n, bool))  # type: ignore[arg-type, call-arg]


def task_params(config: EnsembleConfig, hyper: Hyper) -> Any:
    """Return a member's `observation_noise` and `friction`, as attributes."""
    own = {name: hyper.get(PREFIX + name, value) for name, value in config.env_params.items()}
    return dataclasses.replace(load_env(config.env, config.env_kwargs)[1], **own)


def draw_duration(config: EnsembleConfig, key: PRNGKeyArray) -> Float[Array, ""]:
    """Draw how long one step takes."""
    mean = config.step_length * config.dt_multiple
    if config.time_grid == "fixed":
        return jnp.float32(mean)
    is_exp = config.time_grid == "exp"
    return mean * (jax.random.exponential(key) if is_exp else 2 * jax.random.uniform(key))


def advance(
    config: EnsembleConfig, params: Any, state: State, action: Action, delta: Array
) -> State:
    """Return the state that a target is made from."""
    assert config.task is not None
    step = config.task.integrate if config.substeps else config.task.euler
    return step(state, action, delta, params.friction)


class Synthetic(Source):
    """States and actions from the task's boxes. A row is a function of its key and its number."""

    def __init__(self, config: EnsembleConfig) -> None:
        assert config.task is not None
        self._config, self._task = config, config.task
        self._states = min(config.samples_per_dim ** len(self._task.state_box[0]), 2**30)
        self.size = min(10 * config.samples_per_dim**2 * self._states, 2**30)
        self.dt = config.step_length
        self.obs_names, self.action_names = self._task.obs_names, self._task.action_names
        self.data = {"scales": task_scales(self._task)}

    def rows(self, hyper: Hyper, data: Any, key: PRNGKeyArray, ids: Int[Array, " rows"]) -> Batch:
        config = self._config
        shared = (ids % self._states, ids // self._states % config.samples_per_dim)
        numbers = (*(shared if config.reuse_samples else (ids, ids)), ids, ids)
        return self._draw(hyper, key, numbers, on_grid=not config.random_samples)

    def validation(self, hyper: Hyper, data: Any) -> Batch:
        key = jax.random.fold_in(jax.random.key(self._config.data_seed), _VALIDATION_STREAM)
        return self._draw(hyper, key, (jnp.arange(self._config.validation_size),) * 4)

    def unseen(self, hyper: Hyper, data: Any, key: PRNGKeyArray) -> Batch:
        return self._draw(hyper, key, (jnp.arange(EVALUATION_ROWS),) * 4)

    def _draw(
        self, hyper: Hyper, key: PRNGKeyArray, numbers: tuple[Array, ...], on_grid: bool = False
    ) -> Batch:
        """Make rows from the numbers of their states, actions, durations and noises."""
        config, task, params = self._config, self._task, task_params(self._config, hyper)
        states, actions, deltas, noises = (
            jax.vmap(jax.random.fold_in, (None, 0))(stream, each)
            for stream, each in zip(jax.random.split(key, 4), numbers, strict=True)
        )

        def in_box(keys: PRNGKeyArray, low: Any, high: Any) -> Array:
            share = jax.vmap(lambda key: jax.random.uniform(key, (len(low),)))(keys)
            if on_grid:
                share = jnp.floor(share * config.samples_per_dim) / (config.samples_per_dim - 1)
            return jnp.array([low]) + share * (jnp.array([high]) - jnp.array([low]))

        state = in_box(states, *task.state_box)
        action = in_box(actions, *([end] * len(self.action_names) for end in task.action_box))
        delta = jax.vmap(lambda key: draw_duration(config, key))(deltas)
        obs, after = (
            task.observe(state),
            task.observe(advance(config, params, state, action, delta)),
        )
        noise = jax.vmap(lambda key: jax.random.normal(key, obs.shape[1:]))(noises)
        return Batch(obs, action, delta, after - obs + params.observation_noise * noise)
