"""Your own environment: push a puck to the origin against a steady wind.

jaxrl train ppo/pendulum env=examples/env.py:Puck --sweep env_params.wind=0,0.5
"""

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class PuckState(environment.EnvState):
    position: jax.Array
    velocity: jax.Array


@struct.dataclass
class PuckParams(environment.EnvParams):
    wind: float = 0.2
    max_force: float = 1.0
    max_steps_in_episode: int = 50


class Puck(environment.Environment):
    @property
    def default_params(self):
        return PuckParams()

    def reset_env(self, key, params):
        position = jax.random.uniform(key, (2,), minval=-1, maxval=1)
        state = PuckState(time=0, position=position, velocity=jnp.zeros(2))
        return self.get_obs(state), state

    def step_env(self, key, state, action, params):
        velocity = 0.8 * state.velocity + 0.2 * (action + params.wind)
        state = PuckState(state.time + 1, state.position + 0.2 * velocity, velocity)
        distance = jnp.linalg.norm(state.position)
        # Only a true end belongs in `terminated`. The time limit is applied for you.
        terminated = distance < 0.1
        return self.get_obs(state), state, -distance, terminated, {}

    def get_obs(self, state, params=None, key=None):
        return jnp.concatenate([state.position, state.velocity])

    def action_space(self, params):
        return spaces.Box(-params.max_force, params.max_force, (2,))

    def observation_space(self, params):
        return spaces.Box(-jnp.inf, jnp.inf, (4,))
