"""Encoders: from a batch of observations to a batch of feature vectors."""

from collections.abc import Callable, Collection
from typing import Annotated, Any

import pydantic
from flax import linen as nn
from jax import lax
from jaxtyping import Array, Float

from jaxrl_suite import references
from jaxrl_suite.errors import InputError, as_input_error, nearest
from jaxrl_suite.fields import code, static
from jaxrl_suite.nets.convolution import Conv
from jaxrl_suite.nets.image_encoders import DownSample, Impala, Nature, Rtg, as_images
from jaxrl_suite.nets.layers import ACTIVATIONS, Activation, Dense
from jaxrl_suite.trainer import TrainerConfig

Sizes = tuple[Annotated[int, pydantic.Field(ge=1)], ...]

_DENSE_KEYS = ("widths", "activation", "gains", "last_activation")
_KEYS = {
    "mlp": _DENSE_KEYS,
    "conv": ("channels", "kernel_size", "stride", *_DENSE_KEYS),
    "nature": ("hidden_units", "last_activation", "base_channels"),
    "impala": ("hidden_units", "last_activation", "n_block", "down_sample"),
    "rtg": ("hidden_units", "last_activation"),
}
"""The keys that each built-in network reads."""

BUILT_IN = tuple(_KEYS)


class MLP(nn.Module):
    """Dense layers over the flattened input, each followed by an activation."""

    widths: tuple[int, ...]
    activation: Callable[[Array], Array]
    last_activation: Callable[[Array], Array] | None = None
    gains: tuple[float, ...] = ()

    @nn.compact
    def __call__(self, x: Float[Array, "batch *obs"]) -> Float[Array, "batch features"]:
        x = x.reshape(len(x), -1)
        for index, width in enumerate(self.widths):
            x = Dense(width, self.gains[index] if self.gains else 2**0.5, name=f"dense_{index}")(x)
            is_last = index == len(self.widths) - 1
            x = self.last_activation(x) if is_last and self.last_activation else self.activation(x)
        return x


class ConvEncoder(nn.Module):
    """Unpadded convolutions over [height, width] or [height, width, channels], then an MLP."""

    channels: tuple[int, ...]
    kernel_size: int
    stride: int
    widths: tuple[int, ...]
    activation: Callable[[Array], Array]
    precision: lax.Precision | None = None
    last_activation: Callable[[Array], Array] | None = None
    gains: tuple[float, ...] = ()

    @nn.compact
    def __call__(self, x: Float[Array, "batch *obs"]) -> Float[Array, "batch features"]:
        x = as_images(x, "conv")
        for index, features in enumerate(self.channels):
            if min(x.shape[1:3]) < self.kernel_size:
                raise InputError(
                    f"Convolution {index} gets a {x.shape[1]}×{x.shape[2]} image, smaller than "
                    f"kernel_size={self.kernel_size}. Lower kernel_size or stride, or list fewer "
                    "channels."
                )
            layer = Conv(
                features, self.kernel_size, self.stride, self.precision, name=f"conv_{index}"
            )
            x = self.activation(layer(x))
        return MLP(self.widths, self.activation, self.last_activation, self.gains, name="mlp")(x)


