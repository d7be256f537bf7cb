"""Three bounds on a posterior's expected cost, for costs in [0, 1] and a uniform prior.

With m policies, their mean costs c̄ on N environments, and a posterior p:

    L = c̄·p,   KL = Σ pⱼ ln(m pⱼ),   R = (KL + ln(2√N / δ)) / 2N.

With probability at least 1 − δ, kl(L ‖ true cost) ≤ 2R for every p at once. All three bounds follow
from that one event, so choosing p, or the least of the three, after seeing the costs is free.

2√N stands for Σₖ C(N, k) (k/N)ᵏ (1 − k/N)ᴺ⁻ᵏ. Maurer proved that it is no smaller for N ≥ 8, and
adding up the terms shows the same for N = 1 to 7, so every N is allowed.
"""

import math
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.special import xlogy

from jaxrl_suite.errors import InputError

# More than the relative rounding error of either term of the binary KL divergence.
ROUNDING = 8 * sys.float_info.epsilon


class Bounds(NamedTuple):
    """L, KL and R, and the bounds. The first two bounds pass 1 when they say nothing."""

    empirical_cost: float
    kl: float
    complexity: float
    mcallester: float
    quadratic: float
    kl_inverse: float


def kl_inverse(q: float, c: float) -> float:
    """Return the largest b ≤ 1 with q ln(q/b) + (1 − q) ln((1 − q)/(1 − b)) ≤ c, rounded upward."""
    if c == 0:
        return float(q)
    # The result rises with q, so lifting q off zero, to divide by it, errs on the safe side.
    q, c = max(float(q), sys.float_info.min), float(c)
    low, high = q, 1.0
    while low < (b := (low + high) / 2) < high:
        gain = (1 - q) * math.log1p((b - q) / (1 - b))
        loss = q * math.log1p((b - q) / q)
        if gain - loss > c + ROUNDING * (gain + loss):
            high = b
        else:
            low = b
    return high


# Each bound as a function of L and R.
FORMULAS: dict[str, Callable[[float, float], float]] = {
    "mcallester": lambda cost, r: cost + math.sqrt(r),
    "quadratic": lambda cost, r: (math.sqrt(cost + r) + math.sqrt(r)) ** 2,
    "kl_inverse": lambda cost, r: kl_inverse(cost, 2 * r),
}


def check_delta(delta: float) -> None:
    """Refuse a δ that is not a probability strictly between 0 and 1."""
    if not 0 < delta < 1:
        raise InputError(
            f"delta is {delta}, but it is the probability that the bound fails. "
            "Give a number above 0 and below 1, such as 0.01."
        )


def terms_of(
    means: Float[np.ndarray, "m"],
    posterior: Float[np.ndarray, "m"],
    environments: int,
    delta: float,
) -> tuple[float, float, float]:
    """Return L, KL and R for checked input. Rounding takes neither L past 1 nor KL below 0."""
    cost = min(float(means @ posterior), 1.0)
    kl = max(float(xlogy(posterior, posterior.size * posterior).sum()), 0.0)
    confidence = math.log(2 * math.sqrt(environments)) - math.log(delta)
    return cost, kl, (kl + confidence) / (2 * environments)


def bounds_of(
    mean_costs: ArrayLike, posterior: ArrayLike, environments: int, delta: float
) -> Bounds:
    """Return McAllester's L + √R, the quadratic (√(L + R) + √R)², and kl⁻¹(L, 2R)."""
    means, weights = np.asarray(mean_costs, np.float64), np.asarray(posterior, np.float64)
    cost, kl, r = terms_of(means, weights / weights.sum(), environments, delta)
    return Bounds(cost, kl, r, **{name: formula(cost, r) for name, formula in FORMULAS.items()})
