"""Tracing a task, to name its faults and to learn what it reads, before anything compiles."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array

from jaxrl_suite import trees
from jaxrl_suite.envs import adapters, parameters
from jaxrl_suite.envs.adapters import Dialect, Stepper
from jaxrl_suite.envs.config import PREFIX, TIME_LIMIT
from jaxrl_suite.envs.jax_env import EnvState, JaxEnv
from jaxrl_suite.envs.randomize import RANDOMIZE
from jaxrl_suite.errors import InputError
from jaxrl_suite.nets.distributions import random_choice
from jaxrl_suite.trainer import checks

_TRIAL_ENVS, _TRIAL_STEPS = 32, 1000


def check_clock(task: JaxEnv, state: Any) -> None:
    """Refuse a time limit that gymnax 1 cannot read."""
    has_clock = hasattr(state, "time") and hasattr(task.params({}), TIME_LIMIT)
    if not (has_clock or adapters.overrides(task.env, "is_truncated")):
        raise InputError(
            f"env={task.name} has no time limit that gymnax 1 can read. Add a `time` field to "
            f"its state and `{TIME_LIMIT}` to its parameters, or define is_truncated."
        )


def choose_stepper(task: JaxEnv, dialect: Dialect, state: Any) -> Stepper:
    """Learn what the flags of a user's environment make of its time limit.

    Raises:
        InputError: If the limit that ends its episodes is gymnax's default of one step.
    """
    params = task.params({})
    if (limit := getattr(params, dialect.limit_name, None)) is None:
        return adapters.as_given
    key, action = _key_and_action(task)

    def flags(limit: Any, key: Array, state: Any, action: Array) -> Any:
        limited = parameters.replaced(params, {dialect.limit_name: limit})
        step = dialect.step(key, state, action, limited)
        first = dialect.step(key, dialect.reset(key, limited)[1], action, limited)
        return step.terminated, first.terminated, first.truncated, step.state

    try:
        traced = jax.make_jaxpr(flags)(limit, key, state, action).jaxpr
        owners = np.minimum(np.arange(len(traced.outvars)), 3)
        *reads, moves = (dce_jaxpr(traced, (owners == at).tolist())[1][0] for at in range(4))
        # A step whose state ignores the limit has not reset there, and its observation may show it.
        dialect.hides_limit &= moves
    except Exception:  # The limit has to be a Python value, so it may be read anywhere.
        reads = [True] * 3
    folds, folds_through_state, _ = reads
    if task.time_limit is None and any(reads) and not _ends_at_once(task, dialect):
        raise InputError(
            f"Episodes of env={task.name} would last one step, because its parameters leave "
            f"{TIME_LIMIT} at gymnax's default of 1. Declare `{TIME_LIMIT}: int = STEPS` in "
            f"their class, or set {PREFIX}{TIME_LIMIT}=STEPS, which may be 1."
        )
    if not folds:
        return _limit_first(task, dialect) if folds_through_state else adapters.as_given
    try:
        jax.eval_shape(
            functools.partial(adapters.unfolding, dialect, params=params), key, state, action
        )
    except Exception:  # The limit sizes the state.
        return _limit_first(task, dialect)
    if dialect.hides_limit and _shows_limit(task, dialect, limit):
        task.notes += (
            f"env={task.name} shows its time limit in the observation and resets itself, so the "
            "limit counts as a true end. To bootstrap it, return info['final_observation'].",
        )
        return adapters.as_given
    return adapters.unfolding


def _shows_limit(task: JaxEnv, dialect: Dialect, limit: Any) -> bool:
    """Whether a first step that ends no episode shows something else under another time limit."""
    like = _key_and_action(task)[1]

    def differs(key: Array, action: Array) -> Array:
        def first_step(steps: Any) -> adapters.Step:
            params = parameters.replaced(task.params({}), {dialect.limit_name: steps})
            return dialect.step(key, dialect.reset(key, params)[1], action, params)

        near, far = first_step(0 * limit + 3), first_step(2 * limit + 4)
        pairs = zip(jax.tree.leaves(near.obs), jax.tree.leaves(far.obs), strict=True)
        is_same = jnp.stack([jnp.allclose(a, b, equal_nan=True) for a, b in pairs]).all()
        return ~is_same & (near.terminated == far.terminated)

    return bool(jax.jit(differs)(jax.random.key(0), jnp.zeros(like.shape, like.dtype)))


def _limit_first(task: JaxEnv, dialect: Dialect) -> Stepper:
    if not isinstance(dialect, adapters.OneFlag):
        return adapters.limit_first
    task.notes += (
        f"The state of env={task.name} holds its time limit, and its step has one flag, so the "
        "limit counts as a true end. To bootstrap it, read the limit from `params` in the step.",
    )
    return adapters.as_given


def _ends_at_once(task: JaxEnv, dialect: Dialect) -> bool:
    """Whether every episode has a true end at its first step, as a bandit's has."""
    key, action = _key_and_action(task)

    def terminated(key: Array, action: Array) -> Array:
        params = task.params({PREFIX + TIME_LIMIT: 4})
        return dialect.step(key, dialect.reset(key, params)[1], action, params).terminated

    if any(dce_jaxpr(jax.make_jaxpr(terminated)(key, action).jaxpr, True)[1]):
        return False
    return bool(jax.jit(terminated)(jax.random.key(0), jnp.zeros(action.shape, action.dtype)))


