"""A cloned policy: its weights, and how it acts."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from jaxrl_suite.envs.batches import over_batches
from jaxrl_suite.envs.task import Act
from jaxrl_suite.imitation.config import ImitationConfig
from jaxrl_suite.imitation.demos.preprocessors import from_layout
from jaxrl_suite.imitation.layout import Layout
from jaxrl_suite.imitation.network import Network
from jaxrl_suite.imitation.pairs import Scales
from jaxrl_suite.nets.distributions import Distribution


class Weights(NamedTuple):
    """The network, its batch norms' running statistics, and its inputs' scales."""

    params: Any
    statistics: Any
    scales: Scales | None


class Agent:
    """The network of a config, for a layout's tasks and spaces."""

    def __init__(self, config: ImitationConfig, layout: Layout) -> None:
        self.layout = layout
        self.network = Network.of(config, layout.obs_shape, len(layout.tasks), layout.actions)
        self._act = jax.jit(self.act, static_argnums=1)

    def init(self, key: PRNGKeyArray, scales: Scales | None) -> Weights:
        """Draw the first weights."""
        variables = self.network.init(key, jnp.zeros((1, *self.layout.obs_shape)), 0)
        return Weights(variables["params"], variables.get("statistics", {}), scales)

    def predict(
        self, weights: Weights, obs: Shaped[Array, "batch *obs"], task: Int[Array, " batch"] | int
    ) -> Distribution:
        """Run in inference mode."""
        return self.network.apply(*_inputs(weights, obs), task)  # type: ignore[return-value]

    def rehearse(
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
        return predicted, changed.get("statistics", {})

    def act(
        self, weights: Weights, task: int, obs: Shaped[Array, "batch *obs"], key: Array | None
    ) -> Shaped[Array, "batch *action"]:
        """Sample actions or, without a key, take the likeliest. Bounded ones are clipped."""
        predicted, space = self.predict(weights, obs, task), self.layout.actions
        shape = (len(obs), space.size)
        actions = predicted.sample(jnp.zeros(shape) if key is None else predicted.noise(key, shape))
        if bounds := self.layout.tasks[task].bounds:
            actions = jnp.clip(actions, *(np.array([side], np.float32) for side in bounds))
        return actions.reshape(len(obs), *space.shape)

    def player(self, weights: Weights, task: int) -> Act:
        """Return what samples the actions of one episode."""
        return lambda obs, key: (self.act(weights, task, obs[None], key)[0], True)

    def policy(self, weights: Weights, task: int) -> Callable[..., Array]:
        """Return `policy(obs, key=None)`. MAGICAL's observations come as their preprocessor's."""
        policy = over_batches(functools.partial(self._act, weights, task), self.layout.obs)
        if (name := self.layout.preprocessor) is None:
            return policy
        return lambda obs, key=None: policy(from_layout(obs, name), key)


def _inputs(weights: Weights, obs: Array) -> tuple[dict[str, Any], Float[Array, "batch *obs"]]:
    variables = {"params": weights.params, "statistics": weights.statistics}
    if weights.scales is None:
        return variables, obs / 127.5 - 1
    mean, std = (jnp.broadcast_to(x, obs.shape) for x in weights.scales)
    return variables, (obs - mean) / std
