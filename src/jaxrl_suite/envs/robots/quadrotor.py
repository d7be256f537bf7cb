"""A quadrotor that picks motion primitives from a depth image, to fly through leaning cylinders."""

from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Integer

from jaxrl_suite.envs.loops import repeat_while
from jaxrl_suite.envs.robots import corridor
from jaxrl_suite.envs.robots.base import Decisions, Override, Robot, obey
from jaxrl_suite.envs.robots.corridor import START, Box, World
from jaxrl_suite.envs.robots.corridor_view import farthest_first, render
from jaxrl_suite.envs.robots.hoisting import hoisted
from jaxrl_suite.envs.robots.primitives import ADVANCE, primitives
from jaxrl_suite.fields import static
from jaxrl_suite.nets.robot_policies import QuadrotorPolicy
from jaxrl_suite.trainer.policy import Actor

SHELL_PARTS = 3
"""`num_obs` counts the two walls and the roof."""


class Trace(NamedTuple):
    """One flight. Only the first `steps` samples were flown, and a primitive not chosen is -1."""

    path: Float[Array, "samples 3"]
    primitives: Int[Array, " decisions"]
    steps: Int[Array, ""]
    collided: Bool[Array, ""]


class _State(NamedTuple):
    decision: Array
    position: Array
    chosen: Array
    steps: Array
    collided: Array
    is_sound: Array
    memory: Any


