"""What evolution minimises: the cost of flat weights in an environment that a seed names."""

import abc
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from jaxrl_suite import references, trees
from jaxrl_suite.envs import spaces
from jaxrl_suite.envs.entries import entries_of
from jaxrl_suite.envs.episodes import TaskEpisodes
from jaxrl_suite.envs.robots.base import Robot
from jaxrl_suite.envs.robots.episodes import RobotEpisodes
from jaxrl_suite.envs.simulator_episodes import SimulatorEpisodes
from jaxrl_suite.envs.simulator_task import AnyTask, SimulatorTask
from jaxrl_suite.envs.task import DEFAULT_CAP, Task
from jaxrl_suite.envs.task_spaces import TaskSpaces, action_bounds
from jaxrl_suite.errors import InputError
from jaxrl_suite.evolution.config import EvolutionConfig
from jaxrl_suite.evolution.policy import EvolvedPolicy
from jaxrl_suite.nets.action_scale import ActionScale
from jaxrl_suite.nets.encoders import BUILT_IN, build_encoder
from jaxrl_suite.nets.flat import FlatNetwork
from jaxrl_suite.nets.layers import Dense
from jaxrl_suite.trainer import (
    Actions,
    Episodes,
    Hyper,
    Policy,
    Spaces,
    Spread,
    episode_keys,
)

Flat = Float[Array, " size"]
Scale = ActionScale | None

_SIMULATOR_COPIES = 128
"""Copies of a host simulator that play at once, over all members, unless `block_size` is set."""


class Problem(abc.ABC):
    """A family of environments, and a policy to play them.

    Attributes:
        label: Its name, for people.
        network: The policy, if there is one.
        size: The number of weights.
        cpu_block: Rollouts that a CPU core should play at once.
        notes: What to tell the user.
    """

    label: str
    network: FlatNetwork | None
    size: int
    cpu_block: int = 128
    notes: tuple[str, ...] = ()

    def environments(self, seeds: UInt32[np.ndarray, " count"]) -> Any:
        """Return what `play` needs to know of each seed, along the first axis."""
        return episode_keys(seeds)

    def action_scale(self, hyper: Hyper, flat: Flat) -> Scale:
        """Return the map from the outputs of a policy that starts at `flat` to its actions."""
        return None

    @abc.abstractmethod
    def play(self, hyper: Hyper, flat: Flat, scale: Scale, environment: Any) -> dict[str, Array]:
        """Return one rollout's metrics. Its cost is `score`."""


class ActingProblem(Problem):
    """A problem whose weights are a policy's."""

    network: FlatNetwork

    @abc.abstractmethod
    def policy(self, hyper: Hyper, flat: Flat, scale: Scale) -> EvolvedPolicy:
        """Return the policy that has these weights."""

    @abc.abstractmethod
    def episodes(self, hyper: Hyper) -> Episodes:
        """Return where the policy is played."""

    def play(self, hyper: Hyper, flat: Flat, scale: Scale, environment: Any) -> dict[str, Array]:
        return self.episodes(hyper).play(self.policy(hyper, flat, scale), environment)


class RobotProblem(ActingProblem):
    """One of the three robots."""

    def __init__(self, config: EvolutionConfig, robot: Robot) -> None:
        self.robot, self.label, self.cpu_block = robot, robot.label, robot.cpu_block
        module = robot.network() if config.network is None else _module(config, robot.outputs)
        self.network = _checked(module, robot.observation(), robot.outputs)
        self.size = self.network.size
        example, outputs = robot.observation(), Actions(False, robot.outputs, (robot.outputs,))
        self._spaces = Spaces(example, outputs, entries_of(None, example))
        self._precision = config.precision
        if robot.is_stand_in:
            self.notes = (
                f"The {robot.name} runs on stand-in dynamics, so its costs cannot be compared "
                "with the published ones.",
            )

    def environments(self, seeds: UInt32[np.ndarray, " count"]) -> Any:
        return self.robot.worlds(seeds)

    def episodes(self, hyper: Hyper) -> RobotEpisodes:
        return RobotEpisodes(self.robot)

    def policy(self, hyper: Hyper, flat: Flat, scale: Scale) -> EvolvedPolicy:
        return EvolvedPolicy(
            params=self.network.variables(flat),
            spaces=self._spaces,
            precision=self._precision,
            network=self.network,
        )


class EnvProblem(ActingProblem):
    """An episode of an `env`, under the policy's likeliest actions."""

    def __init__(self, config: EvolutionConfig, task: AnyTask) -> None:
        self._config, self._task = config, task
        if not task.is_playable:
            raise InputError(f"env={task.name} has spaces only. Give one that can be played.")
        self.label, self.notes = task.label, task.notes
        cap, limit = config.max_episode_steps, task.time_limit
        if limit is None:
            self.notes += (
                f"{self.label} declares no time limit, so an episode that has not ended is cut "
                f"after {cap or DEFAULT_CAP:,} steps. `jaxrl eval` counts such episodes.",
            )
        elif cap is not None and cap < limit:
            self.notes += (
                f"max_episode_steps={cap} cuts episodes before the task's own limit of {limit:,} "
                "steps. Their costs leave out the rest, and they cannot be certified.",
            )
        obs, outputs = task.obs, task.actions.size
        example = jax.ShapeDtypeStruct(obs.shape, jnp.float32)
        self.network = _checked(_module(config, outputs), example, outputs)
        self.size = self.network.size

    def action_scale(self, hyper: Hyper, flat: Flat) -> Scale:
        """Span the bounds. A user's network that starts inside them is written in their units."""
        task, network = self._task, self._config.network
        if task.actions.discrete or not self._config.scale_actions:
            return None
        low, high = map(jnp.ravel, action_bounds(task, hyper))
        fitted = ActionScale.fit(low, high)
        if network is None or network in BUILT_IN:
            return fitted
        first = self.outputs(flat)
        is_inside = (low < first) & (first < high)
        identity = ActionScale.identity(task.actions.size)
        return ActionScale(
            *(jnp.where(is_inside, *pair) for pair in zip(identity, fitted, strict=True))
        )

    def outputs(self, flat: Flat) -> Float[Array, " outputs"]:
        """Return the network's outputs for an observation of zeros."""
        return self.network.apply(self.network.variables(flat), jnp.zeros(self._task.obs.shape))

    def policy(self, hyper: Hyper, flat: Flat, scale: Scale) -> EvolvedPolicy:
        task = self._task
        return EvolvedPolicy(
            params=self.network.variables(flat),
            spaces=TaskSpaces(task),
            bounds=None if task.actions.discrete else action_bounds(task, hyper),
            precision=self._config.precision,
            action_scale=scale,
            network=self.network,
            scales_bytes=task.obs.dtype == jnp.uint8,
        )


