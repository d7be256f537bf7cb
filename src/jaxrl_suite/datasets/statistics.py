"""The spread of a dataset's parameters, and what a diffusion model derives from it."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxrl_suite.datasets.measure import ROW
from jaxrl_suite.datasets.scan import Scan
from jaxrl_suite.errors import InputError

TARGET_STD = 0.538
DIFFUSION_STEPS = 1000


class Moments(NamedTuple):
    """Of all the numbers in the drawn checkpoints."""

    mean: float
    mean_square: float
    std: float


def draw_checkpoints(
    counts: Int[np.ndarray, " runs"], samples: int, seed: int
) -> tuple[Int[np.ndarray, " samples"], Int[np.ndarray, " samples"]]:
    """Draw all the runs and then a checkpoint of each, with replacement, as torch would."""
    # Torch seeds this Mersenne Twister with the low 32 bits, and takes a word modulo the range.
    words = np.random.RandomState(seed % 2**32).randint(0, 2**32, (2, samples), np.uint32)
    runs = words[0].astype(np.int64) % len(counts)
    return runs, words[1] % counts[runs]


def sample_moments(scan: Scan, ids: list[str], samples: int, seed: int) -> Moments:
    """Estimate the moments of some runs from the sums that the scan kept."""
    counts = np.array([scan.facts[run].checkpoints for run in ids])
    runs, indices = draw_checkpoints(counts, samples, seed)
    present, amounts = np.unique(runs, return_counts=True)
    groups = np.split(indices[np.argsort(runs)], np.cumsum(amounts)[:-1])
    parts = (scan.rows(ids[run]).take(group) for run, group in zip(present, groups, strict=True))
    drawn = np.frombuffer(b"".join(part.tobytes() for part in parts), ROW)

    count = samples * scan.facts[ids[0]].size
    total, squares = math.fsum(drawn["sum"].tolist()), math.fsum(drawn["squares"].tolist())
    low, high = drawn["low"].min(), drawn["high"].max()
    spread = squares - total * total / count
    if low == high or spread <= 0:  # Rounding can leave equal numbers a tiny spread.
        raise InputError(
            f"The standard deviation σ is 0: every sampled parameter of the train runs is {low:g}, "
            f"so no coefficient can scale them to {TARGET_STD}. Check what wrote the dataset, or "
            "sample more runs and checkpoints."
        )
    return Moments(total / count, squares / count, math.sqrt(spread / (count - 1)))


def last_alpha_bar() -> float:
    """Return the share of the signal's variance that the linear noise schedule leaves."""
    return float(np.prod(1 - np.linspace(1e-4, 0.02, DIFFUSION_STEPS)))


def prior_kl_bpd(mean_square: float) -> float:
    """Return the KL from fully noised data to N(0, I), in bits a dimension."""
    left = last_alpha_bar()
    return (-left - math.log1p(-left) + left * mean_square) / (2 * math.log(2))