class Quadrotor(Robot):
    """The cost mixes how early the body collides with how little way it makes."""

    name: ClassVar[str] = "quadrotor"
    is_stand_in: ClassVar[bool] = False
    cpu_block: ClassVar[int] = 1

    comp_len: int = static(12, "Decisions in an episode, each about 1.2 m on.", ge=1, le=400)
    prim_horizon: int = static(20, "Samples of a primitive tested for collision.", ge=2, le=60)
    image_size: int = static(50, "Pixels along a side of the depth image.", ge=10, le=1000)
    alpha: float = static(
        1.0, "The weight of colliding early in the cost; the rest is on distance.", ge=0, le=1
    )
    r_lim: tuple[float, float] = static(
        (0.05, 0.3), "The least and the greatest radius of a cylinder, in metres."
    )
    num_obs: int = static(
        23, "Cylinders, plus three for the walls and the roof.", ge=SHELL_PARTS, le=1000
    )
    x_min: float = static(-5.0, "Where the left wall stands, in metres.", ge=-500, lt=-0.5)
    x_max: float = static(5.0, "Where the right wall stands, in metres.", gt=0.5, le=500)
    y_min: float = static(0.0, "Where the corridor begins. The flight starts at 0.", ge=-500)
    y_max: float = static(14.0, "Where the corridor ends, in metres.", gt=0, le=500)

    @pydantic.field_validator("r_lim")
    @classmethod
    def _check_radii(cls, radii: tuple[float, float]) -> tuple[float, float]:
        if not 0 < radii[0] <= radii[1]:
            raise ValueError("it should be two positive radii, the smaller first")
        return radii

    @pydantic.model_validator(mode="after")
    def _check_length(self) -> Self:
        if self.y_min >= self.y_max:
            raise ValueError(f"y_min={self.y_min:g} must be below y_max={self.y_max:g}.")
        return self

    @property
    def outputs(self) -> int:
        return 25

    @property
    def boxes(self) -> tuple[Box, ...]:
        """The floor, the walls and the roof."""
        return corridor.shell(self.x_min, self.x_max, self.y_min, self.y_max)

    def worlds(self, seeds: Integer[np.ndarray, " worlds"]) -> World:
        limits = np.array([(self.x_min, self.x_max), (self.y_min, self.y_max), self.r_lim])
        return corridor.draw_worlds(seeds.tolist(), self.num_obs - SHELL_PARTS, limits)

    def observation(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.image_size,) * 2, jnp.float32)

    def network(self) -> QuadrotorPolicy:
        return QuadrotorPolicy()

    def observe(self, world: World, position: Float[Array, " 3"]) -> Float[Array, "size size"]:
        """The depth image from `position`."""
        return render(world, self.boxes, position, self.image_size)

    def rollout(
        self, policy: Actor, world: World, override: Override = obey
    ) -> tuple[Float[Array, ""], Trace]:
        decide, memory = hoisted(policy, self), policy.carry
        world, horizon = farthest_first(World(*map(jnp.asarray, world))), self.prim_horizon
        library = primitives(horizon)
        offsets = jnp.asarray(library.offsets[:, :horizon].swapaxes(1, 2), jnp.float32)
        normals = jnp.asarray(library.body_axes.swapaxes(1, 2), jnp.float32)

        def fly(state: _State) -> _State:
            depth = self.observe(world, state.position)
            memory, outputs = decide(state.memory, depth)
            row, column = jnp.divmod(jnp.argmax(outputs + block_means(depth)), 5)
            primitive = override(5 * column + 4 - row, state.decision)
            path = state.position[:, None] + offsets[primitive]
            hits = corridor.collisions(world, self.boxes, path, normals[primitive])
            last = jnp.where(hits, jnp.arange(horizon), horizon).min()
            collided, last = last < horizon, jnp.minimum(last, horizon - 1)
            return _State(
                decision=state.decision + 1,
                position=path[:, last],
                chosen=state.chosen.at[state.decision].set(primitive),
                steps=state.steps + last + 1,
                collided=collided,
                is_sound=jnp.isfinite(outputs).all(),
                memory=memory,
            )

        def is_flying(state: _State) -> Array:
            return (state.decision < self.comp_len) & ~state.collided & state.is_sound

        origin, zero = jnp.asarray(START, jnp.float32), jnp.int32(0)
        unchosen = jnp.full(self.comp_len, -1, jnp.int32)
        start = _State(zero, origin, unchosen, zero, jnp.bool_(False), jnp.bool_(True), memory)
        end = repeat_while(is_flying, fly, start, self.comp_len)

        total = self.comp_len * horizon
        early = (total - end.steps) / (total - 1)
        short = 1 - jnp.abs(end.position[1] - 1) / (ADVANCE * self.comp_len)
        cost = jnp.clip(self.alpha * early + (1 - self.alpha) * short, 0, 1)

        legs = offsets[end.chosen].swapaxes(1, 2)
        starts = origin[None] + jnp.cumsum(legs[:, -1], axis=0) - legs[:, -1]
        path = (starts[:, None] + legs).reshape(total, 3)
        path = jnp.where(jnp.arange(total)[:, None] < end.steps, path, end.position[None])
        trace = Trace(path, end.chosen, end.steps, end.collided)
        return jnp.where(end.is_sound, cost, jnp.nan), trace

    def decisions(self, world: World, trace: Trace) -> Decisions:
        world, horizon = farthest_first(World(*map(jnp.asarray, world))), self.prim_horizon
        legs = jnp.asarray(primitives(horizon).offsets[:, horizon - 1], jnp.float32)
        made = (trace.primitives >= 0).sum()

        # Added up in turn, as in the flight: other rounding could move an edge across a pixel.
        def fly(position: Array, decision: Array) -> tuple[Array, Array]:
            position = jnp.where(decision < made, position, trace.path[-1])
            leg = legs[trace.primitives.at[decision].get(mode="clip")]
            return position + leg, self.observe(world, position)

        _, seen = lax.scan(fly, jnp.asarray(START, jnp.float32), jnp.arange(self.comp_len + 1))
        return Decisions(seen, trace.primitives, made, trace.collided)


def block_means(depth: Float[Array, "size size"]) -> Float[Array, " 25"]:
    """The mean depth towards the end of each primitive: a 5 × 5 grid over half the image."""
    size = len(depth)
    block = round(size / 10)
    top, left = (int(centre * size - 2.5 * block + 0.5) for centre in (0.43, 0.51))
    window = depth[top : top + 5 * block, left : left + 5 * block]
    return window.reshape(5, block, 5, block).mean(axis=(1, 3)).ravel()
