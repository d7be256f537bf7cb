"""An MLP policy as one vector, in the order and shapes of G.pt's torch actor."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxrl_suite.nets.action_scale import to_env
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


def _layers(policy: dict[str, Any]) -> list[dict[str, Any]]:
    hidden = policy.get("encoder", {})
    return [*(hidden[f"dense_{at}"] for at in range(len(hidden))), policy["policy_head"]]


def shapes_of(policy: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    """Name the tensors of a policy's parameters as an `nn.Sequential` with activations does."""
    shapes = {LOG_STD: policy[LOG_STD].shape} if LOG_STD in policy else {}
    for at, layer in enumerate(_layers(policy)):
        shapes[f"actor.{2 * at}.weight"] = layer["kernel"].shape[::-1]
        if "bias" in layer:
            shapes[f"actor.{2 * at}.bias"] = layer["bias"].shape
    return shapes


def flatten(policy: dict[str, Any], log_std_scale: ArrayLike) -> Float[Array, " size"]:
    """Join the tensors of `shapes_of`."""
    parts = [policy[LOG_STD] * (log_std_scale / _STORED_SCALE)] if LOG_STD in policy else []
    for layer in _layers(policy):
        parts += [layer[name].T.ravel() for name in ("kernel", "bias") if name in layer]
    return jnp.concatenate(parts)


def fill(policy: dict[str, Any], vector: Float[np.ndarray, " size"], log_std_scale: float) -> None:
    """Undo `flatten`, in a policy whose parameters are NumPy arrays."""
    tensors = [policy[LOG_STD]] if LOG_STD in policy else []
    for layer in _layers(policy):
        tensors += [layer[name].T for name in ("kernel", "bias") if name in layer]
    ends = np.cumsum([tensor.size for tensor in tensors])
    for tensor, values in zip(tensors, np.split(vector, ends[:-1]), strict=True):
        tensor[...] = values.reshape(tensor.shape)
    if LOG_STD in policy:
        policy[LOG_STD] *= _STORED_SCALE / log_std_scale
