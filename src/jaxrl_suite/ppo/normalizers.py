"""Running moments, and the scaling of observations and rewards by them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Shaped

from jaxrl_suite.trainer.loops import cumulative, discounted_sums

OBSERVATION_CLIP = 5.0
REWARD_EPSILON = 0.01


class Moments(NamedTuple):
    """A running mean and population variance.

    Each field is a float32 sum with its rounding error carried beside it (Kahan summation).
    Plain float32 would stop learning after about 2²⁴ batches, and accelerators lack fast float64.
    """

    mean: Float[Array, "*shape"]
    var: Float[Array, "*shape"]
    samples: Float[Array, ""]
    mean_error: Float[Array, "*shape"]
    var_error: Float[Array, "*shape"]
    samples_error: Float[Array, ""]


def init_moments(shape: tuple[int, ...]) -> Moments:
    """Start at mean 0 and variance 1, with the weight of 1e-4 samples."""
    zeros, count = jnp.zeros(shape), jnp.asarray(1e-4, jnp.float32)
    return Moments(zeros, jnp.ones(shape), count, zeros, zeros, jnp.zeros(()))


def update_moments(moments: Moments, batch: Float[Array, "batch *shape"]) -> Moments:
    """Merge a batch into the moments."""
    return _merged(moments, len(batch), batch.mean(0), batch.var(0))


def _merged(moments: Moments, size: ArrayLike, its_mean: Array, its_var: Array) -> Moments:
    """Add `size` samples that have this mean and variance (Chan et al. 1979)."""
    count, samples_error = _add(moments.samples, moments.samples_error, size)
    share, rest = size / count, moments.samples / count
    delta = its_mean - moments.mean
    mean, mean_error = _add(moments.mean, moments.mean_error, share * delta)
    gained = share * (its_var + rest * delta * delta)
    var, var_error = _add(moments.var, moments.var_error, gained - share * moments.var)
    # While the batch outweighs the past, subtracting the old variance would cancel small ones.
    is_early = share > 0.5
    var = jnp.where(is_early, rest * moments.var + gained, var)
    return Moments(mean, var, count, mean_error, jnp.where(is_early, 0, var_error), samples_error)


def _add(total: Array, error: Array, term: ArrayLike) -> tuple[Array, Array]:
    corrected = term - error
    new = total + corrected
    return new, (new - total) - corrected


def scale_observations(obs: Shaped[Array, "*shape"], scaling: str) -> Float[Array, "*shape"]:
    """Map uint8 to x/255 (`scaled`), x/255 − ½ (`centered`) or 6(x/255 − ½) (`unit`)."""
    if obs.dtype != jnp.uint8:
        return obs
    scaled = obs.astype(jnp.float32) / 255
    if scaling == "scaled":
        return scaled
    return scaled - 0.5 if scaling == "centered" else 6 * (scaled - 0.5)


def normalize_observations(
    moments: Moments, obs: Float[Array, "batch *shape"], epsilon: Float[ArrayLike, ""]
) -> Float[Array, "batch *shape"]:
    """clip((x − mean) / (√var + ε), ±5)."""
    standard = (obs - moments.mean[None]) / (jnp.sqrt(moments.var[None]) + epsilon)
    return jnp.clip(standard, -OBSERVATION_CLIP, OBSERVATION_CLIP)


def reward_scale(moments: Moments) -> Float[Array, "*shape"]:
    """1 / √(var + 0.01), by which rewards are multiplied."""
    return jax.lax.rsqrt(moments.var + REWARD_EPSILON)


def normalize_rewards(
    moments: Moments,
    returns: Float[Array, " envs"],
    rewards: Float[Array, "time envs"],
    dones: Bool[Array, "time envs"],
    gamma: Float[ArrayLike, ""],
    clip: Float[ArrayLike, ""] | None,
) -> tuple[Moments, Float[Array, " envs"], Float[Array, "time envs"]]:
    """Scale a rollout's rewards by the running deviation of the discounted return.

    At each step R ← r + γR(1 − d) updates the moments, and r is then scaled by them. As in the
    DNA code, d is the step's own flag; Stable-Baselines3 clears R one step later.

    Returns:
        The new moments, each environment's R, and the scaled rewards.
    """
    sums = discounted_sums(rewards, jnp.where(dones, 0.0, gamma), returns)
    steps = jnp.full(len(sums), float(len(returns))), sums.mean(1), sums.var(1)
    after = _merged(moments, *cumulative(_pooled, (jnp.zeros(()),) * 3, steps))
    scaled = rewards * reward_scale(after)[:, None]
    last = jax.tree.map(lambda x: x[-1], after)
    return last, sums[-1], scaled if clip is None else jnp.clip(scaled, -1 * clip, clip)


def _pooled(first: tuple[Array, ...], second: tuple[Array, ...]) -> tuple[Array, Array, Array]:
    """Return the count, mean and variance of two groups together. No term cancels another."""
    count, delta = first[0] + second[0], second[1] - first[1]
    rest, share = first[0] / count, second[0] / count
    gained = share * (second[2] + rest * delta * delta)
    return count, first[1] + share * delta, rest * first[2] + gained
