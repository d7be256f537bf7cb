"""The spaces of a policy that acts in a task."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from jaxrl_suite.envs import entries
from jaxrl_suite.envs.simulator_task import AnyTask, SimulatorTask
from jaxrl_suite.trainer import Spaces


class TaskSpaces(Spaces):
    """A policy takes the task's own observations, and returns its own actions."""

    entries: entries.Entries | None

    def __init__(self, task: AnyTask) -> None:
        super().__init__(task.raw_obs, task.actions, task.entries, task.first_action)
        self.task = task

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TaskSpaces) and other.task is self.task

    def __hash__(self) -> int:
        return hash(self.task)

    def read(self, obs: Any) -> tuple[Any, tuple[int, ...]]:
        arrays = entries.read(self.entries or (), obs)  # This refuses what lies outside its space.
        return super().read(arrays if isinstance(self.task, SimulatorTask) else obs)

    def encode(self, obs: Any) -> Shaped[Array, "*obs"]:
        return self.task.encode(obs)

    def deliver(self, actions: Shaped[Array, "..."]) -> Any:
        return self.task.own_actions(actions) if isinstance(self.task, SimulatorTask) else actions


def action_bounds(
    task: AnyTask, hyper: Any, clip: bool = True
) -> tuple[Float[Array, "*action"], Float[Array, "*action"]]:
    """Return the least and the greatest continuous action that reaches the environment."""
    params, ends = task.params(hyper), jnp.full(task.actions.size, jnp.inf)
    return task.env_action(-ends, params, clip), task.env_action(ends, params, clip)
