"""The built-in encoders as steps. Images pass through them channels first, as torch wants."""

from collections.abc import Mapping
from typing import Any

from jaxrl_suite.export.graph import Builder
from jaxrl_suite.nets.encoders import EncoderConfig
from jaxrl_suite.nets.image_encoders import NATURE_CONVS, RTG_CONVS, STACK_CHANNELS
from jaxrl_suite.torch_io.layouts import to_torch

Layer = Mapping[str, Any]
"""A `kernel` and, if there is one, a `bias`."""

Layers = Mapping[str, Any]


def add_encoder(
    graph: Builder, config: EncoderConfig, layers: Layers, shape: tuple[int, ...]
) -> int:
    """Add the steps from observations of `shape` to features.

    Returns:
        The channels of the features, if no dense layer has followed their flattening; else 1.
    """
    channels = 1
    if config.network != "mlp":
        if len(shape) == 2:
            graph.then("unsqueeze", dim=1)
        else:
            graph.then("permute", dims=[0, 3, 1, 2])
        channels = _add_convolutions(graph, config, layers, [*shape, 1][2])
    if len(shape) > 1:
        graph.then("flatten", start_dim=1)
    if config.network in ("mlp", "conv"):
        names = [f"dense_{at}" for at in range(len(config.widths))]
        layers = layers.get("mlp", layers)
    else:
        names = ["dense" if config.network == "impala" else "fc"]
    for name in names:
        add_linear(graph, name, layers[name], channels)
        _activate(graph, config.final_activation if name == names[-1] else config.activation)
        channels = 1
    return channels


def add_linear(graph: Builder, name: str, layer: Layer, channels: int, to: str = "x") -> None:
    """Add a dense layer, whose input is a flattened image if it has several `channels`."""
    graph.then("linear", *_tensors(graph, name, layer, channels), to=to)


def _tensors(graph: Builder, name: str, layer: Layer, channels: int = 1) -> list[str]:
    weight = graph.tensor(f"{name}.weight", to_torch(layer["kernel"], channels))
    return [weight, graph.tensor(f"{name}.bias", layer["bias"])] if "bias" in layer else [weight]


def _activate(graph: Builder, activation: str) -> None:
    graph.then("silu" if activation == "swish" else activation)


def _convolve(
    graph: Builder, layers: Layers, name: str, stride: int, padding: int, to: str = "x"
) -> int:
    tensors = _tensors(graph, name, layers[name])
    graph.then("conv2d", *tensors, to=to, stride=[stride] * 2, padding=[padding] * 2)
    return layers[name]["kernel"].shape[-1]


def _pool(graph: Builder, size: int, padding: int) -> None:
    graph.then("max_pool2d", kernel_size=[size] * 2, stride=[2, 2], padding=[padding] * 2)


def _add_convolutions(graph: Builder, config: EncoderConfig, layers: Layers, channels: int) -> int:
    """Add an encoder's convolutions, from the `channels` of its input to those of its output."""
    match config.network:
        case "conv":
            for at in range(len(config.channels)):
                channels = _convolve(graph, layers, f"conv_{at}", config.stride, 0)
                _activate(graph, config.activation)
        case "nature":
            for at, (_, _, stride) in enumerate(NATURE_CONVS, 1):
                channels = _convolve(graph, layers, f"conv{at}", stride, 0)
                graph.then("relu")
        case "rtg":
            for at, (_, _, stride, padding) in enumerate(RTG_CONVS, 1):
                channels = _convolve(graph, layers, f"conv{at}", stride, padding)
                _pool(graph, size=2, padding=0)
                graph.then("relu")
        case "impala":
            stride = 2 if config.down_sample == "stride" else 1
            for stack in (f"stacks_{at}" for at in range(len(STACK_CHANNELS))):
                channels = _convolve(graph, layers, f"{stack}_firstconv", stride, 1)
                if config.down_sample == "pool":
                    _pool(graph, size=3, padding=1)
                for block in range(config.n_block):
                    for conv in ("conv0", "conv1"):
                        graph.then("relu", to="y")
                        _convolve(graph, layers, f"{stack}_blocks_{block}_{conv}", 1, 1, to="y")
                    graph.step("add", "x", "y")
            graph.then("relu")
    return channels
