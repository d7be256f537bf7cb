"""An MLP policy as one vector, in the order and shapes of G.pt's torch actor."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxrl_suite.nets.action_scale import to_env
from jaxrl_suite.nets.flat import FlatCodec
from jaxrl_suite.ppo.agent import Weights

LOG_STD = "log_std"
_STORED_SCALE = 2
"""A dataset's policy has the deviation exp(2 · log_std)."""


def in_env_units(weights: Weights, log_std_scale: float) -> dict[str, Any]:
    """Return the parameters of an actor that needs no `action_scale` to give the same actions.

    A head without a bias cannot hold the scale's centre, so the caller must see that it is 0.
    """
    policy, scale = weights.params["policy_net"], weights.action_scale
    if scale is None:
        return policy
    head = dict(policy["policy_head"])
    head["kernel"] = head["kernel"] * scale.unit[None]
    if "bias" in head:
        head["bias"] = to_env(scale, head["bias"])
    log_std = policy[LOG_STD] + jnp.log(scale.unit) / log_std_scale
    return {**policy, "policy_head": head, LOG_STD: log_std}


def _tensors(policy: dict[str, Any]) -> dict[str, Any]:
    """Name a policy's parameters as an `nn.Sequential` with activations does."""
    hidden = policy.get("encoder", {})
    layers = [*(hidden[f"dense_{at}"] for at in range(len(hidden))), policy["policy_head"]]
    tensors = {LOG_STD: policy[LOG_STD]} if LOG_STD in policy else {}
    for at, layer in enumerate(layers):
        tensors[f"actor.{2 * at}.weight"] = layer["kernel"]
        if "bias" in layer:
            tensors[f"actor.{2 * at}.bias"] = layer["bias"]
    return tensors


def shapes_of(policy: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    """Return the names and shapes that torch would give a policy's parameters."""
    return {name: tensor.shape[::-1] for name, tensor in _tensors(policy).items()}


def _codec(policy: dict[str, Any]) -> FlatCodec:
    shapes = shapes_of(policy)
    return FlatCodec(shapes, [name for name in shapes if name.endswith(".weight")])


def flatten(policy: dict[str, Any], log_std_scale: ArrayLike) -> Float[Array, " size"]:
    """Join the tensors of `shapes_of`."""
    tensors = _tensors(policy)
    if LOG_STD in tensors:
        tensors[LOG_STD] = tensors[LOG_STD] * (log_std_scale / _STORED_SCALE)
    return _codec(policy).encode(tensors)


def fill(policy: dict[str, Any], vector: Float[np.ndarray, " size"], log_std_scale: float) -> None:
    """Undo `flatten`, in a policy whose parameters are NumPy arrays."""
    values = _codec(policy).decode(vector)
    for name, tensor in _tensors(policy).items():
        tensor[...] = values[name]
    if LOG_STD in policy:
        policy[LOG_STD] *= _STORED_SCALE / log_std_scale
