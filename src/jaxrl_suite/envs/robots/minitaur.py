"""A quadruped that crosses ridges by a depth camera. Its dynamics are a planar stand-in."""

import functools
import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Integer

from jaxrl_suite.envs.robots import camera
from jaxrl_suite.envs.robots.base import Decisions, Override, Robot, obey
from jaxrl_suite.envs.robots.hoisting import hoisted
from jaxrl_suite.envs.spaces import Actions, Bounds
from jaxrl_suite.fields import static
from jaxrl_suite.nets.robot_policies import MinitaurPolicy
from jaxrl_suite.trainer.policy import Actor

RIDGES, SPACING = 25, 0.5
DT = 0.01
TOP_SPEED = 1.85
HALF_LENGTH, CLEARANCE = 0.2, 0.2
FALL_PITCH = math.acos(0.3)
MOTOR_ANGLE = 1.96
PUBLISHED_CLOCK = 0.02
EYE_OFFSET, CAMERA_PITCH = 0.1, math.atan(-0.05)


class World(NamedTuple):
    """Ridges of triangular section: where each peaks, how high, and the slope of its sides."""

    apex: Float[Array | np.ndarray, "*worlds ridges"]
    height: Float[Array | np.ndarray, "*worlds ridges"]
    slope: Float[Array | np.ndarray, "*worlds ridges"]


class Trace(NamedTuple):
    """One run. `path` holds x and height. After `steps` steps the body stays where it is."""

    path: Float[Array, "steps+1 2"]
    pitch: Float[Array, " steps+1"]
    commands: Float[Array, "decisions 4"]
    steps: Int[Array, ""]
    fell: Bool[Array, ""]
    arrived: Bool[Array, ""]


class _State(NamedTuple):
    x: Array
    pitch: Array
    pitch_rate: Array
    steps: Array


