"""From a cloned policy's weights and observations to its network's predictions."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from jaxrl_suite.demos.preprocessors import from_layout
from jaxrl_suite.envs import entries
from jaxrl_suite.imitation.config import ImitationConfig
from jaxrl_suite.imitation.layout import Layout, TaskEntry
from jaxrl_suite.imitation.network import Network
from jaxrl_suite.imitation.pairs import Scales
from jaxrl_suite.nets.action_scale import ActionScale, to_env
from jaxrl_suite.nets.distributions import Distribution, Gaussian
from jaxrl_suite.trainer.spaces import Spaces, as_batch


class Weights(NamedTuple):
    """The network, its batch norms' running statistics, and the scales of inputs and outputs.

    `action_scale` has a row for each task.
    """

    params: Any
    statistics: Any
    scales: Scales | None
    action_scale: ActionScale | None = None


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


class Agent:
    """The network of a config, for a layout's tasks and spaces."""

    def __init__(self, config: ImitationConfig, layout: Layout) -> None:
        self.layout = layout
        self.network = Network(config, len(layout.tasks), layout.actions)
        self.spaces = [ClonedSpaces(layout, task) for task in layout.tasks]

    def init(self, key: PRNGKeyArray, scales: Scales | None) -> Weights:
        """Draw the first weights."""
        variables = self.network.init(key, jnp.zeros((1, *self.layout.obs_shape)), 0)
        return Weights(variables["params"], variables.get("statistics", {}), scales)

    def predict(
        self, weights: Weights, obs: Shaped[Array, "batch *obs"], task: Int[Array, " batch"] | int
    ) -> Distribution:
        """Run in inference mode."""
        return _in_env_units(weights, self.network.apply(*_inputs(weights, obs), task), task)

    def apply_train(
        self,
        weights: Weights,
        obs: Shaped[Array, "batch *obs"],
        tasks: Int[Array, " batch"],
        dropout: Float[Array, ""] | None,
        key: PRNGKeyArray,
    ) -> tuple[Distribution, Any]:
        """Run in training mode, and return the new running statistics too."""
        predicted, changed = self.network.apply(
            *_inputs(weights, obs),
            tasks,
            True,
            dropout,
            rngs={"dropout": key},
            mutable="statistics",
        )
        return _in_env_units(weights, predicted, tasks), changed.get("statistics", {})


def _in_env_units(weights: Weights, predicted: Any, task: Int[Array, " batch"] | int) -> Any:
    if weights.action_scale is None:
        return predicted
    shape = predicted.mean.shape
    scale = ActionScale(*(jnp.broadcast_to(x[task], shape) for x in weights.action_scale))
    return Gaussian(to_env(scale, predicted.mean), predicted.log_std + jnp.log(scale.unit))


def _inputs(weights: Weights, obs: Array) -> tuple[dict[str, Any], Float[Array, "batch *obs"]]:
    variables = {"params": weights.params, "statistics": weights.statistics}
    if weights.scales is None:
        return variables, obs / 127.5 - 1
    mean, std = (jnp.broadcast_to(x, obs.shape) for x in weights.scales)
    return variables, (obs - mean) / std
