"""One update of the ensemble."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from jaxrl_suite import splitting
from jaxrl_suite.ensemble import losses
from jaxrl_suite.ensemble.config import EnsembleConfig
from jaxrl_suite.ensemble.data_source import Batch
from jaxrl_suite.ensemble.network import Params, Weights
from jaxrl_suite.nets.layers import affine
from jaxrl_suite.nets.optimizers import clip_to_norm, scale_by_adam
from jaxrl_suite.trainer import Hyper

_ADAM = scale_by_adam()


class LearnerState(NamedTuple):
    """The weights and Adam's moments."""

    weights: Weights
    optimizer: optax.OptState


class Fit(NamedTuple):
    """How well the weights fitted a batch, before they learned from it."""

    losses: Float[Array, " members"]
    mse: Float[Array, ""]


class Learner:
    """Adam on the sum of the members' losses, after clipping and then weight decay."""

    def __init__(self, config: EnsembleConfig, per_epoch: int, total: int) -> None:
        """The schedules need the updates in an epoch, and those of the whole run."""
        self._config, self._per_epoch, self._total = config, per_epoch, total

    def init(self, weights: Weights) -> LearnerState:
        """Give weights a new optimiser."""
        return LearnerState(weights, _ADAM.init(weights.params))

    def learning_rate(self, hyper: Hyper, update: Int[Array, ""]) -> Float[Array, ""]:
        """Return the rate of an update, counted from 0."""
        rate, config = hyper["learning_rate"], self._config
        if config.schedule == "step":
            decays = update // self._per_epoch // hyper["decay_epochs"]
            return rate * hyper["decay_factor"] ** decays.astype(jnp.float32)
        if config.schedule == "cosine":
            return rate * jnp.cos(jnp.pi / 2 * jnp.minimum(update / self._total, 1)) ** 2
        return rate

    def gradient(self, hyper: Hyper, weights: Weights, batch: Batch) -> tuple[Params, Fit]:
        """Return the gradient, clipped if that is asked."""
        # In each column's own unit, so that the choice of one adds no rounding to amplify.
        unit, varies = weights.scales.bound_unit, weights.scales.varies
        scales = weights.scales._replace(
            change_mean=weights.scales.change_mean / unit,
            change_std=weights.scales.change_std / unit,
            bound_unit=jnp.ones_like(unit),
        )

        def loss(params: Params, batch: Batch) -> tuple[Array, Fit]:
            predicted = self._config.network.apply(Weights(params, scales), *batch[:3], affine)
            change = jax.lax.broadcast_to_rank(batch.change, 3) / unit[None, None]
            each = losses.nll(change, predicted, varies).mean(1) + losses.bound_penalty(params)
            errors = (predicted.means - change) * unit[None, None]
            return each.sum(), Fit(each + 2 * jnp.log(unit).sum(where=varies), (errors**2).mean())

        of = functools.partial(jax.grad(loss, has_aux=True), weights.params)
        grads, fit = splitting.mean(of, batch, axis=batch.delta.ndim - 1)
        if "max_grad_norm" in hyper:
            grads = clip_to_norm(grads, optax.tree.norm(grads), hyper["max_grad_norm"])
        return grads, fit

    def update(
        self, hyper: Hyper, state: LearnerState, batch: Batch, update: Int[Array, ""]
    ) -> tuple[LearnerState, Fit]:
        """Learn from one batch."""
        params, scales = state.weights
        grads, fit = self.gradient(hyper, state.weights, batch)
        if "weight_decay" in hyper:
            grads = optax.tree.add_scale(grads, hyper["weight_decay"], params)
        steps, optimizer = _ADAM.update(grads, state.optimizer)
        params = optax.tree.add_scale(params, -self.learning_rate(hyper, update), steps)
        return LearnerState(Weights(params, scales), optimizer), fit
