"""The transitions that an online run has seen, and the batches that it draws from them."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxrl_suite.ensemble.config import EnsembleConfig
from jaxrl_suite.ensemble.data_source import Batch
from jaxrl_suite.ensemble.network import Scales
from jaxrl_suite.trainer import Hyper

_RESOLUTION = 1e-6
"""A range below this share of a column's size is float32's rounding."""


class Buffer(NamedTuple):
    """A ring of rows. `added` counts all that it was ever given, so the oldest row is known."""

    rows: Batch
    added: Int[Array, ""]

    @classmethod
    def empty(cls, capacity: int, obs_size: int, action_size: int) -> Self:
        """Return a buffer without rows."""
        shapes = ((obs_size,), (action_size,), (), (obs_size,))
        return cls(Batch(*(jnp.zeros((capacity, *shape)) for shape in shapes)), jnp.int32(0))

    @property
    def size(self) -> Int[Array, ""]:
        """How many rows it holds. They are the first ones."""
        return jnp.minimum(self.added, len(self.rows.obs))

    def add(self, new: Batch, is_kept: Bool[Array, " rows"]) -> "Buffer":
        """Add the marked rows, which are no more than the buffer has room for in all."""
        capacity, counts = len(self.rows.obs), is_kept.cumsum(dtype=jnp.int32)
        places = jnp.where(is_kept, (self.added + counts - 1) % capacity, capacity)
        rows = jax.tree.map(lambda old, x: old.at[places].set(x, mode="drop"), self.rows, new)
        return Buffer(rows, self.added + counts[-1])

    def scales(self) -> Scales:
        """Measure the scales as `recorded.measure_scales` does. With no rows they are NaN."""
        rows, is_used = self.rows, (jnp.arange(len(self.rows.obs)) < self.size)[:, None]

        def measure(x: Array) -> tuple[Array, Array, Array, Array]:
            low = x.min(0, where=is_used, initial=jnp.inf)
            high = x.max(0, where=is_used, initial=-jnp.inf)
            mean = x[0] + (x - x[:1]).mean(0, where=is_used)  # A constant's is then exact.
            return mean, x.std(0, where=is_used), high - low, jnp.maximum(high, -low)

        def standardize(x: Array) -> tuple[Array, Array, Float[Array, " k"]]:
            mean, std, span, size = measure(x)
            return mean, jnp.where(span > _RESOLUTION * size, std, size + (size == 0)), size

        obs_mean, obs_std, obs_size = standardize(rows.obs)
        change_mean, change_std, span, size = measure(rows.change)
        varies = span > _RESOLUTION * (size + obs_size / 4)  # A change has its values' rounding.
        change_std = jnp.where(varies, change_std, _RESOLUTION * obs_std)
        inputs = obs_mean, obs_std, *standardize(rows.action)[:2], 4 * rows.delta[0]
        return Scales(*inputs, change_mean, change_std, change_std, varies)


class BufferBatches:
    """Rows drawn with replacement. With a bootstrap, each key gives each network a resample."""

    def __init__(self, config: EnsembleConfig) -> None:
        self._config = config

    def draw(self, hyper: Hyper, data: Buffer, key: PRNGKeyArray, update: Int[Array, ""]) -> Batch:
        """Return an update's rows [batch, ...]; with a bootstrap, [networks, batch, ...]."""
        config, (slots_key, bootstrap_key) = self._config, jax.random.split(key)
        slots_key = jax.random.fold_in(slots_key, update)
        ids = slots = jax.random.randint(slots_key, (config.batch_size,), 0, data.size)

        def pick(key: PRNGKeyArray, slot: Array) -> Array:
            return jax.random.randint(jax.random.fold_in(key, slot), (), 0, data.size)

        if config.bootstrap:
            keys = jax.random.split(bootstrap_key, config.ensemble_size)
            ids = jax.vmap(jax.vmap(pick, (None, 0)), (0, None))(keys, slots)
        return jax.tree.map(lambda x: x[ids], data.rows)
