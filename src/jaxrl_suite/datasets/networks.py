"""A dataset's network in Flax, and flat vectors as Flax parameters."""

import functools
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import traverse_util
from jaxtyping import Array, Float, Num

from jaxrl_suite.datasets import reader
from jaxrl_suite.datasets.layouts import LAYOUTS, Layout
from jaxrl_suite.errors import InputError
from jaxrl_suite.nets.convolution import Conv
from jaxrl_suite.nets.flat import FlatCodec, Vectors
from jaxrl_suite.nets.layers import ACTIVATIONS


class Policy(nn.Module):
    """An MLP that gives a Gaussian action's mean and standard deviation, or else logits.

    Attributes:
        sizes: The number of inputs, of each hidden layer's units, and of outputs.
        activations: The name of each hidden layer's activation.
    """

    sizes: tuple[int, ...]
    activations: tuple[str, ...]
    is_gaussian: bool
    head_bias: bool

    @nn.compact
    def __call__(self, obs: Float[Array, "..."]) -> Any:
        inputs, *widths, outputs = self.sizes
        axes = [at for at in range(obs.ndim) if math.prod(obs.shape[at:]) == inputs]
        if not axes or obs.dtype == jnp.uint8:
            raise InputError(
                f"This policy takes {inputs} floats an observation, not {obs.dtype} of the shape "
                f"{obs.shape}. Give a discrete one as one-hot, and bytes after observation_scaling."
            )
        x = obs.reshape(*obs.shape[: axes[-1]], inputs)
        for at, (width, name) in enumerate(zip(widths, self.activations, strict=True)):
            x = ACTIVATIONS[name](nn.Dense(width, name=f"actor_{2 * at}")(x))
        head = nn.Dense(outputs, self.head_bias, name=f"actor_{2 * len(widths)}")(x)
        if not self.is_gaussian:
            return head
        log_std = self.param("log_std", nn.initializers.zeros, (outputs,))
        # The 2 is meant: G.pt's policies were trained with a variance in the place of a scale.
        return head, jnp.broadcast_to(jnp.exp(2 * log_std), head.shape)


class MnistClassifier(nn.Module):
    """Gives logits for pixels from 0 to 255."""

    @nn.compact
    def __call__(self, pixels: Num[Array, "*batch 28 28"]) -> Float[Array, "*batch 10"]:
        x = _images(pixels, (28, 28)).reshape(*pixels.shape[:-2], 784)
        x = nn.relu(nn.Dense(10, name="fc1")((x / 255 - 0.1307) / 0.3081))
        return nn.Dense(10, name="fc2")(x)


class Cifar10Classifier(nn.Module):
    """Gives logits for RGB pixels from 0 to 255, channels last."""

    @nn.compact
    def __call__(self, pixels: Num[Array, "*batch 32 32 3"]) -> Float[Array, "*batch 10"]:
        x = _images(pixels, (32, 32, 3)).reshape(-1, 32, 32, 3)
        x = (x - jnp.array([[[[125.3, 123.0, 113.9]]]])) / jnp.array([[[[63.0, 62.1, 66.7]]]])
        # One zero on each side, which at stride 2 is not `SAME`.
        conv = functools.partial(Conv, size=3, padding=1, use_bias=False)
        x = nn.relu(conv(16, stride=2, name="conv1")(x))
        x = nn.relu(conv(32, stride=1, name="conv2")(x))
        return nn.Dense(10, name="fc")(x.mean((1, 2))).reshape(*pixels.shape[:-3], 10)


def _images(pixels: Num[Array, "..."], shape: tuple[int, ...]) -> Float[Array, "..."]:
    if pixels.shape[-len(shape) :] != shape:
        raise InputError(f"Give images whose shape ends in {shape}, not {pixels.shape}.")
    return jnp.asarray(pixels, jnp.float32)


_CLASSIFIERS = {"mnist": MnistClassifier, "cifar10": Cifar10Classifier}
_PUBLISHED = ("selu", "selu")
"""The activations of G.pt's cartpole policies: of the hidden layers, and of the last of them."""


