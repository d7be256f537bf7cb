"""Your own trainer: linear regression by SGD, with the runner's sweeps, logs and checkpoints.

jaxrl train examples/trainer.yaml
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_suite.trainer import Latest, Score, Trainer, TrainerConfig, hyper, static


class RegressionConfig(TrainerConfig):
    batch_size: int = static(16, "Examples in an update.", ge=1)
    learning_rate: float = hyper(0.05, "Step size.", ge=0)


class State(NamedTuple):
    slopes: jax.Array
    key: jax.Array


def squared_error(slopes, x, y):
    return jnp.mean((x @ slopes - y) ** 2)


class Regression(Trainer):
    Config = RegressionConfig
    score = Score("error", higher_is_better=False)
    unit = "updates"

    def __init__(self, config):
        super().__init__(config)
        x = np.random.default_rng(0).normal(size=(256, 3))
        self.data = (x, x @ [1.0, -2.0, 3.0])

    def init(self, hyper, data, key):
        slopes_key, key = jax.random.split(key)
        return State(jax.random.normal(slopes_key, (3,)), key)

    def step(self, hyper, data, state, i):
        x, y = data
        batch_key, key = jax.random.split(state.key)
        rows = jax.random.randint(batch_key, (self.config.batch_size,), 0, len(x))
        loss, gradient = jax.value_and_grad(squared_error)(state.slopes, x[rows], y[rows])
        slopes = state.slopes - hyper["learning_rate"] * gradient
        return State(slopes, key), {"loss": loss, "error": Latest(squared_error(slopes, x, y))}

    def weights(self, state):
        return {"last": {"slopes": state.slopes}}

    def evaluate(self, hyper, data, weights, key):
        return {"score": squared_error(weights["slopes"], *data)}

    def adopt(self, state, weights):
        return state._replace(slopes=weights["slopes"])
