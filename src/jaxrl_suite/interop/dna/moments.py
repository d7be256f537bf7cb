"""The original's running moments, which are float64 and keep an image's channels first."""

from typing import Any

import numpy as np

from jaxrl_suite import torch_io
from jaxrl_suite.errors import InputError
from jaxrl_suite.interop.dna.tensors import REMEDY
from jaxrl_suite.interop.state_dict import MOMENTS, running_moments
from jaxrl_suite.ppo.normalizers import Moments


def channels_last(array: np.ndarray) -> np.ndarray:
    """Give an image our order of axes. Anything else stays as it is."""
    return np.moveaxis(array, 0, -1) if array.ndim == 3 else array


def _channels_first(array: np.ndarray) -> np.ndarray:
    return np.moveaxis(np.atleast_3d(array), -1, 0) if array.ndim > 1 else array


def read_moments(saved: Any, shape: tuple[int, ...], what: str, source: str) -> Moments:
    """Read the moments of values that have our `shape`."""
    if saved is None:
        raise InputError(f"{source} has no {what}, which its flags call for. {REMEDY}")
    mean, var, count = running_moments(saved, what, source)
    if mean.shape != (wanted := _channels_first(np.empty(shape)).shape):
        raise InputError(
            f"{source} holds {what} with the shape {list(mean.shape)}, but its spaces need "
            f"{list(wanted)}. {REMEDY}"
        )
    exact = [*(channels_last(x).reshape(shape) for x in (mean, var)), count]
    rounded: list[Any] = [x.astype(np.float32) for x in exact]
    errors: list[Any] = [np.asarray(r - x, np.float32) for r, x in zip(rounded, exact, strict=True)]
    return Moments(*rounded, *errors)


def as_tuple(moments: Moments) -> tuple[Any, Any, float]:
    """Write the mean, variance and count as the original's wrappers save them."""
    mean, var, count = (
        _channels_first(np.asarray(total, np.float64) - np.asarray(error))
        for total, error in zip(moments[:3], moments[3:], strict=True)
    )
    return torch_io.AsNumPy(mean), torch_io.AsNumPy(np.maximum(var, 0)), float(count)


def as_object(moments: Moments) -> torch_io.StandIn:
    """Write moments so that the original unpickles them as its own class."""
    state = dict(zip(MOMENTS, as_tuple(moments), strict=True))
    return torch_io.StandIn("rl.utils.RunningMeanStd", state=state)
