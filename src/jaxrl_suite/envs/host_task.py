"""A host simulator as PPO uses it. `Task` is the same for an environment written in JAX."""

from collections.abc import Mapping
from typing import Any

import jax
from jaxtyping import Array, Shaped

from jaxrl_suite import references
from jaxrl_suite.envs import spaces
from jaxrl_suite.envs.config import EnvConfig
from jaxrl_suite.envs.host.config import SimulatorConfig
from jaxrl_suite.envs.host.pool import Pool, describe, open_pool
from jaxrl_suite.envs.task import Task
from jaxrl_suite.trainer import Hyper


class HostTask:
    """The spaces of a simulator, and pools of its copies. Its methods on arrays take one copy's."""

    is_playable = True

    def __init__(self, config: EnvConfig, simulator: SimulatorConfig) -> None:
        self._source = (config.env, config.env_kwargs, simulator)
        found = describe(*self._source)
        self.name, self.label = references.label(config.env), found.label
        self.notes, self.time_limit = found.notes, found.time_limit
        self._obs_space, self._action_space = found.observation_space, found.action_space
        self.actions = spaces.read_actions(self._action_space)
        self.raw_obs = _shapes(self._obs_space)
        self.obs = jax.eval_shape(self.encode, self.raw_obs)

    def open(self, count: int, *, renders: bool = False) -> Pool:
        """Start `count` copies."""
        return open_pool(*self._source, count, renders=renders)

    def params(self, hyper: Hyper) -> None:
        """A simulator has no traced parameters."""

    def encode(self, obs: Any) -> Shaped[Array, "*obs"]:
        """Turn one of the simulator's observations into the array that networks take."""
        return spaces.encode(obs, self._obs_space)

    def env_action(self, action: Array, params: None, clip: bool) -> Array:
        """Give a policy's flat action the simulator's shape and, if asked, its bounds."""
        return spaces.fit_action(action, self._action_space, clip)

    def bounds(self, params: None) -> spaces.Bounds | None:
        """Return the bounds of continuous actions, if they are finite."""
        return spaces.read_bounds(self._action_space)


AnyTask = Task | HostTask


def _shapes(space: Any) -> Any:
    inner = getattr(space, "spaces", None)
    if isinstance(inner, Mapping):
        return {key: _shapes(own) for key, own in inner.items()}
    if inner is not None:
        return tuple(map(_shapes, inner))
    return jax.ShapeDtypeStruct(space.shape, jax.dtypes.canonicalize_dtype(space.dtype))
