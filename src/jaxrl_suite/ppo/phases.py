"""An optimisation phase: epochs of minibatches under one optimiser.

An iteration runs a list of phases. Each names the networks that it trains and is handed its loss,
so another objective is another phase, not another loop.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxrl_suite import splitting
from jaxrl_suite.nets.optimizers import clip_to_norm, scale_by_adam
from jaxrl_suite.ppo.agent import Params
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.shuffle import permutation
from jaxrl_suite.trainer import Hyper

Stats = dict[str, Array]
Loss = Callable[[Params, Any, PRNGKeyArray], tuple[Array, Stats]]
"""From a phase's own parameters, a minibatch and its samples' keys to a mean loss and its stats."""

_SUBSET_STREAM, _LOSS_STREAM = 2**30, 2**30 + 1


class Phase:
    """The phase called `name`, which trains `networks` as `<name>_opt` in the config says."""

    def __init__(self, config: PPOConfig, name: str, networks: tuple[str, ...]) -> None:
        self.name, self.networks, self._config = name, networks, config
        values = config.flat()
        self.epochs, self._size, self._kind, self._anneals = (
            values[config.phase_key(name, field)]
            for field in ("epochs", "minibatch_size", "optimizer", "anneal_learning_rate")
        )
        self._rate_key = config.phase_key(name, "learning_rate")
        self._rollout = config.num_envs * config.rollout_steps
        self._samples = config.phase_samples(name)
        self.is_partial = self._samples < self._rollout
        self.replay_ratio = self.epochs * self._samples / self._rollout
        self.updates = self.epochs * self._samples // self._size
        most = min(config.micro_batch_size or self._size, self._size)
        self.micro_size = next(size for size in range(most, 0, -1) if self._size % size == 0)

    def init(self, hyper: Hyper, params: Params) -> optax.OptState:
        """Return a new optimiser state."""
        return self._direction(hyper).init(self._own(params))

    def learning_rates(self, hyper: Hyper, remaining: Float[Array, ""]) -> Float[Array, " epochs"]:
        """Return each epoch's rate, when the share `remaining` of the run is left."""
        config, left = self._config, jnp.full(self.epochs, remaining if self._anneals else 1.0)
        if self._anneals and config.anneal_each_epoch:
            passed = np.arange(self.epochs) / self.epochs * self._rollout / config.total_steps
            left = jnp.maximum(0, left - passed)
        if self._anneals and config.learning_rate_shape == "cosine":
            left = jnp.sin(jnp.pi / 2 * left) ** 2  # ½(1 + cos π(1 − left)), exact near the end.
        return hyper[self._rate_key] * left

    def choose(self, samples: Any, key: PRNGKeyArray) -> Any:
        """Return as many of a rollout's `samples` as the phase trains on, chosen at random."""
        if not self.is_partial:
            return samples
        order = permutation(jax.random.fold_in(key, _SUBSET_STREAM), self._rollout)
        return jax.tree.map(lambda x: x[order[: self._samples]], samples)

    def run(
        self,
        hyper: Hyper,
        rates: Float[Array, " epochs"],
        loss: Loss,
        params: Params,
        state: optax.OptState,
        samples: Any,
        key: PRNGKeyArray,
    ) -> tuple[Params, optax.OptState, Stats]:
        """Train on `samples`, a tree of arrays [samples, ...].

        Returns:
            All the parameters, the optimiser's state, and each update's diagnostics, with `loss`
            and `gradNorm` (before clipping) among them.
        """
        direction = self._direction(hyper)

        def update(carry: tuple[Params, Any], now: Any) -> tuple[tuple[Params, Any], Stats]:
            (own, state), (indices, rate, key) = carry, now
            grads, stats = self._gradient(loss, own, samples, indices, key)
            norm = optax.tree.norm(grads)
            if "max_grad_norm" in hyper:
                grads = clip_to_norm(grads, norm, hyper["max_grad_norm"])
            steps, state = direction.update(grads, state)
            return (optax.tree.add_scale(own, -rate, steps), state), {**stats, "gradNorm": norm}

        orders = jnp.tile(jnp.arange(self._samples), self.epochs)
        if self._config.shuffle:
            keys = jax.random.split(key, self.epochs)
            orders = jax.vmap(lambda key: permutation(key, self._samples))(keys)
        each = (
            orders.reshape(self.updates, self._size),
            rates.repeat(self.updates // self.epochs),
            jax.random.split(jax.random.fold_in(key, _LOSS_STREAM), self.updates),
        )
        (own, state), stats = jax.lax.scan(update, (self._own(params), state), each)
        return {**params, **own}, state, stats

    def _gradient(self, loss: Loss, own: Params, samples: Any, indices: Array, key: Array) -> Any:
        def of(indices: Array) -> tuple[Params, Stats]:
            batch = jax.tree.map(lambda x: x.at[indices].get(mode="promise_in_bounds"), samples)
            keys = jax.vmap(lambda index: jax.random.fold_in(key, index))(indices)
            (value, stats), grads = jax.value_and_grad(loss, has_aux=True)(own, batch, keys)
            return grads, {**stats, "loss": value}

        if self.micro_size == self._size:
            return splitting.mean(of, indices)

        def accumulate(total: Params, indices: Array) -> tuple[Params, Stats]:
            grads, stats = of(indices)
            return optax.tree.add_scale(total, self.micro_size / self._size, grads), stats

        def of_pieces(pieces: Array) -> tuple[Params, Stats]:
            grads, stats = jax.lax.scan(accumulate, optax.tree.zeros_like(own), pieces)
            return grads, jax.tree.map(jnp.mean, stats)

        return splitting.mean(of_pieces, indices.reshape(-1, self.micro_size), axis=1)

    def _own(self, params: Params) -> Params:
        return {name: params[name] for name in self.networks}

    def _direction(self, hyper: Hyper) -> optax.GradientTransformation:
        if self._kind == "sgd":
            return optax.identity()
        return scale_by_adam(hyper["adam_beta1"], hyper["adam_beta2"], hyper["adam_epsilon"])
