"""From episodes to the table that compares the policies."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Shaped
from scipy.special import stdtrit

from jaxrl_suite.envs.control import EPISODE_TICKS
from jaxrl_suite.planning.episodes import CONTINUOUS, RANDOM, Episode


class Totals(NamedTuple):
    """Each episode's sum of rewards, its simulator steps, and how often it was observed."""

    returns: Float[np.ndarray, " episodes"]
    steps: Shaped[np.ndarray, " episodes"]
    observations: Shaped[np.ndarray, " episodes"]

    @classmethod
    def of(cls, episodes: Episode) -> Self:
        """Add up episodes of a control task, which lie along the first axis."""
        returns = np.asarray(episodes.rewards, np.float64).sum(1)
        steps = np.full(len(returns), EPISODE_TICKS)
        return cls(returns, steps, np.asarray(episodes.observed).sum(1))


def score_policies(played: Mapping[str, Totals], cost: float) -> dict[str, dict[str, Any]]:
    """Summarise each policy's episodes.

    `reward` is the `return` for each of the simulator's steps, and `utility` is that less `cost`
    for each observation, spread over the steps. If random and continuous planning were both played,
    these two are also given `normalized_`: 0 at the first's mean and 100 at the second's.
    """
    each: dict[str, dict[str, np.ndarray]] = {}
    for policy, (returns, steps, observations) in played.items():
        each[policy] = {
            "return": returns,
            "reward": returns / steps,
            "observations": observations,
            "utility": returns / steps - cost * observations / steps,
        }
    scores = {policy: _summarize(values) for policy, values in each.items()}
    for name in ("reward", "utility") if {RANDOM, CONTINUOUS} <= set(played) else ():
        low, span = scores[RANDOM][name], scores[CONTINUOUS][name] - scores[RANDOM][name]
        for policy, values in each.items():
            # Where planning does no better than chance, the scale would be upside down.
            normalized = 100 * (values[name] - low) / (span if span > 0 else math.nan)
            scores[policy] |= _summarize({f"normalized_{name}": normalized})
    for policy, values in each.items():
        scores[policy]["by_episode"] = {name: x.tolist() for name, x in values.items()}
    return scores


def _summarize(values: Mapping[str, Float[np.ndarray, " episodes"]]) -> dict[str, Any]:
    """Give each a mean and, as `NAME_interval`, the mean's 95% interval by Student's t."""
    summary: dict[str, Any] = {}
    for name, x in values.items():
        mean, count = float(x.mean()), len(x)
        half = stdtrit(count - 1, 0.975) * x.std(ddof=1) / count**0.5 if count > 1 else math.nan
        summary |= {name: mean, f"{name}_interval": [mean - float(half), mean + float(half)]}
    return summary
