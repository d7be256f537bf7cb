"""The cartpole of the G.pt datasets, on stand-in physics. Importing this starts JAX's backend.

The datasets were made in Isaac Gym. This has that task's observation, action, reward and resets,
and a rigid-body model of its bodies that has not been compared with the simulator.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces
from jaxtyping import Array, Bool, Float, PRNGKeyArray

_SUBSTEPS = 2
_OBS_LIMIT = 5.0
_RAIL, _ANGLE = 3.0, math.pi / 2
_START = (0.1, 0.25, 0.1, 0.25)


@struct.dataclass
class CartpoleState(environment.EnvState):
    """(x, ẋ, φ, φ̇), with positive φ leaning towards negative x; and whether the episode is over."""

    body: Float[Array, " 4"]
    has_ended: Bool[Array, ""]


@struct.dataclass
class CartpoleParams(environment.EnvParams):
    """In SI units. `length` reaches the pole's centre, and `inertia` is about that point."""

    max_steps_in_episode: int = 500
    dt: float = 0.0166
    gravity: float = 9.81
    force: float = 400.0
    cart_mass: float = 1.0
    pole_mass: float = 1.0
    length: float = 0.47
    inertia: float = 0.0836 * pole_mass * (length / 0.47) ** 2
    max_speed: float = 100.0
    max_spin: float = 8.0


class ForceCartpole(environment.Environment):
    """Resets come late: an episode's first step ignores its action, and draws the start."""

    @property
    def default_params(self) -> CartpoleParams:
        return CartpoleParams()

    def reset_env(self, key: PRNGKeyArray, params: CartpoleParams) -> tuple[Array, CartpoleState]:
        state = CartpoleState(time=jnp.int32(0), body=jnp.zeros(4), has_ended=jnp.bool(True))
        return state.body, state

    def step_env(
        self, key: PRNGKeyArray, state: CartpoleState, action: Array, params: CartpoleParams
    ) -> tuple[Array, CartpoleState, Array, Array, dict[str, Any]]:
        force = params.force * jnp.clip(jnp.reshape(action, ()), -1, 1)
        start = jnp.array(_START) * jax.random.uniform(key, (4,), minval=-1, maxval=1)
        body = jnp.where(state.has_ended, start, advance(state.body, force, params))
        after = state.replace(time=jnp.where(state.has_ended, 0, state.time + 1), body=body)
        failed = self.is_terminated(after, params)
        _, speed, angle, spin = body
        reward = jnp.where(failed, -2, 1 - angle**2 - 0.01 * abs(speed) - 0.005 * abs(spin))
        after = after.replace(has_ended=failed | self.is_truncated(after, params))
        return jnp.clip(body, -_OBS_LIMIT, _OBS_LIMIT), after, reward, failed, {}

    def step(
        self, key: PRNGKeyArray, state: CartpoleState, action: Array, params: Any = None
    ) -> tuple[Any, ...]:
        """Step without gymnax's own reset, so that the policy sees an episode's last state."""
        params = self.default_params if params is None else params
        obs, after, reward, failed, _ = self.step_env(key, state, action, params)
        timed_out = self.is_truncated(after, params)
        return obs, after, reward, failed, timed_out, {"final_observation": obs}

    def is_terminated(self, state: CartpoleState, params: CartpoleParams) -> Array:
        return (abs(state.body[0]) > _RAIL) | (abs(state.body[2]) > _ANGLE)

    def is_truncated(self, state: CartpoleState, params: CartpoleParams) -> Array:
        return jnp.asarray(state.time >= params.max_steps_in_episode - 1)

    def action_space(self, params: CartpoleParams | None = None) -> spaces.Box:
        return spaces.Box(-1.0, 1.0, (1,), jnp.float32)

    def observation_space(self, params: CartpoleParams | None = None) -> spaces.Box:
        return spaces.Box(-_OBS_LIMIT, _OBS_LIMIT, (4,), jnp.float32)


def advance(body: Float[Array, " 4"], force: Array, params: CartpoleParams) -> Float[Array, " 4"]:
    """Take a step by semi-implicit Euler, for a cart of mass M and a pole of mass m:

    (M + m)ẍ − ml cos φ · φ̈ + ml sin φ · φ̇² = F
    (I + ml²)φ̈ − ml cos φ · ẍ = mgl sin φ
    """
    x, speed, angle, spin = body
    dt, mass = params.dt / _SUBSTEPS, params.cart_mass + params.pole_mass
    moment = params.pole_mass * params.length
    inertia = params.inertia + moment * params.length
    for _ in range(_SUBSTEPS):
        coupling, lever = moment * jnp.cos(angle), moment * jnp.sin(angle)
        push, torque = force - lever * spin**2, params.gravity * lever
        scale = dt / (mass * inertia - coupling**2)
        speed += scale * (inertia * push + coupling * torque)
        spin += scale * (coupling * push + mass * torque)
        speed = jnp.clip(speed, -params.max_speed, params.max_speed)
        spin = jnp.clip(spin, -params.max_spin, params.max_spin)
        x, angle = x + dt * speed, angle + dt * spin
    return jnp.stack([x, speed, angle, spin])
