"""RND's two networks: a frozen random one, and the predictor that is trained to copy it."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, PRNGKeyArray

from jaxrl_suite.errors import InputError
from jaxrl_suite.nets.convolution import Conv
from jaxrl_suite.nets.image_encoders import NATURE_CHANNELS, NATURE_CONVS, NATURE_SMALLEST
from jaxrl_suite.nets.initializers import fan_in_uniform
from jaxrl_suite.nets.layers import Dense
from jaxrl_suite.ppo.part_configs import RNDConfig

_INIT = fan_in_uniform(1.3 * 2**0.5)


class _Network(nn.Module):
    """A trunk, then `hidden` dense layers, then the features."""

    config: RNDConfig
    hidden: int
    precision: jax.lax.Precision

    @nn.compact
    def __call__(self, x: Float[Array, "batch *obs"]) -> Float[Array, "batch features"]:
        config = self.config
        if is_large_image(x.shape[1:]):
            x = x.reshape(*x.shape[:3], -1)
            if not -x.shape[-1] <= config.channel < x.shape[-1]:
                raise InputError(
                    f"rnd.channel={config.channel}, but the channels are 0 to {x.shape[-1] - 1}."
                )
            x = x[..., config.channel, None]
            for at, (times, size, stride) in enumerate(NATURE_CONVS, 1):
                channels = times * NATURE_CHANNELS
                layer = Conv(channels, size, stride, self.precision, _INIT, name=f"conv{at}")
                x = nn.leaky_relu(layer(x), 0.2)
            x = x.reshape(len(x), -1)
        else:
            x = x.reshape(len(x), -1)
            for at, width in enumerate(config.widths, 1):
                x = nn.leaky_relu(Dense(width, kernel_init=_INIT, name=f"dense{at}")(x), 0.2)
        for at in range(1, self.hidden + 1):
            x = nn.relu(Dense(config.features, kernel_init=_INIT, name=f"fc{at}")(x))
        return Dense(config.features, kernel_init=_INIT, is_head=True, name="out")(x)


def is_large_image(shape: tuple[int, ...]) -> bool:
    """Whether the convolutions fit an observation. Any other is read whole, as a vector."""
    return len(shape) in (2, 3) and min(shape[:2]) >= NATURE_SMALLEST


class Novelty:
    """The target network and its predictor. Both take normalised observations."""

    def __init__(self, config: RNDConfig, precision: jax.lax.Precision) -> None:
        self._target, self._predictor = (_Network(config, hidden, precision) for hidden in (0, 2))

    def init(self, example: Float[Array, "batch *obs"], key: PRNGKeyArray) -> tuple[Any, Any]:
        """Draw the parameters of the target and of the predictor."""
        target_key, predictor_key = jax.random.split(key)
        return (
            self._target.init(target_key, example)["params"],
            self._predictor.init(predictor_key, example)["params"],
        )

    def error(
        self, target: Any, predictor: Any, inputs: Float[Array, "batch *obs"]
    ) -> Float[Array, " batch"]:
        """The mean squared difference between their features."""
        wanted: Any = self._target.apply({"params": target}, inputs)
        return jnp.square(self._predictor.apply({"params": predictor}, inputs) - wanted).mean(-1)
