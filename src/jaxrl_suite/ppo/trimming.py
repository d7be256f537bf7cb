"""Trimming: horizons past an episode's end have one true value, so their heads can be merged."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxrl_suite.diagnostics.episodes import slide
from jaxrl_suite.ppo.horizons import Horizons, interpolate
from jaxrl_suite.trainer import Hyper

_HISTORY = 1000
_FIRST_LENGTH = 1000


class Clock(NamedTuple):
    """Each environment's step in its episode and, for `est_term`, the last episodes' lengths.

    `lengths` has the newest last, and infinity where there is none yet.
    """

    time: Int[Array, " envs"]
    lengths: Float[Array, " history"] | None


def init_clock(num_envs: int, method: str) -> Clock:
    """Return the clock before any step."""
    lengths = jnp.full(_HISTORY, jnp.inf).at[-1].set(_FIRST_LENGTH)
    return Clock(jnp.zeros(num_envs, jnp.int32), lengths if method == "est_term" else None)


def time_left(hyper: Hyper, clock: Clock, timeout: ArrayLike) -> Float[Array, " envs"]:
    """τ: the steps to the time limit or, with a history of lengths, to a likely end before it."""
    time = clock.time.astype(jnp.float32)
    left = jnp.maximum(timeout - time, 0)
    if clock.lengths is None:
        return left
    known = jnp.sort(jnp.concatenate([clock.lengths, time]))
    # In hundredths of a rank, a whole percentile gives whole numbers, and so an exact floor.
    rank, hundredths = jnp.divmod(
        hyper["tvf.eta_percentile"] * (jnp.isfinite(known).sum() - 1), 100
    )
    below, above = (known[at.astype(jnp.int32)] for at in (rank, rank + (hundredths > 0)))
    likely = below + jnp.floor_divide(hundredths * (above - below), 100)
    least = hyper["tvf.eta_minh"]
    end = likely + hyper["tvf.eta_buffer"] + least / 4
    return jnp.minimum(left, jnp.maximum(end - time, least))


def run_clock(
    hyper: Hyper, clock: Clock, dones: Bool[Array, "time envs"], timeout: ArrayLike
) -> tuple[Clock, Float[Array, "time+1 envs"]]:
    """Advance through a rollout. Return τ at each of its states, and at the one after it."""

    def step(clock: Clock, done: Array) -> tuple[Clock, Array]:
        time, lengths = clock.time + 1, clock.lengths
        if lengths is not None:
            lengths = slide(lengths, time.astype(jnp.float32), done)
        return Clock(jnp.where(done, 0, time), lengths), time_left(hyper, clock, timeout)

    clock, left = jax.lax.scan(step, clock, dones)
    return clock, jnp.concatenate([left, time_left(hyper, clock, timeout)[None]])


def trim(
    horizons: Horizons,
    values: Float[Array, "*batch heads"],
    left: Float[Array, "*batch"],
    mode: str,
    clip: Float[ArrayLike, ""] | None,
    key: PRNGKeyArray,
) -> Float[Array, "*batch heads"]:
    """Replace each head k ≥ j, where j is the first whose horizon reaches `left`.

    It becomes the mean of heads j to k (`average`), head j (`substitute`), V(s, left)
    (`interpolate`) or one of heads j to k (`random`). `clip` bounds the change.
    """
    first, heads = (
        _first_past(horizons, left),
        jnp.broadcast_to(jnp.arange(len(horizons)), values.shape),
    )
    is_past, count = heads >= first, jnp.maximum(heads - first + 1, 1)
    if mode == "average":
        merged = jnp.cumsum(jnp.where(is_past, values, 0), axis=-1) / count
    elif mode == "interpolate":
        merged = interpolate(horizons, values, left, log=True)[..., None]
    else:
        ahead = jax.random.randint(key, values.shape, 0, count) if mode == "random" else 0
        merged = jnp.take_along_axis(values, first + ahead, -1, mode="clip")
    if clip is not None:
        merged = jnp.clip(merged, values - clip, values + clip)
    return jnp.where(is_past, merged, values)


def average_past(
    horizons: Horizons, values: Float[Array, "*batch heads"], left: Float[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """The mean of the heads whose horizons reach `left`, or the last head if none does."""
    heads = jnp.broadcast_to(jnp.arange(len(horizons)), values.shape)
    return values.mean(
        -1, where=heads >= jnp.minimum(_first_past(horizons, left), len(horizons) - 1)
    )


def _first_past(horizons: Horizons, left: Float[Array, "*batch"]) -> Int[Array, "*batch 1"]:
    return jnp.searchsorted(jnp.asarray(horizons, jnp.float32), left)[..., None]
