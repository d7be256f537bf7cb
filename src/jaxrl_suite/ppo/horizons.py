"""The horizons of truncated value functions, and values between and across them."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxrl_suite.errors import InputError

Horizons = Int[np.ndarray, " heads"]

_MAX_REDISCOUNT = 10


def spread(heads: int, longest: int, spacing: str) -> tuple[Horizons, Float[np.ndarray, " heads"]]:
    """Return distinct horizons from 0 to `longest`, and each one's weight in the loss.

    Rounding merges the short horizons of a geometric series, so it is lengthened until `heads`
    are left. A horizon then weighs as much as the terms that it stands for.
    """
    if heads > longest + 1:
        raise InputError(
            f"tvf.value_heads={heads} needs distinct horizons, and 0 to {longest} has only "
            f"{longest + 1}. Lower tvf.value_heads, or raise tvf.max_horizon."
        )
    if spacing == "linear":
        return np.linspace(0, longest, heads).round().astype(int), np.ones(heads, np.float32)
    terms, tried = heads, set()
    while terms not in tried:
        tried.add(terms)
        series = ((longest + 1) ** (np.arange(terms) / (terms - 1))).round().astype(int) - 1
        horizons, counts = np.unique(series, return_counts=True)
        if len(horizons) == heads:
            return horizons, counts.astype(np.float32)
        terms += math.isqrt(heads) if len(horizons) < heads else -1
    raise InputError(
        f"No geometric series up to {longest} has exactly {heads} distinct horizons. Change "
        "tvf.value_heads by one, or set tvf.head_spacing=linear."
    )


def bracket(
    horizons: Horizons, wanted: Float[ArrayLike, "*shape"], *, log: bool
) -> tuple[Int[Array, "*shape"], Float[Array, "*shape"]]:
    """Return the head at or below each wanted horizon, and the share of the head after it.

    Shares are linear in h, or with `log` in log(10 + h). Horizons are clamped to the heads' range.
    """
    known = jnp.asarray(horizons, jnp.float32)
    clamped = jnp.clip(jnp.asarray(wanted, jnp.float32), 0, known[-1])
    lower = jnp.searchsorted(known[1:-1], clamped, side="right")
    past, gap = clamped - known[lower], known[lower + 1] - known[lower]
    if log:
        past, gap = (jnp.log1p(x / (10 + known[lower])) for x in (past, gap))
    return lower, past / gap


def interpolate(
    horizons: Horizons,
    values: Float[Array, "*batch heads"],
    wanted: Float[Array, "*batch"],
    *,
    log: bool,
) -> Float[Array, "*batch"]:
    """V(s, h), with one h for each state."""
    lower, share = bracket(horizons, wanted, log=log)
    below, above = (
        jnp.take_along_axis(values, (lower + k)[..., None], -1)[..., 0] for k in range(2)
    )
    return below + share * (above - below)


def rediscount(
    horizons: Horizons,
    values: Float[Array, "*batch heads"],
    own_gamma: Float[ArrayLike, ""],
    gamma: Float[ArrayLike, ""],
) -> Float[Array, "*batch"]:
    """Turn values discounted by `own_gamma` into one discounted by `gamma`.

    What each head adds to the one before is weighed by min((γ/γ′)^t, 10), where t is the middle of
    the steps between them.
    """
    middles = (horizons[:-1] + horizons[1:] - 1).astype(np.float32) / 2
    ratios = jnp.minimum(jnp.power(jnp.divide(gamma, own_gamma), middles), _MAX_REDISCOUNT)
    return jnp.diff(values, axis=-1) @ ratios
