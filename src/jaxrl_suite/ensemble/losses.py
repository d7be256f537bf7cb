"""How well Gaussians predict observed changes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxrl_suite.ensemble.network import Gaussians, Params

BOUND_PENALTY = 0.01
_Z_95 = 1.959964


class RowErrors(NamedTuple):
    """Each row's errors. `nll` and `mse` are means over the members.

    Attributes:
        error: Of the members' mean.
        covered: Whether the 95% interval of their combined Gaussian holds the truth.
    """

    nll: Float[Array, " rows"]
    mse: Float[Array, " rows"]
    error: Float[Array, "rows n"]
    covered: Bool[Array, "rows n"]


def nll(
    change: Float[Array, "... rows n"], predicted: Gaussians, counted: ArrayLike = True
) -> Float[Array, "... rows"]:
    """Σ ℓ + (y − μ)² e^−ℓ over the `counted` columns: twice the usual NLL, less n·ln 2π."""
    means, log_variances = predicted
    change = jax.lax.broadcast_to_rank(change, means.ndim)
    residuals = jnp.where(counted, change - means, 0) * jnp.exp(-log_variances / 2)
    return (jnp.where(counted, log_variances, 0) + residuals**2).sum(-1)


def bound_penalty(params: Params) -> Float[Array, ""]:
    """Return what each member's loss adds to pull the log-variance's bounds together."""
    return BOUND_PENALTY * (params["max_logvar"] - params["min_logvar"]).sum()


def row_errors(
    change: Float[Array, "rows n"], predicted: Gaussians, counted: ArrayLike = True
) -> RowErrors:
    """Compare predictions with what happened."""
    mean, variance = predicted.combined()
    return RowErrors(
        nll(change, predicted, counted).mean(0),
        ((predicted.means - change[None]) ** 2).mean((0, 2)),
        mean - change,
        jnp.abs(mean - change) <= _Z_95 * jnp.sqrt(variance),
    )


def summarize(
    errors: RowErrors,
    delta: Float[Array, " rows"],
    dt: float,
    counted: Bool[Array, " n"],
    weights: ArrayLike = 1.0,
) -> dict[str, Float[Array, ""]]:
    """Average over all the rows, and over the short ones: those that last at most 3 `dt`."""
    weights, is_short = jnp.broadcast_to(weights, delta.shape), delta <= 3 * dt

    def mean(values: Array, where: Array | None = None) -> Array:
        return (weights * values).sum(where=where) / weights.sum(where=where)

    return {
        "nll": mean(errors.nll),
        "mse": mean(errors.mse),
        "nll_short": mean(errors.nll, is_short),
        "mse_short": mean(errors.mse, is_short),
        "coverage": mean(jnp.mean(errors.covered, 1, where=counted[None])),
    }
