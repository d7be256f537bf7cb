"""Letting a policy take one observation, or a batch with any leading axes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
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
            arrays = [jnp.asarray(x, like.dtype) for x, like in given]
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The policy takes observations alone, not this {type(obs).__name__}: {gist(error)}"
            ) from None
        leaves = []
        batch: tuple[int, ...] = ()
        for leaf, like in zip(arrays, likes, strict=True):
            batch = leaf.shape[: max(leaf.ndim - like.ndim, 0)]
            if leaf.shape != (*batch, *like.shape):
                raise InputError(
                    f"The policy takes observations of shape {list(like.shape)}, or a batch of "
                    f"them, but got {list(leaf.shape)}."
                )
            leaves.append(leaf.reshape(-1, *like.shape))
        actions = act(structure.unflatten(leaves), key)
        return actions.reshape((*batch, *actions.shape[1:]))

    return policy
