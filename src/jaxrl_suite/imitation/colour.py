"""Changing an image's lightness and hue in CIELab, on linear RGB: there is no gamma step."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

_TO_XYZ = np.array(
    [
        [0.412453, 0.357580, 0.180423],
        [0.212671, 0.715160, 0.072169],
        [0.019334, 0.119193, 0.950227],
    ]
) / np.array([[0.950489], [1.0], [1.08884]])
"""From sRGB's primaries to XYZ, relative to the white point."""

_TO_RGB = np.linalg.inv(_TO_XYZ)
_KNEE = 6 / 29
_LUMA = (0.299, 0.587, 0.114)


def lab_jitter(
    rgb: Float[Array, "*pixels 3"], angle: ArrayLike, lightness: ArrayLike
) -> Float[Array, "*pixels 3"]:
    """Scale L by `lightness`, and turn (a, b) anticlockwise by `angle`. Values are in [0, 1]."""
    x, y, z = map(_compress, _mix(_TO_XYZ, jnp.unstack(rgb, axis=-1)))
    light, a, b = 116 * y - 16, 500 * (x - y), 200 * (y - z)
    y = (jnp.clip(light * lightness, 0, 100) + 16) / 116
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    x, z = y + (cos * a - sin * b) / 500, y - (sin * a + cos * b) / 200
    return jnp.clip(jnp.stack(_mix(_TO_RGB, [_expand(f) for f in (x, y, z)]), -1), 0, 1)


def grey(rgb: Float[Array, "*pixels 3"]) -> Float[Array, "*pixels 3"]:
    """Give each channel the pixel's luma."""
    return jnp.stack(_mix(np.array([_LUMA] * 3), jnp.unstack(rgb, axis=-1)), -1)


def _mix(matrix: np.ndarray, planes: tuple[Array, ...] | list[Array]) -> list[Array]:
    """A product written out, which fuses with what is around it and never rounds to TF32."""
    return [a * planes[0] + b * planes[1] + c * planes[2] for a, b, c in matrix.tolist()]


def _compress(t: Array) -> Array:
    above = jnp.maximum(t, _KNEE**3)
    root = jnp.exp(jnp.log(above) / 3)  # XLA's CPU does not vectorise cbrt.
    return jnp.where(t > _KNEE**3, root, t / (3 * _KNEE**2) + 4 / 29)


def _expand(f: Array) -> Array:
    return jnp.where(f > _KNEE, f**3, 3 * _KNEE**2 * (f - 4 / 29))
