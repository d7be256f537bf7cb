"""The config fields that choose an environment and set its parameters."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pydantic

from jaxrl_suite import references
from jaxrl_suite.envs import parameters, suites
from jaxrl_suite.envs.derived import TIME_LIMIT as TIME_LIMIT
from jaxrl_suite.envs.loading import load_env
from jaxrl_suite.envs.randomize import RANDOMIZE, Range
from jaxrl_suite.envs.simulators.names import is_host
from jaxrl_suite.envs.spaces import read_actions
from jaxrl_suite.errors import InputError, as_input_error, nearest
from jaxrl_suite.fields import REQUIRED, code, flatten, nest, static
from jaxrl_suite.trainer import TrainerConfig, as_hyper

PREFIX = "env_params."


class EnvConfig(TrainerConfig):
    """The fields of a trainer that acts in an environment."""

    env: Any = code(
        REQUIRED,
        "A gymnax name, SUITE:NAME such as atari:Pong or pgx:2048, FILE.py:NAME or MODULE:NAME.",
    )
    env_kwargs: dict[str, Any] = static({}, "Arguments of the environment's constructor.")
    env_params: dict[str, Any] = static(
        {},
        "Values for fields of the task's parameters, such as gravity. A field that the task never "
        "reads is refused. Fields that depend on these are computed again.",
    )
    action_masks: bool = static(
        True,
        "Obey the environment's action mask: an action_mask in its observation or info, or its "
        "method action_masks.",
        formerly=False,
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
        if suites.is_named(self.env) and not self.env_params:
            return  # Such a config can be printed without the suite's package.
        _, params = load_env(self.env, self.env_kwargs)
        values = flatten(self.env_params)
        for name, value in values.items():
            _check_known(params, name, PREFIX + name, references.label(self.env))
            values[name] = parameters.read_value(params, name, value, PREFIX + name)
        self.env_params.update(nest(values))

    def _check_simulator(self) -> None:
        name = references.label(self.env)
        if not self.takes_simulators:
            raise InputError(
                f"env={name} runs outside JAX, and only PPO and evolution train in such "
                "simulators. Give a gymnax environment, or a task of a JAX suite such as "
                "brax:hopper."
            )
        for key in self.env_params:
            raise InputError(
                f"env={name} runs outside JAX, so it has no {PREFIX}{key}. Give its constructor's "
                f"arguments as env_kwargs.{key}."
            )

    def ranges(self) -> dict[str, Range]:
        """Return the parameters that each episode draws, by their dotted names."""
        return {}

    def moving_param(self, name: str, start: float, key: str) -> np.ndarray:
        """Return the value of a parameter that `key` is to move there from `start`."""
        env, params = load_env(self.env, self.env_kwargs)
        _check_known(params, name, key, references.label(self.env))
        given = flatten(self.env_params)
        default = np.asarray(parameters.by_name(parameters.with_values(params, given))[name])
        if default.shape == () and default.dtype.kind in "iuf":
            first = parameters.read_value(params, name, start, f"{key}.start")
            last = parameters.read_value(params, name, default, PREFIX + name)
            if all(_can_trace(env, params, name, value) for value in (first, last)):
                return as_hyper(PREFIX + name, last)
        raise InputError(
            f"{key} cannot move that parameter: it is not one number, or it decides a shape. "
            f"Set {PREFIX}{name} instead."
        )

    def implied_value(self, key: str) -> Any:
        """Return the value that the environment gives one of its parameters."""
        if self.env is None or not key.startswith(PREFIX):
            return None
        name, (_, params) = key.removeprefix(PREFIX), load_env(self.env, self.env_kwargs)
        _check_known(params, name, key, references.label(self.env))
        params = parameters.with_values(params, flatten(self.env_params))
        return parameters.by_name(params).get(name)

    def check_format_1(self, saved: Mapping[str, Any]) -> dict[str, Any]:
        """In such a run, no parameter followed the ones that it is computed from."""
        if not self.env_params:
            return {}
        params, values = load_env(self.env, self.env_kwargs)[1], flatten(self.env_params)
        before = parameters.by_name(params)
        now = parameters.by_name(parameters.with_values(params, values))
        same = {name for name in before if np.array_equal(before[name], now.get(name, ()))}
        if stale := [name for name in before if name not in same and name not in values]:
            keep = " ".join(f"{PREFIX}{name}={before[name]}" for name in stale)
            raise InputError(
                f"Cannot restore: in the release that began this run, {', '.join(stale)} did not "
                "follow the parameters that you set. Give another --out to train with the right "
                f"values, or add {keep} to go on with the old ones."
            )
        unsaved = [x for x in values if not {PREFIX + x, f"sweep.{PREFIX}{x}"} & saved.keys()]
        return {PREFIX + name: values[name] for name in unsaved if name in same}

    def hypers(self) -> dict[str, np.ndarray]:
        """Add the environment parameters that are numbers and decide no shape."""
        if not self.env_params:
            return super().hypers()
        env, params = load_env(self.env, self.env_kwargs)
        return super().hypers() | {
            PREFIX + name: as_hyper(PREFIX + name, value)
            for name, value in flatten(self.env_params).items()
            if _can_trace(env, params, name, value)
        }


class RandomizedEnvConfig(EnvConfig):
    """The fields of a trainer whose episodes may each have other parameters."""

    randomize: dict[str, Any] = static(
        {},
        "For a field of env_params, uniform:LOW:HIGH or loguniform:LOW:HIGH: each episode draws "
        "its own value, in training and evaluation.",
    )

    @pydantic.model_validator(mode="after")
    def _check_ranges(self) -> "RandomizedEnvConfig":
        self.ranges()
        return self

    def ranges(self) -> dict[str, Range]:
        texts = {name: x for name, x in flatten(self.randomize).items() if x is not None}
        return {name: self._range(name, text) for name, text in texts.items()}

    def _range(self, name: str, text: Any) -> Range:
        key, label = RANDOMIZE + name, references.label(self.env or "none")
        if self.env is None or self.is_hosted:
            raise InputError(
                f"{key} draws a parameter of an environment that is written in JAX, and "
                f"env={label} is none. Drop it, and draw the value in your own reset."
            )
        env, params = load_env(self.env, self.env_kwargs)
        _check_known(params, name, key, label)
        if name in flatten(self.env_params):
            raise InputError(
                f"Both {key} and {PREFIX}{name} are set. Drop {PREFIX}{name}, or set {key}=none."
            )
        found = Range.parse(params, name, text)
        if not all(_can_trace(env, params, name, end) for end in (found.low, found.high)):
            raise InputError(
                f"{key} cannot draw that parameter: it is static, or it decides a shape. Sweep "
                f"{PREFIX}{name} instead."
            )
        return found


def _check_known(params: Any, name: str, key: str, env: str) -> None:
    known = parameters.by_name(params)
    # A parameter that is None or an empty dictionary by default may be given any entries.
    is_open = any(
        name.startswith(f"{parent}.") and (x is None or (isinstance(x, dict) and not x))
        for parent, x in known.items()
    )
    if name not in known and not is_open:
        raise InputError(
            f"Unknown key '{key}'.{nearest(name, known)} "
            f"The parameters of {env} are: {', '.join(known) or 'none'}."
        )


def _can_trace(env: Any, params: Any, name: str, value: Any) -> bool:
    if not parameters.can_be_traced(params, name, value):
        return False
    if np.asarray(value).dtype.kind == "f":
        return True
    with as_input_error(f"Reading the spaces under {PREFIX}{name}={value}"):
        return _sizes(env, params) == _sizes(env, parameters.with_values(params, {name: value}))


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
