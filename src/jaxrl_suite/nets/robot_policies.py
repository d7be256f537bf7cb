"""The published policy networks of the quadrotor, the minitaur and the biped.

Parameters have torch's layout, and names that sort in the order of the published files, so
`jax.flatten_util.ravel_pytree(params)` is the vector that those files hold.
"""

import functools
from collections.abc import Iterable, Mapping

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import lax
from jaxtyping import Array, Float

from jaxrl_suite.nets.layers import NARROW, bfloat16_affine, tanh
from jaxrl_suite.trainer import is_bfloat16, is_for_cpu

EXACT = lax.Precision.HIGHEST
"""An argmax follows, so TF32 would change what the robot does from one device to another."""


class _TorchLayout(nn.Module):
    """Layers shaped for a `vmap` over weights inside a loop.

    There `lax.conv` would have a group of one or two channels for each rollout. So on every
    platform, and at every precision, a convolution is a float32 sum of slices.
    """

    def weights(self, name: str, *shape: int) -> tuple[Array, Array]:
        """Declare a kernel of shape (out, in, ...) and its bias."""
        initializer = nn.initializers.lecun_normal(in_axis=1, out_axis=0)
        kernel = self.param(name, initializer, shape)
        return kernel, self.param(f"{name}_bias", nn.initializers.zeros, shape[:1])

    def dense(
        self, name: str, x: Float[Array, "batch inputs"], features: int, is_head: bool = False
    ) -> Float[Array, "batch features"]:
        """An affine layer."""
        kernel, bias = self.weights(name, features, x.shape[1])
        if is_bfloat16() and not is_head:
            return bfloat16_affine(x, kernel.T, bias)
        by_columns = is_for_cpu() and x.shape[1] <= 2 * features
        return (_by_columns if by_columns else _by_rows)(x, kernel) + bias[None]

    def conv(
        self, name: str, x: Float[Array, "batch c h w"], features: int, size: int, stride: int
    ) -> Float[Array, "batch features y x"]:
        """An unpadded cross-correlation whose `size` is a multiple of its `stride`.

        The image is split into stride² flat ones, so that each weight meets a contiguous slice.
        """
        batch, channels = x.shape[:2]
        kernel, bias = self.weights(name, features, channels, size, size)
        height, width = (extent // stride for extent in x.shape[2:])
        cells = x[:, :, : height * stride, : width * stride]
        cells = cells.reshape(batch, channels, height, stride, width, stride)
        phases = cells.transpose(0, 1, 3, 5, 2, 4).reshape(batch, channels, stride, stride, -1)
        overhang = size // stride - 1
        phases = _keep(jnp.pad(phases, [(0, 0)] * 4 + [(0, overhang)]))
        length = (height - overhang) * width

        def term(c: int, i: int, j: int) -> Array:
            shift = i // stride * width + j // stride
            pixels = phases[:, c, i % stride, j % stride, shift : shift + length]
            return kernel[None, :, c, i, j, None] * pixels[:, None]

        y = _total(term(*at) for at in np.ndindex(channels, size, size)) + bias[None, :, None]
        return _keep(y).reshape(batch, features, -1, width)[..., : width - overhang]

    def tiles(
        self, name: str, x: Float[Array, "batch side side"], features: int, size: int
    ) -> Float[Array, "batch flat"]:
        """A cross-correlation of one channel whose stride is its `size`, flattened."""
        kernel, bias = self.weights(name, features, 1, size, size)
        count = x.shape[1] // size
        bands = x[:, : count * size, : count * size].reshape(len(x), count, size, -1)
        repeated = jnp.tile(kernel[:, 0], (1, 1, count))
        columns = _total(repeated[None, :, None, i] * bands[:, None, :, i] for i in range(size))
        gather = np.repeat(np.eye(count, dtype=np.float32), size, axis=0)
        y = jnp.matmul(columns.reshape(-1, count * size), gather, precision=EXACT)
        return y.reshape(len(x), -1) + jnp.repeat(bias, count**2)[None]


def _by_rows(x: Array, kernel: Array) -> Array:
    return jnp.einsum("bi,oi->bo", x, kernel, precision=EXACT)


def _by_columns(x: Array, kernel: Array) -> Array:
    """A CPU adds up short rows quicker as columns, padded to whole vector registers."""
    columns = jnp.pad(kernel.T, ((0, 0), (0, -len(kernel) % NARROW)))
    return jnp.matmul(x, columns, precision=EXACT)[:, : len(kernel)]


def _keep(x: Array) -> Array:
    """Stop XLA's CPU compiler from moving reshapes into the sums."""
    return lax.optimization_barrier(x) if is_for_cpu() else x


def _total(terms: Iterable[Array]) -> Array:
    return functools.reduce(jnp.add, terms)


def _elu(x: Array) -> Array:
    return jnp.where(x > 0, x, jnp.exp(jnp.minimum(x, 0)) - 1) if is_for_cpu() else nn.elu(x)


class QuadrotorPolicy(_TorchLayout):
    """Scores 25 directions from a depth image in metres."""

    @nn.compact
    def __call__(self, depth: Float[Array, "batch size size"]) -> Float[Array, "batch 25"]:
        x = _elu(self.conv("conv0", depth[:, None], features=2, size=4, stride=2))
        x = _elu(self.conv("conv1", x, features=1, size=2, stride=1))
        x = _elu(self.dense("dense0", x.reshape(len(x), -1), 25))
        return 1000 * jnp.tanh(self.dense("dense1", x, 25, is_head=True))


class MinitaurPolicy(_TorchLayout):
    """Sets four gait parameters in [0, 1] from a `depth` image and a `state` vector."""

    @nn.compact
    def __call__(self, obs: Mapping[str, Float[Array, "batch ..."]]) -> Float[Array, "batch 4"]:
        x = tanh(self.tiles("conv0", obs["depth"], features=2, size=5))
        x = jnp.concatenate([x.reshape(len(x), -1), obs["state"]], axis=1)
        return nn.sigmoid(self.dense("dense0", x, 4, is_head=True))


class BipedPolicy(_TorchLayout):
    """Gives the log-probability of each turn from 18 state values and two force terms."""

    actions: int = 19

    @nn.compact
    def __call__(self, obs: Float[Array, "batch 20"]) -> Float[Array, "batch actions"]:
        x = tanh(self.dense("dense0", obs, 20))
        x = tanh(self.dense("dense1", x, 20))
        return nn.log_softmax(self.dense("dense2", x, self.actions, is_head=True))
