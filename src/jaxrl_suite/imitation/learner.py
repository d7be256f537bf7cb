"""One update of behavioural cloning, plain or min-BC, and the losses of a round."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, Shaped

from jaxrl_suite.diagnostics.episodes import slide
from jaxrl_suite.imitation.config import ImitationConfig
from jaxrl_suite.nets.distributions import Distribution
from jaxrl_suite.nets.optimizers import scale_by_adam
from jaxrl_suite.trainer import Hyper

_EWMA_KEPT = 0.9


class Batch(NamedTuple):
    """Demonstrated steps. Tasks count from 0 and sources from 1."""

    obs: Shaped[Array, "batch *obs"]
    actions: Shaped[Array, "batch ..."]
    tasks: Int[Array, " batch"]
    sources: Int[Array, " batch"]


class Trained(NamedTuple):
    """What the optimiser moves: the network and, with min-BC, θ. Its column 0 is unused."""

    params: Any
    source_logits: Float[Array, "tasks sources+1"] | None


def cross_entropy(predicted: Distribution, actions: Array) -> Float[Array, " batch"]:
    """Return each sample's negative log-likelihood."""
    return -predicted.log_probs(actions).sum(-1)


def sample_weights(
    source_logits: Float[Array, "tasks _"] | None, batch: Batch
) -> Float[Array, " batch"]:
    """wᵢ = (nₜ/B) · exp θ[t, sᵢ] / Σⱼ exp θ[t, sⱼ], over the batch's nₜ samples of i's task t."""
    size = len(batch.tasks)
    if source_logits is None:
        return jnp.full(size, 1 / size)
    logits = source_logits[batch.tasks, batch.sources]
    of_task = jnp.arange(len(source_logits))[:, None] == batch.tasks[None]
    shares = jax.nn.softmax(jnp.broadcast_to(logits, of_task.shape), where=of_task)
    return (of_task.mean(1, keepdims=True) * shares).sum(0)


def optimizer(config: ImitationConfig, hyper: Hyper, update: Array) -> optax.GradientTransformation:
    """Return the optimiser at the rate of this update. SGD is b ← m·b + g, p ← p − rate·b."""
    rate = hyper["learning_rate"]
    if config.anneal_learning_rate:
        rate *= jnp.maximum(1 - update / float(config.total_steps), 0)
    if config.optimizer == "sgd":
        return optax.sgd(rate, hyper["momentum"])
    return optax.chain(scale_by_adam(), optax.scale(-rate))


def update(
    transform: optax.GradientTransformation,
    predict: Callable[[Any], tuple[Distribution, Any]],
    trained: Trained,
    moments: optax.OptState,
    batch: Batch,
) -> tuple[Trained, optax.OptState, Float[Array, " batch"], Any]:
    """Take a step on the weighted loss.

    Returns:
        The new weights and optimiser state, each sample's unweighted loss, and what else
        `predict(params)` gave.
    """

    def loss(trained: Trained) -> tuple[Array, Any]:
        predicted, rest = predict(trained.params)
        losses = cross_entropy(predicted, batch.actions)
        return (sample_weights(trained.source_logits, batch) * losses).sum(), (losses, rest)

    grads, (losses, rest) = jax.grad(loss, has_aux=True)(trained)
    steps, moments = transform.update(grads, moments)
    return optax.apply_updates(trained, steps), moments, losses, rest


class RoundLosses(NamedTuple):
    """The round so far: each task's mean loss in the batches that held it, newest last."""

    of_task: Float[Array, "tasks round"]
    filled: Int[Array, " tasks"]
    ewma: Float[Array, ""]

    @classmethod
    def empty(cls, tasks: int, length: int) -> "RoundLosses":
        """Return the state before any batch."""
        return cls(jnp.zeros((tasks, length)), jnp.zeros(tasks, jnp.int32), jnp.float32(0))

    def add(
        self,
        losses: Float[Array, "updates batch"],
        tasks: Int[Array, "updates batch"],
        starts_round: Bool[Array, ""],
    ) -> "RoundLosses":
        """Account for some batches' losses."""
        is_own = jnp.arange(len(self.filled))[:, None, None] == tasks[None]
        counts = is_own.sum(-1)
        means = jnp.where(is_own, losses[None], 0).sum(-1) / jnp.maximum(counts, 1)
        shares = _EWMA_KEPT ** np.arange(len(losses), -1, -1, dtype=np.float32)
        before = jnp.where(starts_round, losses[0].mean(), self.ewma)
        ewma = shares[0] * before + (1 - _EWMA_KEPT) * (shares[1:] * losses.mean(1)).sum()
        filled = jnp.where(starts_round, 0, self.filled) + (counts > 0).sum(1)
        return RoundLosses(jax.vmap(slide)(self.of_task, means, counts > 0), filled, ewma)
