"""A gymnax environment as trainers use it: fixed dtypes, one observation array, honest flags."""

import copy
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Shaped

from jaxrl_suite import references, trees
from jaxrl_suite.envs import spaces
from jaxrl_suite.envs.config import PREFIX, TIME_LIMIT, EnvConfig, observation_space
from jaxrl_suite.envs.loading import GPT_CARTPOLE, SPACES, load_env
from jaxrl_suite.errors import InputError, as_input_error
from jaxrl_suite.trainer import Hyper

_SMALL_RESET = 64
"""Up to this many numbers, a reset is cheaper to draw for a whole rollout than at each step."""


class Position(NamedTuple):
    """Where an environment stands."""

    obs: Shaped[Array, "*obs"]
    state: Any


class Outcome(NamedTuple):
    """What an action led to. `final_obs` is the true successor, from before any reset."""

    reward: Float[Array, ""]
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]
    final_obs: Shaped[Array, "*obs"]


class Chance(NamedTuple):
    """The randomness of one step. `reset` is the next episode's start, or a key to draw it."""

    key: PRNGKeyArray
    reset: Position | PRNGKeyArray | None


class Episode(NamedTuple):
    """An episode that is being played, with its return and its length so far."""

    position: Position
    total: Float[Array, ""]
    length: Int[Array, ""]
    is_over: Bool[Array, ""]


Act = Callable[[Array, PRNGKeyArray], tuple[Array, ArrayLike]]


