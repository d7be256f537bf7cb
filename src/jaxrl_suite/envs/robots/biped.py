"""A walker that follows a leader by the force between them. Its dynamics are a stand-in."""

import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Integer

from jaxrl_suite.envs.robots.base import Decisions, Override, Robot, obey
from jaxrl_suite.envs.robots.hoisting import hoisted
from jaxrl_suite.fields import static
from jaxrl_suite.nets.robot_policies import BipedPolicy
from jaxrl_suite.trainer.policy import Actor

POSTURE = (
    *(0.292, -0.467, -0.115, 0.191, -0.617, 0.359, 0.002, -1.541, 0.500),
    *(-0.877, -2.006, 0.482, 0.098, -0.031, -0.059, -1.754, 1.349, 0.878),
)
"""Nine angles and their rates at the start of a stride. Only the first, the yaw, moves."""
TURN_GAIN = 0.92
STRIDE, LEADER_STRIDE = 0.6, 0.62
STIFFNESS, COMPLIANCE = 0.5, 0.05
FALL_FORCE = 4.0
SEGMENTS = 5
HEADING_STEP, TURN_NOISE = math.radians(15), math.radians(2)


class World(NamedTuple):
    """The leader's step and the error of the walker's turn, stride by stride."""

    leader_dx: Float[Array | np.ndarray, "*worlds strides"]
    leader_dy: Float[Array | np.ndarray, "*worlds strides"]
    noise: Float[Array | np.ndarray, "*worlds strides"]


class Trace(NamedTuple):
    """One walk. Only the first `steps` strides were taken; later rows mean nothing."""

    path: Float[Array, "strides+1 2"]
    actions: Int[Array, " strides"]
    steps: Int[Array, ""]
    fell: Bool[Array, ""]


class _State(NamedTuple):
    x: Array
    y: Array
    gap_x: Array
    gap_y: Array
    force_x: Array
    force_y: Array
    heading: Array
    worst: Array
    """The largest squared gap so far, or NaN after an output that is not finite."""
    steps: Array


class Biped(Robot):
    """The cost is the largest gap to the leader over the final distance from the start."""

    name: ClassVar[str] = "biped"
    is_stand_in: ClassVar[bool] = True
    cpu_block: ClassVar[int] = 64

    num_steps: int = static(50, "Strides in an episode.", ge=1, le=100_000)
    actions: tuple[float, ...] = static(
        tuple(float(turn) for turn in range(-45, 50, 5)),
        "The turns that the policy chooses from, in degrees to the left.",
    )

    @pydantic.field_validator("actions")
    @classmethod
    def _check_actions(cls, turns: tuple[float, ...]) -> tuple[float, ...]:
        if len(turns) < 2:
            raise ValueError("it should list two or more turns")
        if max(map(abs, turns)) > 180:
            raise ValueError("each turn should lie between -180 and 180 degrees")
        return turns

    @property
    def outputs(self) -> int:
        return len(self.actions)

    def worlds(self, seeds: Integer[np.ndarray, " worlds"]) -> World:
        stream = np.random.RandomState(0)
        headings, noise = np.empty((len(seeds), SEGMENTS)), np.empty((len(seeds), self.num_steps))
        for row, seed in enumerate(seeds.tolist()):
            stream.seed(seed)
            headings[row] = HEADING_STEP * stream.randint(-3, 4, SEGMENTS)
            noise[row] = TURN_NOISE * stream.standard_normal(self.num_steps)
        headings = headings[:, np.arange(self.num_steps) * SEGMENTS // self.num_steps]
        fields = LEADER_STRIDE * np.cos(headings), LEADER_STRIDE * np.sin(headings), noise
        return World(*(field.astype(np.float32) for field in fields))

    def observation(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((len(POSTURE) + 2,), jnp.float32)

    def network(self) -> BipedPolicy:
        return BipedPolicy(self.outputs)

    def rollout(
        self, policy: Actor, world: World, override: Override = obey
    ) -> tuple[Float[Array, ""], Trace]:
        decide, memory = hoisted(policy, self), policy.carry
        turns = self._turns()

        def stride(carry: tuple[_State, Any], now: World) -> tuple[tuple[_State, Any], Any]:
            state, memory = carry
            memory, scores = decide(memory, _observe(state))
            action = override(jnp.argmax(scores), state.steps)
            turn = jnp.where(jnp.isfinite(scores).all(), turns[action], jnp.nan)
            moved, is_down = _step(state, turn, now), _has_fallen(state)
            state = jax.tree.map(lambda old, new: jnp.where(is_down, old, new), state, moved)
            return (state, memory), (jnp.stack([state.x, state.y]), action)

        (end, _), (path, actions) = lax.scan(stride, (_start(), memory), world)
        cost = jnp.sqrt(end.worst / jnp.maximum(end.x**2 + end.y**2, 1e-12))
        path = jnp.pad(path, ((1, 0), (0, 0)))
        return jnp.minimum(cost, 1), Trace(path, actions, end.steps, _has_fallen(end))

    def decisions(self, world: World, trace: Trace) -> Decisions:
        def stride(state: _State, now: tuple[Array, World]) -> tuple[_State, Array]:
            return _step(state, *now), _observe(state)

        end, seen = lax.scan(stride, _start(), (self._turns()[trace.actions], world))
        return Decisions(jnp.vstack([seen, _observe(end)]), trace.actions, trace.steps, trace.fell)

    def _turns(self) -> Float[Array, " outputs"]:
        return jnp.asarray(TURN_GAIN * np.radians(self.actions), jnp.float32)


def _start() -> _State:
    return _State._make([*jnp.zeros(8, jnp.float32), jnp.int32(0)])


def _observe(state: _State) -> Float[Array, " 20"]:
    yaw = POSTURE[0] + state.heading
    rest = jnp.asarray(POSTURE[1:], jnp.float32)
    return jnp.concatenate([yaw[None], rest, state.force_x[None], state.force_y[None]])


def _has_fallen(state: _State) -> Bool[Array, ""]:
    return state.force_x**2 + state.force_y**2 > FALL_FORCE**2


def _step(state: _State, turn: Float[Array, ""], now: World) -> _State:
    heading = state.heading + turn + now.noise
    course = (state.heading + heading) / 2
    dx = STRIDE * jnp.cos(course) + COMPLIANCE * state.force_x
    dy = STRIDE * jnp.sin(course) + COMPLIANCE * state.force_y
    slip_x, slip_y = now.leader_dx - dx, now.leader_dy - dy
    gap_x, gap_y = state.gap_x + slip_x, state.gap_y + slip_y
    return _State(
        x=state.x + dx,
        y=state.y + dy,
        gap_x=gap_x,
        gap_y=gap_y,
        force_x=STIFFNESS * gap_x + slip_x,
        force_y=STIFFNESS * gap_y + slip_y,
        heading=heading,
        worst=jnp.maximum(state.worst, gap_x**2 + gap_y**2),
        steps=state.steps + 1,
    )
