"""Random changes to training images. One draw serves all the stacked frames of a sample."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float, PRNGKeyArray, UInt8

from jaxrl_suite.errors import InputError
from jaxrl_suite.imitation import colour

Image = Float[Array, "height width channels"]
Operation = Callable[[PRNGKeyArray, Image], Image]

_JITTERS = {
    "colour_jitter": (1.01, 0.15),
    "colour_jitter_mid": (1.01, 0.6),
    "colour_jitter_ex": (1.05, math.pi),
}
"""The largest factor on lightness, and the largest turn of hue in radians."""

_DEGREES = {"rotate": 5.0, "rotate_mid": 20.0, "rotate_ex": 35.0}
_SHARES = {"translate": 0.05, "translate_ex": 0.3}
_CROPS = {"crop": ((0.8, 1.0), (0.9, 1.1)), "crop_ex": ((0.5, 1.0), (0.75, 1.333))}
"""The ranges of a crop's share of the area, and of its aspect."""

_ERASED = ((0.02, 0.33), (0.3, 3.3))
_NOISE = 0.01
_NAMES = (*_JITTERS, *_DEGREES, *_SHARES, "flip_lr", "flip_ud", *_CROPS, "rot90", "erase")

MODES: dict[str, tuple[str, ...]] = {
    "all": ("colour_jitter", "translate", "rotate", "noise"),
    "col": ("colour_jitter",),
    "trans": ("translate",),
    "rot": ("rotate",),
    "transrot": ("translate", "rotate"),
    "trn": ("translate", "rotate", "noise"),
    "cn": ("colour_jitter", "noise"),
    "TRmJmC": ("translate", "rotate_mid", "colour_jitter_mid", "crop"),
    "TRmJmC-noTRm": ("colour_jitter_mid", "crop"),
    "TRmJmC-noJm": ("translate", "rotate_mid", "crop"),
    "TRmJmC-noC": ("translate", "rotate_mid", "colour_jitter_mid"),
    **{name: (name,) for name in (*_NAMES, "noise", "grey") if name != "colour_jitter_mid"},
}
"""The operations of each `aug_mode`."""


def check_mode(mode: str, obs: jax.ShapeDtypeStruct) -> None:
    """Refuse a mode that cannot change such observations."""
    names, shape = set(MODES[mode]), obs.shape
    if obs.dtype != jnp.uint8 or len(shape) != 3:
        needs = "uint8 images of [height, width, channels]"
    elif shape[-1] % 3 and names & {*_JITTERS, "grey"}:
        needs = "RGB frames"
    elif shape[0] != shape[1] and "rot90" in names:
        needs = "square images"
    else:
        return
    raise InputError(
        f"aug_mode={mode} needs {needs}, and the observations are {obs.dtype}{list(shape)}. "
        "Choose another, or aug_mode=none."
    )


def augment(
    mode: str, key: PRNGKeyArray, images: UInt8[Array, "batch height width channels"]
) -> UInt8[Array, "batch height width channels"]:
    """Apply a mode's operations to each image, in [0, 1], and round the result."""
    operations = _operations(MODES[mode])

    def change(key: PRNGKeyArray, image: Image) -> Image:
        for operation, own in zip(operations, jax.random.split(key, len(operations)), strict=True):
            image = operation(own, image)
        return image

    changed = jax.vmap(change)(jax.random.split(key, len(images)), images / 255)
    return jnp.round(jnp.clip(changed, 0, 1) * 255).astype(jnp.uint8)


