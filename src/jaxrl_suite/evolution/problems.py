"""What evolution minimises: the cost of flat weights in an environment that a seed names."""

import abc
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from jaxrl_suite import references, trees
from jaxrl_suite.envs import spaces
from jaxrl_suite.envs.demonstrating import Explorer, blocks_of, compiled, demonstrate
from jaxrl_suite.envs.entries import entries_of
from jaxrl_suite.envs.robots.base import Decisions, Override, Robot, obey
from jaxrl_suite.envs.task import DEFAULT_CAP, Task
from jaxrl_suite.envs.task_spaces import TaskSpaces, action_bounds
from jaxrl_suite.errors import InputError
from jaxrl_suite.evolution.config import EvolutionConfig
from jaxrl_suite.evolution.flat import FlatNetwork
from jaxrl_suite.evolution.policy import EvolvedPolicy
from jaxrl_suite.nets.action_scale import ActionScale, to_env
from jaxrl_suite.nets.encoders import BUILT_IN, build_encoder
from jaxrl_suite.nets.layers import Dense
from jaxrl_suite.trainer import Actions, Demonstration, Demonstrations, Hyper, Spaces, episode_keys

Flat = Float[Array, " size"]
Scale = ActionScale | None

_RECORDED_AT_ONCE = 16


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

    def policy(self, hyper: Hyper, flat: Flat, scale: Scale) -> EvolvedPolicy:
        """Return the policy that has these weights."""
        raise InputError("A cost function defines no actions. Use run.weights(member)['mu'].")

    def demonstrate(
        self,
        hyper: Hyper,
        flat: Flat,
        scale: Scale,
        seeds: UInt32[np.ndarray, " count"],
        epsilon: float,
    ) -> Demonstrations:
        """Keep the steps of the rollouts that `play` plays."""
        raise InputError(
            "A cost function defines no actions to record. Give a run with env=NAME or task=NAME."
        )


class RobotProblem(Problem):
    """One of the three robots."""

    network: FlatNetwork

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

    def rollout(
        self, flat: Flat, world: Any, override: Override = obey
    ) -> tuple[Float[Array, ""], Any]:
        """Return a rollout's cost, and its trace for drawing."""
        variables = self.network.variables(flat)
        return self.robot.rollout(lambda obs: self.network.apply(variables, obs), world, override)

    def play(self, hyper: Hyper, flat: Flat, scale: Scale, environment: Any) -> dict[str, Array]:
        return {"score": self.rollout(flat, environment)[0]}

    def policy(self, hyper: Hyper, flat: Flat, scale: Scale) -> EvolvedPolicy:
        return EvolvedPolicy(
            params=self.network.variables(flat),
            spaces=self._spaces,
            precision=self._precision,
            network=self.network,
        )

    def demonstrate(
        self,
        hyper: Hyper,
        flat: Flat,
        scale: Scale,
        seeds: UInt32[np.ndarray, " count"],
        epsilon: float,
    ) -> Demonstrations:
        """A robot has a cost and no rewards, so its last reward is minus that cost."""
        robot = self.robot
        explorer = Explorer.of(robot.name, *robot.action_space(), epsilon)

        def play(key: PRNGKeyArray, world: Any) -> tuple[Array, Decisions]:
            cost, trace = self.rollout(
                flat, world, lambda action, at: explorer(action, jax.random.fold_in(key, at))
            )
            found = robot.decisions(world, trace)
            encoded = jax.vmap(lambda obs: spaces.encode(obs, None))(found.observations)
            return cost, found._replace(observations=encoded)

        def play_block(block: Array, worlds: Any) -> Any:
            return trees.vmap_unless_alone(play, episode_keys(block), worlds)

        def episodes() -> Iterator[Demonstration]:
            size, blocks = blocks_of(seeds, min(self.cpu_block, _RECORDED_AT_ONCE))
            call = compiled(play_block, seeds[:size], robot.worlds(seeds[:size]))
            for block, count in blocks:
                costs, found = jax.device_get(call(block, robot.worlds(block)))
                for cost, seen, actions, made, ended in zip(costs[:count], *found, strict=False):
                    rewards = np.append(np.zeros(made - 1, np.float32), -cost)
                    yield Demonstration(seen[: made + 1].copy(), actions[:made], rewards, ended)

        return explorer.describe(robot.name, episodes())


class EnvProblem(Problem):
    """An episode of a gymnax task, under the policy's likeliest actions."""

    network: FlatNetwork

    def __init__(self, config: EvolutionConfig) -> None:
        self._config, self._task = config, Task(config)
        if not self._task.is_playable:
            raise InputError(f"env={self._task.name} has spaces only. Give one that can be played.")
        self.label, self.notes = self._task.label, self._task.notes
        cap, limit = config.max_episode_steps, self._task.time_limit
        if limit is None:
            self.notes += (
                f"{self.label} has no time limit, so an episode that has not ended is cut after "
                f"{cap or DEFAULT_CAP:,} steps. `jaxrl eval` counts such episodes.",
            )
        elif cap is not None and cap < limit:
            self.notes += (
                f"max_episode_steps={cap} cuts episodes before the task's own limit of {limit:,} "
                "steps. Their costs leave out the rest, and they cannot be certified.",
            )
        obs, outputs = self._task.obs, self._task.actions.size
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
        first = self.network.apply(self.network.variables(flat), jnp.zeros(task.obs.shape))
        is_inside = (low < first) & (first < high)
        identity = ActionScale.identity(task.actions.size)
        return ActionScale(
            *(jnp.where(is_inside, *pair) for pair in zip(identity, fitted, strict=True))
        )

    def play(
        self, hyper: Hyper, flat: Flat, scale: Scale, environment: PRNGKeyArray
    ) -> dict[str, Array]:
        params, limit = self._task.params(hyper), self._config.max_episode_steps
        total, length, cut = self._task.play(
            self._player(flat, scale, params), environment, params, limit
        )
        low, high = self._config.return_range or (-1, 0)
        cost = (high - total) / (high - low)
        return {"score": cost, "return": total, "length": length, "cut": cut}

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

    def demonstrate(
        self,
        hyper: Hyper,
        flat: Flat,
        scale: Scale,
        seeds: UInt32[np.ndarray, " count"],
        epsilon: float,
    ) -> Demonstrations:
        task, params = self._task, self._task.params(hyper)
        limit = int(task.cap(params, self._config.max_episode_steps))
        return demonstrate(task, self._player(flat, scale, params), params, seeds, epsilon, limit)

    def _player(self, flat: Flat, scale: Scale, params: Any) -> Callable[..., tuple[Array, Array]]:
        """Return `act(obs, key)`: the action, and whether it came from finite outputs."""
        task, variables = self._task, self.network.variables(flat)

        def act(obs: Array, key: PRNGKeyArray | None) -> tuple[Array, Array]:
            outputs = self.network.apply(variables, obs / 255 if obs.dtype == jnp.uint8 else obs)
            action = outputs.argmax() if task.actions.discrete else to_env(scale, outputs)
            return task.env_action(action, params, clip=True), jnp.isfinite(outputs).all()

        return act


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
    return CostProblem(config) if config.env is None else EnvProblem(config)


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
    found = jax.eval_shape(lambda flat, x: network.apply(network.variables(flat), x), flat, example)
    if found.size != outputs:
        raise InputError(
            f"The network returns {found.size} numbers for an observation, but the task takes "
            f"{outputs}. Here it is the whole policy: end it with nn.Dense({outputs})."
        )
    return network
