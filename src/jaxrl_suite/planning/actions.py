"""Between a plan's rows, a task's actions and a model's inputs."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from jaxrl_suite.envs.control import ControlTask
from jaxrl_suite.nets.distributions import choice_among, random_choice
from jaxrl_suite.trainer import Actions
from jaxrl_suite.trainer.spaces import Mask, mask_logits

Bounds = tuple[Float[Array, "*action"], Float[Array, "*action"]] | None


@dataclasses.dataclass(frozen=True)
class ActionCoding:
    """An action is a flat vector, or the task's own whole numbers.

    A row of a plan has `actions.size` numbers from −1 to 1. They span the bounds of a continuous
    action. For a discrete action they score the choices, and the highest of each part is taken.

    Attributes:
        first: The task's own number for the first choice.
        is_one_hot: Whether the model takes a discrete action one-hot, or else as its number.
        control_task: The task, if it is one that keeps some actions from its models.
    """

    actions: Actions
    first: Any
    is_one_hot: bool
    control_task: ControlTask | None

    def of_row(self, row: Float[Array, " size"], bounds: Bounds) -> Shaped[Array, "*action"]:
        """Return the action that a row of a plan stands for."""
        if bounds is None:
            choice = choice_among(self.actions, row).sample(jnp.zeros_like(row))
            return choice.reshape(self.actions.shape) + self.first
        low, high = (side.ravel() for side in bounds)
        return jnp.clip((low + high) / 2 + (high - low) / 2 * row, low, high)

    def random(self, key: PRNGKeyArray, mask: Mask, bounds: Bounds) -> Shaped[Array, "*action"]:
        """Draw one of the allowed actions, uniformly."""
        if bounds is None:
            return random_choice(self.actions, key, mask) + self.first
        return self.of_row(jax.random.uniform(key, (self.actions.size,), minval=-1), bounds)

    def for_model(self, action: Shaped[Array, "*action"]) -> Float[Array, " m"]:
        """Return the model's input."""
        if self.control_task:
            return self.control_task.feasible_action(action)
        if not self.is_one_hot:
            return action.ravel().astype(jnp.float32)
        return self._one_hot(action - self.first)

    def draw_rows(
        self, key: PRNGKeyArray, logits: Float[Array, "horizon size"], mask: Mask, rollouts: int
    ) -> Float[Array, "rollouts horizon size"]:
        """Draw plans of discrete actions, whose first obeys `mask`. A choice is 1, the rest −1.

        Gaussian noise would not do: clipping makes scores tie, and the first choice wins a tie.
        """
        logits = logits.at[0].set(mask_logits(logits[0], mask))
        noisy = logits[None] + jax.random.gumbel(key, (rollouts, *logits.shape))
        choices = choice_among(self.actions, noisy).sample(jnp.zeros_like(noisy))
        return 2 * jax.vmap(jax.vmap(self._one_hot))(choices) - 1

    def _one_hot(self, choices: Array) -> Float[Array, " size"]:
        starts = np.cumsum([0, *self.actions.choices[:-1]])
        return jax.nn.one_hot(choices.ravel() + starts, self.actions.size).sum(0)
