"""Clipping a gradient as torch does."""

from typing import Any

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float


def clip_to_norm(grads: Any, norm: Float[Array, ""], limit: Float[Array, ""]) -> Any:
    """Scale gradients of the given `norm` as torch's `clip_grad_norm_` does, 1e-6 included."""
    return optax.tree.scale(jnp.minimum(1, limit / (norm + 1e-6)), grads)
