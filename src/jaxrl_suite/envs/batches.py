"""Letting a policy take one observation, or a batch with any leading axes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxrl_suite.errors import InputError


def over_batches(
    act: Callable[[Any, PRNGKeyArray | None], Array], example: Any
) -> Callable[..., Array]:
    """Make `policy(obs, key=None)` of `act`, which takes observations with one batch axis.

    `example` describes a single observation.
    """
    structure: Any = jax.tree.structure(example)
    likes = jax.tree.leaves(example)

    def policy(obs: Any, key: PRNGKeyArray | None = None) -> Array:
        leaves = []
        batch: tuple[int, ...] = ()
        for given, like in zip(structure.flatten_up_to(obs), likes, strict=True):
            leaf = jnp.asarray(given, like.dtype)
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
