"""From a PPO member to the graph of its policy."""

import re
from typing import Any

import numpy as np

from jaxrl_suite import references
from jaxrl_suite.envs.entries import Entries, to_store
from jaxrl_suite.envs.simulator_task import AnyTask, entries_of
from jaxrl_suite.errors import InputError
from jaxrl_suite.export.encoders import add_encoder, add_linear
from jaxrl_suite.export.graph import INPUT, Builder, Graph, Input, Port
from jaxrl_suite.nets.encoders import BUILT_IN
from jaxrl_suite.ppo.agent import Weights
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.normalizers import OBSERVATION_CLIP, Moments
from jaxrl_suite.ppo.policy import action_bounds
from jaxrl_suite.trainer import Hyper


def _check_network(network: object) -> None:
    """Refuse a user's own module, whose layers are unknown."""
    if not (isinstance(network, str) and network in BUILT_IN):
        raise InputError(
            f"network={references.label(network)} is your own Flax module, and only "
            f"{', '.join(BUILT_IN)} can be written for other programs. Take its arrays from "
            "run.weights(member), or serialise run.policy(member) with jax.export."
        )


def describe(config: PPOConfig, task: AnyTask, hyper: Hyper, weights: Weights) -> Graph:
    """Return what `run.policy` computes, and the distribution too."""
    _check_network(config.network)
    graph, params = Builder(), weights.params["policy_net"]
    inputs = {INPUT: Input(Port(task.obs.dtype.name, tuple(task.obs.shape)))}
    if entries := to_store(entries_of(task)):
        inputs = _add_entries(graph, entries)
    if task.obs.dtype == np.uint8:
        _add_scaling(graph, config.observation_scaling)
    if weights.obs_moments is not None:
        _add_normalizer(graph, weights.obs_moments, hyper)
    channels = add_encoder(graph, config, params.get("encoder", {}), task.obs.shape)
    if task.actions.discrete:
        add_linear(graph, "policy_head", params["policy_head"], channels, to="logits")
        graph.then("argmax", to="action", dim=1)
        if task.first_action:
            graph.then("add", to="action", other=task.first_action)
        outputs = {"action": Port("int64", ()), "logits": Port("float32", (task.actions.size,))}
    else:
        add_linear(graph, "policy_head", params["policy_head"], channels)
        std = np.exp(config.log_std_scale * np.asarray(params["log_std"]))
        if (scale := weights.action_scale) is not None:
            graph.then("mul", graph.tensor("action_unit", scale.unit))
            graph.then("add", graph.tensor("action_center", scale.center))
            std = std * np.asarray(scale.unit)
        _add_gaussian(graph, std.reshape(task.actions.shape), *bounds_of(config, task, hyper))
        outputs = dict.fromkeys(("action", "mean", "std"), Port("float32", task.actions.shape))
    return Graph(task.label, inputs, outputs, graph.steps, graph.tensors)


def bounds_of(config: PPOConfig, task: AnyTask, hyper: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest continuous action that a policy can give."""
    low, high = action_bounds(task, hyper, config.clip_actions)
    return np.asarray(low), np.asarray(high)


def _add_entries(graph: Builder, entries: Entries) -> dict[str, Input]:
    """Add the steps of `entries.join`. Each part is padded to the whole width, and added."""
    inputs: dict[str, Input] = {}
    before, width = 0, sum(entry.size for entry in entries)
    for entry in entries:
        name = re.sub(r"\W", "_", "_".join(map(str, (INPUT, *entry.keys))), flags=re.ASCII)
        while name in (*inputs, "obs_mean", "obs_scale"):
            name += "_"
        dtype = "int64" if entry.choices else entry.dtype
        inputs[name], to = Input(Port(dtype, entry.shape), entry.keys), "y" if before else "x"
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
    return inputs


def _add_scaling(graph: Builder, scaling: str) -> None:
    graph.then("div", other=255.0)
    if scaling != "scaled":
        graph.then("sub", other=0.5)
    if scaling == "unit":
        graph.then("mul", other=6.0)


def _add_normalizer(graph: Builder, moments: Moments, hyper: Hyper) -> None:
    scale = np.sqrt(moments.var) + np.asarray(hyper["observation_epsilon"])
    graph.then("sub", graph.tensor("obs_mean", moments.mean))
    graph.then("div", graph.tensor("obs_scale", scale))
    graph.then("clamp", min=-OBSERVATION_CLIP, max=OBSERVATION_CLIP)


def _add_gaussian(graph: Builder, std: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    """Bounds are infinite where nothing is clipped, so that every Gaussian has the same steps."""
    graph.then("reshape", to="mean", shape=[-1, *std.shape])
    bounds = graph.tensor("action_low", low), graph.tensor("action_high", high)
    graph.then("clamp", *bounds, to="action")
    graph.step("expand_as", graph.tensor("action_std", std), "mean", to="std")