class Task:
    """One environment. Its methods describe a single copy: `vmap` them.

    Building it traces the environment once, so that a fault is named before anything compiles.
    """

    def __init__(self, config: EnvConfig) -> None:
        from gymnax.environments.environment import Environment

        self.name = references.label(config.env)
        self.env, self._params = load_env(config.env, config.env_kwargs)
        self._params = _replace(self._params, config.env_params)
        self._has_limit = _has_limit(self._params)
        self.time_limit = int(getattr(self._params, TIME_LIMIT)) if self._has_limit else None
        self.is_playable: bool = getattr(self.env, "is_playable", True)
        self.notes: tuple[str, ...] = ()
        self.label = references.short_label(config.env)
        if self.name == SPACES:
            self.label = self.env.game
        if self.name == GPT_CARTPOLE:
            self.label += " (stand-in physics)"
            self.notes += (
                f"{self.name} runs on stand-in physics, not Isaac Gym, so its returns may differ "
                "from those of the published dataset.",
            )

        def overrides(method: str) -> bool:
            return getattr(type(self.env), method, None) is not getattr(Environment, method)

        # A wrapper, or an environment with its own `step`, has to be stepped through it.
        self._is_plain = not (overrides("step") or overrides("reset"))
        # gymnax 0.0.x had `is_terminal` alone, with the time limit folded into it.
        self._is_legacy = (
            self._is_plain and overrides("is_terminal") and not overrides("is_terminated")
        )
        if self._is_legacy:
            self.env = copy.copy(self.env)
            self.env.is_terminated = self.env.is_terminal

        with as_input_error(f"Tracing env={self.name}"):
            self.actions = spaces.read_actions(self.env.action_space(self._params))
            self._obs_space = observation_space(self.env, self._params)
            self._check(config.hypers())

    def params(self, hyper: Hyper) -> Any:
        """Return one member's environment parameters."""
        own = {k.removeprefix(PREFIX): v for k, v in hyper.items() if k.startswith(PREFIX)}
        return _replace(self._params, own)

    def reads(self, name: str) -> bool:
        """Whether an episode depends on the parameter `name`, which has to be a traced one."""

        def steps(value: Array, key: Array, action: Array) -> Any:
            params = _replace(self._params, {name: value})
            start = self.reset(key, params)
            return start, self.advance(key, start, self.env_action(action, params, True), params)

        given = (getattr(self._params, name), jax.random.key(0), self._action)
        return dce_jaxpr(jax.make_jaxpr(steps)(*given).jaxpr, True)[1][0]

    def encode(self, obs: Any) -> Shaped[Array, "*obs"]:
        """Turn one of the environment's observations into the array that networks take."""
        return spaces.encode(obs, self._obs_space)

    def env_action(self, action: Array, params: Any, clip: bool) -> Array:
        """Give a policy's flat action the environment's shape and, if asked, its bounds."""
        if self.actions.discrete:
            return action
        return spaces.fit_action(action, self.env.action_space(params), clip)

    def bounds(self, params: Any) -> spaces.Bounds | None:
        """Return the bounds of continuous actions, if they are finite."""
        return spaces.read_bounds(self.env.action_space(params))

    def reset(self, key: PRNGKeyArray, params: Any) -> Position:
        """Start an episode."""
        obs, state = self._reset(key, params)
        return Position(self.encode(obs), trees.strong(state))

    def draw(self, key: PRNGKeyArray, shape: tuple[int, int], params: Any) -> Chance:
        """Draw the randomness of a whole rollout, with [time, envs] as its leading axes."""
        keys, resets = (jax.random.split(half, math.prod(shape)) for half in jax.random.split(key))
        chance = Chance(keys, resets if self._is_plain else None)
        if self._is_plain and self._draws_resets:
            chance = Chance(keys, jax.vmap(lambda key: self.reset(key, params))(resets))
        return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), chance)

    def step(
        self, chance: Chance, position: Position, action: Array, params: Any
    ) -> tuple[Position, Outcome]:
        """Take an action. When the episode ends, the new position starts the next one."""
        after, outcome = self.advance(chance.key, position, action, params)
        if chance.reset is None:
            return after, outcome
        fresh = chance.reset
        if not isinstance(fresh, Position):
            fresh = self.reset(fresh, params)
        done = outcome.terminated | outcome.truncated
        return jax.tree.map(lambda a, b: jnp.where(done, a, b), fresh, after), outcome

    def advance(
        self, key: PRNGKeyArray, position: Position, action: Array, params: Any
    ) -> tuple[Position, Outcome]:
        """Take an action. The new position means nothing if the episode ended."""
        transition = self._plain_step if self._is_plain else self._own_step
        obs, state, reward, terminated, truncated, final = transition(
            key, position.state, action, params
        )
        outcome = Outcome(
            self._scalar("reward", reward, jnp.float32),
            self._scalar("terminated flag", terminated, bool),
            self._scalar("truncated flag", truncated, bool),
            self.encode(final),
        )
        return Position(self.encode(obs), trees.strong(state)), outcome

    def play(
        self,
        act: Act,
        key: PRNGKeyArray,
        params: Any,
        limit: int,
    ) -> tuple[Float[Array, ""], Int[Array, ""]]:
        """Play one episode of at most `limit` steps, and return its return and its length.

        `act(obs, key)` gives an action and whether it is sound. If not, the return is NaN.
        """
        start, step = self.episode(act, key, params)
        end = jax.lax.while_loop(lambda now: ~now.is_over & (now.length < limit), step, start)
        return end.total, end.length

    def watch(self, act: Act, key: PRNGKeyArray, params: Any, limit: int) -> Iterator[Position]:
        """Return the position before each step of the episode that `play` plays."""
        start, step = self.episode(act, key, params)
        compiled = jax.jit(step).lower(start).compile()

        def positions(now: Episode) -> Iterator[Position]:
            while not now.is_over and now.length < limit:
                yield now.position
                now = compiled(now)

        return positions(start)

    def episode(
        self, act: Act, key: PRNGKeyArray, params: Any
    ) -> tuple[Episode, Callable[[Episode], Episode]]:
        """Return the start of the episode that `play` plays, and the function that steps it."""
        start, step = self.transitions(act, key, params)
        return start, lambda now: step(now)[0]

    def transitions(
        self, act: Act, key: PRNGKeyArray, params: Any
    ) -> tuple[Episode, Callable[[Episode], tuple[Episode, Array, Outcome]]]:
        """As `episode`, but a step also returns its action and its outcome."""
        reset_key, key = jax.random.split(key)

        def step(now: Episode) -> tuple[Episode, Array, Outcome]:
            act_key, env_key = jax.random.split(jax.random.fold_in(key, now.length))
            action, is_sound = act(now.position.obs, act_key)
            position, outcome = self.advance(env_key, now.position, action, params)
            total = jnp.where(is_sound, now.total + outcome.reward, jnp.nan)
            is_over = outcome.terminated | outcome.truncated
            return Episode(position, total, now.length + 1, is_over), action, outcome

        start = self.reset(reset_key, params)
        return Episode(start, jnp.float32(0), jnp.int32(0), jnp.bool(False)), step

    def _reset(self, key: PRNGKeyArray, params: Any) -> tuple[Any, Any]:
        return (self.env.reset_env if self._is_plain else self.env.reset)(key, params)

    def _plain_step(self, key: Array, state: Any, action: Array, params: Any) -> tuple[Any, ...]:
        obs, after, reward, done, _ = self.env.step_env(key, state, action, params)
        if not self._is_legacy:
            return obs, after, reward, done, self.env.is_truncated(after, params), obs
        terminated = done
        if hasattr(params, TIME_LIMIT):  # An end that a later limit does not remove is a true one.
            later = _replace(params, {TIME_LIMIT: getattr(params, TIME_LIMIT) + 2})
            terminated = jnp.logical_and(done, self.env.step_env(key, state, action, later)[3])
        truncated = jnp.logical_xor(done, terminated)
        if hasattr(after, "time") and self._has_limit:
            truncated |= self.env.is_truncated(after, params)
        return obs, after, reward, terminated, truncated, obs

    def _own_step(self, key: Array, state: Any, action: Array, params: Any) -> tuple[Any, ...]:
        obs, after, reward, *flags, info = self.env.step(key, state, action, params)
        if len(flags) == 1 and {"terminated", "truncated"} <= set(info):
            flags = [info["terminated"], info["truncated"]]
        if len(flags) != 2 or "final_observation" not in info:
            raise InputError(
                f"env={self.name} has a step method in the style of gymnax 0.0.x. Make it return "
                "(obs, state, reward, terminated, truncated, info), with the observation from "
                "before the reset in info['final_observation']; or subclass gymnax's Environment "
                "and define step_env and reset_env in place of step and reset."
            )
        return obs, after, reward, *flags, info["final_observation"]

    def _scalar(self, what: str, value: Any, dtype: Any) -> Array:
        array = jnp.asarray(value)
        if array.size != 1:
            raise InputError(
                f"The {what} of env={self.name} is {trees.describe(array)}, not one value."
            )
        return array.reshape(()).astype(dtype)

    def _check(self, hyper: Mapping[str, Any]) -> None:
        params, key = self._params, jax.eval_shape(jax.random.key, 0)
        self.raw_obs, state = jax.eval_shape(lambda key: self._reset(key, params), key)
        if self._is_plain and not self._is_legacy:
            self._check_time_limit(state)
        start = jax.eval_shape(lambda key: self.reset(key, params), key)
        dtype = jnp.int32 if self.actions.discrete else jnp.float32
        self._action = action = jax.ShapeDtypeStruct(self.actions.shape, dtype)
        after, _ = jax.eval_shape(
            functools.partial(self.advance, params=params), key, start, action
        )
        if change := trees.first_difference(start, after):
            raise InputError(
                f"In env={self.name}, {change} between a reset and a step. Give it one dtype and "
                "shape in both."
            )
        if self._is_plain and not self._is_legacy and self._ends_at_limit(key, start, action):
            self.notes += (
                f"The flag that {self.name}.step_env returns depends on {TIME_LIMIT}, as in gymnax "
                "0.0.x, so the time limit counts as a true end. To bootstrap through it, return "
                "only true ends there.",
            )
        for name in (name for name in hyper if name.startswith(PREFIX)):
            self._check_traces({name: hyper[name]}, key, action)
        self.obs = start.obs
        self._draws_resets = sum(leaf.size for leaf in jax.tree.leaves(start)) <= _SMALL_RESET

    def _check_traces(self, hyper: Mapping[str, Any], *args: Any) -> None:
        def first_step(hyper: Hyper, key: Array, action: Array) -> Any:
            params = self.params(hyper)
            return self.advance(key, self.reset(key, params), action, params)

        try:
            jax.eval_shape(first_step, hyper, *args)
        except (TypeError, IndexError) as error:
            raise InputError(
                f"env={self.name} needs {next(iter(hyper))} as a Python value, for a shape or a "
                "branch. Declare that field as struct.field(pytree_node=False, default=...)."
            ) from error

    def _ends_at_limit(self, *args: Any) -> bool:
        """Whether `terminated` is computed from the time limit."""
        if type(self.env).__module__.startswith("gymnax.") or not hasattr(self._params, TIME_LIMIT):
            return False

        def terminated(limit: Array, key: Array, position: Position, action: Array) -> Array:
            params = _replace(self._params, {TIME_LIMIT: limit})
            return self.advance(key, position, action, params)[1].terminated

        try:
            jaxpr = jax.make_jaxpr(terminated)(getattr(self._params, TIME_LIMIT), *args).jaxpr
        except Exception:  # The limit decides a shape, or the parameters are no dataclass.
            return False
        return dce_jaxpr(jaxpr, True)[1][0]

    def _check_time_limit(self, state: Any) -> None:
        from gymnax.environments.environment import Environment

        if type(self.env).is_truncated is not Environment.is_truncated:
            return
        if not (hasattr(state, "time") and hasattr(self._params, TIME_LIMIT)):
            raise InputError(
                f"env={self.name} has no time limit that gymnax 1 can read. Add a `time` field to "
                f"its state and `{TIME_LIMIT}` to its parameters, or define is_truncated."
            )
        if not self._has_limit:
            self.notes += (
                f"Episodes of {self.name} last one step, which is gymnax's default limit. "
                f"If they should not, declare {TIME_LIMIT} in its parameters.",
            )


def _has_limit(params: Any) -> bool:
    """Whether the parameters have a time limit other than the 1 that gymnax's base class gives."""
    from gymnax.environments.environment import EnvParams

    bases = (base for base in type(params).mro() if base is not EnvParams)
    is_declared = any(TIME_LIMIT in inspect.get_annotations(base) for base in bases)
    return is_declared or getattr(params, TIME_LIMIT, 1) != 1


def _replace(params: Any, values: dict[str, Any]) -> Any:
    return dataclasses.replace(params, **values) if values else params