def _operations(names: tuple[str, ...]) -> list[Operation]:
    """Put operations in their fixed order. A rotation and a translation make one warp."""
    degrees, share = (sum(table.get(name, 0) for name in names) for table in (_DEGREES, _SHARES))
    ordered: dict[str, Operation] = {
        **{name: functools.partial(_jitter, *limits) for name, limits in _JITTERS.items()},
        "warp": functools.partial(_warp, degrees, share),
        "flip_lr": _half_the_time(lambda _, image: image[:, ::-1]),
        "flip_ud": _half_the_time(lambda _, image: image[::-1]),
        **{name: functools.partial(_crop, *limits) for name, limits in _CROPS.items()},
        "rot90": _quarter_turns,
        "erase": _half_the_time(_erase),
        "noise": lambda key, x: jnp.clip(x + _NOISE * jax.random.normal(key, x.shape), 0, 1),
        "grey": _half_the_time(lambda _, image: _by_frame(colour.grey, image)),
    }
    chosen = (*names, "warp") if degrees or share else names
    return [operation for name, operation in ordered.items() if name in chosen]


def _half_the_time(operation: Operation) -> Operation:
    def sometimes(key: PRNGKeyArray, image: Image) -> Image:
        coin, key = jax.random.split(key)
        return jnp.where(jax.random.bernoulli(coin), operation(key, image), image)

    return sometimes


def _by_frame(change: Callable[[Array], Array], image: Image) -> Image:
    return change(image.reshape(-1, 3)).reshape(image.shape)


def _jitter(factor: float, radians: float, key: PRNGKeyArray, image: Image) -> Image:
    turn, light = jax.random.uniform(key, (2,))
    angle, lightness = radians * (2 * turn - 1), 1 / factor + (factor - 1 / factor) * light
    return _by_frame(lambda rgb: colour.lab_jitter(rgb, angle, lightness), image)


def _warp(degrees: float, share: float, key: PRNGKeyArray, image: Image) -> Image:
    turn, down, right = jax.random.uniform(key, (3,), minval=-1)
    (height, width), angle = image.shape[:2], math.radians(degrees) * turn
    middle_y, middle_x = (height - 1) / 2, (width - 1) / 2
    y, x = jnp.indices((height, width), jnp.float32)
    y, x = y - middle_y - share * height * down, x - middle_x - share * width * right
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return _resample(image, middle_y + cos * y + sin * x, middle_x + cos * x - sin * y)


def _crop(
    areas: tuple[float, float], aspects: tuple[float, float], key: PRNGKeyArray, image: Image
) -> Image:
    top, left, tall, wide = _rectangle(areas, aspects, key)
    height, width = image.shape[:2]
    y, x = jnp.indices((height, width), jnp.float32) + 0.5
    return _resample(image, top * height + tall * y - 0.5, left * width + wide * x - 0.5)


def _erase(key: PRNGKeyArray, image: Image) -> Image:
    top, left, tall, wide = _rectangle(*_ERASED, key)
    y, x = ((jnp.arange(size) + 0.5) / size for size in image.shape[:2])
    rows, columns = (top <= y) & (y < top + tall), (left <= x) & (x < left + wide)
    return jnp.where((rows[:, None] & columns[None])[..., None], 0.5, image)


def _quarter_turns(key: PRNGKeyArray, image: Image) -> Image:
    quarter, half = jax.random.bernoulli(key, shape=(2,))
    image = jnp.where(quarter, jnp.rot90(image), image)
    return jnp.where(half, image[::-1, ::-1], image)


def _rectangle(
    areas: tuple[float, float], aspects: tuple[float, float], key: PRNGKeyArray
) -> tuple[Array, Array, Array, Array]:
    """Draw a top, left, height and width, as shares of the image's. The aspect is log-uniform."""
    size, shape, down, right = jax.random.uniform(key, (4,))
    area = areas[0] + (areas[1] - areas[0]) * size
    aspect = jnp.clip(aspects[0] * (aspects[1] / aspects[0]) ** shape, area, 1 / area)
    tall, wide = jnp.sqrt(area / aspect), jnp.sqrt(area * aspect)
    return (1 - tall) * down, (1 - wide) * right, tall, wide


def _resample(
    image: Image, y: Float[Array, "height width"], x: Float[Array, "height width"]
) -> Image:
    """Read between pixels, bilinearly. Edge pixels repeat."""
    return jax.vmap(lambda plane: map_coordinates(plane, [y, x], 1, "nearest"), -1, -1)(image)
