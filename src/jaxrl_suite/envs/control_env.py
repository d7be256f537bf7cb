"""The continuous-time tasks as gymnax environments. Importing this starts JAX's backend."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces
from jaxtyping import Array, Float, PRNGKeyArray

from jaxrl_suite.envs.control import EPISODE_TICKS, TICK, ControlTask


@struct.dataclass
class ControlState(environment.EnvState):
    """The system's state, and the steps since the reset."""

    state: Float[Array, " d"]


@struct.dataclass
class ControlParams(environment.EnvParams):
    """`dt` is the length of a step, and `observation_noise` the deviation of each entry."""

    max_steps_in_episode: int = EPISODE_TICKS
    dt: float = TICK
    observation_noise: float = 0.01
    friction: bool = False


class ControlEnv(environment.Environment):
    """A step is one Euler step. Its reward is that of the new state. Only the time limit ends."""

    def __init__(self, task: ControlTask) -> None:
        super().__init__()
        self.task, self._action_shape = task, (len(task.action_names),)

    @property
    def default_params(self) -> ControlParams:
        return ControlParams()

    def reset_env(self, key: PRNGKeyArray, params: ControlParams) -> tuple[Array, ControlState]:
        state_key, noise_key = jax.random.split(key)
        state = ControlState(time=jnp.int32(0), state=self.task.reset(state_key))
        return self.observe(noise_key, state, None, params), state

    def step_env(
        self, key: PRNGKeyArray, state: ControlState, action: Array, params: ControlParams
    ) -> tuple[Array, ControlState, Array, Array, dict[str, Any]]:
        action = jnp.reshape(action, self._action_shape)
        moved = self.task.euler(state.state, action, params.dt, params.friction)
        after = state.replace(time=state.time + 1, state=moved)
        reward = self.task.reward(self.task.observe(moved), action)
        return self.observe(key, after, action, params), after, reward, jnp.array(False), {}

    def observe(
        self, key: PRNGKeyArray, state: ControlState, action: Any, params: ControlParams
    ) -> Float[Array, " n"]:
        obs = self.task.observe(state.state)
        return obs + params.observation_noise * jax.random.normal(key, obs.shape)

    def action_space(self, params: ControlParams | None = None) -> spaces.Box:
        return spaces.Box(-self.task.limit, self.task.limit, self._action_shape, jnp.float32)

    def observation_space(self, params: ControlParams | None = None) -> spaces.Box:
        return spaces.Box(-jnp.inf, jnp.inf, (len(self.task.obs_names),), jnp.float32)