def check_step(task: JaxEnv, start: EnvState) -> None:
    """Refuse a step that changes the types of what a reset gave."""
    key, action = _key_and_action(task)
    step = functools.partial(task.advance, params=task.params({}))
    if change := trees.first_difference(start, jax.eval_shape(step, key, start, action)[0]):
        raise InputError(
            f"In env={task.name}, {change} between a reset and a step. Give it one dtype and "
            "shape in both."
        )


def check_observations(task: JaxEnv) -> None:
    """Act at random for a while, and refuse an empty mask or an observation outside its space.

    Half of the environments repeat one action, which takes them further than a random walk.
    """
    params, actions = task.params({}), task.actions
    shape = (min(task.time_limit or _TRIAL_STEPS, _TRIAL_STEPS), _TRIAL_ENVS)
    low, high = np.array(task.bounds(params) or [[-1.0], [1.0]], np.float32)[:, None, None]

    def step(step_noise: Any, position: EnvState, action: Array) -> Any:
        action = random_choice(actions, action, position.mask) if actions.discrete else action
        taken = task.env_action(action, params, True)
        after, outcome = task.step(step_noise, position, taken, params)
        return after, outcome.reward

    def rewards(key: Array) -> Array:
        reset_key, chance_key, key = jax.random.split(key, 3)
        if actions.discrete:
            drawn = jax.random.split(key, shape)  # Each step draws among what its mask allows.
        else:
            drawn = jax.random.uniform(key, (*shape, actions.size), jnp.float32, low, high)
        drawn = drawn.at[:, ::2].set(drawn[np.zeros(shape[0], int), ::2])
        start = jax.vmap(lambda key: task.reset(key, params))(jax.random.split(reset_key, shape[1]))
        each = (task.draw(chance_key, shape, params), drawn)
        return jax.lax.scan(lambda now, x: jax.vmap(step)(x[0], now, x[1]), start, each)[1]

    checks.replay(rewards, jax.random.key(0))


def check_lengths(task: JaxEnv, defaults: Any, given: Mapping[str, Any]) -> None:
    """Refuse a list that is longer than its default, if the environment never reads its end."""
    for name, items in given.items():
        default: Any = parameters.by_name(defaults).get(name)
        is_list = isinstance(default, tuple | list) and isinstance(items, tuple | list)
        if not (is_list and len(items) > len(default) and isinstance(items[-1], int | float)):
            continue
        try:
            if _reads(task, name, items[-1], lambda x, items=items: type(items)([*items[:-1], x])):
                continue
        except Exception:  # It is read as a Python value.
            continue
        raise InputError(
            f"{PREFIX}{name} has {len(items)} values, but env={task.name} never reads the last. "
            f"Its default has {len(default)}: {list(default)}."
        )


def check_hypers(task: JaxEnv, hyper: Mapping[str, Any]) -> None:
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


def check_ranges(task: JaxEnv) -> None:
    """Refuse to draw a parameter that no episode depends on, or that has to be a Python value."""
    key, action = _key_and_action(task)

    def steps(name: str, value: Array, key: Array, action: Array) -> Any:
        params = task.params({})
        start = task.start(key, params, {name: value})
        after, outcome = task.advance(key, start, task.env_action(action, params, True), params)
        return start._replace(drawn=None), after._replace(drawn=None), outcome

    for name, (low, *_) in task.ranges.items():
        try:
            traced = jax.make_jaxpr(functools.partial(steps, name))(np.array(low), key, action)
        except (TypeError, IndexError) as error:
            raise InputError(
                f"{RANDOMIZE}{name} cannot draw that parameter: env={task.name} needs it as a "
                "Python value, for a shape or a branch."
            ) from error
        if not dce_jaxpr(traced.jaxpr, True)[1][0]:
            raise InputError(
                f"{RANDOMIZE}{name} would do nothing: env={task.name} never reads that parameter "
                "in a reset or a step. Drop it, or make the environment read it from `params`."
            )


def reads(task: JaxEnv, name: str) -> bool:
    """Whether an episode depends on the parameter `name`, which has to be a traced one."""
    return _reads(task, name, parameters.by_name(task.params({}))[name], lambda value: value)


def _reads(task: JaxEnv, name: str, example: Any, value_of: Callable[..., Any]) -> bool:
    def steps(traced: Array, key: Array, action: Array) -> Any:
        params = task.params({PREFIX + name: value_of(traced)})
        start = task.reset(key, params)
        return start, task.advance(key, start, task.env_action(action, params, True), params)

    return dce_jaxpr(jax.make_jaxpr(steps)(example, *_key_and_action(task)).jaxpr, True)[1][0]


def _key_and_action(task: JaxEnv) -> tuple[Any, jax.ShapeDtypeStruct]:
    dtype = jnp.int32 if task.actions.discrete else jnp.float32
    return jax.eval_shape(jax.random.key, 0), jax.ShapeDtypeStruct(task.actions.shape, dtype)
