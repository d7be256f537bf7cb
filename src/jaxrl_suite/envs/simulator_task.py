"""A host simulator as PPO uses it. `Task` is the same for an environment written in JAX."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Shaped

from jaxrl_suite import references
from jaxrl_suite.envs import entries, spaces
from jaxrl_suite.envs.config import EnvConfig, observation_space
from jaxrl_suite.envs.simulators.config import SimulatorConfig
from jaxrl_suite.envs.simulators.pool import Pool, describe, open_pool
from jaxrl_suite.envs.task import DEFAULT_CAP, Task
from jaxrl_suite.trainer import Hyper


class SimulatorTask:
    """The spaces of a simulator, and pools of its copies. Its methods on arrays take one copy's.

    Inside compiled code an observation is a tuple of its `entries`, as `raw_obs` describes, and
    `Discrete` observations and actions count from 0.
    """

    is_playable = True

    def __init__(self, config: EnvConfig, simulator: SimulatorConfig) -> None:
        self._source = (config.env, config.env_kwargs, simulator)
        found = describe(*self._source)
        self.name, self.label = references.label(config.env), found.label
        self.notes, self.time_limit = found.notes, found.time_limit
        from jaxrl_suite.envs.simulators.spaces import (
            float_box,  # `describe` has asked for Gymnasium.
        )

        self._own_actions = own = found.action_space
        self.actions = spaces.read_actions(own)
        self._action_space = own if self.actions.discrete else float_box(own.low, own.high)
        self.first_action = int(own.start) if self.actions.discrete else 0
        self.entries = entries.entries_of(found.observation_space)
        self.raw_obs = entries.shapes_of(self.entries)
        self.obs = jax.eval_shape(self.encode, self.raw_obs)

    def open(self, count: int, *, renders: bool = False) -> Pool:
        """Start `count` copies."""
        return open_pool(*self._source, count, renders=renders)

    def params(self, hyper: Hyper) -> None:
        """A simulator has no traced parameters."""

    def cap(self, params: None, limit: int | None = None) -> int:
        """Return the most steps that an episode is played for: `limit`, or else the task's own."""
        return limit or self.time_limit or DEFAULT_CAP

    def encode(self, obs: tuple[Array, ...]) -> Shaped[Array, "*obs"]:
        """Turn one of the simulator's observations into the array that networks take."""
        return entries.join(self.entries, [x[None] for x in obs], jnp)[0]

    def env_action(self, action: Array, params: None, clip: bool) -> Array:
        """Give a policy's flat action the simulator's shape and, if asked, its bounds."""
        return spaces.fit_action(action, self._action_space, clip)

    def own_actions(self, actions: Array) -> Any:
        """Give a policy's actions as the simulator takes them: NumPy's, unless it is traced."""
        from jaxrl_suite.envs.simulators.spaces import own_actions

        if isinstance(actions, jax.core.Tracer):
            return actions
        from_zero = np.asarray(actions) - self.first_action
        return np.asarray(own_actions(np.asarray(from_zero), self._own_actions))[()]

    def bounds(self, params: None) -> spaces.Bounds | None:
        """Return the bounds of continuous actions, if they are finite."""
        return spaces.read_bounds(self._action_space)


AnyTask = Task | SimulatorTask


def entries_of(task: AnyTask) -> entries.Entries | None:
    """List the entries of a task's observations, if those are arrays, dictionaries and tuples."""
    if isinstance(task, SimulatorTask):
        return task.entries
    space = observation_space(task.env, task.params({}))

    def is_listable(obs: Any, space: Any) -> bool:
        inner: Any = getattr(space, "spaces", None)
        if type(obs) is dict:
            known = inner if isinstance(inner, Mapping) else {}
            return all(is_listable(part, known.get(key)) for key, part in obs.items())
        if isinstance(obs, tuple) and isinstance(inner, tuple | list):
            return all(map(is_listable, obs, inner))
        return isinstance(obs, jax.ShapeDtypeStruct)

    return entries.entries_of(space, task.raw_obs) if is_listable(task.raw_obs, space) else None
