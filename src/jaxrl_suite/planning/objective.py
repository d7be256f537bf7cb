"""What plans in a task are judged by: a reward, and where an episode ends."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxrl_suite import references, trees
from jaxrl_suite.envs.control import TASKS
from jaxrl_suite.errors import InputError, as_input_error
from jaxrl_suite.trainer import Actions

OfStep = Callable[[Array, Array], ArrayLike]
"""A function of the flat observation after a step, and of that step's action."""


def pendulum_reward(obs: Float[Array, "3"], action: Float[Array, "1"]) -> Float[Array, ""]:
    """The reward of Pendulum-v1, for the state after the step. The task uses the state before."""
    return -(jnp.arctan2(obs[1], obs[0]) ** 2 + 0.1 * obs[2] ** 2 + 0.001 * action[0] ** 2)


REWARDS: dict[str, OfStep] = {
    "Pendulum-v1": pendulum_reward,
    **{name: task.reward for name, task in TASKS.items()},
}
"""The rewards that ship with the package, by the name that `env` takes."""


@dataclasses.dataclass(frozen=True)
class Objective:
    """Its functions take a continuous action flat, and a discrete one as the task does."""

    reward: OfStep
    terminated: OfStep | None

    @classmethod
    def of(cls, env: Any, reward: Any, terminated: Any, obs_size: int, actions: Actions) -> Self:
        """Load the functions that a config names, and check them against the task's spaces."""
        obs, action = np.zeros(obs_size, np.float32), np.zeros(actions.size, np.float32)
        step = obs, np.zeros(actions.shape, np.int32) if actions.discrete else action
        ends = None if terminated is None else _checked("terminated", terminated, "b", *step)
        if reward is not None:
            return cls(_checked("reward", reward, "biuf", *step), ends)
        if not (isinstance(env, str) and env in REWARDS):
            raise InputError(
                f"Planning in env={references.short_label(env)} needs reward=FILE.py:NAME: a JAX "
                "function (next_obs, action) that returns the reward of one step."
            )
        return cls(REWARDS[env], ends)


def _checked(key: str, given: Any, kinds: str, obs: np.ndarray, action: np.ndarray) -> OfStep:
    """Return the function, which gives one value of a dtype among `kinds`, as a scalar."""
    function, name = references.resolve(given), f"{key}={references.label(given)}"
    if not callable(function):
        raise InputError(f"{name} should be a function (next_obs, action), or its FILE.py:NAME.")
    call = f"Calling {name} with next_obs {trees.describe(obs)} and action {trees.describe(action)}"
    with as_input_error(call):
        found = jax.eval_shape(lambda *step: jnp.asarray(function(*step)), obs, action)
        _check_indices(function, obs, action)
    if found.size != 1 or found.dtype.kind not in kinds:
        wanted = "bool" if kinds == "b" else "number"
        raise InputError(
            f"{name} should return one {wanted} for one step, not {trees.describe(found)}."
        )
    dtype = bool if kinds == "b" else jnp.float32
    return lambda *step: jnp.asarray(function(*step)).reshape(()).astype(dtype)


def _check_indices(function: OfStep, *step: Any) -> None:
    """JAX reads the last entry for an index past the end, whereas NumPy raises `IndexError`."""

    def call() -> None:
        with np.errstate(all="ignore"):
            function(*step)

    try:
        jax.eval_shape(call)
    except IndexError:
        raise
    except Exception:  # It may use what only JAX's arrays have.
        return
