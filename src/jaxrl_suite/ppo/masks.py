"""Fixed masks on the weights of TVF's heads, so that horizons read different features."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxrl_suite.errors import InputError
from jaxrl_suite.trainer import Hyper

Masks = dict[str, Bool[Array, "features heads"]]
"""By the name of each network that has a head for every horizon."""


def window_mask(features: int, heads: int, window: int) -> Bool[np.ndarray, "features heads"]:
    """A window that slides from the first features, for the first head, to the last."""
    if window > features:
        raise InputError(
            f"tvf.feature_window={window} exceeds the network's {features} features. Lower it."
        )
    share, at = np.arange(heads) / (heads - 1), np.arange(features)[:, None]
    first, end = share * (features - window), window * (1 - share) + features * share
    return (np.floor(first) <= at) & (at < np.floor(end))


def draw_mask(
    hyper: Hyper, window: int | None, kernel: Float[Array, "features heads"], key: PRNGKeyArray
) -> tuple[Bool[Array, "features heads"], Float[Array, "features heads"]]:
    """Return a mask, and the first `kernel` under it, scaled to keep the outputs' variance."""
    if window is None:
        share: Any = 1 - hyper["tvf.feature_sparsity"]
        mask = jax.random.bernoulli(key, share, kernel.shape)
    else:
        features, heads = kernel.shape
        share, mask = window / features, jnp.asarray(window_mask(features, heads, window))
    return mask, jnp.where(mask, kernel * share**-0.5, 0)


def masked_head(network: dict[str, Any]) -> str:
    """Name the head of a network that a mask covers."""
    return "tvf_head" if "tvf_head" in network else "distil_head"


def apply_masks(params: dict[str, Any], masks: Masks | None) -> dict[str, Any]:
    """Zero the masked weights. Inside a loss this zeroes their gradient, so they never move."""
    params = dict(params)
    for name, mask in (masks or {}).items():
        if name in params:
            head = masked_head(params[name])
            layer = params[name][head]
            layer = {**layer, "kernel": jnp.where(mask, layer["kernel"], 0)}
            params[name] = {**params[name], head: layer}
    return params
