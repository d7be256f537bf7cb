"""The config fields that choose an environment and set its parameters."""

import dataclasses
import numbers
from typing import Any

import numpy as np
import pydantic

from jaxrl_suite import references
from jaxrl_suite.envs.loading import load_env
from jaxrl_suite.envs.spaces import read_actions
from jaxrl_suite.errors import InputError, as_input_error, nearest
from jaxrl_suite.fields import REQUIRED, code, static
from jaxrl_suite.trainer import TrainerConfig, as_hyper

PREFIX = "env_params."
TIME_LIMIT = "max_steps_in_episode"


class EnvConfig(TrainerConfig):
    """The fields of a trainer that acts in an environment."""

    env: Any = code(REQUIRED, "A gymnax name, or your environment as FILE.py:NAME or MODULE:NAME.")
    env_kwargs: dict[str, Any] = static({}, "Arguments of the environment's constructor.")
    env_params: dict[str, Any] = static(
        {}, "Fields of the environment's parameters. The environment must read them."
    )

    @pydantic.model_validator(mode="after")
    def _check_params(self) -> "EnvConfig":
        self._check_env_params()
        return self

    def _check_env_params(self) -> None:
        if self.env is None:  # Only where a subclass makes it optional.
            if self.env_kwargs or self.env_params:
                raise InputError("env_kwargs and env_params need an env. Set env=NAME.")
            return
        _, params = load_env(self.env, self.env_kwargs)
        for name, value in self.env_params.items():
            self.env_params[name] = _read_param(params, name, value, references.label(self.env))

    def hypers(self) -> dict[str, np.ndarray]:
        """Add the environment parameters that are numbers and decide no shape."""
        env, params = load_env(self.env, self.env_kwargs)
        return super().hypers() | {
            PREFIX + name: as_hyper(PREFIX + name, value)
            for name, value in self.env_params.items()
            if _can_trace(env, params, name, value)
        }


def _fields(params: Any) -> dict[str, dataclasses.Field[Any]]:
    return (
        {f.name: f for f in dataclasses.fields(params)} if dataclasses.is_dataclass(params) else {}
    )


def _read_param(params: Any, name: str, value: Any, env: str) -> Any:
    """Check a value against the parameter's default, and give it the default's type."""
    fields = _fields(params)
    if name not in fields:
        raise InputError(
            f"Unknown key '{PREFIX}{name}'.{nearest(name, fields)} "
            f"The parameters of {env} are: {', '.join(fields) or 'none'}."
        )
    default = getattr(params, name)
    if not (isinstance(default, numbers.Number) or hasattr(default, "dtype")):
        return tuple(value) if isinstance(default, tuple) and isinstance(value, list) else value
    bad = f"Bad value {PREFIX}{name}={value!r}: it should be"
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
