"""What the steps between time stamps say about order and gaps."""

import numpy as np

REGULAR_LIMIT = 1.5  # In median steps: one dropped sample is a gap.
IRREGULAR_LIMIT = 10.0
MIN_STEPS = 8  # An episode with fewer is judged by the rate of its file.


def median(steps: np.ndarray) -> float:
    """Return the lower median, which is a step that really occurs."""
    return float(np.quantile(steps, 0.5, method="lower"))


def is_regular(steps: np.ndarray) -> bool:
    """Whether most steps are within a quarter of the median."""
    return bool(np.mean(np.abs(steps / median(steps) - 1) <= 0.25) > 0.6)


def gap_limits(steps: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """Infer, for each positive step, the length past which it is a gap."""
    if not len(steps):
        return steps
    limit = median(steps) * (REGULAR_LIMIT if is_regular(steps) else IRREGULAR_LIMIT)
    # An episode that keeps to a rate of its own is judged by that rate.
    _, starts, group, counts = np.unique(
        episode, return_index=True, return_inverse=True, return_counts=True
    )
    own = steps[np.lexsort((steps, episode))][starts + (counts - 1) // 2]
    close = np.bincount(group, np.abs(steps / own[group] - 1) <= 0.1)
    is_steady = (counts >= MIN_STEPS) & (close >= 0.8 * counts)
    return np.where(is_steady, REGULAR_LIMIT * own, limit)[group]


def is_newest_first(steps: np.ndarray) -> bool:
    """Whether time runs backwards, but for a few resets."""
    return bool(np.sum(steps < 0) > 3 * np.sum(steps > 0))


def is_slip(ticks: np.ndarray) -> np.ndarray:
    """Mark the steps that go back a little, as after a late row, and not towards the start."""
    steps = np.diff(ticks)
    if not (steps > 0).any():
        return np.zeros(len(steps), bool)
    most = np.minimum(IRREGULAR_LIMIT * median(steps[steps > 0]), (ticks[:-1] - ticks.min()) / 2)
    return (steps < 0) & (-steps < most)


def is_common(faults: np.ndarray, among: np.ndarray) -> bool:
    """Whether faults are too many to be accidents."""
    return bool(faults.sum() > max(2, 0.2 * among.sum()))
