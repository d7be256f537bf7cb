"""From a generation's costs to the gradient of their mean, and Adam's step down it."""

import math
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float

from jaxrl_suite.nets.optimizers import scale_by_adam

Method = Literal["ES", "utility"]

ADAM = scale_by_adam()

_RATE_CHANGE = 0.15
"""The most by which the logarithm of an adapted rate moves in a generation."""


class Gaussian(NamedTuple):
    """A diagonal Gaussian over flat weights, or a gradient with respect to one."""

    mu: Float[Array, " size"]
    logvar: Float[Array, " size"]


def rank_last(costs: Float[Array, " rollouts"]) -> Float[Array, " rollouts"]:
    """Put each non-finite cost above the worst finite one, by the finite ones' range."""
    is_finite = jnp.isfinite(costs)
    worst = jnp.max(costs, where=is_finite, initial=-jnp.inf)
    spread = worst - jnp.min(costs, where=is_finite, initial=jnp.inf)
    above = worst + jnp.where(spread > 0, spread, jnp.maximum(jnp.abs(worst), 1))
    return jnp.where(is_finite, costs, jnp.where(is_finite.any(), above, 0))


def mean_cost(costs: Float[Array, "*rollouts"]) -> Float[Array, ""]:
    """Average costs, counting a non-finite one as `rank_last` does. With none finite it is NaN."""
    return jnp.where(jnp.isfinite(costs).any(), rank_last(costs.ravel()).mean(), jnp.nan)


def shape_costs(costs: Float[Array, " rollouts"], method: Method) -> Float[Array, " rollouts"]:
    """Turn one environment's 2n costs into weights that sum to 0.

    `ES` gives c − mean(c). `utility` gives 1/2n − u/Σu, where rank k (1 is the lowest cost) has
    u = max(0, ln(n + 1) − ln k), and equal costs share their ranks' utilities.

    Equal costs give exactly 0: Adam would scale a rounding error up to a whole step.
    """
    if method == "ES":
        costs = rank_last(costs)
        excess = costs - costs.min()
        return excess - excess.mean()
    count = len(costs)
    utilities = np.maximum(0, math.log(count / 2 + 1) - np.log(np.arange(1, count + 1)))
    sums = np.cumsum([0, *(1 / count - utilities / utilities.sum())])
    sums[-1] = 0
    costs = jnp.where(jnp.isfinite(costs), costs, jnp.inf)
    ordered = jnp.sort(costs)
    first, end = (jnp.searchsorted(ordered, costs, side) for side in ("left", "right"))
    up_to = jnp.asarray(sums, costs.dtype)
    return (up_to[end] - up_to[first]) / (end - first)


def weighted_sums(
    weights: Float[Array, "pairs 2"], noise: Float[Array, "pairs size"]
) -> tuple[Float[Array, " size"], Float[Array, " size"]]:
    """Return Σwε and Σw(ε² − 1) over both signs of each pair's noise, the positive one first."""
    plus, minus = weights.T
    return (plus - minus) @ noise, (plus + minus) @ (noise * noise - 1)


def gradient_of(
    sums: tuple[Array, Array], rollouts: int, logvar: Float[Array, " size"]
) -> Gaussian:
    """Scale a generation's `weighted_sums`: g_μ = mean(wε)/σ and g_ℓ = mean(w(ε² − 1))/2."""
    return Gaussian(sums[0] / (rollouts * jnp.exp(logvar / 2)), sums[1] / (2 * rollouts))


def first_rate(sigma: Float[Array, ""], pairs: int, size: int) -> Float[Array, ""]:
    """Return where an adapted rate starts: at σ/10, times √(pairs/size) if that is below 1.

    With fewer pairs than weights, that root is about the share of a step that is not noise.
    """
    return sigma / 10 * min(1, math.sqrt(pairs / size))


def adapt_rate(
    rate: Float[Array, ""],
    first: Float[Array, ""],
    gradient: Gaussian,
    adam: optax.OptState,
) -> Float[Array, ""]:
    """Raise the mean's rate if its last step fell short, and lower it if that went too far.

    The step was against Adam's momentum m, so it fell short if g·m > 0. The rate is multiplied by
    exp(0.15 z), where z = g·m / ‖g ⊙ m‖, clipped to ±1, measures g·m against its noise whatever
    the cost's scale. It stays between 1/100 and 50 times the `first`.
    """
    assert isinstance(adam, optax.ScaleByAdamState)
    momentum = Gaussian(*adam.mu).mu
    products = _peaking_at_1(_peaking_at_1(gradient.mu) * _peaking_at_1(momentum))
    z = products.sum() / jnp.maximum(jnp.linalg.norm(products), 1)
    return jnp.clip(rate * jnp.exp(_RATE_CHANGE * jnp.clip(z, -1, 1)), first / 100, first * 50)


def _peaking_at_1(x: Float[Array, " size"]) -> Float[Array, " size"]:
    peak = jnp.abs(x).max()
    return x / jnp.where(peak > 0, peak, 1)


def descend(
    now: Gaussian,
    gradient: Gaussian,
    adam: optax.OptState,
    lr_mu: ArrayLike,
    lr_logvar: ArrayLike,
) -> tuple[Gaussian, optax.OptState]:
    """Take one step of Adam, at a rate of its own for each half."""
    steps, adam = ADAM.update(gradient, adam)
    rates = Gaussian(jnp.asarray(lr_mu), jnp.asarray(lr_logvar))
    return jax.tree.map(lambda x, rate, step: x - rate * step, now, rates, steps), adam