class Minitaur(Robot):
    """The cost mixes how early the body falls with how far short of the goal it ends."""

    name: ClassVar[str] = "minitaur"
    is_stand_in: ClassVar[bool] = True
    cpu_block: ClassVar[int] = 128

    comp_len: int = static(20, "Decisions in an episode.", ge=1, le=10_000)
    prim_horizon: int = static(25, "Steps of 0.01 s after each decision.", ge=2, le=10_000)
    image_size: int = static(50, "Pixels along a side of the depth image.", ge=5, le=1000)
    alpha: float = static(
        0.0, "The weight of falling early in the cost; the rest is on the goal.", ge=0, le=1
    )
    goal: float = static(6.0, "Metres to the finish line.", gt=0)
    max_angle: float = static(
        35.0, "Degrees. A ridge's slope is drawn up to two thirds of this.", ge=0, le=90
    )
    time_step: float = static(
        PUBLISHED_CLOCK,
        "How far the gait's clock moves in a step. It scales the gait's frequency.",
        ge=1e-4,
        le=1,
    )

    @property
    def outputs(self) -> int:
        return 4

    def action_space(self) -> tuple[Actions, Bounds]:
        return Actions(False, 4, (4,)), ([0.0] * 4, [1.0] * 4)

    def worlds(self, seeds: Integer[np.ndarray, " worlds"]) -> World:
        stream = np.random.RandomState(0)
        angles = np.empty((len(seeds), RIDGES))
        for row, seed in enumerate(seeds.tolist()):
            stream.seed(seed)
            angles[row] = stream.uniform(0, math.radians(2 / 3 * self.max_angle), RIDGES)
        apex = SPACING * (np.arange(1, RIDGES + 1) + (np.cos(angles) - np.sin(angles)) / 2)
        fields = apex, SPACING * np.sin(angles), np.tan(angles)
        return World(*(field.astype(np.float32) for field in fields))

    def observation(self) -> dict[str, jax.ShapeDtypeStruct]:
        return {
            "depth": jax.ShapeDtypeStruct((self.image_size,) * 2, jnp.float32),
            "state": jax.ShapeDtypeStruct((22,), jnp.float32),
        }

    def network(self) -> MinitaurPolicy:
        return MinitaurPolicy()

    def observe(
        self, world: World, x: Float[Array, ""], pitch: Float[Array, ""]
    ) -> dict[str, Array]:
        """What the policy sees with the body at `x` and its nose raised by `pitch`."""
        height = ground(world, x) + CLEARANCE
        column = _depths(world, x, height, pitch, self.image_size)
        motors = jnp.repeat(jnp.float32([MOTOR_ANGLE, 0]), 8, total_repeat_length=16)
        zero = jnp.zeros_like(x)
        return {
            "depth": jnp.broadcast_to(column[:, None], (self.image_size,) * 2),
            "state": jnp.concatenate([motors, jnp.stack([x, zero, height, zero, -pitch, zero])]),
        }

    def rollout(
        self, policy: Actor, world: World, override: Override = obey
    ) -> tuple[Float[Array, ""], Trace]:
        act, memory = hoisted(policy, self), policy.carry
        world = World(*map(jnp.asarray, world))

        def decide(
            carry: tuple[_State, Any, Array], _: None
        ) -> tuple[tuple[_State, Any, Array], tuple[Array, ...]]:
            state, memory, is_sound = carry
            memory, outputs = act(memory, self.observe(world, state.x, state.pitch))
            is_sound &= jnp.isfinite(outputs).all() | self._has_ended(state)
            command = jnp.clip(jnp.nan_to_num(outputs), 0, 1)
            command = override(command, state.steps // self.prim_horizon)
            state, (xs, pitches) = self._walk(world, state, command)
            return (state, memory, is_sound), (xs, pitches, command)

        start = _State._make([*jnp.zeros(3, jnp.float32), jnp.int32(0)])
        (end, _, is_sound), (xs, pitches, commands) = lax.scan(
            decide, (start, memory, jnp.bool_(True)), length=self.comp_len
        )
        fell, arrived = jnp.abs(end.pitch) > FALL_PITCH, end.x > self.goal
        total = self.comp_len * self.prim_horizon
        early = jnp.where(fell, (total - end.steps) / (total - 1), 0)
        short = jnp.maximum(1 - end.x / self.goal, 0)
        cost = jnp.clip(self.alpha * early + (1 - self.alpha) * short, 0, 1)
        xs, pitches = jnp.pad(xs.ravel(), (1, 0)), jnp.pad(pitches.ravel(), (1, 0))
        path = jnp.stack([xs, ground(world, xs) + CLEARANCE], axis=1)
        trace = Trace(path, pitches, commands, end.steps, fell, arrived)
        return jnp.where(is_sound, cost, jnp.nan), trace

    def decisions(self, world: World, trace: Trace) -> Decisions:
        every = self.prim_horizon
        observe = functools.partial(self.observe, World(*map(jnp.asarray, world)))
        seen = jax.vmap(observe)(trace.path[::every, 0], trace.pitch[::every])
        return Decisions(seen, trace.commands, -(-trace.steps // every), trace.fell | trace.arrived)

    def _has_ended(self, state: _State) -> Bool[Array, ""]:
        return (state.x > self.goal) | (jnp.abs(state.pitch) > FALL_PITCH)

    def _walk(
        self, world: World, state: _State, command: Float[Array, " 4"]
    ) -> tuple[_State, tuple[Array, Array]]:
        """Hold one command for `prim_horizon` steps. Also return x and the pitch after each."""
        swing, lift = 0.2 + 0.8 * command[0], 0.2 + 0.8 * command[1]
        steering = jnp.minimum(command[2], 1 - jnp.maximum(swing, lift))
        frequency = (20 + 20 * command[3]) * (self.time_step / PUBLISHED_CLOCK)
        flat_speed, drag = TOP_SPEED * swing * (1 - steering), 4 * (1.1 - lift)
        kick = 2400 * lift / frequency
        ridges = _within_reach(world, state.x, TOP_SPEED * DT * self.prim_horizon)

        def height(x: Array) -> Array:
            sides = (top - jnp.abs(x - apex) * slope for apex, top, slope in ridges)
            return functools.reduce(jnp.maximum, sides, jnp.float32(0))

        def step(state: _State, _: None) -> tuple[_State, tuple[Array, Array]]:
            rise = height(state.x + HALF_LENGTH) - height(state.x - HALF_LENGTH)
            grade = rise / (2 * HALF_LENGTH)
            speed = flat_speed * jnp.clip(1 - drag * jnp.maximum(grade, 0), 0, 1)
            spring = 60 * (jnp.arctan(grade) - state.pitch) - 3 * state.pitch_rate
            rate = state.pitch_rate + DT * (spring + kick * speed**2 * grade)
            moved = _State(state.x + DT * speed, state.pitch + DT * rate, rate, state.steps + 1)
            has_ended = self._has_ended(state)
            state = jax.tree.map(lambda old, new: jnp.where(has_ended, old, new), state, moved)
            return state, (state.x, state.pitch)

        return lax.scan(step, state, length=self.prim_horizon)


def ground(world: World, x: Float[Array | np.ndarray, "*points"]) -> Float[Array, "*points"]:
    """The height of one world's terrain."""
    apex, height, slope = (jnp.expand_dims(field, range(1, x.ndim + 1)) for field in world)
    return jnp.max(height - jnp.abs(x[None] - apex) * slope, axis=0, initial=0)


def _within_reach(world: World, x: Float[Array, ""], travel: float) -> list[tuple[Array, ...]]:
    """The ridges that can lie under the body before it is `travel` metres past `x`."""
    # At any angle allowed, ridge k lies within these distances of SPACING * (k + 1).
    behind, ahead = 0.36, 0.75
    count = min(RIDGES, math.ceil((travel + 2 * HALF_LENGTH + behind + ahead) / SPACING))
    first = jnp.floor((x - HALF_LENGTH - ahead) / SPACING).astype(jnp.int32)
    first = jnp.clip(first, 0, RIDGES - count)
    return [tuple(jnp.asarray(field)[first + k] for field in world) for k in range(count)]


def _depths(
    world: World, x: Array, height: Array, pitch: Array, size: int
) -> Float[Array, " size"]:
    """One column of the depth image, for a view of 90 degrees."""
    eye_x = x + EYE_OFFSET * (jnp.cos(pitch) - jnp.sin(pitch))
    eye_z = height + EYE_OFFSET * (jnp.cos(pitch) + jnp.sin(pitch))
    cos, sin = jnp.cos(pitch + CAMERA_PITCH), jnp.sin(pitch + CAMERA_PITCH)
    up = jnp.asarray(camera.pixel_grid(size)[1], jnp.float32)
    dx, dz = cos - up * sin, sin + up * cos

    entry, leave = jnp.float32(jnp.inf), jnp.float32(0)
    for slope in (world.slope, -world.slope):  # A ridge is what lies under both of its sides.
        above = camera.off_zero(eye_z - world.height + slope * (eye_x - world.apex))[:, None]
        crossing = (dz[None] + slope[:, None] * dx[None]) * (-1 / above)
        entry = jnp.minimum(entry, jnp.where(above > 0, crossing, jnp.inf))
        leave = jnp.maximum(leave, jnp.where(above > 0, 0, crossing))
    floor = -dz / eye_z
    floor = jnp.where(jnp.abs(eye_x * floor + dx) <= camera.FLOOR_REACH * floor, floor, 0)
    return camera.to_depth(jnp.maximum(floor, camera.first_hit(entry, leave).max(axis=0)))
