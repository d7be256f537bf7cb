"""The three ways in which a gymnax environment may be written, each stepped alike."""

import copy
import dataclasses
import inspect
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jaxrl_suite.envs.config import TIME_LIMIT
from jaxrl_suite.errors import InputError


class Step(NamedTuple):
    """A step in the environment's own types. `final_obs` is from before any reset."""

    obs: Any
    state: Any
    reward: Any
    terminated: Any
    truncated: Any
    final_obs: Any


class Plain:
    """gymnax 1's `reset_env` and `step_env`. The caller resets, which costs less."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def reset(self, key: PRNGKeyArray, params: Any) -> tuple[Any, Any]:
        """Return the first observation and state."""
        return self.env.reset_env(key, params)

    def step(self, key: PRNGKeyArray, state: Any, action: Any, params: Any) -> Step:
        """Take an action."""
        obs, after, reward, done, _ = self.env.step_env(key, state, action, params)
        return Step(obs, after, reward, done, self.env.is_truncated(after, params), obs)


class Legacy(Plain):
    """gymnax 0.0.x had `is_terminal` alone, with the time limit folded into it."""

    def __init__(self, env: Any, params: Any) -> None:
        super().__init__(copy.copy(env))
        self.env.is_terminated = self.env.is_terminal
        self._has_limit = has_limit(params)

    def step(self, key: PRNGKeyArray, state: Any, action: Any, params: Any) -> Step:
        obs, after, reward, done, _ = self.env.step_env(key, state, action, params)
        terminated = done
        if hasattr(params, TIME_LIMIT):  # An end that a later limit does not remove is a true one.
            later = with_values(params, {TIME_LIMIT: getattr(params, TIME_LIMIT) + 2})
            terminated = jnp.logical_and(done, self.env.step_env(key, state, action, later)[3])
        truncated = jnp.logical_xor(done, terminated)
        if hasattr(after, "time") and self._has_limit:
            truncated |= self.env.is_truncated(after, params)
        return Step(obs, after, reward, terminated, truncated, obs)


class SelfResetting:
    """A wrapper, or an environment with its own `step` or `reset`, has to be run through them."""

    def __init__(self, env: Any, name: str) -> None:
        self.env, self._name = env, name

    def reset(self, key: PRNGKeyArray, params: Any) -> tuple[Any, Any]:
        """Return the first observation and state."""
        return self.env.reset(key, params)

    def step(self, key: PRNGKeyArray, state: Any, action: Any, params: Any) -> Step:
        """Take an action. At an episode's end, `obs` and `state` belong to the next."""
        obs, after, reward, *flags, info = self.env.step(key, state, action, params)
        if len(flags) == 1 and {"terminated", "truncated"} <= set(info):
            flags = [info["terminated"], info["truncated"]]
        if len(flags) != 2 or "final_observation" not in info:
            raise InputError(
                f"env={self._name} has a step method in the style of gymnax 0.0.x. Make it return "
                "(obs, state, reward, terminated, truncated, info), with the observation from "
                "before the reset in info['final_observation']; or subclass gymnax's Environment "
                "and define step_env and reset_env in place of step and reset."
            )
        return Step(obs, after, reward, flags[0], flags[1], info["final_observation"])


def dialect_of(env: Any, params: Any, name: str) -> Plain | SelfResetting:
    """Choose by the methods that the environment defines."""
    if overrides(env, "step") or overrides(env, "reset"):
        return SelfResetting(env, name)
    if overrides(env, "is_terminal") and not overrides(env, "is_terminated"):
        return Legacy(env, params)
    return Plain(env)


def overrides(env: Any, method: str) -> bool:
    """Whether an environment's `method` is not that of gymnax's base class."""
    from gymnax.environments.environment import Environment

    return getattr(type(env), method, None) is not getattr(Environment, method)


def has_limit(params: Any) -> bool:
    """Whether the parameters have a time limit other than the 1 that gymnax's base class gives."""
    from gymnax.environments.environment import EnvParams

    bases = (base for base in type(params).mro() if base is not EnvParams)
    is_declared = any(TIME_LIMIT in inspect.get_annotations(base) for base in bases)
    return is_declared or getattr(params, TIME_LIMIT, 1) != 1


def with_values(params: Any, values: dict[str, Any]) -> Any:
    """Replace some parameters. Those that need no change need not be a dataclass."""
    return dataclasses.replace(params, **values) if values else params
