"""The two action distributions. Each holds a batch, and is a tree of arrays."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

_LOG_SQRT_TAU = 0.5 * math.log(2 * math.pi)


class Categorical(NamedTuple):
    """A choice among actions. Sampling takes Gumbel noise, which can be drawn in advance."""

    logits: Float[Array, "*batch actions"]

    @staticmethod
    def noise(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "..."]:
        return jax.random.gumbel(key, shape)

    def sample(self, noise: Float[Array, "*batch actions"]) -> Int[Array, "*batch"]:
        return jnp.argmax(self.logits + noise, axis=-1).astype(jnp.int32)

    def log_probs(self, action: Int[Array, "*batch"]) -> Float[Array, "*batch 1"]:
        """Return the log-probability of each independent factor of the action: here, one."""
        chosen = jax.nn.one_hot(action, self.logits.shape[-1], dtype=bool)
        return jnp.where(chosen, jax.nn.log_softmax(self.logits), 0).sum(-1, keepdims=True)

    def entropy(self) -> Float[Array, "*batch"]:
        log_p = jax.nn.log_softmax(self.logits)
        return -(jnp.exp(log_p) * log_p).sum(-1)

    def kl(self, other: "Categorical") -> Float[Array, "*batch"]:
        """Return KL(self ‖ other)."""
        log_p = jax.nn.log_softmax(self.logits)
        return (jnp.exp(log_p) * (log_p - jax.nn.log_softmax(other.logits))).sum(-1)


class Gaussian(NamedTuple):
    """Independent normal actions, unsquashed. Sampling takes standard normal noise."""

    mean: Float[Array, "*batch dims"]
    log_std: Float[Array, "*batch dims"]

    @staticmethod
    def noise(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "..."]:
        return jax.random.normal(key, shape)

    def sample(self, noise: Float[Array, "*batch dims"]) -> Float[Array, "*batch dims"]:
        return self.mean + jnp.exp(self.log_std) * noise

    def log_probs(self, action: Float[Array, "*batch dims"]) -> Float[Array, "*batch dims"]:
        """Return the log-density of each independent factor of the action: one a dimension."""
        z = (action - self.mean) * jnp.exp(-self.log_std)
        return -0.5 * z * z - self.log_std - _LOG_SQRT_TAU

    def entropy(self) -> Float[Array, "*batch"]:
        return (self.log_std + 0.5 + _LOG_SQRT_TAU).sum(-1)

    def kl(self, other: "Gaussian") -> Float[Array, "*batch"]:
        """Return KL(self ‖ other)."""
        change = self.log_std - other.log_std
        z = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return (0.5 * (jnp.expm1(2 * change) + z * z) - change).sum(-1)


Distribution = Categorical | Gaussian
