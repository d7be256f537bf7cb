"""Curricula: environment parameters that move as training goes on."""

from collections.abc import Iterable

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_suite.envs.config import PREFIX
from jaxrl_suite.trainer import Hyper


def parameters_at(
    hyper: Hyper, names: Iterable[str], steps: Float[Array, "*when"]
) -> dict[str, Array]:
    """Return the `env_params` of a curriculum after so many `steps`, by their keys in `hyper`.

    Each holds its start, moves along a line to its own value, and stays there. Whole numbers
    are rounded.
    """
    found = {}
    for name in names:
        start, first, last = (
            hyper[f"curriculum.{name}.{key}"] for key in ("start", "from_step", "until_step")
        )
        end = hyper[PREFIX + name]
        value = start + (end - start) * jnp.maximum(steps - first, 0) / jnp.maximum(last - first, 1)
        if jnp.issubdtype(end.dtype, jnp.integer):
            value = jnp.round(value).astype(end.dtype)
        found[PREFIX + name] = jnp.where(steps >= last, end, value)
    return found
