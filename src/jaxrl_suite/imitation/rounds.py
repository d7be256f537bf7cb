"""How updates make iterations, and iterations make rounds."""

import math
from typing import Any, NamedTuple

import jax
from jaxtyping import PRNGKeyArray

from jaxrl_suite.imitation.config import ImitationConfig
from jaxrl_suite.imitation.layout import Layout

_MOST_UPDATES = 10
_LARGE = 2**14
"""With this many numbers in an observation, one update is long enough for an iteration."""


class Rounds(NamedTuple):
    """A round is many iterations, so that a run can be saved and stopped inside one."""

    updates: int
    iterations: int
    last: int

    @classmethod
    def of(cls, config: ImitationConfig, layout: Layout) -> "Rounds":
        """Choose the updates in an iteration, and count those in a round and the last one."""
        most = 1 if math.prod(layout.obs_shape) >= _LARGE else _MOST_UPDATES
        length = config.eval_every_n_batches
        updates = next(count for count in range(most, 0, -1) if length % count == 0)
        return cls(updates, length // updates, (config.total_steps - 1) // updates)

    def is_last(self, i: Any) -> Any:
        """Whether iteration `i` ends the run."""
        return i >= self.last

    def ends(self, i: Any) -> Any:
        """Whether iteration `i` ends a round. The last round may be short."""
        return ((i + 1) % self.iterations == 0) | self.is_last(i)

    @staticmethod
    def update_key(key: PRNGKeyArray, update: Any) -> PRNGKeyArray:
        """Return the key of an update, from its member's."""
        return jax.random.fold_in(jax.random.fold_in(key, 0), update)

    @staticmethod
    def evaluation_key(key: PRNGKeyArray, i: Any) -> PRNGKeyArray:
        """Return the key of the episodes after iteration `i`. They change nothing in training."""
        return jax.random.fold_in(jax.random.fold_in(key, 1), i)
