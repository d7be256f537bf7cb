"""Transitions of a control task, drawn afresh for every batch."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrl_suite.ensemble.config import EnsembleConfig
from jaxrl_suite.ensemble.data_source import Batch, DataSource, Sample
from jaxrl_suite.ensemble.network import Scales
from jaxrl_suite.envs.config import PREFIX
from jaxrl_suite.envs.control import Action, ControlTask, State
from jaxrl_suite.envs.loading import load_env
from jaxrl_suite.trainer import Hyper

EVALUATION_ROWS = 400
"""Rows that count as one episode of `jaxrl eval`."""

_VALIDATION_STREAM = 0x76616C
_UNIFORM_SPACING = 2**-23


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


def duration_at(config: EnsembleConfig, above: Float[Array, "*rows"]) -> Float[Array, "*rows"]:
    """Return the duration that the share `above`, in (0, 1], of all steps outlasts."""
    mean = config.step_length * config.dt_multiple
    if config.time_grid == "fixed":
        return jnp.full_like(above, mean)
    return mean * (-jnp.log(above) if config.time_grid == "exp" else 2 * (1 - above))


def longest_duration(config: EnsembleConfig, slices: int = 1) -> float:
    """Bound `duration_at` for uniform draws, each within one of so many `slices` of (0, 1]."""
    means = {"fixed": 1, "exp": -math.log(_UNIFORM_SPACING / slices)}.get(config.time_grid, 2)
    return 1.001 * means * config.step_length * config.dt_multiple


def advance(
    config: EnsembleConfig, params: Any, state: State, action: Action, delta: Array, longest: float
) -> State:
    """Return the state that a target is made from. `longest` bounds `delta`."""
    assert config.task is not None
    if config.substeps:
        return config.task.integrate(state, action, delta, params.friction, longest)
    return config.task.euler(state, action, delta, params.friction)


class Synthetic(DataSource):
    """States and actions from the task's boxes. A row is a function of its key and its number."""

    def __init__(self, config: EnsembleConfig) -> None:
        assert config.task is not None
        self._config, self._task = config, config.task
        self._state_size = len(self._task.state_box[0])
        self._box_size = self._state_size + len(self._task.action_names)
        self._draws = self._box_size + 1 + len(self._task.obs_names)
        self._states = min(config.samples_per_dim**self._state_size, 2**30)
        self.is_ordered = config.reuse_samples
        self.size = min(10 * config.samples_per_dim**2 * self._states, 2**30)
        self.dt = config.model_step
        self.obs_names, self.action_names = self._task.obs_names, self._task.action_names
        self.data = {"scales": task_scales(self._task)}

    def rows(self, hyper: Hyper, data: Any, key: PRNGKeyArray, ids: Int[Array, " rows"]) -> Batch:
        config, points, d = self._config, self._config.samples_per_dim, self._state_size
        if config.reuse_samples:
            state_ids, action_ids = ids % self._states, ids // self._states % points
            of_states, of_actions, shares = self._shares(
                key, jnp.stack([state_ids, action_ids, ids])
            )
            box = jnp.hstack([of_states[:, :d], of_actions[:, d : self._box_size]])
        else:
            shares = self._shares(key, ids)
            box = shares[:, : self._box_size]
        if not config.random_samples:
            box = jnp.floor(box * points) / (points - 1)
        delta = duration_at(config, 1 - shares[:, self._box_size])
        shares = shares.at[:, : self._box_size].set(box)
        return self._make(hyper, shares, delta, longest_duration(config))

    def validation(self, hyper: Hyper, data: Any) -> Sample:
        key = jax.random.fold_in(jax.random.key(self._config.data_seed), _VALIDATION_STREAM)
        return self._sample(hyper, key, self._config.validation_size)

    def unseen(self, hyper: Hyper, data: Any, key: PRNGKeyArray) -> Sample:
        return self._sample(hyper, key, EVALUATION_ROWS)

    def _sample(self, hyper: Hyper, key: PRNGKeyArray, rows: int) -> Sample:
        """Draw rows whose weighted means estimate those over the training distribution.

        Errors grow so fast with the duration that one rare row could double a plain mean. So each
        row takes its own slice of the durations' range, and exponential ones are drawn twice as
        long and weighted by the ratio of the densities.
        """
        shares = self._shares(key, jnp.arange(rows))
        above = (jnp.arange(rows) + (1 - shares[:, self._box_size])) / rows
        delta, longest = duration_at(self._config, above), longest_duration(self._config, rows)
        if self._config.time_grid != "exp":
            return Sample(self._make(hyper, shares, delta, longest), jnp.ones(rows))
        return Sample(self._make(hyper, shares, 2 * delta, 2 * longest), 2 * above)

    def _shares(self, key: PRNGKeyArray, ids: Int[Array, "*rows"]) -> Float[Array, "*rows draws"]:
        def draw(key: PRNGKeyArray, number: Array) -> Array:
            return jax.random.uniform(jax.random.fold_in(key, number))

        # The rows are the inner axis, since XLA takes seconds to compile draws along a short one.
        of_column = jax.vmap(draw, (None, 0))
        columns = jax.vmap(of_column, (0, None))(jax.random.split(key, self._draws), ids.ravel())
        return columns.T.reshape(*ids.shape, self._draws)

    def _make(
        self, hyper: Hyper, shares: Float[Array, "rows draws"], delta: Array, longest: float
    ) -> Batch:
        """Turn uniform numbers into each row's state, action and noise."""
        config, task, params = self._config, self._task, task_params(self._config, hyper)
        box, _, noise = jnp.split(shares, [self._box_size, self._box_size + 1], 1)
        low, high = (
            jnp.array([[*corner, *[end] * len(self.action_names)]])
            for corner, end in zip(task.state_box, task.action_box, strict=True)
        )
        state, action = jnp.split(low + box * (high - low), [self._state_size], 1)
        obs = task.observe(state)
        after = task.observe(advance(config, params, state, action, delta, longest))
        # Half of a uniform's spacing keeps it off 0, where the normal's quantile is infinite.
        normal = 2**0.5 * jax.lax.erf_inv(2 * noise - 1 + _UNIFORM_SPACING)
        return Batch(obs, action, delta, after - obs + params.observation_noise * normal)
