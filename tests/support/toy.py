"""A trainer that compiles in a moment and uses every part of the contract."""

import os
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_suite import splitting
from jaxrl_suite.trainer import (
    Count,
    Latest,
    Score,
    Total,
    Trainer,
    TrainerConfig,
    Window,
    hyper,
    static,
)


class WalkConfig(TrainerConfig):
    size: int = static(3, "Dimensions.", ge=1)
    stride: int = static(10, "Units in a step.", ge=1)
    drift: float = hyper(1.0, "Added at every step.")
    breaks_at: int | None = hyper(None, "The iteration that makes the momentum infinite.")
    unused_number: float = hyper(0.0, "Never read.")
    unused_switch: bool = static(False, "Never read either.")


class State(NamedTuple):
    position: jax.Array
    momentum: jax.Array
    best: jax.Array
    best_distance: jax.Array
    nothing: jax.Array
    key: jax.Array


class Walk(Trainer):
    Config = WalkConfig
    score = Score("mean", higher_is_better=True)

    def __init__(self, config):
        super().__init__(config)
        self.units_per_step = config.stride
        self.data = {"noise": np.float32(os.environ.get("WALK_NOISE", 0.1))}

    def init(self, hyper, data, key):
        first, key = jax.random.split(key)
        position = jax.random.normal(first, (self.config.size,))
        return State(position, 0.0, position, jnp.inf, jnp.zeros(0), key)

    def step(self, hyper, data, state, i):
        now, key = jax.random.split(state.key)
        move = hyper["drift"] + data["noise"] * jax.random.normal(now, state.position.shape)
        position = state.position + move
        momentum = jnp.where(i == hyper.get("breaks_at", -1), jnp.inf, move.mean())
        # Infinite at first: best values may be, without the member having diverged.
        distance = jnp.where(i < 2, jnp.inf, jnp.abs(position.mean() - 5))
        is_best = distance < state.best_distance
        best = jnp.where(is_best, position, state.best)
        state = State(
            position, momentum, best, jnp.minimum(distance, state.best_distance), state.nothing, key
        )
        return state, {
            "mean": Latest(position.mean()),
            "index": i,
            "move": move,
            "undefined": jnp.nan,
            "ticks": Count(1),
            "large": Total(2**30),
            "travelled": Total(move.sum()),
            "tail": Window(position, jnp.minimum(i, 2)),
        }

    def weights(self, state):
        return {"last": {"position": state.position}, "best": {"position": state.best}}

    def learned(self, state):
        return state.position, state.momentum

    def evaluate(self, hyper, data, weights, key):
        return {"score": weights["position"].mean(), "draw": jax.random.uniform(key)}

    def adopt(self, state, weights):
        return state._replace(position=weights["position"])


class SharedWalk(Walk):
    """Also drifts by the mean of seven draws, which the devices of a member share."""

    def step(self, hyper, data, state, i):
        draws = jax.random.uniform(jax.random.fold_in(state.key, 7), (7,))
        drift = hyper["drift"] + splitting.mean(jnp.mean, splitting.rows(jnp.square, draws))
        return super().step({**hyper, "drift": drift}, data, state, i)
