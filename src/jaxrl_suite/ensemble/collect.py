"""Transitions gathered before training: by random actions, or by the oracle's planner."""

import contextlib
import hashlib
import math
import zipfile
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxrl_suite.diagnostics.messages import Messages
from jaxrl_suite.ensemble.config import EnsembleConfig
from jaxrl_suite.ensemble.log import Log, select
from jaxrl_suite.ensemble.synthetic import advance, duration_at, longest_duration, task_params
from jaxrl_suite.envs.jax_env import EnvState, StepNoise
from jaxrl_suite.envs.task import Task
from jaxrl_suite.errors import InputError
from jaxrl_suite.io.files import cache_folder, replacing
from jaxrl_suite.nets.distributions import random_choice
from jaxrl_suite.planning.mppi import shifted
from jaxrl_suite.planning.task_model import TaskModel
from jaxrl_suite.run.memory import peak_bytes
from jaxrl_suite.run.placement import Placement
from jaxrl_suite.run.traced import Traced, shapes_of
from jaxrl_suite.trainer import default_device

_ACCELERATOR_BYTES = 2**30
"""What the rollouts that are played at once may take. It is the same on every card."""
_STREAM_STEPS = 1000
_EXPERT_SECONDS = 10
_EXPERT_VERSION = 1
"""Part of a cached file's name. Raise it with any change to what the expert records."""
_COLUMNS = ("obs", "action", "delta", "next_obs", "done")

Rollout = dict[str, Any]
"""The `_COLUMNS` of consecutive steps."""


def collect_random(config: EnsembleConfig) -> Log:
    """Act uniformly at random in any environment. A discrete action is recorded one-hot."""
    task, rows = Task(config), config.collect_rows or 100_000
    task.check_shows_ends("Collecting transitions")
    params, actions, steps = task.params({}), task.actions, min(rows, _STREAM_STEPS)
    space, delta = task.env.action_space(params), params.dt if config.task else config.dt or 1.0
    if actions.nvec:
        raise InputError(
            f"env={task.name} has MultiDiscrete or MultiBinary actions, which the ensemble cannot "
            "collect. Pass your own logs as data=FILE, with a column for each part."
        )
    if not actions.discrete and not np.isfinite(np.subtract(space.high, space.low)).all():
        raise InputError(
            f"The actions of env={task.name} have no finite bounds to draw from. Give its action "
            "space some, or pass your own logs as data=FILE."
        )

    def step(position: EnvState, drawn: tuple[StepNoise, PRNGKeyArray]) -> tuple[EnvState, Rollout]:
        step_noise, key = drawn
        if actions.discrete:
            action = random_choice(actions, key, position.mask)
        else:
            low, high = (jnp.full(actions.shape, x) for x in (space.low, space.high))
            action = jax.random.uniform(key, actions.shape, jnp.float32, low, high)
        taken = task.env_action(action, params, False)
        after, outcome = task.step(step_noise, position, taken, params)
        return after, {
            "obs": position.obs.ravel(),
            "action": jax.nn.one_hot(action, actions.size) if actions.discrete else action.ravel(),
            "delta": delta,
            "next_obs": outcome.final_obs.ravel(),
            "done": outcome.terminated | outcome.truncated,
        }

    def rollout(key: PRNGKeyArray) -> Rollout:
        reset_key, chance_key, action_key = jax.random.split(key, 3)
        step_noises = jax.tree.map(lambda x: x[:, 0], task.draw(chance_key, (steps, 1), params))
        drawn = (step_noises, jax.random.split(action_key, steps))
        return jax.lax.scan(step, task.reset(reset_key, params), drawn)[1]

    return _as_log(config, _gather(rollout, config.data_seed, rows, steps), task.notes)


