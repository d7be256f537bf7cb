"""MAGICAL's preprocessors: how its two cameras' frames are shrunk and stacked."""

from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
from jaxtyping import Int, Shaped, UInt8

if TYPE_CHECKING:
    from jax import Array

Preprocessor = Literal["LoRes4E", "LoRes4A", "LoRes3EA", "LoResStack", "LoResCHW4E"]
PREPROCESSORS: tuple[str, ...] = get_args(Preprocessor)

CAMERAS: dict[str, dict[str, int]] = {
    "LoRes4E": {"ego": 4},
    "LoRes4A": {"allo": 4},
    "LoRes3EA": {"allo": 1, "ego": 3},
    "LoResStack": {"allo": 4, "ego": 4},
    "LoResCHW4E": {"ego": 4},
}
"""How many of each camera's latest frames make an observation, in their order there."""


def shrink(frame: UInt8[np.ndarray, "384 384 3"]) -> UInt8[np.ndarray, "96 96 3"]:
    """Take the means of 4 × 4 blocks, rounded half to even, as OpenCV's area filter does."""
    rows = frame.reshape(96, 4, -1).sum(1, dtype=np.uint16).reshape(96, 96, 4, 3)
    sums = rows[:, :, 0] + rows[:, :, 1] + rows[:, :, 2] + rows[:, :, 3]
    return ((sums + 7 + (sums >> 4 & 1)) >> 4).astype(np.uint8)


def stacks_of(preprocessor: str, observations: int) -> Int[np.ndarray, "observations stacked"]:
    """Number each observation's frames, oldest first, where one camera's follow the other's."""
    times = np.arange(observations, dtype=np.int32)[:, None]
    return np.hstack(
        [
            place * observations + np.maximum(times + np.arange(1 - count, 1, dtype=np.int32), 0)
            for place, count in enumerate(CAMERAS[preprocessor].values())
        ]
    )


def from_layout(obs: Any, preprocessor: str) -> "Shaped[Array, '*batch height width channels']":
    """Turn observations, as MAGICAL's environments give them, into what the stacks give."""
    import jax.numpy as jnp

    if preprocessor == "LoResStack":
        return jnp.concatenate([obs["allo"], obs["ego"]], axis=-1)
    return jnp.moveaxis(obs, -3, -1) if preprocessor == "LoResCHW4E" else jnp.asarray(obs)
