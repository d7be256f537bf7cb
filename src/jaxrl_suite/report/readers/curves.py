"""From what a log holds to a curve and a score."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from jaxrl_suite.errors import InputError, nearest
from jaxrl_suite.report.results import Curve

EPISODE_WINDOW = 100
EMPTY = Curve(np.zeros(0), np.zeros(0), np.zeros(0))


def running_mean(values: Float[np.ndarray, " episodes"]) -> Float[np.ndarray, " episodes"]:
    """Average each episode with those before it, up to the window's length in all."""
    if not len(values):
        return values
    sums = np.convolve(values, np.ones(EPISODE_WINDOW))[: len(values)]
    return sums / np.minimum(np.arange(1, len(values) + 1), EPISODE_WINDOW)


def take(curve: Curve, rows: np.ndarray | slice) -> Curve:
    """Keep some rows of a curve."""
    seconds = None if curve.seconds is None else curve.seconds[rows]
    return Curve(curve.steps[rows], seconds, curve.values[rows])


def newest(curve: Curve) -> float | None:
    """Return a curve's last value that is not a gap; None if there is none, or it is infinite."""
    logged = curve.values[~np.isnan(curve.values)]
    return float(logged[-1]) if len(logged) and np.isfinite(logged[-1]) else None


def no_column(source: object, column: str, known: Iterable[str]) -> InputError:
    """Word the lack of the column that a user asked for."""
    names = [name for name in known if name]
    listed = f" It has {', '.join(names[:12])}{', ...' if len(names) > 12 else '.'}"
    return InputError(f"{source} has no column {column!r}.{nearest(column, names) or listed}")