def module_of(layout: Layout, runs: Sequence[reader.RunEntry] = ()) -> nn.Module:
    """Return the network that takes `to_flax(layout, vector)`, for the vectors of `runs`."""
    if layout.name in _CLASSIFIERS:
        return _CLASSIFIERS[layout.name]()
    # A sweep's ids follow each other, so the published runs need not all be read.
    is_ours = any(map(reader.settings_of, (*runs[:1], *runs[-1:])))
    kernels = [shape for name, shape in layout.shapes.items() if name.endswith(".weight")]
    head = f"actor.{2 * len(kernels) - 2}"
    if not (layout.name == "cartpole" or (is_ours and f"{head}.weight" in layout.shapes)):
        raise InputError(
            f"Only {', '.join(LAYOUTS)} and what `jaxrl train --dataset` wrote come with a "
            "network, and this dataset is none of them. Apply a Flax module of your own to the "
            "parameters that to_flax gives."
        )
    hidden, last = _activations(runs) if is_ours else _PUBLISHED
    return Policy(
        (kernels[0][1], *(shape[0] for shape in kernels)),
        (*[hidden] * (len(kernels) - 2), last)[: len(kernels) - 1],
        is_gaussian="log_std" in layout.shapes,
        head_bias=f"{head}.bias" in layout.shapes,
    )


def _activations(runs: Sequence[reader.RunEntry]) -> tuple[str, str]:
    """Return the activations that all runs share, as `_PUBLISHED` gives them."""
    found: dict[tuple[str, str], str] = {}
    for run in runs:
        own = reader.settings_of(run) or {"activation": _PUBLISHED[0]}
        pair = str(own.get("activation")), str(own.get("last_activation") or own.get("activation"))
        if not set(pair) <= set(ACTIVATIONS):
            raise InputError(f"Run {run.id} names the activations {pair}. Mend its runs.json.")
        found.setdefault(pair, run.id)
    if len(found) > 1:
        each = " and ".join(f"{'/'.join(pair)} in run {run}" for pair, run in found.items())
        raise InputError(
            f"No one network fits this dataset: the activations are {each}. Write each kind to a "
            "dataset of its own, or play one run with `jaxrl dataset import`."
        )
    return next(iter(found))


def to_flax(layout: Layout, vectors: Vectors) -> dict[str, Any]:
    """Return `{"params": ...}` for `Module.apply`. Leading axes lead in every leaf too."""
    vectors = vectors if isinstance(vectors, jax.Array) else np.asarray(vectors)
    if vectors.shape[-1:] != (layout.size,):
        raise InputError(
            f"This dataset's vectors have {layout.size:,} numbers, but the array has the shape "
            f"{vectors.shape}. Give vectors along the last axis."
        )
    return {"params": traverse_util.unflatten_dict(_codec(layout).decode(vectors))}


def from_flax(layout: Layout, variables: Mapping[str, Any]) -> Vectors:
    """Undo `to_flax`. NumPy leaves give a NumPy array."""
    codec = _codec(layout)
    tensors = traverse_util.flatten_dict(dict(variables.get("params", variables)))
    if odd := sorted(set(tensors) ^ set(codec.shapes)):
        cause = "have no place for" if odd[0] in tensors else "need"
        raise InputError(
            f"This dataset's vectors {cause} the parameter {'/'.join(odd[0])}. "
            "Give a tree like the one that to_flax returns."
        )
    first, stored = next(iter(codec.shapes.items()))
    batch = tensors[first].shape[: max(tensors[first].ndim - len(stored), 0)]
    for path, example in codec.decode(np.empty(codec.size, bool)).items():
        if (shape := tensors[path].shape) != (wanted := batch + example.shape):
            raise InputError(
                f"The parameter {'/'.join(path)} has the shape {shape}. Give {wanted}."
            )
    return codec.encode(tensors)


def _codec(layout: Layout) -> FlatCodec:
    """Name each of the layout's tensors by its path in a Flax tree."""
    paths, kernels = [], set()
    for name, shape in layout.shapes.items():
        # Flax calls a list's modules actor_0, actor_1, ..., and a Sequential's layers_0, ...
        *modules, last = re.sub(r"\.(?=\d+(\.|$))", "_", name).split(".")
        if modules and modules[0][:1].isdigit():
            modules[0] = f"layers_{modules[0]}"
        if last == "weight" and len(shape) > 1:
            kernels.add((*modules, last := "kernel"))
        paths.append((*modules, "scale" if last == "weight" else last))
    named = sorted(zip(paths, layout.shapes, strict=True))
    for (path, name), (following, other) in itertools.pairwise(named):
        if following[: len(path)] == path:
            raise InputError(
                f"The tensors {name!r} and {other!r} both need the name {'/'.join(path)} in a "
                "Flax tree. Declare one of them under another name."
            )
    return FlatCodec(dict(zip(paths, layout.shapes.values(), strict=True)), kernels)
