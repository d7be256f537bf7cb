"""A PPO policy with a built-in encoder, as a graph whose layers have names and torch's layout."""

from typing import Any

import numpy as np
from jaxtyping import Array, Float

from jaxrl_suite.envs.entries import Entries, Entry, to_store
from jaxrl_suite.export.encoders import add_encoder, add_linear
from jaxrl_suite.export.graph import Builder, Graph, Port, inputs_of
from jaxrl_suite.nets.action_scale import ActionScale
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.normalizers import OBSERVATION_CLIP, Moments
from jaxrl_suite.trainer import Spaces

Bounds = tuple[Float[Array, "*action"], Float[Array, "*action"]]


def describe(
    config: PPOConfig,
    spaces: Spaces,
    params: Any,
    obs_moments: Moments | None,
    obs_epsilon: Any,
    action_scale: ActionScale | None,
    bounds: Bounds | None,
) -> Graph:
    """Return what a `PPOPolicy` with these fields computes, and its distribution too."""
    graph, obs, actions = Builder(), spaces.inputs, spaces.actions
    if entries := to_store(tuple(spaces.entries or ())):
        _add_entries(graph, entries)
    if obs.dtype == np.uint8:
        _add_scaling(graph, config.observation_scaling)
    if obs_moments is not None:
        _add_normalizer(graph, obs_moments, obs_epsilon)
    channels = add_encoder(graph, config, params.get("encoder", {}), obs.shape)
    if actions.discrete:
        add_linear(graph, "policy_head", params["policy_head"], channels, to="logits")
        graph.then("argmax", to="action", dim=1)
        if spaces.first_action:
            graph.then("add", to="action", other=spaces.first_action)
        outputs = {"action": Port("int64", ()), "logits": Port("float32", (actions.size,))}
    else:
        add_linear(graph, "policy_head", params["policy_head"], channels)
        std = np.exp(config.log_std_scale * np.asarray(params["log_std"]))
        if action_scale is not None:
            graph.then("mul", graph.tensor("action_unit", action_scale.unit))
            graph.then("add", graph.tensor("action_center", action_scale.center))
            std = std * np.asarray(action_scale.unit)
        _add_gaussian(graph, std.reshape(actions.shape), bounds)
        outputs = dict.fromkeys(("action", "mean", "std"), Port("float32", actions.shape))
    inputs = inputs_of(entries or [Entry((), obs.shape, obs.dtype.name)])
    return Graph(inputs, outputs, graph.steps, graph.tensors)


def _add_entries(graph: Builder, entries: Entries) -> None:
    """Add the steps of `entries.join`. Each part is padded to the whole width, and added."""
    before, width = 0, sum(entry.size for entry in entries)
    for name, entry in zip(inputs_of(entries), entries, strict=True):
        to = "y" if before else "x"
        if entry.choices:
            graph.step("sub", name, to=to, other=entry.start)
            graph.then("one_hot", to=to, num_classes=entry.choices)
        else:
            graph.step("reshape", name, to=to, shape=[-1, entry.size])
        graph.then("type_as", "policy_head.weight", to=to)
        if entry.keys and entry.dtype == "uint8":
            graph.then("div", to=to, other=255.0)
        if entry.size < width:
            graph.then("pad", to=to, pad=[before, width - before - entry.size])
        if before:
            graph.step("add", "x", "y")
        before += entry.size


def _add_scaling(graph: Builder, scaling: str) -> None:
    graph.then("div", other=255.0)
    if scaling != "scaled":
        graph.then("sub", other=0.5)
    if scaling == "unit":
        graph.then("mul", other=6.0)


def _add_normalizer(graph: Builder, moments: Moments, epsilon: Float[Array, ""]) -> None:
    scale = np.sqrt(moments.var) + np.asarray(epsilon)
    graph.then("sub", graph.tensor("obs_mean", moments.mean))
    graph.then("div", graph.tensor("obs_scale", scale))
    graph.then("clamp", min=-OBSERVATION_CLIP, max=OBSERVATION_CLIP)


def _add_gaussian(graph: Builder, std: np.ndarray, bounds: Bounds | None) -> None:
    """Bounds are infinite where nothing is clipped, so that every Gaussian has the same steps."""
    graph.then("reshape", to="mean", shape=[-1, *std.shape])
    low, high = bounds or (np.full_like(std, -np.inf), np.full_like(std, np.inf))
    sides = graph.tensor("action_low", low), graph.tensor("action_high", high)
    graph.then("clamp", *sides, to="action")
    graph.step("expand_as", graph.tensor("action_std", std), "mean", to="std")
