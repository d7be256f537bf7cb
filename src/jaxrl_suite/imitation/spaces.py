"""The observations that a cloned policy takes."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Shaped

from jaxrl_suite.demos.preprocessors import from_layout
from jaxrl_suite.envs import entries
from jaxrl_suite.imitation.layout import Layout, TaskEntry
from jaxrl_suite.trainer.spaces import Spaces, as_batch


class ClonedSpaces(Spaces):
    """Recorded observations, or the environment's own: for MAGICAL, its preprocessor's."""

    def __init__(self, layout: Layout, task: TaskEntry) -> None:
        super().__init__(layout.obs, layout.actions, task.entries, task.first_action)
        self.preprocessor, self._entries = layout.preprocessor, task.entries or ()

    def read(self, obs: Any) -> tuple[Any, tuple[int, ...]]:
        if self.preprocessor is not None:
            return super().read(from_layout(obs, self.preprocessor))
        if self._entries and not self._is_recorded(obs):
            return as_batch(entries.read(self._entries, obs), entries.shapes_of(self._entries))
        return super().read(obs)

    def encode(self, obs: Any) -> Shaped[Array, "*obs"]:
        if not isinstance(obs, tuple):
            return obs
        return entries.join(self._entries, [x[None] for x in obs], jnp)[0]

    def _is_recorded(self, obs: Any) -> bool:
        if self._entries[0].keys:
            return not isinstance(obs, Mapping | tuple)
        array = jnp.asarray(obs)  # The environment's own is one number, or a batch of them.
        return array.dtype.kind != "i" and array.shape[-1:] == self.observation.shape
