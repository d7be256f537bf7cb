"""A trained ensemble, to predict and plan with. It needs neither its data nor a simulator."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float

from jaxrl_suite.ensemble.network import Gaussians, Network, Scales, Weights
from jaxrl_suite.errors import InputError
from jaxrl_suite.planning.mppi import Prediction
from jaxrl_suite.trainer import is_for_cpu, matmul_precision

_CPU_ROWS = 512
"""Rows that a CPU predicts at once. The activations of many more would leave its cache."""


@struct.dataclass
class Model:
    """A dynamics model in the system's own units. It is a pytree, and works under `jit` and `vmap`.

    Its methods take one observation [n] and action [m], or batches of them. `delta` is how long
    the action is held, `dt` by default; a `pe-discrete` model ignores it.

    Attributes:
        obs_names: The observation's columns, in order.
        action_names: The action's columns.
        dt: The typical duration of a step in the training data.
        is_original: Whether the Active Observing code trained it.
        time_unit: The unit of `dt` and `delta`, such as `ms`, if the training data stated one.
    """

    weights: Weights
    network: Network = struct.field(pytree_node=False)
    obs_names: tuple[str, ...] = struct.field(pytree_node=False)
    action_names: tuple[str, ...] = struct.field(pytree_node=False)
    dt: float = struct.field(pytree_node=False)
    precision: str = struct.field(pytree_node=False)
    is_original: bool = struct.field(pytree_node=False)
    time_unit: str | None = struct.field(pytree_node=False, default=None)

    @classmethod
    def of(cls, weights: Weights | Mapping[str, Any], description: Mapping[str, Any]) -> Self:
        """Join weights, as trained or as saved, with their trainer's description."""
        if isinstance(weights, Mapping):
            weights = Weights(weights["params"], Scales(**weights["scales"]))
        return cls(
            jax.tree.map(jnp.asarray, weights),
            Network(*(description[field.name] for field in dataclasses.fields(Network))),
            tuple(description["obs_names"]),
            tuple(description["action_names"]),
            description["dt"],
            description["precision"],
            description.get("is_original", False),
            description.get("time_unit"),
        )

    def __repr__(self) -> str:
        inputs = ", ".join((*self.obs_names, *self.action_names))
        return f"<Model of {inputs}; dt={self.dt:g}>"

    def __call__(
        self, obs: ArrayLike, action: ArrayLike, delta: ArrayLike | None = None
    ) -> Float[Array, "*batch n"]:
        """Return the expected next observation."""
        return self.predict(obs, action, delta).mean

    def predict(
        self, obs: ArrayLike, action: ArrayLike, delta: ArrayLike | None = None
    ) -> Prediction:
        """Return the next observation's `mean` and `variance`, and the members' `disagreement`."""
        return self._predict(*self._rows(obs, action, delta))

    def members(
        self, obs: ArrayLike, action: ArrayLike, delta: ArrayLike | None = None
    ) -> Gaussians:
        """Return each member's `means` and `log_variances` of the change: [members, *batch, n]."""
        return self._members(*self._rows(obs, action, delta))

    def _rows(self, obs: Any, action: Any, delta: Any) -> list[Array]:
        given = (obs, action, self.dt if delta is None else delta)
        obs, action, delta = (jnp.asarray(x, jnp.float32) for x in given)
        obs, action = jnp.atleast_1d(obs, action)
        for what, x, names in (("obs", obs, self.obs_names), ("action", action, self.action_names)):
            if x.shape[-1] != len(names):
                raise InputError(
                    f"This model's {what} is [..., {len(names)}] ({', '.join(names)}), not "
                    f"{list(x.shape)}."
                )
        return [obs, action, delta]

    @jax.jit
    def _members(self, obs: Array, action: Array, delta: Array) -> Gaussians:
        batch = jnp.broadcast_shapes(obs.shape[:-1], action.shape[:-1], delta.shape)
        obs, action = (
            jnp.broadcast_to(x, (*batch, x.shape[-1])).reshape(-1, x.shape[-1])
            for x in (obs, action)
        )
        rows = (obs, action, jnp.broadcast_to(delta, batch).ravel())
        with matmul_precision(self.precision):
            found = self._in_blocks(rows) if is_for_cpu() else self._at_once(rows)
        return Gaussians(*(x.reshape(len(x), *batch, x.shape[-1]) for x in found))

    @jax.jit
    def _predict(self, obs: Array, action: Array, delta: Array) -> Prediction:
        members = self._members(obs, action, delta)
        change, variance = members.combined()
        unit = jax.lax.broadcast_to_rank(self.weights.scales.change_std, members.means.ndim)
        spread = (members.means / unit).var(0)
        return Prediction(obs + change, variance, jnp.sqrt(spread.mean(-1)))

    def _at_once(self, rows: tuple[Array, Array, Array]) -> Gaussians:
        return self.network.apply(self.weights, *rows)

    def _in_blocks(self, rows: tuple[Array, Array, Array]) -> Gaussians:
        size = len(rows[0])
        if (count := -(-size // _CPU_ROWS)) <= 1:
            return self._at_once(rows)
        blocks = jax.tree.map(
            lambda x: jnp.resize(x, (count, -(-size // count), *x.shape[1:])), rows
        )
        found = jax.lax.map(self._at_once, blocks)
        return Gaussians(*(jax.lax.collapse(x.swapaxes(0, 1), 1, 3)[:, :size] for x in found))
