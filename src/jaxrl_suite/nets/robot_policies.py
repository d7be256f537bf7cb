"""The published policy networks of the quadrotor, the minitaur and the biped.

Parameters have torch's layout, and names that sort in the order of the published files, so
`jax.flatten_util.ravel_pytree(params)` is the vector that those files hold.
"""

import functools
from collections.abc import Iterable, Mapping

import jax.numpy as jnp
from flax import linen as nn
from jax import lax
from jaxtyping import Array, Float

from jaxrl_suite.nets.layers import tanh


class _TorchLayout(nn.Module):
    def weights(self, name: str, *shape: int) -> tuple[Array, Array]:
        """Declare a kernel of shape (out, in, ...) and its bias."""
        initializer = nn.initializers.lecun_normal(in_axis=1, out_axis=0)
        kernel = self.param(name, initializer, shape)
        return kernel, self.param(f"{name}_bias", nn.initializers.zeros, shape[:1])

    def dense(
        self, name: str, x: Float[Array, "batch inputs"], features: int
    ) -> Float[Array, "batch features"]:
        kernel, bias = self.weights(name, features, x.shape[1])
        return jnp.matmul(x, kernel.T, precision=lax.Precision.HIGHEST) + bias[None]

    def conv(
        self, name: str, x: Float[Array, "batch c h w"], features: int, size: int, stride: int
    ) -> Float[Array, "batch features y x"]:
        """Cross-correlate without padding. `size` is a multiple of `stride`."""
        kernel, bias = self.weights(name, features, x.shape[1], size, size)
        batch, channels = x.shape[:2]
        height, width = (extent // stride for extent in x.shape[2:])
        cells = x[:, :, : height * stride, : width * stride]
        cells = cells.reshape(batch, channels, height, stride, width, stride)
        phases = cells.transpose(0, 1, 3, 5, 2, 4)
        rows, columns = height - size // stride + 1, width - size // stride + 1
        return bias[None, :, None, None] + _total(
            kernel[None, :, c, i, j, None, None]
            * phases[:, None, c, i % stride, j % stride, i // stride :, j // stride :][
                ..., :rows, :columns
            ]
            for c in range(channels)
            for i in range(size)
            for j in range(size)
        )


def _total(terms: Iterable[Array]) -> Array:
    return functools.reduce(jnp.add, terms)


def _elu(x: Array) -> Array:
    return jnp.where(x > 0, x, jnp.exp(jnp.minimum(x, 0)) - 1)


class QuadrotorPolicy(_TorchLayout):
    """Scores 25 directions from a depth image in metres."""

    @nn.compact
    def __call__(self, depth: Float[Array, "batch size size"]) -> Float[Array, "batch 25"]:
        x = _elu(self.conv("conv0", depth[:, None], features=2, size=4, stride=2))
        x = _elu(self.conv("conv1", x, features=1, size=2, stride=1))
        x = _elu(self.dense("dense0", x.reshape(len(x), -1), 25))
        return 1000 * jnp.tanh(self.dense("dense1", x, 25))


class MinitaurPolicy(_TorchLayout):
    """Sets four gait parameters in [0, 1] from a `depth` image and a `state` vector."""

    @nn.compact
    def __call__(self, obs: Mapping[str, Float[Array, "batch ..."]]) -> Float[Array, "batch 4"]:
        x = tanh(self.conv("conv0", obs["depth"][:, None], features=2, size=5, stride=5))
        x = jnp.concatenate([x.reshape(len(x), -1), obs["state"]], axis=1)
        return nn.sigmoid(self.dense("dense0", x, 4))


class BipedPolicy(_TorchLayout):
    """Gives the log-probability of each turn from 18 state values and two force terms."""

    actions: int = 19

    @nn.compact
    def __call__(self, obs: Float[Array, "batch 20"]) -> Float[Array, "batch actions"]:
        x = tanh(self.dense("dense0", obs, 20))
        x = tanh(self.dense("dense1", x, 20))
        return nn.log_softmax(self.dense("dense2", x, self.actions))
