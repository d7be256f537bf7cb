"""Letting a policy take one observation, or a batch with any leading axes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxrl_suite.errors import InputError, gist


def over_batches(
    act: Callable[[Any, PRNGKeyArray | None], Array], example: Any
) -> Callable[..., Array]:
    """Make `policy(obs, key=None)` of `act`, which takes observations with one batch axis.

    `example` describes a single observation.
    """
    structure: Any = jax.tree.structure(example)
    likes = jax.tree.leaves(example)

    def policy(obs: Any, key: PRNGKeyArray | None = None) -> Array:
        if key is not None and not hasattr(key, "dtype"):
            raise InputError(f"key should be a JAX key, such as jax.random.key(0), not {key!r}.")
        try:
            given = zip(structure.flatten_up_to(obs), likes, strict=True)
            arrays = [_cast(x, like.dtype) for x, like in given]
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(f"The policy takes observations alone: {gist(error)}") from None
        leaves, batch = [], arrays[0].shape[: max(arrays[0].ndim - likes[0].ndim, 0)]
        for leaf, like in zip(arrays, likes, strict=True):
            if leaf.shape != (*batch, *like.shape):
                raise InputError(
                    f"The policy takes observations of shape {list(like.shape)}, or a batch of "
                    f"them, but got {list(leaf.shape)}."
                )
            leaves.append(leaf.reshape(-1, *like.shape))
        actions = act(structure.unflatten(leaves), key)
        return actions.reshape((*batch, *actions.shape[1:]))

    return policy


def _cast(value: Any, dtype: Any) -> Array:
    """Refuse numbers that a type of whole numbers would change, such as pixels from 0 to 1."""
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
    if not is_traced and dtype.kind in "iu" and getattr(value, "dtype", None) != dtype:
        numbers = np.asarray(value, np.float64)
        whole = np.round(numbers).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        if (wrong := numbers[numbers != whole]).size:
            raise InputError(
                f"The policy takes observations of {dtype}, which cannot hold {wrong[0]:g}. Give "
                "them as the environment does, unscaled."
            )
    return jnp.asarray(value, dtype)
