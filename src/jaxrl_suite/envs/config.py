"""The config fields that choose an environment and set its parameters."""

import dataclasses
import numbers
from typing import Any, ClassVar

import numpy as np
import pydantic

from jaxrl_suite import references
from jaxrl_suite.envs.host.names import is_host
from jaxrl_suite.envs.loading import load_env, needs_extra
from jaxrl_suite.envs.spaces import read_actions
from jaxrl_suite.errors import InputError, as_input_error, nearest
from jaxrl_suite.fields import REQUIRED, code, static
from jaxrl_suite.trainer import TrainerConfig, as_hyper

PREFIX = "env_params."
TIME_LIMIT = "max_steps_in_episode"


class EnvConfig(TrainerConfig):
    """The fields of a trainer that acts in an environment."""

    env: Any = code(
        REQUIRED, "A gymnax name, a simulator such as atari:Pong, or FILE.py:NAME or MODULE:NAME."
    )
    env_kwargs: dict[str, Any] = static({}, "Arguments of the environment's constructor.")
    env_params: dict[str, Any] = static(
        {}, "Fields of the environment's parameters. The environment must read them."
    )

    takes_simulators: ClassVar[bool] = False

    @property
    def is_hosted(self) -> bool:
        """Whether the environment is a simulator outside JAX."""
        return self.env is not None and is_host(self.env)

    @pydantic.model_validator(mode="after")
    def _check_params(self) -> "EnvConfig":
        self._check_env_params()
        return self

    def _check_env_params(self) -> None:
        if self.env is None:  # Only where a subclass makes it optional.
            if self.env_kwargs or self.env_params:
                raise InputError("env_kwargs and env_params need an env. Set env=NAME.")
            return
        if self.is_hosted:
            self._check_simulator()
            return
        if needs_extra(self.env) and not self.env_params:
            return  # Such a config can be printed without the extra.
        _, params = load_env(self.env, self.env_kwargs)
        for name, value in self.env_params.items():
            _check_known(params, name, PREFIX + name, references.label(self.env))
            self.env_params[name] = _read_param(params, name, value, PREFIX + name)

    def _check_simulator(self) -> None:
        name = references.label(self.env)
        if not self.takes_simulators:
            raise InputError(
                f"env={name} runs outside JAX, and only PPO trains in such simulators. Give a "
                "gymnax or Brax environment."
            )
        for key in self.env_params:
            raise InputError(
                f"env={name} runs outside JAX, so it has no {PREFIX}{key}. Give its constructor's "
                f"arguments as env_kwargs.{key}."
            )

    def moving_param(self, name: str, start: float, key: str) -> np.ndarray:
        """Return the value of a parameter that `key` is to move there from `start`."""
        env, params = load_env(self.env, self.env_kwargs)
        _check_known(params, name, key, references.label(self.env))
        default = np.asarray(getattr(params, name))
        if default.shape == () and default.dtype.kind in "iuf":
            first = _read_param(params, name, start, f"{key}.start")
            last = _read_param(params, name, self.env_params.get(name, default), PREFIX + name)
            if all(_can_trace(env, params, name, value) for value in (first, last)):
                return as_hyper(PREFIX + name, last)
        raise InputError(
            f"{key} cannot move that parameter: it is not one number, or it decides a shape. "
            f"Set {PREFIX}{name} instead."
        )

    def hypers(self) -> dict[str, np.ndarray]:
        """Add the environment parameters that are numbers and decide no shape."""
        if not self.env_params:
            return super().hypers()
        env, params = load_env(self.env, self.env_kwargs)
        return super().hypers() | {
            PREFIX + name: as_hyper(PREFIX + name, value)
            for name, value in self.env_params.items()
            if _can_trace(env, params, name, value)
        }


def is_env_key(key: str) -> bool:
    """Whether a dotted key chooses the environment or sets it up."""
    return key.partition(".")[0] in ("env", "env_kwargs", "env_params", "simulator")


def _fields(params: Any) -> dict[str, dataclasses.Field[Any]]:
    return (
        {f.name: f for f in dataclasses.fields(params)} if dataclasses.is_dataclass(params) else {}
    )


def _check_known(params: Any, name: str, key: str, env: str) -> None:
    if name not in (fields := _fields(params)):
        raise InputError(
            f"Unknown key '{key}'.{nearest(name, fields)} "
            f"The parameters of {env} are: {', '.join(fields) or 'none'}."
        )


def _read_param(params: Any, name: str, value: Any, key: str) -> Any:
    """Check a value against the parameter's default, and give it the default's type."""
    fields = _fields(params)
    default = getattr(params, name)
    if not (isinstance(default, numbers.Number) or hasattr(default, "dtype")):
        return tuple(value) if isinstance(default, tuple) and isinstance(value, list) else value
    bad = f"Bad value {key}={value!r}: it should be"
    like = np.asarray(default)
    try:
        given = np.asarray(value)
    except ValueError:  # A ragged list.
        given = np.asarray(None)
    if like.dtype == bool:
        if given.dtype != bool or given.shape != like.shape:
            raise InputError(f"{bad} true or false.")
        return given.tolist()
    if given.dtype.kind not in "iuf" or given.shape != like.shape or np.isnan(given).any():
        shape = f"numbers of shape {list(like.shape)}" if like.shape else "a number"
        raise InputError(f"{bad} {shape}, such as the default, {like.tolist()}.")
    if name == TIME_LIMIT and np.any(given < 1):
        raise InputError(f"{bad} at least 1.")
    if like.dtype.kind == "f" or fields[name].type in (float, "float"):
        return given.astype(float).tolist()
    if np.any(np.abs(given) >= 2**31) or np.any(given != np.round(given)):
        raise InputError(f"{bad} a whole number below 2**31.")
    return given.astype(int).tolist()


def _can_trace(env: Any, params: Any, name: str, value: Any) -> bool:
    kind = np.asarray(value).dtype.kind if isinstance(value, int | float | list) else "O"
    if kind not in "if" or not _fields(params)[name].metadata.get("pytree_node", True):
        return False
    if kind == "f":
        return True
    with as_input_error(f"Reading the spaces under {PREFIX}{name}={value}"):
        return _sizes(env, params) == _sizes(env, dataclasses.replace(params, **{name: value}))


def _sizes(env: Any, params: Any) -> tuple[Any, ...]:
    space = observation_space(env, params)
    actions = read_actions(env.action_space(params))
    return actions, getattr(space, "n", None), getattr(space, "shape", None)


def observation_space(env: Any, params: Any) -> Any:
    """Return the declared observation space, or None: shapes come from real observations."""
    try:
        return env.observation_space(params)
    except (AttributeError, NotImplementedError):
        return None
