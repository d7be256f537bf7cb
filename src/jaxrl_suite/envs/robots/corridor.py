"""The quadrotor's world, a corridor of leaning cylinders: drawing one, and hitting it."""

import functools
import itertools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxrl_suite.envs.robots.camera import FLOOR_REACH
from jaxrl_suite.errors import InputError

START = (0.0, 0.0, 2.0)
START_CLEARANCE = 1.25
CEILING, THICKNESS = 4.0, 0.2
HALF_LENGTH = 5.0
"""Of a cylinder, whose centre is on the floor."""
BODY_RADIUS, BODY_HALF_HEIGHT = 0.3, 0.05
PROBES = np.linspace(-0.31, 0.31, 17, dtype=np.float32)
"""Where a cylinder's axis is tested, from its point nearest to the body's centre."""
MAX_DRAWS = 1000

Vector = tuple[Any, Any, Any]
"""Three arrays. A trailing axis of three would keep XLA from using vector instructions."""
Box = tuple[tuple[float, float], tuple[float, float], tuple[float, float]]


class World(NamedTuple):
    """Cylinders by their foot, radius and lean, and how many draws it took to clear the start."""

    x: Float[Array | np.ndarray, "*worlds cylinders"]
    y: Float[Array | np.ndarray, "*worlds cylinders"]
    radius: Float[Array | np.ndarray, "*worlds cylinders"]
    a: Float[Array | np.ndarray, "*worlds cylinders"]
    b: Float[Array | np.ndarray, "*worlds cylinders"]
    draws: Int[Array | np.ndarray, "*worlds"]

    @property
    def axis(self) -> Vector:
        """Each cylinder's unit axis: the vertical, turned by the quaternion 1 + ai + bk."""
        a, b = self.a, self.b
        scale = 1 / (1 + a * a + b * b)
        return 2 * a * b * scale, -2 * a * scale, (1 + b * b - a * a) * scale


def dot(u: Vector, v: Vector) -> Any:
    """The scalar product."""
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]


def shell(x_min: float, x_max: float, y_min: float, y_max: float) -> tuple[Box, ...]:
    """The floor, the two walls and the roof, each by its limits in x, y and z."""
    half, length, everywhere = THICKNESS / 2, (y_min, y_max), (-FLOOR_REACH, FLOOR_REACH)
    return (
        (everywhere, everywhere, (-FLOOR_REACH, 0.0)),
        ((x_min - half, x_min + half), length, (0.0, CEILING)),
        ((x_max - half, x_max + half), length, (0.0, CEILING)),
        ((x_min, x_max), length, (CEILING, CEILING + THICKNESS)),
    )


def draw_worlds(seeds: list[int], cylinders: int, limits: Float[np.ndarray, "3 2"]) -> World:
    """Draw each seed's cylinders until they leave the start clear. `limits`: x, y and radius."""
    fields = np.empty((5, len(seeds), cylinders), np.float32)
    draws = np.zeros(len(seeds), np.int32)
    streams = [np.random.RandomState(0) for _ in seeds[:64]]
    # The first seed goes alone, so that hopeless settings are refused quickly.
    for first, stop in itertools.pairwise([0, *range(1, len(seeds), 64), len(seeds)]):
        pending = dict(zip(range(first, stop), streams, strict=False))
        for row, stream in pending.items():
            stream.seed(seeds[row])
        while pending:
            rows = list(pending)
            if draws[rows[0]] == MAX_DRAWS:
                raise InputError(
                    f"The corridor is too crowded: in {MAX_DRAWS} draws for seed {seeds[rows[0]]}, "
                    f"a cylinder always stood within {START_CLEARANCE} m of the start. Lower "
                    "num_obs or r_lim, or move x_min, x_max, y_min or y_max."
                )
            drawn = _draw(list(pending.values()), cylinders, limits)
            fields[:, rows] = drawn
            draws[rows] += 1
            is_blocked = _blocks_start(World._make([*drawn, draws[rows]]))
            pending = {row: pending[row] for row in np.compress(is_blocked, rows).tolist()}
    return World._make([*fields, draws])


def _draw(
    streams: list[np.random.RandomState], cylinders: int, limits: Float[np.ndarray, "3 2"]
) -> Float[np.ndarray, "5 worlds cylinders"]:
    leans = np.array([stream.standard_normal((cylinders, 2)) for stream in streams])
    # A cylinder takes three `random_sample`s, of two words each, and one word for its colour.
    words = np.array([s.randint(0, 2**32, (cylinders, 7), np.uint32) for s in streams])
    uniform = ((words[..., 0:6:2] >> 5) * 2.0**26 + (words[..., 1:6:2] >> 6)) / 2.0**53
    placed = limits[:, 0] + (limits[:, 1] - limits[:, 0]) * uniform
    return np.moveaxis(np.concatenate([placed, leans], axis=-1), -1, 0)


def _blocks_start(world: World) -> Bool[np.ndarray, " worlds"]:
    foot = (world.x - START[0], world.y - START[1], -START[2])
    gaps = _squared_gaps(np, foot, world.axis, (0, 0, 1))
    return (gaps < (world.radius + START_CLEARANCE) ** 2).any(axis=-1)


def _squared_gaps(xp: Any, foot: Vector, axis: Vector, normal: Vector) -> Any:
    """From the body, a disc at the origin, to the nearest probe on each cylinder's axis."""
    nearest = xp.clip(-dot(foot, axis), -HALF_LENGTH, HALF_LENGTH)
    point: Any = tuple(f + nearest * a for f, a in zip(foot, axis, strict=True))
    squared, along = dot(point, point), 2 * dot(point, axis)
    height, climb = dot(point, normal), dot(axis, normal)
    low, high = -HALF_LENGTH - nearest, HALF_LENGTH - nearest

    def gap(probe: float) -> Any:
        s = xp.minimum(xp.maximum(probe, low), high)
        h = height + s * climb
        radial = xp.sqrt(xp.maximum(squared + s * (along + s) - h * h, BODY_RADIUS**2))
        return (radial - BODY_RADIUS) ** 2 + xp.maximum(abs(h) - BODY_HALF_HEIGHT, 0) ** 2

    return functools.reduce(xp.minimum, map(gap, PROBES))


def collisions(
    world: World,
    boxes: tuple[Box, ...],
    centre: Float[Array, "3 samples"],
    normal: Float[Array, "3 samples"],
) -> Bool[Array, " samples"]:
    """Whether the body touches anything, at each of its poses."""
    x, y, z = centre[:, None]
    foot = (world.x[:, None] - x, world.y[:, None] - y, -z)
    axis: Any = tuple(part[:, None] for part in world.axis)
    gaps = _squared_gaps(jnp, foot, axis, (normal[0, None], normal[1, None], normal[2, None]))
    hit = (gaps <= world.radius[:, None] ** 2).any(axis=0)

    reach = BODY_RADIUS * jnp.sqrt(jnp.maximum(1 - normal**2, 0))
    reach += BODY_HALF_HEIGHT * jnp.abs(normal)
    for box in boxes:
        x, y, z = (
            (centre[e] + reach[e] >= low) & (centre[e] - reach[e] <= high)
            for e, (low, high) in enumerate(box)
        )
        hit |= x & y & z
    return hit
