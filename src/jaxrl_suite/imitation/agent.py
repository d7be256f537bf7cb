"""A cloned policy's weights, and its network's predictions."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from jaxrl_suite.imitation.config import ImitationConfig
from jaxrl_suite.imitation.layout import Layout
from jaxrl_suite.imitation.network import Network
from jaxrl_suite.imitation.pairs import Scales
from jaxrl_suite.imitation.spaces import ClonedSpaces
from jaxrl_suite.nets.action_scale import ActionScale, to_env
from jaxrl_suite.nets.distributions import Distribution, Gaussian


class Weights(NamedTuple):
    """The network, its batch norms' running statistics, and the scales of inputs and outputs.

    `action_scale` has a row for each task.
    """

    params: Any
    statistics: Any
    scales: Scales | None
    action_scale: ActionScale | None = None


class Agent:
    """The network of a config, for a layout's tasks and spaces."""

    def __init__(self, config: ImitationConfig, layout: Layout) -> None:
        self.layout = layout
        self.network = Network.of(config, layout.obs_shape, len(layout.tasks), layout.actions)
        self.spaces = [ClonedSpaces(layout, task) for task in layout.tasks]
        self.precision = config.precision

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
