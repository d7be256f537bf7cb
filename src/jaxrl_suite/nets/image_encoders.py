"""The image encoders of the DNA code. Their layers have the names that its checkpoints use."""

import math
from collections.abc import Callable
from typing import Literal

from flax import linen as nn
from jax import lax
from jaxtyping import Array, Float

from jaxrl_suite.errors import InputError
from jaxrl_suite.nets.convolution import Conv, max_pool
from jaxrl_suite.nets.initializers import fan_in_uniform, normed, orthogonal, uniform
from jaxrl_suite.nets.layers import Dense

DownSample = Literal["pool", "stride"] | None

GAIN = 1.414
STACK_CHANNELS = (16, 32, 32)
NATURE_CHANNELS, NATURE_SMALLEST = 32, 36
"""The usual `base_channels`, and the side of the smallest image that the convolutions fit."""
NATURE_CONVS = ((1, 8, 4), (2, 4, 2), (2, 3, 1))
"""Each convolution's multiple of `base_channels`, size and stride."""
RTG_CONVS = ((32, 4, 2, 0), (64, 3, 1, 1), (64, 3, 1, 1))
"""Each convolution's channels, size, stride and padding."""


def as_images(
    x: Float[Array, "batch *obs"], network: str, smallest: int = 1
) -> Float[Array, "batch h w c"]:
    """Give images a channel axis, and refuse other observations."""
    if x.ndim not in (3, 4):
        raise InputError(
            f"network={network} needs images, but observations have shape {list(x.shape[1:])}. "
            "Use network=mlp."
        )
    if min(x.shape[1:3]) < smallest:
        raise InputError(
            f"network={network} needs images of at least {smallest}×{smallest}, but observations "
            f"have shape {list(x.shape[1:])}, read as [height, width, channels]. Put the channels "
            "last, or use network=conv or impala for small images."
        )
    return x.reshape(*x.shape[:3], -1)


class Nature(nn.Module):
    """The three convolutions and the dense layer of DQN (Mnih et al., 2015)."""

    hidden_units: int
    last_activation: Callable[[Array], Array]
    base_channels: int = NATURE_CHANNELS
    precision: lax.Precision | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "batch *obs"]) -> Float[Array, "batch features"]:
        x = as_images(x, "nature", smallest=NATURE_SMALLEST)
        init = orthogonal(GAIN)
        for at, (times, size, stride) in enumerate(NATURE_CONVS, 1):
            features = times * self.base_channels
            x = nn.relu(Conv(features, size, stride, self.precision, init, name=f"conv{at}")(x))
        return self.last_activation(Dense(self.hidden_units, GAIN, name="fc")(_flat(x)))


class Impala(nn.Module):
    """The three residual stacks and the dense layer of IMPALA (Espeholt et al., 2018)."""

    hidden_units: int
    last_activation: Callable[[Array], Array]
    n_block: int = 2
    down_sample: DownSample = "pool"
    precision: lax.Precision | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "batch *obs"]) -> Float[Array, "batch features"]:
        x = as_images(x, "impala")
        block_gain = (len(STACK_CHANNELS) * self.n_block) ** -0.25
        stride = 2 if self.down_sample == "stride" else 1
        for at, features in enumerate(STACK_CHANNELS):
            x = self._conv(f"stacks_{at}_firstconv", features, 1.0, stride)(x)
            if self.down_sample == "pool":
                x = max_pool(x, size=3, stride=2, padding=1)
            for block in range(self.n_block):
                name = f"stacks_{at}_blocks_{block}"
                inner = self._conv(f"{name}_conv0", features, block_gain)(nn.relu(x))
                x += self._conv(f"{name}_conv1", features, block_gain)(nn.relu(inner))
        dense = Dense(self.hidden_units, kernel_init=normed(GAIN), name="dense")
        return self.last_activation(dense(nn.relu(_flat(x))))

    @nn.nowrap
    def _conv(self, name: str, features: int, gain: float, stride: int = 1) -> Conv:
        return Conv(features, 3, stride, self.precision, normed(gain), padding=1, name=name)


class Rtg(nn.Module):
    """Three pooled convolutions and a dense layer, with torch's default initialisers."""

    hidden_units: int
    last_activation: Callable[[Array], Array]
    precision: lax.Precision | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "batch *obs"]) -> Float[Array, "batch features"]:
        x = as_images(x, "rtg", smallest=18)
        init = fan_in_uniform()
        for at, (features, size, stride, padding) in enumerate(RTG_CONVS, 1):
            bias = uniform((size * size * x.shape[-1]) ** -0.5)
            conv = Conv(
                features, size, stride, self.precision, init, bias, padding, name=f"conv{at}"
            )
            x = nn.relu(max_pool(conv(x), size=2, stride=2))
        bias = uniform(math.prod(x.shape[1:]) ** -0.5)
        dense = Dense(self.hidden_units, kernel_init=init, bias_init=bias, name="fc")
        return self.last_activation(dense(_flat(x)))


def _flat(x: Float[Array, "batch h w c"]) -> Float[Array, "batch flat"]:
    return x.reshape(len(x), -1)
