"""The quadrotor's depth image, by casting a ray for each pixel."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxrl_suite.envs.robots import camera
from jaxrl_suite.envs.robots.corridor import HALF_LENGTH, Box, Vector, World, dot
from jaxrl_suite.trainer import is_for_cpu

EYE = (0.0, 0.12 * math.sqrt(2), -0.09)
"""From the body's centre."""
PITCH = math.atan2(-0.11, math.sqrt(2))
SPREAD = math.tan(math.radians(65))

_AT_ONCE = 5
"""Cylinders that an accelerator draws in one pass over the image. It skips none."""


def render(
    world: World, boxes: tuple[Box, ...], position: Float[Array, " 3"], size: int
) -> Float[Array, "size size"]:
    """What the camera sees from a level body at `position`."""
    eye: Any = tuple(position[e] + EYE[e] for e in range(3))
    right, up = (SPREAD * part for part in camera.pixel_grid(size))
    cos, sin = math.cos(PITCH), math.sin(PITCH)
    rays = right[None], (cos - up * sin)[:, None], (sin + up * cos)[:, None]
    nearness = jnp.zeros((size, size), jnp.float32)
    for box in boxes:
        nearness = jnp.maximum(nearness, _box(box, eye, rays))
    if len(world.x):
        table = _cylinder_table(world, eye, cos, sin)
        u, v = (part.ravel().astype(np.float32) for part in np.meshgrid(right, up))

        def add(image: Array, row: Array) -> Array:
            return jnp.maximum(image, _cylinder(row, u, v))

        if is_for_cpu():
            count = jnp.where(_far_end(world) > eye[1], jnp.arange(1, len(table) + 1), 0).max()
            image = lax.fori_loop(0, count, lambda k, x: add(x, table[k]), nearness.ravel())
        else:
            image, _ = lax.scan(
                lambda x, row: (add(x, row), None), nearness.ravel(), table, unroll=_AT_ONCE
            )
        nearness = image.reshape(size, size)
    return camera.to_depth(nearness)


def farthest_first(world: World) -> World:
    """Put the cylinders in the order in which a CPU can skip all that the eye has passed."""
    if not is_for_cpu():
        return world
    order = jnp.argsort(-_far_end(world))
    return World._make([*(field[order] for field in world[:-1]), world.draws])


def _far_end(world: World) -> Float[Array, " cylinders"]:
    """A bound on y over the part of each cylinder that is above the floor."""
    _, forward, up = world.axis
    buried = jnp.minimum(world.radius / jnp.abs(up), HALF_LENGTH)
    reach = jnp.where(forward * up >= 0, HALF_LENGTH, buried)
    return world.y + reach * jnp.abs(forward) + world.radius


def _box(box: Box, eye: Vector, rays: Vector) -> Float[Array, "size size"]:
    entry, leave = jnp.float32(jnp.inf), jnp.float32(0)
    for e in (2, 1, 0):  # The first two vary only from row to row.
        for limit, outward in zip(box[e], (-1, 1), strict=True):
            distance = camera.off_zero(limit - eye[e])
            crossing, is_outside = rays[e].astype(np.float32) / distance, outward * distance < 0
            entry = jnp.minimum(entry, jnp.where(is_outside, crossing, jnp.inf))
            leave = jnp.maximum(leave, jnp.where(is_outside, 0, crossing))
    return camera.first_hit(entry, leave)


def _cylinder_table(
    world: World, eye: Vector, cos: float, sin: float
) -> Float[Array, "cylinders 13"]:
    """The coefficients of `_cylinder`, which depend on the eye but not on the pixel."""
    offset = (eye[0] - world.x, eye[1] - world.y, eye[2])
    along = dot(offset, world.axis)
    axis: Any = tuple(jnp.where(along < 0, -part, part) for part in world.axis)
    along = jnp.abs(along)
    inward: Any = tuple(along * a - o for a, o in zip(axis, offset, strict=True))
    distance = jnp.sqrt(jnp.maximum(dot(inward, inward), 1e-12))
    inward = tuple(part / distance for part in inward)
    across: Any = tuple(axis[e - 2] * inward[e - 1] - axis[e - 1] * inward[e - 2] for e in range(3))
    power = camera.off_zero(distance**2 - world.radius**2)

    def in_pixels(vector: Vector, scale: Any) -> list[Array]:
        x, y, z = (scale * part for part in vector)
        return [x, cos * z - sin * y, cos * y + sin * z]

    columns = [
        *in_pixels(inward, world.radius / power),
        *in_pixels(across, lax.rsqrt(jnp.abs(power))),
        *in_pixels(axis, 1),
        distance / world.radius,
        jnp.sign(power),
        1 / camera.off_zero(HALF_LENGTH - along),
        -1 / (HALF_LENGTH + along),
    ]
    return jnp.stack(columns, axis=1)


def _cylinder(
    row: Float[Array, " 13"], u: Float[np.ndarray, " pixels"], v: Float[np.ndarray, " pixels"]
) -> Float[Array, " pixels"]:
    """The nearness of one capped cylinder, for rays that look `u` right and `v` up.

    `p`, `q` and `axial` are a ray's scaled parts towards the axis, across it and along it. `side`
    is -1 with the eye inside the endless cylinder, and `near_cap` is negative with it past a cap.
    """
    p, q, axial = (row[k] * u + row[k + 1] * v + row[k + 2] for k in (0, 3, 6))
    ratio, side, near_cap, far_cap = (row[k] for k in range(9, 13))
    discriminant = p * p - side * q * q
    middle, half = ratio * p, jnp.sqrt(jnp.maximum(discriminant, 0))
    entry = jnp.where(side > 0, middle + half, jnp.inf)
    entry = jnp.minimum(entry, jnp.where(near_cap < 0, near_cap * axial, jnp.inf))
    leave = jnp.maximum(middle - side * half, far_cap * axial)
    leave = jnp.maximum(leave, jnp.maximum(near_cap, 0) * axial)
    return jnp.where(discriminant >= 0, camera.first_hit(entry, leave), 0)
