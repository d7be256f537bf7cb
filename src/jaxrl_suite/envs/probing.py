"""Tracing a task, to name its faults and to learn what it reads, before anything compiles."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array

from jaxrl_suite import trees
from jaxrl_suite.envs.config import PREFIX, TIME_LIMIT
from jaxrl_suite.envs.dialects import overrides, with_values
from jaxrl_suite.errors import InputError

if TYPE_CHECKING:
    from jaxrl_suite.envs.task import Position, Task


def check_limit(task: "Task", state: Any) -> tuple[str, ...]:
    """Refuse a time limit that gymnax 1 cannot read, and warn of one that was left out."""
    if overrides(task.env, "is_truncated"):
        return ()
    if not (hasattr(state, "time") and hasattr(task.params({}), TIME_LIMIT)):
        raise InputError(
            f"env={task.name} has no time limit that gymnax 1 can read. Add a `time` field to "
            f"its state and `{TIME_LIMIT}` to its parameters, or define is_truncated."
        )
    if task.time_limit is not None:
        return ()
    return (
        f"Episodes of {task.name} last one step, which is gymnax's default limit. "
        f"If they should not, declare {TIME_LIMIT} in its parameters.",
    )


def check_step(task: "Task", start: "Position") -> None:
    """Refuse a step that changes the types of what a reset gave."""
    key, action = _key_and_action(task)
    step = functools.partial(task.advance, params=task.params({}))
    if change := trees.first_difference(start, jax.eval_shape(step, key, start, action)[0]):
        raise InputError(
            f"In env={task.name}, {change} between a reset and a step. Give it one dtype and "
            "shape in both."
        )


def check_flag(task: "Task", start: "Position") -> tuple[str, ...]:
    """Warn if `terminated` is computed from the time limit."""
    params = task.params({})
    if type(task.env).__module__.startswith("gymnax.") or not hasattr(params, TIME_LIMIT):
        return ()

    def terminated(limit: Array, position: "Position", key: Array, action: Array) -> Array:
        own = with_values(params, {TIME_LIMIT: limit})
        return task.advance(key, position, action, own)[1].terminated

    try:
        if not _reads_first(terminated, getattr(params, TIME_LIMIT), start, *_key_and_action(task)):
            return ()
    except Exception:  # The limit decides a shape, or the parameters are no dataclass.
        return ()
    return (
        f"The flag that {task.name}.step_env returns depends on {TIME_LIMIT}, as in gymnax "
        "0.0.x, so the time limit counts as a true end. To bootstrap through it, return "
        "only true ends there.",
    )


def check_hypers(task: "Task", hyper: Mapping[str, Any]) -> None:
    """Refuse a parameter that is to be an array, where the environment needs a Python value."""

    def first_step(hyper: Mapping[str, Array], key: Array, action: Array) -> Any:
        params = task.params(hyper)
        return task.advance(key, task.reset(key, params), action, params)

    for name in (name for name in hyper if name.startswith(PREFIX)):
        try:
            jax.eval_shape(first_step, {name: hyper[name]}, *_key_and_action(task))
        except (TypeError, IndexError) as error:
            raise InputError(
                f"env={task.name} needs {name} as a Python value, for a shape or a branch. "
                "Declare that field as struct.field(pytree_node=False, default=...)."
            ) from error


def reads(task: "Task", name: str) -> bool:
    """Whether an episode depends on the parameter `name`, which has to be a traced one."""

    def steps(value: Array, key: Array, action: Array) -> Any:
        params = task.params({PREFIX + name: value})
        start = task.reset(key, params)
        return start, task.advance(key, start, task.env_action(action, params, True), params)

    return _reads_first(steps, getattr(task.params({}), name), *_key_and_action(task))


def _reads_first(function: Callable[..., Any], *args: Any) -> bool:
    return dce_jaxpr(jax.make_jaxpr(function)(*args).jaxpr, True)[1][0]


def _key_and_action(task: "Task") -> tuple[Any, jax.ShapeDtypeStruct]:
    dtype = jnp.int32 if task.actions.discrete else jnp.float32
    return jax.eval_shape(jax.random.key, 0), jax.ShapeDtypeStruct(task.actions.shape, dtype)