class TaskProblem(EnvProblem):
    """An `env` that is written in JAX."""

    def __init__(self, config: EvolutionConfig) -> None:
        self.task = Task(config)
        super().__init__(config, self.task)

    def play(
        self, hyper: Hyper, flat: Flat, scale: Scale, environment: PRNGKeyArray
    ) -> dict[str, Array]:
        return with_cost(super().play(hyper, flat, scale, environment), self._config.return_range)

    def episodes(self, hyper: Hyper) -> TaskEpisodes:
        task = self.task
        return TaskEpisodes(task, task.params(hyper), self._config.max_episode_steps, greedy=True)


class SimulatorProblem(EnvProblem):
    """A host simulator. Environment s is the episode that follows `reset(seed=s)`."""

    def __init__(self, config: EvolutionConfig) -> None:
        self.task = SimulatorTask(config, config.simulator)
        super().__init__(config, self.task)

    def episodes(self, hyper: Hyper) -> SimulatorEpisodes:
        config = self._config
        return _SimulatorCosts(
            self.task,
            config.max_episode_steps,
            greedy=True,
            hashes_seeds=False,  # `trained_on` keeps evaluations clear of training's seeds.
            copies=config.block_size or _SIMULATOR_COPIES,
            return_range=config.return_range,
        )


@dataclasses.dataclass(frozen=True)
class _SimulatorCosts(SimulatorEpisodes):
    """An evaluation's score is the cost, as `TaskProblem.play` gives it."""

    return_range: Sequence[float] = ()

    def play_all(
        self, spread: Spread, policies: Sequence[Policy], seeds: UInt32[np.ndarray, "... episodes"]
    ) -> Iterator[dict[str, np.ndarray]]:
        for block in super().play_all(spread, policies, seeds):
            yield with_cost(block, self.return_range)


def with_cost(metrics: dict[str, Any], return_range: Sequence[float]) -> dict[str, Any]:
    """Make the cost the `score` of episodes, and keep their `return` beside it."""
    low, high = return_range or (-1, 0)
    total = metrics["score"]
    return metrics | {"score": (high - total) / (high - low), "return": total}


class CostProblem(Problem):
    """A user's `cost(weights, key)`. The key stands for the environment."""

    def __init__(self, config: EvolutionConfig) -> None:
        self._cost = references.resolve(config.cost)
        self.label = references.short_label(config.cost)
        self.network = None
        if config.num_params is None:
            example = jax.ShapeDtypeStruct(config.input_shape, jnp.float32)
            self.network = FlatNetwork(build_encoder(config), example)
        self.size = self.network.size if self.network else config.num_params or 0

    def play(
        self, hyper: Hyper, flat: Flat, scale: Scale, environment: PRNGKeyArray
    ) -> dict[str, Array]:
        weights = self.network.variables(flat) if self.network else flat
        cost = jnp.asarray(self._cost(weights, environment))
        if cost.size != 1:
            raise InputError(f"{self.label} returns {trees.describe(cost)}, not one cost.")
        return {"score": cost.reshape(()).astype(jnp.float32)}


def problem_of(config: EvolutionConfig) -> Problem:
    """Build what a config asks to minimise."""
    if (robot := config.robot) is not None:
        return RobotProblem(config, robot)
    if config.env is None:
        return CostProblem(config)
    return SimulatorProblem(config) if config.is_hosted else TaskProblem(config)


class _Headed(nn.Module):
    """A built-in encoder and a linear head."""

    encoder: nn.Module
    outputs: int

    @nn.compact
    def __call__(self, obs: Any) -> Float[Array, "batch outputs"]:
        x = jax.vmap(lambda one: spaces.encode(one, None))(obs)
        return Dense(self.outputs, 1.0, is_head=True, name="head")(self.encoder(x))


def _module(config: EvolutionConfig, outputs: int) -> nn.Module:
    if config.network is None:
        config = config.model_copy(update={"network": "mlp"})
    module = build_encoder(config)
    return _Headed(module, outputs) if config.network in BUILT_IN else module


def _checked(module: nn.Module, example: Any, outputs: int) -> FlatNetwork:
    network = FlatNetwork(module, example)
    flat = jax.ShapeDtypeStruct((network.size,), jnp.float32)
    result = jax.eval_shape(
        lambda flat, x: network.apply(network.variables(flat), x), flat, example
    )
    if result.size != outputs:
        raise InputError(
            f"The network returns {result.size} numbers for an observation, but the task takes "
            f"{outputs}. Here it is the whole policy: end it with nn.Dense({outputs})."
        )
    return network
