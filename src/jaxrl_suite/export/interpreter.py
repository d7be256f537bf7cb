"""Running a graph in JAX, to check it against its policy before any file is written."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxrl_suite.export.graph import Graph
from jaxrl_suite.nets.layers import ACTIVATIONS


def run_graph(graph: Graph, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """Return a graph's outputs for a batch of its inputs."""

    @jax.jit
    def run(values: dict[str, Array]) -> dict[str, Array]:
        for op, names, options, output in graph.steps:
            operator = _OPERATORS.get(op) or getattr(jnp, op)
            values[output] = operator(*(values[name] for name in names), **options)
        return {name: values[name] for name in graph.outputs}

    with jax.numpy_rank_promotion("allow"), jax.default_matmul_precision("highest"):
        return run({**graph.tensors, **inputs})


def _conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
) -> Array:
    sides = [(side, side) for side in padding]
    y = lax.conv_general_dilated(x, weight, stride, sides, None, dilation, None, groups)
    return y if bias is None else y + bias[:, None, None]


def _pool2d(
    pool: Any, x: Array, kernel_size: Sequence[int], stride: Sequence[int], padding: Sequence[int]
) -> Array:
    sides = [(side, side) for side in padding]
    pooled = pool(x.transpose(0, 2, 3, 1), tuple(kernel_size), tuple(stride), sides)
    return pooled.transpose(0, 3, 1, 2)


def _pad(x: Array, pad: Sequence[int], value: float = 0) -> Array:
    sides = [(before, after, 0) for before, after in zip(pad[::2], pad[1::2], strict=True)]
    return lax.pad(x, jnp.asarray(value, x.dtype), [(0, 0, 0), *reversed(sides)])


_OPERATORS: dict[str, Callable[..., Any]] = {
    **ACTIVATIONS,
    **{"eq": jnp.equal, "lt": jnp.less, "le": jnp.less_equal, "neg": jnp.negative},
    **{"gt": jnp.greater, "ge": jnp.greater_equal, "clamp": jnp.clip, "erf": lax.erf},
    "add": lambda x, other: x + other,
    "sub": lambda x, other: x - other,
    "mul": lambda x, other: x * other,
    "div": lambda x, other: x / other,
    "sum": lambda x, dim: x.sum(dim),
    "amax": lambda x, dim: x.max(dim),
    "amin": lambda x, dim: x.min(dim),
    "argmax": lambda x, dim: x.argmax(dim),
    "linear": lambda x, weight, bias=0: x @ weight.T + bias,
    "conv2d": _conv2d,
    "max_pool2d": functools.partial(_pool2d, nn.max_pool),
    "avg_pool2d": functools.partial(_pool2d, nn.avg_pool),
    "pad": _pad,
    "embedding": lambda rows, index: rows[index],
    "expand_as": lambda x, like: jnp.broadcast_to(x, like.shape),
    "flatten": lambda x, start_dim: lax.collapse(x, start_dim),
    "one_hot": jax.nn.one_hot,
    "permute": lambda x, dims: x.transpose(dims),
    "take_along_dim": lambda x, index, dim: jnp.take_along_axis(x, index, dim),
    "type_as": lambda x, like: x.astype(like.dtype),
    "unsqueeze": lambda x, dim: jnp.expand_dims(x, dim),
}
"""Torch's operators, except those that `jax.numpy` has under the same name."""
