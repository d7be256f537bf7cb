"""Pieces of an update that match torch's."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float


def clip_to_norm(grads: Any, norm: Float[Array, ""], limit: Float[Array, ""]) -> Any:
    """Scale gradients of the given `norm` as torch's `clip_grad_norm_` does, 1e-6 included."""
    return optax.tree.scale(jnp.minimum(1, limit / (norm + 1e-6)), grads)


def scale_by_adam(
    beta1: ArrayLike = 0.9, beta2: ArrayLike = 0.999, epsilon: ArrayLike = 1e-8
) -> optax.GradientTransformation:
    """Optax's `scale_by_adam`, with bias corrections as exact as torch's, which are in float64.

    The bias corrections move into two scalars, as in section 2 of Kingma and Ba (2015).
    """

    def update(grads: Any, state: optax.ScaleByAdamState, params: Any = None) -> Any:
        count = optax.safe_increment(state.count)
        mu = optax.tree.update_moment(grads, state.mu, beta1, 1)
        nu = optax.tree.update_moment(grads, state.nu, beta2, 2)
        root = jnp.sqrt(_correction(beta2, count))
        gain, floor = root / _correction(beta1, count), root * epsilon
        steps = jax.tree.map(lambda m, v: gain * m / (jnp.sqrt(v) + floor), mu, nu)
        return steps, optax.ScaleByAdamState(count, mu, nu)

    return optax.GradientTransformation(optax.scale_by_adam().init, update)


def _correction(beta: ArrayLike, count: Array) -> Array:
    """1 − βᵗ. Written plainly, it loses half of float32's digits at β = 0.999."""
    return -jnp.expm1(count * jnp.log1p(beta - 1.0))
