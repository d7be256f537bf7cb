"""A shared trunk, and a head for each task."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int, Shaped

from jaxrl_suite.envs.spaces import Actions
from jaxrl_suite.errors import InputError
from jaxrl_suite.imitation.config import ImitationConfig
from jaxrl_suite.nets.convolution import Conv
from jaxrl_suite.nets.distributions import Categorical, Distribution, Gaussian
from jaxrl_suite.nets.encoders import conv_precision
from jaxrl_suite.nets.initializers import fan_in_uniform, uniform
from jaxrl_suite.nets.layers import Dense, in_bfloat16
from jaxrl_suite.trainer import is_bfloat16

CONVS = {
    "magical": ((32, 5, 1), *[(64, 3, 2)] * 4),
    "small": ((16, 3, 1), (32, 3, 2)),
    "dense": (),
}
"""Each convolution's channels at width 1, its size and its stride."""

HEADS = "heads"
_UNITS = 128
_SMALL_SIDE = 32
_KEPT, _EPSILON = 0.9, 1e-5
_LOG_STD = (-5.0, 2.0)


def choose_convs(config: ImitationConfig, shape: tuple[int, ...]) -> str:
    """Return the key of `CONVS` for observations of this shape."""
    convs: str = config.net_convs
    if convs == "auto":
        for_images = "small" if max(shape[:2], default=0) <= _SMALL_SIDE else "magical"
        convs = for_images if len(shape) == 3 else "dense"
    if convs != "dense" and len(shape) != 3:
        raise InputError(
            f"net_convs={convs} needs images, and the observations are {list(shape)}. Use auto."
        )
    if convs == "dense" and (config.net_coord_conv or config.net_attention):
        raise InputError("net_coord_conv and net_attention need images and convolutions.")
    return convs


class BatchNorm(nn.Module):
    """torch's batch normalisation: unlike Flax's, its running variance is unbiased."""

    @nn.compact
    def __call__(
        self, x: Float[Array, "rows channels"], is_training: bool
    ) -> Float[Array, "rows channels"]:
        rows, channels = x.shape
        scale = self.param("scale", nn.initializers.ones, (channels,))
        bias = self.param("bias", nn.initializers.zeros, (channels,))
        running_mean = self.variable("statistics", "mean", jnp.zeros, channels)
        running_variance = self.variable("statistics", "variance", jnp.ones, channels)
        if not is_training:
            gain = scale * jax.lax.rsqrt(running_variance.value + _EPSILON)
            return (x - running_mean.value[None]) * gain[None] + bias[None]
        mean = x.mean(0)
        # The mean's gradient goes round by the bias, which spares the backward pass two sums.
        fixed = jax.lax.stop_gradient(mean)
        centred = x - fixed[None]
        variance = (centred**2).mean(0) - (mean - fixed) ** 2  # That is 0, but for its curvature.
        unbiased = variance * (rows / (rows - 1))
        running_mean.value = _KEPT * running_mean.value + (1 - _KEPT) * mean
        running_variance.value = _KEPT * running_variance.value + (1 - _KEPT) * unbiased
        gain = scale * jax.lax.rsqrt(variance + _EPSILON)
        return centred * gain[None] + (bias - (mean - fixed) * gain)[None]


class Heads(nn.Module):
    """Every task's own layers. The first axis of each array is the task."""

    tasks: int
    sizes: tuple[int, ...]
    is_normal: bool

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch units"], task: Int[Array, " batch"] | int
    ) -> Float[Array, "batch outputs"]:
        chosen = slice(task, task + 1) if isinstance(task, int) else slice(None)
        x = x[None]
        for at, size in enumerate(self.sizes):
            inputs = x.shape[-1]
            init = nn.initializers.normal(1.0) if self.is_normal else uniform(inputs**-0.5)
            kernel = self.param(f"kernel{at}", init, (self.tasks, inputs, size))
            bias = self.param(f"bias{at}", init, (self.tasks, 1, size))
            x = (nn.relu(x) if at else x) @ kernel[chosen] + bias[chosen]
        if isinstance(task, int):
            return x[0]
        return x.sum(0, where=(jnp.arange(self.tasks)[:, None] == task[None])[..., None])


