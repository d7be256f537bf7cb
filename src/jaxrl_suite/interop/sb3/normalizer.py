"""The file of `VecNormalize.save`, as our normalisers.

It computes clip((x − mean) / √(var + ε), ±c), and ours clip((x − mean) / (√var + ε), ±5). With
k = c / 5, theirs is k times ours if our √var + ε is k times their √(var + ε). So the variance is
stored to make that true, and the first layer's kernel is multiplied by k.
"""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrl_suite import torch_io
from jaxrl_suite.errors import InputError
from jaxrl_suite.interop.sb3.archive import attributes_of, number_of
from jaxrl_suite.interop.sb3.model import Model
from jaxrl_suite.interop.state_dict import running_moments
from jaxrl_suite.ppo.normalizers import OBSERVATION_CLIP, REWARD_EPSILON, Moments

_LARGEST_CLIP = 1e6
_REMEDY = "Give the file that VecNormalize.save() wrote for this model."


class Statistics(NamedTuple):
    """A `RunningMeanStd`, with ε added to its variance."""

    mean: np.ndarray
    var: np.ndarray
    samples: float


class Normalizer(NamedTuple):
    """A `VecNormalize`. Statistics that it does not apply are None, as are both without a file."""

    obs: Statistics | None = None
    returns: Statistics | None = None
    epsilon: float = 0.0
    clip_obs: float = OBSERVATION_CLIP
    clip_reward: float = math.inf

    @property
    def gain(self) -> float:
        """k, by which their normalised observations are larger than ours."""
        return min(self.clip_obs, _LARGEST_CLIP) / OBSERVATION_CLIP


def read_normalizer(path: Path, model: Model) -> Normalizer:
    """Read the statistics, with images' channels last."""
    state = attributes_of(torch_io.load_pickle(path))
    numbers = [number_of(state.get(key)) for key in ("epsilon", "clip_obs", "clip_reward")]
    epsilon, clip_obs, clip_reward = (-1.0 if x is None else float(x) for x in numbers)
    if not (0 <= epsilon < math.inf and clip_obs > 0 and clip_reward > 0):
        raise InputError(f"{path} holds no VecNormalize. {_REMEDY}")
    epsilon, obs, returns = max(epsilon, 1e-30), None, None
    if state.get("norm_obs") is True:
        obs = _statistics(state, "obs_rms", model.obs.shape, epsilon, path)
        if model.is_transposed:
            obs = obs._replace(mean=np.moveaxis(obs.mean, 0, -1), var=np.moveaxis(obs.var, 0, -1))
    if state.get("norm_reward") is True:
        returns = _statistics(state, "ret_rms", (), epsilon, path)
    return Normalizer(obs, returns, epsilon, clip_obs, clip_reward)


def _statistics(
    state: dict[str, Any], key: str, shape: tuple[int, ...], epsilon: float, path: Path
) -> Statistics:
    mean, var, count = running_moments(state.get(key), key, str(path))
    if mean.shape != shape:
        raise InputError(
            f"{path} has {key} of the shape {list(mean.shape)}, but the model needs {list(shape)}. "
            f"{_REMEDY}"
        )
    return Statistics(mean, var + epsilon, float(count))


def may_be_uint8(normalizer: Normalizer, model: Model) -> bool:
    """Whether the model's space may hide uint8 images: `VecNormalize` declares them as floats."""
    return normalizer.obs is not None and len(model.obs.shape) == 3


def observation_keys(normalizer: Normalizer, model: Model) -> dict[str, Any]:
    """Return the keys under which `observation_moments` are exact."""
    if normalizer.obs is None:
        return {"normalize_observations": False}
    unit = 1 / 255 if model.obs.is_uint8 or may_be_uint8(normalizer, model) else 1
    epsilon = normalizer.gain * unit * math.sqrt(normalizer.epsilon)
    return {"normalize_observations": True, "observation_epsilon": epsilon}


def training_keys(normalizer: Normalizer) -> dict[str, Any]:
    """Return the keys for training on. A variance that stands for another clip must not learn."""
    keys: dict[str, Any] = {}
    if normalizer.obs is not None:
        keys["freeze_observation_normalization"] = normalizer.gain != 1
    if normalizer.returns is not None:
        clip = normalizer.clip_reward
        keys |= {"normalize_rewards": True, "reward_clip": clip if clip < math.inf else None}
    return keys


def observation_moments(
    normalizer: Normalizer, shape: tuple[int, ...], unit: float, epsilon: float
) -> Moments | None:
    """Return moments for observations that we have first multiplied by `unit`."""
    if (statistics := normalizer.obs) is None:
        return None
    deviation = normalizer.gain * unit * np.sqrt(statistics.var) - epsilon
    mean, var = (unit * statistics.mean).reshape(shape), np.square(deviation).reshape(shape)
    return _moments(mean, var, statistics.samples)


def return_moments(normalizer: Normalizer) -> Moments:
    """Return moments that scale rewards as theirs do, if their variance is above our ε."""
    if (statistics := normalizer.returns) is None:
        return _moments(0, 1, 1e-4)
    return _moments(
        statistics.mean, np.maximum(statistics.var - REWARD_EPSILON, 0), statistics.samples
    )


def _moments(*fields: Any) -> Moments:
    arrays: list[Any] = [np.asarray(field, np.float32) for field in fields]
    return Moments(*arrays, *map(np.zeros_like, arrays))
