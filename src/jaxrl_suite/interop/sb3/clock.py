"""Whether a model's last input is a clock, and which way it counts."""

import math
from typing import Any

import numpy as np

from jaxrl_suite.interop.sb3.archive import Archive, number_of
from jaxrl_suite.interop.sb3.model import Model

_LONGER = 2
"""An episode under way is taken to be at most this many times as long as any recent one."""


def directions(model: Model, time_limit: int | None) -> list[str]:
    """List the values of `simulator.clock` that the model's file allows.

    `remaining` comes first, since that is `TimeFeatureWrapper`, the only clock that
    Stable-Baselines3 has. A direction is ruled out if it makes a saved observation older than
    that observation can be.
    """
    if model.obs.kind != "Box" or (model.obs.low[-1], model.obs.high[-1]) != (0, 1):
        return []
    readings, oldest = _readings(model, time_limit or math.inf)
    ages = {"remaining": 1 - readings, "elapsed": readings}
    return [name for name, age in ages.items() if np.all(age <= oldest + 1e-6)]


def _readings(model: Model, time_limit: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the clock in some saved observations, and the most of the limit that each has used."""
    archive = model.archive
    # Under VecNormalize, PPO keeps the raw observations only of its very first reset.
    is_first = archive.has("_last_original_obs")
    obs = archive.get_if_readable("_last_original_obs" if is_first else "_last_obs")
    if not (_is_array(obs) and obs.shape[1:] == model.obs.shape):
        return np.zeros(0), np.zeros(0)
    oldest = np.full(len(obs), 0 if is_first else _longest(archive) / time_limit or 1.0)
    starts = archive.get_if_readable("_last_episode_starts")
    if _is_array(starts) and starts.shape == oldest.shape:
        oldest[starts != 0] = 0
    return obs[:, -1], oldest


def _longest(archive: Archive) -> float:
    """Bound the steps of the episodes that were under way. 0 is no bound."""
    episodes = archive.get_if_readable("ep_info_buffer")
    infos = [x for x in episodes if isinstance(x, dict)] if isinstance(episodes, list) else []
    longest = _LONGER * max((number_of(info.get("l")) or 0 for info in infos), default=0)
    return longest or number_of(archive.get("num_timesteps")) or 0


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
