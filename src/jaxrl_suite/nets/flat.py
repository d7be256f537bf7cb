"""A network's parameters as one vector, and back."""

import itertools
import math
from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, PRNGKeyArray

from jaxrl_suite.errors import InputError
from jaxrl_suite.nets.encoders import check_only_params

Vectors = Float[Array | np.ndarray, "*batch size"]


class FlatCodec:
    """Lays tensors end to end, row-major. Leading axes of a vector lead in every tensor too.

    Args:
        shapes: Each tensor's shape by its name, as the vector holds it and in that order.
        kernels: The names of those that the vector holds as torch does, [out, in, ...]. Outside it
            they are as Flax has them, [..., in, out].

    >>> codec = FlatCodec({"kernel": (2, 3), "bias": (2,)}, kernels=["kernel"])
    >>> codec.decode(np.arange(8))["kernel"].tolist()
    [[0, 3], [1, 4], [2, 5]]
    """

    def __init__(
        self, shapes: Mapping[Any, tuple[int, ...]], kernels: Collection[Any] = ()
    ) -> None:
        self.shapes, self._kernels = shapes, kernels
        self._ends = list(itertools.accumulate(map(math.prod, shapes.values()), initial=0))
        self.size = self._ends[-1]

    def decode(self, vectors: Vectors) -> dict[Any, Any]:
        """Cut vectors into their tensors."""
        tensors = {}
        for (name, shape), span in zip(
            self.shapes.items(), itertools.pairwise(self._ends), strict=True
        ):
            tensor: Any = vectors[..., slice(*span)].reshape(vectors.shape[:-1] + shape)
            tensors[name] = self._moved(name, tensor, (-len(shape), 1 - len(shape)), (-1, -2))
        return tensors

    def encode(self, tensors: Mapping[Any, Any]) -> Any:
        """Undo `decode`. NumPy tensors give a NumPy array."""
        parts = []
        for name, shape in self.shapes.items():
            tensor = self._moved(name, tensors[name], (-1, -2), (-len(shape), 1 - len(shape)))
            parts.append(
                tensor.reshape(*tensor.shape[: tensor.ndim - len(shape)], math.prod(shape))
            )
        return _library(*parts).concatenate(parts, -1)

    def _moved(self, name: Any, tensor: Any, source: Any, destination: Any) -> Any:
        is_kernel = name in self._kernels
        return _library(tensor).moveaxis(tensor, source, destination) if is_kernel else tensor


def _library(*arrays: Any) -> Any:
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


class FlatNetwork:
    """A module whose parameters lie end to end, row-major, in the sorted order of their names.

    Attributes:
        size: The vector's length.
    """

    def __init__(self, module: nn.Module, example: Any) -> None:
        """`example` describes one input, without a batch axis."""
        self._module = module
        self._batch = jax.tree.map(lambda x: np.zeros((1, *x.shape), x.dtype), example)
        variables = jax.eval_shape(lambda: module.init(jax.random.key(0), self._batch))
        check_only_params(variables)
        self._leaves, self._structure = jax.tree.flatten(variables)
        self._codec = FlatCodec({at: leaf.shape for at, leaf in enumerate(self._leaves)})
        self.size = self._codec.size
        if not self.size:
            raise InputError("The network has no parameters to train. Give it a layer.")

    def init(self, key: PRNGKeyArray) -> Float[Array, " size"]:
        """Draw weights by the module's own initialisers."""
        leaves = jax.tree.leaves(self._module.init(key, self._batch))
        return self._codec.encode(dict(enumerate(leaves))).astype(jnp.float32)

    def variables(self, flat: Float[Array, " size"]) -> Any:
        """Shape a vector as the module's `apply` takes it."""
        leaves = (x.astype(self._leaves[at].dtype) for at, x in self._codec.decode(flat).items())
        return jax.tree.unflatten(self._structure, leaves)

    def apply(self, variables: Any, x: Any) -> Float[Array, " outputs"]:
        """Run the module on one input."""
        outputs = self._module.apply(variables, jax.tree.map(lambda leaf: leaf[None], x))
        if not isinstance(outputs, jax.Array):
            raise InputError(
                f"The network should return one array, not a {type(outputs).__name__}."
            )
        return outputs.ravel().astype(jnp.float32)
