"""A model of one of the control tasks, as a planner on that task sees it."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxrl_suite.envs.control import Action, ControlTask, Obs
from jaxrl_suite.planning.config import PlannerConfig
from jaxrl_suite.planning.mppi import MPPI, Prediction, Predictor


@dataclasses.dataclass(frozen=True)
class TaskModel:
    """Steps of length `dt`, kept to what is feasible. Without a `model` it is the oracle."""

    task: ControlTask
    dt: float
    model: Predictor | None = None
    friction: ArrayLike = False

    def predict(
        self, obs: ArrayLike, action: ArrayLike, delta: ArrayLike | None = None
    ) -> Prediction:
        """Predict the observation `delta` later."""
        found = self.predict_freely(jnp.asarray(obs), jnp.asarray(action), delta)
        return found._replace(mean=self.task.feasible_obs(found.mean))

    def predict_freely(self, obs: Obs, action: Action, delta: ArrayLike | None) -> Prediction:
        """Predict a Gaussian whose mean may be infeasible, to draw from."""
        action, delta = self.task.feasible_action(action), self.dt if delta is None else delta
        if self.model is not None:
            return self.model.predict(obs, action, delta)
        mean = self.task.oracle(obs, action, delta, self.friction)
        return Prediction(mean, jnp.zeros_like(mean), jnp.zeros(mean.shape[:-1]))

    def reward(self, obs: Obs, action: Action) -> Float[Array, "*batch"]:
        """Return the reward of a predicted step."""
        return self.task.reward(obs, self.task.feasible_action(action))

    def planner(self, config: PlannerConfig) -> MPPI:
        """Return MPPI over the task's actions."""
        limit = [self.task.limit] * len(self.task.action_names)
        return MPPI(self, self.reward, [-x for x in limit], limit, **config.mppi_options())