def collect_expert(config: EnsembleConfig) -> Log:
    """Follow the oracle's plans, with noise. This is slow, so the rows are cached on disk."""
    task, expert, params = config.task, config.expert, task_params(config, {})
    assert task is not None
    rows, dt = config.collect_rows or 1_000_000, config.step_length
    steps = min(rows, math.ceil(_EXPERT_SECONDS / dt - 1e-6))
    planner = TaskModel(task, dt, None, params.friction).planner(expert)

    def step(carry: tuple[Array, Array], key: PRNGKeyArray) -> tuple[tuple[Array, Array], Rollout]:
        (state, plan), keys = carry, jax.random.split(key, 4)
        obs = task.observe(state)
        plan = planner.update(obs, plan if expert.warm_start else None, planner.noise(keys[0])).plan
        jitter = expert.action_noise * jax.random.uniform(keys[1], plan.shape[1:], minval=-1)
        action = planner.actions(plan[0] + jitter)
        delta = duration_at(config, 1 - jax.random.uniform(keys[2]))
        state = advance(config, params, state, action, delta, longest_duration(config))
        noise = params.observation_noise * jax.random.normal(keys[3], obs.shape)
        row = (obs, action, delta, task.observe(state) + noise, False)
        return (state, shifted(plan, 1)), dict(zip(_COLUMNS, row, strict=True))

    def rollout(key: PRNGKeyArray) -> Rollout:
        reset_key, plan_key, key = jax.random.split(key, 3)
        start = (task.reset(reset_key), planner.noise(plan_key)[0])
        return jax.lax.scan(step, start, jax.random.split(key, steps))[1]

    causes = config.model_dump(
        include={"env", "expert", "data_seed", "time_grid", "dt_multiple", "substeps"}
    )
    name = hashlib.sha256(repr((_EXPERT_VERSION, causes, params, rows, dt)).encode()).hexdigest()
    folder = cache_folder()
    path = folder and folder / f"expert-{task.name}-{name[:20]}.npz"
    if path:
        damage = (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile)
        with contextlib.suppress(*damage), np.load(path) as saved:
            return _as_log(config, {column: saved[column] for column in _COLUMNS})
    columns = _gather(rollout, config.data_seed, rows, steps)
    if path:
        with contextlib.suppress(OSError), replacing(path, binary=True) as file:
            np.savez(file, **columns)
    return _as_log(config, columns)


def _gather(rollout: Callable[[Array], Rollout], seed: int, rows: int, steps: int) -> Rollout:
    """Join independent rollouts of `steps` steps, played on the default device.

    If that is a CPU they take turns on all cores. Other accelerators may not be the run's to use.
    """

    def of_number(_: Any, number: Array) -> Rollout:
        return rollout(jax.random.fold_in(jax.random.key(seed), number))

    traced = Traced(of_number, {}, shapes_of(np.uint32(0)))
    count, messages, found = -(-rows // steps), Messages(), []
    placement = _placement(traced, count)
    play = placement.spread(lambda number: traced({}, number))
    for first in range(0, count, placement.size):
        numbers = np.arange(first, min(first + placement.size, count), dtype=np.uint32)
        found.append(placement.gather(play(numbers), len(numbers)))
        messages.progress((first + len(numbers)) / count, f"collecting {rows:,} rows")
    columns = {
        name: np.concatenate([x for each in found for x in each[name]])[:rows] for name in _COLUMNS
    }
    columns["done"][steps - 1 :: steps] = True
    return columns


def _placement(rollout: Traced, count: int) -> Placement:
    """Make room for a rollout on each core, or for many on an accelerator."""
    if (default := default_device()).platform == "cpu":
        cores = jax.local_devices(backend="cpu")
        return Placement(cores, min(count, len(cores)))
    most = max(_ACCELERATOR_BYTES // peak_bytes(rollout.jaxpr, "cuda"), 1)
    return Placement([default], -(-count // -(-count // most)))


def column_names(
    config: EnsembleConfig, obs_size: int, action_size: int
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Name the numbers of an environment's observation, and those of its action."""
    if config.task:
        return config.task.obs_names, config.task.action_names
    return (
        tuple(f"obs_{at}" for at in range(obs_size)),
        tuple(f"action_{at}" for at in range(action_size)),
    )


def _as_log(config: EnsembleConfig, columns: Rollout, notes: tuple[str, ...] = ()) -> Log:
    obs, action, delta, next_obs = (columns[name].astype(np.float64) for name in _COLUMNS[:4])
    starts = np.append(True, columns["done"][:-1])
    is_finite = np.isfinite(np.hstack([obs, next_obs])).all(1)
    if not is_finite.any():
        raise InputError("Every collected observation is NaN or infinite. Check the environment.")
    if lost := int((~is_finite).sum()):
        notes += (f"{lost:,} collected rows are not finite, and are left out.",)
    names = column_names(config, obs.shape[1], action.shape[1])
    log = Log(obs, action, delta, next_obs, starts.cumsum() - 1, ~starts, *names, notes)
    return select(log, is_finite)
