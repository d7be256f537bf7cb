"""The quadrotor's 25 motion primitives: S-shaped paths to a 5 × 5 grid ahead."""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

ADVANCE = 1.25
"""Metres along the corridor from a primitive's first point to its last."""
POINTS = 4000
GRAVITY = 9.8


class Primitives(NamedTuple):
    """Primitive 5i + j goes i - 2 half metres to the right and j - 2 half metres up."""

    offsets: Float[np.ndarray, "25 samples+1 3"]
    accelerations: Float[np.ndarray, "25 samples-1 3"]

    @property
    def body_axes(self) -> Float[np.ndarray, "25 samples 3"]:
        """The unit direction of thrust at each sample that is flown. The last is vertical."""
        thrust = np.pad(self.accelerations, ((0, 0), (0, 1), (0, 0))) + np.array([0, 0, GRAVITY])
        return thrust / np.linalg.norm(thrust, axis=-1, keepdims=True)


@functools.cache
def primitives(samples: int) -> Primitives:
    """Cut each path, which lasts one second, into `samples` pieces of about equal length."""
    built = [_primitive((i - 2) / 2, (j - 2) / 2, samples) for i in range(5) for j in range(5)]
    return Primitives(*(np.stack(part) for part in zip(*built, strict=True)))


def _primitive(right: float, up: float, samples: int) -> tuple[np.ndarray, np.ndarray]:
    time = np.arange(1, POINTS + 1) / POINTS
    swerve = 1 / (1 + np.exp(-6.5 * (time - 0.5)))
    path = np.stack([right * swerve, ADVANCE * time, up * swerve], axis=1)
    lengths = np.linalg.norm(np.diff(path, axis=0), axis=1)
    speed, dt = lengths.sum(), 1 / samples

    kept = [0]
    while len(kept) < samples:
        since = np.cumsum(lengths[kept[-1] + 1 :])
        kept.append(kept[-1] + 1 + int(np.searchsorted(since, dt * speed)))
    offsets = path[[*kept, -1]]

    level = np.diff(offsets[:, :2], axis=0)
    angles = np.arccos(level / np.linalg.norm(level, axis=1, keepdims=True))
    accelerations = -speed * np.sin(angles[:-1]) * np.diff(angles, axis=0) / dt
    return offsets, np.pad(accelerations, ((0, 0), (0, 1)))
