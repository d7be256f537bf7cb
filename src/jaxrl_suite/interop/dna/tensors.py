"""A checkpoint's `model_state_dict`, as our parameters and back."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl_suite.errors import InputError
from jaxrl_suite.interop.state_dict import Tensors
from jaxrl_suite.nets.image_encoders import STACK_CHANNELS
from jaxrl_suite.ppo.agent import Weights
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.torch_io.layouts import from_torch, to_torch

StateDict = dict[str, np.ndarray]

NETS = ("policy_net", "value_net")
REMEDY = "Check that params.txt, and any env that you gave, belong with this checkpoint."


class _Link(NamedTuple):
    """One of our layers, and where the original keeps it.

    Attributes:
        layer: Its `kernel` and, if it has one, its `bias`.
        name: The original's name for it.
        channels: For the layer after a flattening, the channels of the image.
        every: The original has this many outputs for each of ours, which is the first of them.
    """

    layer: dict[str, Any]
    name: str
    channels: int = 1
    every: int = 1


def _links(weights: Weights, config: PPOConfig, kinds: int) -> Iterator[_Link]:
    """Pair the layers up. The original has `kinds` of value: ext, and perhaps int."""
    for net in (net for net in NETS if net in weights.params):
        layers = weights.params[net]
        yield from _trunk_links(layers["encoder"], f"{net}.encoder")
        for head in (head for head in layers if head.endswith("_head")):
            theirs = _distilled_head(config) if head == "distil_head" else head
            every = kinds if theirs == "tvf_head" else 1
            if theirs == "value_head":
                every = max(kinds // layers[head]["kernel"].shape[1], 1)
            yield _Link(layers[head], f"{net}.{theirs}", every=every)
    if weights.rnd_target is not None:
        yield from _trunk_links(weights.params["rnd_predictor"], "prediction_net")
        yield from _trunk_links(weights.rnd_target, "target_net")


def _distilled_head(config: PPOConfig) -> str:
    if config.distil.target != "value":
        return "advantage_head"
    return "tvf_head" if config.tvf.enabled else "value_head"


def _trunk_links(layers: Mapping[str, Any], prefix: str) -> Iterator[_Link]:
    channels = {"dense": STACK_CHANNELS[-1]}
    if "conv3" in layers:
        first_dense = next(name for name in ("fc", "fc1", "out") if name in layers)
        channels = {first_dense: layers["conv3"]["kernel"].shape[-1]}
    for name, layer in layers.items():
        theirs = re.sub(r"dense_(\d+)", lambda match: f"fc{int(match[1]) + 1}", name)
        yield _Link(layer, f"{prefix}.{theirs.replace('_', '.')}", channels.get(name, 1))


def _key(link: _Link, part: str) -> str:
    return f"{link.name}.{'weight' if part == 'kernel' else part}"


def from_state_dict(state: StateDict, like: Weights, config: PPOConfig, source: str) -> Weights:
    """Read the networks into weights with the shapes of `like`. The other fields are zeros."""
    weights: Weights = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), like)
    tensors = tensors_of(state, source)
    kinds = len(tensors.find("policy_net.value_head.weight"))
    for link in _links(weights, config, kinds):
        for part, ours in link.layer.items():
            outputs, *inputs = to_torch(ours, link.channels).shape
            array = tensors.take(_key(link, part), outputs * link.every, *inputs)
            ours[...] = from_torch(array[:: link.every], link.channels)
    if (log_std := weights.params["policy_net"].get("log_std")) is not None:
        log_std[...] = tensors.take("policy_net.log_std", *log_std.shape) / config.log_std_scale
    known = to_state_dict(weights, config)
    if extra := [key for key in state if key not in known]:
        raise InputError(f"{source} holds {extra[0]}, which its flags have no place for. {REMEDY}")
    if "value_net" not in weights.params:
        for key in (key for key in state if key.startswith("value_net.")):
            if not np.array_equal(state[key], state.get(key.replace(*NETS[::-1]), [])):
                raise InputError(f"{source} holds two networks, but its flags say single. {REMEDY}")
    return weights


def to_state_dict(weights: Weights, config: PPOConfig) -> StateDict:
    """Write the networks as the original's tensors. The heads that we lack are zeros."""
    policy, kinds = weights.params["policy_net"], 1 + config.rnd.enabled
    features, actions = policy["policy_head"]["kernel"].shape
    heads = {"policy_head": actions, "value_head": kinds, "advantage_head": actions}
    heads |= {"tvf_head": kinds * config.tvf.value_heads} if config.tvf.enabled else {}
    state: StateDict = {}
    for net in NETS:
        state[f"{net}.log_std"] = np.zeros(actions, np.float32)
        for head, outputs in heads.items():
            state[f"{net}.{head}.weight"] = np.zeros((outputs, features), np.float32)
            if config.head_bias:
                state[f"{net}.{head}.bias"] = np.zeros(outputs, np.float32)
    for link in _links(weights, config, kinds):
        for part, ours in link.layer.items():
            key, theirs = _key(link, part), to_torch(np.asarray(ours), link.channels)
            state.setdefault(key, np.empty_like(theirs))[:: link.every] = theirs
    if "log_std" in policy:
        state["policy_net.log_std"][...] = config.log_std_scale * policy["log_std"]
    if "value_net" not in weights.params:
        state |= {key.replace(*NETS): x for key, x in state.items() if key.startswith(NETS[0])}
    return state


def tensors_of(state: StateDict, source: str) -> Tensors:
    """Return the reader of a checkpoint's networks."""
    remedy = f"{REMEDY} Without an env, env_kwargs.shape=[H,W,C] sets the image's size."
    return Tensors(state, source, "its flags and spaces need", remedy)
