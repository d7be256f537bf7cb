"""What the two depth cameras share.

Depth is the multiple of a ray's direction at which it meets a surface. The renderers work with its
inverse, *nearness*: that of a plane is linear in the ray, so no pixel needs a division until the
end, and a miss is zero.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

NEAR, FAR = 0.01, 1000.0
FLOOR_REACH = 500.0
"""The floor is a square that ends this far from the origin."""


def pixel_grid(size: int) -> tuple[Float[np.ndarray, " size"], Float[np.ndarray, " size"]]:
    """How far right each column looks, and how far up each row, within ±1.

    Rays pass through the bottom left corners of pixels, as PyBullet's do.
    """
    steps = 2 * np.arange(size + 1) / size
    return steps[:-1] - 1, 1 - steps[1:]


def first_hit(entry: Float[Array, "*rays"], leave: Float[Array, "*rays"]) -> Float[Array, "*rays"]:
    """The nearness of a convex solid, from that at which a ray enters and leaves it.

    An entry behind the eye is infinitely near. A result of zero or less is a miss.
    """
    seen = jnp.where(entry < 1 / NEAR, entry, leave)
    return jnp.where((entry >= leave) & (leave < 1 / NEAR), seen, 0)


def off_zero(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Move a distance to a surface a micron off it, so that it can divide."""
    return jnp.where(jnp.abs(x) < 1e-6, 1e-6, x)


def to_depth(nearness: Float[Array, "*rays"]) -> Float[Array, "*rays"]:
    """Metres, with `FAR` for a miss."""
    return jnp.where(nearness > 1 / FAR, 1 / nearness, FAR)
