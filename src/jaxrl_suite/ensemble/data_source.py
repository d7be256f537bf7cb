"""What the trainer needs of its data."""

import abc
from typing import Any, NamedTuple

from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrl_suite.ensemble.units import UNSTATED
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