class Network(nn.Module):
    """From scaled observations and their tasks to distributions over actions.

    A head's last output is a value, which cloning leaves untrained. For continuous actions the
    others are the means and then the log deviations.
    """

    config: ImitationConfig
    tasks: int
    actions: Actions

    @nn.compact
    def __call__(
        self,
        x: Shaped[Array, "batch *obs"],
        task: Int[Array, " batch"] | int,
        is_training: bool = False,
        dropout: Float[Array, ""] | None = None,
    ) -> Distribution:
        config, convs = self.config, CONVS[choose_convs(self.config, x.shape[1:])]
        for at, (channels, size, stride) in enumerate(convs):
            if config.net_coord_conv:
                x = _with_coordinates(x)
            x = Conv(
                channels * config.net_width_mul,
                size,
                stride,
                conv_precision(config),
                **_torch_init(size * size * x.shape[-1]),
                padding=size // 2,
                use_bias=not config.net_use_bn,
                name=f"conv{at}",
            )(x)
            x = nn.relu(self._drop(x, dropout))
            if config.net_use_bn:
                rows = x.reshape(-1, x.shape[-1])
                x = BatchNorm(name=f"norm{at}")(rows, is_training).reshape(x.shape)
        if config.net_attention:
            x = self._attend(x.reshape(len(x), -1, x.shape[-1]))
        x, units = x.reshape(len(x), -1), _UNITS * config.net_width_mul
        for at in range(2):
            x = nn.relu(Dense(units, **_torch_init(x.shape[-1]), name=f"dense{at}")(x))
            x = self._drop(x, dropout)

        size = self.actions.size
        outputs = size + 1 if self.actions.discrete else 2 * size + 1
        sizes = (*[units] * (config.net_task_spec_layers - 1), outputs)
        x = Heads(self.tasks, sizes, config.net_head_init == "normal", name=HEADS)(x, task)
        if self.actions.discrete:
            return Categorical(x[:, :size])
        low, high = _LOG_STD  # A bound that never cuts the gradient, with 0 near 0.
        squashed = jax.nn.sigmoid(x[:, size:-1] + math.log(-low / high))
        return Gaussian(x[:, :size], low + (high - low) * squashed)

    def _drop(self, x: Array, rate: Float[Array, ""] | None) -> Array:
        """Drop whole channels of an image, or units of a vector."""
        if rate is None:
            return x
        shape = (len(x), *[1] * (x.ndim - 2), x.shape[-1])
        return x * (jax.random.bernoulli(self.make_rng("dropout"), 1 - rate, shape) / (1 - rate))

    def _attend(self, x: Float[Array, "batch places width"]) -> Float[Array, "batch places width"]:
        width = x.shape[-1]
        dot, einsum = (_bfloat16_dot, lambda: _bfloat16_einsum) if is_bfloat16() else (None, None)
        inputs = (
            nn.Dense(width, **_torch_init(width), dot_general=dot, name=name)(x)
            for name in ("query", "key", "value")
        )
        return nn.MultiHeadDotProductAttention(
            4,
            kernel_init=uniform(math.sqrt(1.5 / width)),  # Xavier's, for the three as one matrix.
            out_kernel_init=uniform(width**-0.5),
            qkv_dot_general=dot,
            out_dot_general=dot,
            qk_attn_weights_einsum_cls=einsum,
            attn_weights_value_einsum_cls=einsum,
            name="attention",
        )(*inputs)


def _bfloat16_dot(a: Array, b: Array, axes: Any, **_: Any) -> Array:
    return in_bfloat16(functools.partial(jax.lax.dot_general, dimension_numbers=axes), a, b)


def _bfloat16_einsum(subscripts: str, a: Array, b: Array) -> Array:
    return in_bfloat16(functools.partial(jnp.einsum, subscripts), a, b)


def _torch_init(fan_in: int) -> dict[str, Any]:
    return {"kernel_init": fan_in_uniform(), "bias_init": uniform(fan_in**-0.5)}


def _with_coordinates(x: Float[Array, "batch h w c"]) -> Float[Array, "batch h w c+2"]:
    """Append each pixel's row and then its column, from -1 to 1."""
    grid = jnp.meshgrid(*(jnp.linspace(-1, 1, size) for size in x.shape[1:3]), indexing="ij")
    return jnp.concatenate([x, jnp.broadcast_to(jnp.stack(grid, -1), (*x.shape[:3], 2))], -1)
