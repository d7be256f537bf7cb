"""A Flax module's parameters as one vector."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, PRNGKeyArray

from jaxrl_suite.errors import InputError
from jaxrl_suite.nets.encoders import check_only_params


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
        self._ends = np.cumsum([0, *(math.prod(leaf.shape) for leaf in self._leaves)]).tolist()
        self.size: int = self._ends[-1]
        if not self.size:
            raise InputError("The network has no parameters to train. Give it a layer.")

    def init(self, key: PRNGKeyArray) -> Float[Array, " size"]:
        """Draw weights by the module's own initialisers."""
        leaves = jax.tree.leaves(self._module.init(key, self._batch))
        return jnp.concatenate([leaf.ravel().astype(jnp.float32) for leaf in leaves])

    def variables(self, flat: Float[Array, " size"]) -> Any:
        """Shape a vector as the module's `apply` takes it."""
        leaves = (
            flat[start:end].reshape(leaf.shape).astype(leaf.dtype)
            for start, end, leaf in zip(self._ends, self._ends[1:], self._leaves, strict=False)
        )
        return jax.tree.unflatten(self._structure, leaves)

    def apply(self, variables: Any, x: Any) -> Float[Array, " outputs"]:
        """Run the module on one input."""
        outputs = self._module.apply(variables, jax.tree.map(lambda leaf: leaf[None], x))
        if not isinstance(outputs, jax.Array):
            raise InputError(
                f"The network should return one array, not a {type(outputs).__name__}."
            )
        return outputs.ravel().astype(jnp.float32)
