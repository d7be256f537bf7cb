"""Land a rocket gently on a pad at x = 0. docs/tutorial.md explains this task."""

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class State(environment.EnvState):  # The base class adds `time`, the count of steps.
    body: jax.Array  # x, height, their two velocities, and the tilt


@struct.dataclass
class Params(environment.EnvParams):
    gravity: float = 0.6
    max_steps_in_episode: int = 100


class Lander(environment.Environment):
    @property
    def default_params(self):
        return Params()

    def observation_space(self, params):
        return spaces.Box(-jnp.inf, jnp.inf, (5,))

    def action_space(self, params):  # The throttle, and the rate of turning
        return spaces.Box(jnp.array([0.0, -1.0]), jnp.array([1.0, 1.0]), (2,))

    def reset_env(self, key, params):
        x, drift = jax.random.uniform(key, (2,), minval=-1, maxval=1)
        body = jnp.array([x, 1.0, 0.3 * drift, 0.0, 0.0])
        return body, State(time=0, body=body)

    def step_env(self, key, state, action, params):
        (_, _, vx, vy, tilt), (throttle, turn) = state.body, action
        ax, ay = throttle * jnp.sin(tilt), throttle * jnp.cos(tilt) - params.gravity
        body = state.body + 0.1 * jnp.array([vx, vy, ax, ay, turn])

        landed, miss, speed = body[1] <= 0, jnp.abs(body[0]), jnp.hypot(vx, vy)
        reward = jnp.where(landed, jnp.exp(-miss - speed), 0.0)
        info = {"success": landed & (miss < 0.2) & (speed < 0.3)}
        return body, State(time=state.time + 1, body=body), reward, landed, info
