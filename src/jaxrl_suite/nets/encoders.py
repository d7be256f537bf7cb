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
from jaxrl_suite.nets.layers import ACTIVATIONS, Activation, Conv, Dense
from jaxrl_suite.trainer import TrainerConfig

Sizes = tuple[Annotated[int, pydantic.Field(ge=1)], ...]

BUILT_IN = ("mlp", "conv")


class MLP(nn.Module):
    """Dense layers over the flattened input, each followed by the activation."""

    widths: tuple[int, ...]
    activation: Callable[[Array], Array]

    @nn.compact
    def __call__(self, x: Float[Array, "batch *obs"]) -> Float[Array, "batch features"]:
        x = x.reshape(len(x), -1)
        for index, width in enumerate(self.widths):
            x = self.activation(Dense(width, name=f"dense_{index}")(x))
        return x


class ConvEncoder(nn.Module):
    """Unpadded convolutions over [height, width] or [height, width, channels], then an MLP."""

    channels: tuple[int, ...]
    kernel_size: int
    stride: int
    widths: tuple[int, ...]
    activation: Callable[[Array], Array]
    precision: lax.Precision | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "batch *obs"]) -> Float[Array, "batch features"]:
        if x.ndim not in (3, 4):
            raise InputError(
                f"network=conv needs images, but observations have shape {list(x.shape[1:])}. "
                "Use network=mlp."
            )
        x = x.reshape(*x.shape[:3], -1)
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
        return MLP(self.widths, self.activation, name="mlp")(x)


class EncoderConfig(TrainerConfig):
    """The fields of a trainer that has an encoder."""

    network: Any = code("mlp", "The encoder: mlp, conv, or your Flax module as FILE.py:NAME.")
    widths: Sizes = static((64, 64), "Widths of the dense layers of mlp and conv.")
    activation: Activation = static(
        "tanh", f"Activation of mlp and conv: {', '.join(ACTIVATIONS)}."
    )
    channels: Sizes = static((16,), "Output channels of each convolution, with network=conv.")
    kernel_size: int = static(3, "Side of each convolution's kernel, with network=conv.", ge=1)
    stride: int = static(1, "Stride of each convolution, with network=conv.", ge=1)


def unread_keys(config: EncoderConfig, network: Any) -> list[str]:
    """List the keys that differ from their defaults although `network` does not read them."""
    keys = [] if network == "conv" else ["channels", "kernel_size", "stride"]
    keys += [] if network in BUILT_IN else ["widths", "activation"]
    return [key for key in keys if getattr(config, key) != type(config).model_fields[key].default]


def check_only_params(variables: Collection[str]) -> None:
    """Refuse a network whose variables hold more than parameters."""
    if extra := sorted(set(variables) - {"params"}):
        raise InputError(
            f"The network keeps {', '.join(extra)}, but only parameters are trained. "
            "Use LayerNorm or GroupNorm in place of BatchNorm."
        )


def build_encoder(config: EncoderConfig) -> nn.Module:
    """Build the encoder that a config asks for."""
    activation = ACTIVATIONS[config.activation]
    if config.network == "mlp":
        return MLP(config.widths, activation)
    if config.network == "conv":
        precision = lax.Precision.HIGHEST if config.precision == "high" else lax.Precision.DEFAULT
        return ConvEncoder(
            config.channels, config.kernel_size, config.stride, config.widths, activation, precision
        )
    found = references.resolve(config.network)
    if isinstance(found, str):
        raise InputError(
            f"Unknown network {found!r}.{nearest(found, BUILT_IN)} "
            "Use mlp, conv, or FILE.py:NAME for your own Flax module."
        )
    name = references.label(config.network)
    if callable(found) and not isinstance(found, nn.Module):
        with as_input_error(f"Building network={name}"):
            found = found()
    if not isinstance(found, nn.Module):
        raise InputError(
            f"network={name} should be a flax.linen.Module that takes a batch of observations, "
            "or a class or function that returns one."
        )
    return found
