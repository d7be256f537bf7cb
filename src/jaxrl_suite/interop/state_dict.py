"""Another program's saved tensors and running moments, checked as they are taken."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrl_suite import torch_io
from jaxrl_suite.errors import InputError

MOMENTS = ("mean", "var", "count")


@dataclasses.dataclass
class Tensors:
    """Hands out finite float32 arrays, and knows which keys are left.

    Attributes:
        source: The file, for messages.
        demand: What decides the shapes, and its verb, such as "its flags need".
        remedy: What to do about a tensor that is missing or does not fit.
    """

    state: dict[str, Any]
    source: str
    demand: str
    remedy: str
    taken: set[str] = dataclasses.field(default_factory=set)

    @property
    def left(self) -> list[str]:
        """The keys that nobody has asked for."""
        return [key for key in self.state if key not in self.taken]

    def find(self, key: str, least_axes: int = 2) -> np.ndarray:
        """Return a tensor whose shape is not known beforehand."""
        array = self.state.get(key)
        is_tensor = isinstance(array, np.ndarray) and array.dtype.kind not in "SUc"
        if array is None or not (is_tensor and array.size and array.ndim >= least_axes):
            raise InputError(f"{self.source} has no tensor {key}. {self.remedy}")
        with np.errstate(over="ignore"):
            array = array.astype(np.float32)
        if not np.isfinite(array).all():
            raise InputError(
                f"{self.source} holds NaN or infinity in {key}. Use an earlier checkpoint."
            )
        self.taken.add(key)
        return array

    def take(self, key: str, *shape: int | None) -> np.ndarray:
        """Return a tensor of this shape, in which None allows any size."""
        array = self.find(key, 0)
        wanted = [size or actual for size, actual in zip(shape, array.shape, strict=False)]
        if array.ndim != len(shape) or list(array.shape) != wanted:
            need = ", ".join(str(size or "any") for size in shape)
            raise InputError(
                f"In {self.source}, {key} has the shape {list(array.shape)}, but {self.demand} "
                f"[{need}]. {self.remedy}"
            )
        return array


def running_moments(saved: Any, what: str, source: str) -> list[np.ndarray]:
    """Return the mean, variance and count in a `RunningMeanStd`, or in a tuple of them."""
    saved = saved.state if isinstance(saved, torch_io.StandIn) else saved
    try:
        listed = [saved[name] for name in MOMENTS] if isinstance(saved, Mapping) else saved
        mean, var, count = fields = [np.asarray(field, np.float64) for field in listed]
        is_finite = all((np.abs(field) < np.finfo(np.float32).max).all() for field in fields)
        is_sound = is_finite and mean.shape == var.shape and count.ndim == 0
    except (KeyError, TypeError, ValueError):
        is_sound = False
    if not (is_sound and (var >= 0).all() and count > 0):
        raise InputError(
            f"In {source}, {what} does not hold a finite mean, variance and count. Use an earlier "
            "checkpoint."
        )
    return fields