class EncoderConfig(TrainerConfig):
    """The fields of a trainer that has an encoder."""

    network: Any = code(
        "mlp",
        f"The encoder: {', '.join(BUILT_IN)}, or your Flax module as FILE.py:NAME.",
        inference=True,
    )
    widths: Sizes = static((64, 64), "Widths of the dense layers of mlp and conv.", inference=True)
    activation: Activation = static(
        "tanh", f"Activation of mlp and conv: {', '.join(ACTIVATIONS)}.", inference=True
    )
    last_activation: Activation | None = static(
        None,
        "Activation of the last dense layer. None is `activation` for mlp and conv, and relu for "
        "nature, impala and rtg.",
        inference=True,
    )
    gains: tuple[pydantic.PositiveFloat, ...] = static(
        (), "Gain of the orthogonal initial weights for each of `widths`. Empty is √2 for all."
    )
    channels: Sizes = static(
        (16,), "Output channels of each convolution, with network=conv.", inference=True
    )
    kernel_size: int = static(
        3, "Side of each convolution's kernel, with network=conv.", ge=1, inference=True
    )
    stride: int = static(1, "Stride of each convolution, with network=conv.", ge=1, inference=True)
    hidden_units: int = static(
        256, "Width of the dense layer of nature, impala and rtg.", ge=1, inference=True
    )
    base_channels: int = static(
        32, "Channels of the first convolution, with network=nature.", ge=1, inference=True
    )
    n_block: int = static(
        2, "Residual blocks in each stack, with network=impala.", ge=1, inference=True
    )
    down_sample: DownSample = static(
        "pool",
        "How each stack halves the image, with network=impala: pool, stride or none.",
        inference=True,
    )

    @property
    def widest(self) -> int:
        """The largest width of a dense layer."""
        if "hidden_units" in keys_of(self.network):
            return self.hidden_units
        return max(self.widths, default=1)

    @property
    def final_activation(self) -> str:
        """`last_activation`, or what None stands for."""
        return self.last_activation or (
            self.activation if "activation" in keys_of(self.network) else "relu"
        )

    @pydantic.model_validator(mode="after")
    def _check_gains(self) -> "EncoderConfig":
        if self.gains and len(self.gains) != len(self.widths):
            raise InputError(
                f"gains={list(self.gains)} does not match widths={list(self.widths)}. Give one "
                "gain for each layer, or gains=[]."
            )
        return self


def keys_of(network: Any) -> tuple[str, ...]:
    """List the keys that a network reads."""
    return _KEYS[network] if network in BUILT_IN else ()


def unread_keys(config: EncoderConfig, network: Any) -> list[str]:
    """List the keys that differ from their defaults although `network` does not read them."""
    every = dict.fromkeys(key for keys in _KEYS.values() for key in keys)
    keys = [key for key in every if key not in keys_of(network)]
    return [key for key in keys if getattr(config, key) != type(config).model_fields[key].default]


def check_only_params(variables: Collection[str]) -> None:
    """Refuse a network whose variables hold more than parameters."""
    if extra := sorted(set(variables) - {"params"}):
        raise InputError(
            f"The network keeps {', '.join(extra)}, but only parameters are trained. "
            "Use LayerNorm or GroupNorm in place of BatchNorm."
        )


def conv_precision(config: TrainerConfig) -> lax.Precision:
    """The precision of convolutions: only `precision=high` forbids TF32 in them."""
    return lax.Precision.HIGHEST if config.precision == "high" else lax.Precision.DEFAULT


def build_encoder(config: EncoderConfig) -> nn.Module:
    """Build the encoder that a config asks for."""
    activation, precision = ACTIVATIONS[config.activation], conv_precision(config)
    last = ACTIVATIONS[config.final_activation]
    dense = config.hidden_units, last
    match config.network:
        case "mlp":
            return MLP(config.widths, activation, last, config.gains)
        case "conv":
            convs = config.channels, config.kernel_size, config.stride
            return ConvEncoder(*convs, config.widths, activation, precision, last, config.gains)
        case "nature":
            return Nature(*dense, config.base_channels, precision)
        case "impala":
            return Impala(*dense, config.n_block, config.down_sample, precision)
        case "rtg":
            return Rtg(*dense, precision)
    module = references.resolve(config.network)
    if isinstance(module, str):
        raise InputError(
            f"Unknown network {module!r}.{nearest(module, BUILT_IN)} "
            f"Use {', '.join(BUILT_IN)}, or FILE.py:NAME for your own Flax module."
        )
    name = references.label(config.network)
    if callable(module) and not isinstance(module, nn.Module):
        with as_input_error(f"Building network={name}"):
            module = module()
    if not isinstance(module, nn.Module):
        raise InputError(
            f"network={name} should be a flax.linen.Module that takes a batch of observations, "
            "or a class or function that returns one."
        )
    return module
