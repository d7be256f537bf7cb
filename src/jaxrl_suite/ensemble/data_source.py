"""What the trainer needs of its data, and which of the rows an update sees."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrl_suite.ensemble.config import MAX_UPDATES, EnsembleConfig
from jaxrl_suite.ensemble.units import UNSTATED
from jaxrl_suite.errors import InputError
from jaxrl_suite.shuffle import permuted
from jaxrl_suite.trainer import Hyper


class Batch(NamedTuple):
    """Transitions. The target is the `change` of observation."""

    obs: Float[Array, "*rows n"]
    action: Float[Array, "*rows m"]
    delta: Float[Array, "*rows"]
    change: Float[Array, "*rows n"]


class Sample(NamedTuple):
    """Rows to measure errors on, and how much each counts."""

    batch: Batch
    weights: Float[Array, " rows"] | float = 1.0


class DataSource(abc.ABC):
    """Rows to train and validate on.

    Attributes:
        size: Rows in an epoch.
        is_ordered: Whether rows with near numbers are alike, so that epochs need a shuffle.
        dt: The typical duration of a step.
        time_unit: Its unit, as `Clock.unit`.
        data: The arrays that the methods read, with the model's `scales` among them.
    """

    size: int
    is_ordered: bool = True
    dt: float
    time_unit: str = UNSTATED
    obs_names: tuple[str, ...]
    action_names: tuple[str, ...]
    data: dict[str, Any]
    notes: tuple[str, ...] = ()

    @abc.abstractmethod
    def rows(self, hyper: Hyper, data: Any, key: PRNGKeyArray, ids: Int[Array, " rows"]) -> Batch:
        """Return training rows, by their numbers below `size`, of the epoch that has this key."""

    @abc.abstractmethod
    def validation(self, hyper: Hyper, data: Any) -> Sample:
        """Return the validation rows, which are the same for every seed and at every call."""

    def unseen(self, hyper: Hyper, data: Any, key: PRNGKeyArray) -> Sample:
        """Return rows to evaluate on."""
        return self.validation(hyper, data)


class Batches:
    """Shuffled epochs of whole batches. The rows left over are dropped, others in each epoch.

    An update's rows follow from its number and a key, so no order is stored.

    Attributes:
        per_epoch: Updates in an epoch.
        per_iteration: Updates between two validations. With `epochs` they divide an epoch.
        total: Updates in the run.
    """

    def __init__(self, config: EnsembleConfig, source: DataSource) -> None:
        self._config, self._source = config, source
        self._size = min(config.max_samples or source.size, source.size)
        self.per_epoch = self._size // config.batch_size
        if not self.per_epoch:
            raise InputError(
                f"batch_size={config.batch_size} is more than the {self._size:,} training rows. "
                "Lower it, or give more data."
            )
        self.per_iteration = config.validation_interval
        if config.epochs:
            self.per_iteration = _near_divisor(self.per_epoch, config.validation_interval)
            self.per_epoch -= self.per_epoch % self.per_iteration
        self.total = config.epochs * self.per_epoch if config.epochs else config.total_steps or 0
        if self.total >= MAX_UPDATES:
            raise InputError(
                f"epochs={config.epochs} is {self.total:,} updates, and the limit is 2**30. Give "
                f"at most {(MAX_UPDATES - 1) // self.per_epoch:,}."
            )

    def draw(self, hyper: Hyper, data: Any, key: PRNGKeyArray, update: Int[Array, ""]) -> Batch:
        """Return an update's rows [batch, ...]; with a bootstrap, [members, batch, ...]."""
        config = self._config
        order_key, rows_key, subset_key, bootstrap_key = jax.random.split(key, 4)
        epoch, batch = jnp.divmod(update, self.per_epoch)
        slots = batch * config.batch_size + jnp.arange(config.batch_size)
        if config.max_samples is None:
            rows_key = jax.random.fold_in(rows_key, epoch)
            if self._source.is_ordered:
                slots = permuted(jax.random.fold_in(order_key, epoch), slots, self._size)

        def rows(slots: Array) -> Batch:
            ids = permuted(subset_key, slots, self._source.size) if config.max_samples else slots
            return self._source.rows(hyper, data, rows_key, ids)

        def resampled(key: PRNGKeyArray) -> Batch:
            def pick(slot: Array) -> Array:  # The same row for this slot in every epoch.
                return jax.random.randint(jax.random.fold_in(key, slot), (), 0, self._size)

            return rows(jax.vmap(pick)(slots))

        if config.bootstrap:
            return jax.vmap(resampled)(jax.random.split(bootstrap_key, config.ensemble_size))
        return rows(slots)


def _near_divisor(count: int, most: int) -> int:
    """Return the number from half of `most` to `most` that divides `count`, or leaves least."""
    most = min(count, most)
    return min(range(most, (most - 1) // 2, -1), key=lambda size: count % size)
