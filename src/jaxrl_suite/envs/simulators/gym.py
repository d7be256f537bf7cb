"""Gymnasium's environments: a registered id, or a user's class or object."""

import contextlib
import copy
import inspect
import os
import warnings
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id
from gymnasium.vector import VectorEnv

from jaxrl_suite import references
from jaxrl_suite.envs.simulators import masks
from jaxrl_suite.envs.simulators.recipe import Recipe
from jaxrl_suite.envs.simulators.simulator import Outcome
from jaxrl_suite.envs.simulators.spaces import RangeCheck, own_actions
from jaxrl_suite.envs.simulators.vector import OneOfVector
from jaxrl_suite.errors import InputError, nearest
from jaxrl_suite.extras import missing, need

_DRAWN = {"render_mode": "rgb_array"}


class GymnasiumCopies:
    """An environment for each copy, stepped in turn."""

    def __init__(self, recipe: Recipe, count: int, renders: bool) -> None:
        self._title = recipe.title
        if renders:
            os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # pygame then needs no display.
        source = _find_spec(recipe) if recipe.name else references.resolve(recipe.source)
        self._envs = [_build(source, recipe, renders and row == 0) for row in range(count)]
        first = self._envs[0]
        self.observation_space, self.action_space = first.observation_space, first.action_space
        own_limit = getattr(first.spec, "max_episode_steps", None)
        self.time_limit = min(filter(None, (recipe.time_limit, own_limit)), default=None)
        self.label = source.id if recipe.name else references.short_label(recipe.source)
        self.notes: tuple[str, ...] = ()
        if isinstance(first, OneOfVector):
            self.notes = (
                f"Each copy of {self.label} is built with num_envs=1, so that it depends on its "
                "own seed alone.",
            )
        self._checked = RangeCheck(self.observation_space, self._title)
        self._latest: dict[int, Any] = {}

    def reset(self, seeds: Sequence[int]) -> list[Any]:
        return [self._start(row, seed=seed) for row, seed in enumerate(seeds)]

    def restart(self, row: int) -> Any:
        return self._start(row)

    def reseed(self, row: int, seed: int) -> Any:
        return self._start(row, seed=seed)

    def step(self, actions: np.ndarray, rows: Sequence[int] | None = None) -> Outcome:
        envs, rows = self._envs, rows or range(len(actions))
        own: Any = own_actions(actions, self.action_space)  # An environment may keep or change it.
        if isinstance(self.action_space, gymnasium.spaces.Discrete):
            own = own.tolist()
        steps = [envs[row].step(action) for row, action in zip(rows, own, strict=True)]
        if len(steps[0]) != 5:
            raise self._old_interface("step", "(obs, reward, terminated, truncated, info)")
        frames, reward, terminated, truncated, infos = zip(*steps, strict=True)
        self._latest.update(zip(rows, zip(frames, infos, strict=True), strict=True))
        return Outcome(
            self._checked(frames), reward, terminated, truncated, info_of=infos.__getitem__
        )

    def find_mask(self) -> str | None:
        """Return where the environment gives an action mask, if it does."""
        return masks.find_source(self._envs[0])

    def mask(self, row: int, read: masks.MaskReader) -> np.ndarray | None:
        """Return the mask of a copy's next action."""
        return read(self._envs[row], *self._latest[row])

    def render(self) -> Any:
        try:
            return self._envs[0].render()
        except gymnasium.error.DependencyNotInstalled as error:
            if "pygame" in str(error):
                raise missing("pygame", "video", f"env={self._title}") from None
            raise

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _start(self, row: int, **seed: int) -> Any:
        self._latest[row] = start = self._envs[row].reset(**seed)
        if not (isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], dict)):
            raise self._old_interface("reset", "(obs, info)")
        return self._checked(start[:1])[0]

    def _old_interface(self, method: str, result: str) -> InputError:
        return InputError(f"The {method} of env={self._title} should return {result}.")


def _find_spec(recipe: Recipe) -> Any:
    module, _, name = recipe.name.rpartition(":")
    if module:
        references.resolve(recipe.title)
    if recipe.source is not None:
        return recipe.source
    if name.startswith("ALE/"):
        need("ale_py", "atari", f"env={recipe.title}")
    elif name not in gymnasium.registry:
        with contextlib.suppress(ImportError):  # It registers the likes of PongNoFrameskip-v4.
            import ale_py  # noqa: F401
    with contextlib.suppress(gymnasium.error.Error):
        space, bare, version = parse_env_id(name)
        if version is None and name not in gymnasium.registry:
            name = get_env_id(space, bare, find_highest_version(space, bare))
    if name not in gymnasium.registry:
        raise InputError(
            f"Unknown Gymnasium id {name!r}.{nearest(name, gymnasium.registry)} If a package "
            "registers it, write env=gymnasium:PACKAGE:ID."
        )
    return gymnasium.registry[name]


def _build(source: Any, recipe: Recipe, renders: bool) -> Any:
    kwargs = copy.deepcopy(recipe.kwargs)
    if recipe.name:
        return _make(source, recipe, kwargs | (_DRAWN if renders else {}))
    if not inspect.isclass(source):
        if kwargs or isinstance(source, VectorEnv):
            what = "env_kwargs needs" if kwargs else "A vector environment needs"
            raise InputError(f"{what} a class, but {recipe.title} is built. Pass its class.")
        return copy.deepcopy(source)
    if renders and _takes_render_mode(source):
        kwargs |= _DRAWN
    if issubclass(source, VectorEnv):
        if "num_envs" in kwargs:
            raise InputError("env_kwargs.num_envs is set by the trainer. Leave it out.")
        return OneOfVector(source(**kwargs | {"num_envs": 1}))
    return source(**kwargs)


def _make(spec: Any, recipe: Recipe, kwargs: dict[str, Any]) -> Any:
    if recipe.time_limit is not None:
        if "max_episode_steps" in kwargs:
            raise InputError(
                "Both simulator.time_limit and env_kwargs.max_episode_steps are set. Keep one."
            )
        kwargs["max_episode_steps"] = recipe.time_limit
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return gymnasium.make(spec, **{"disable_env_checker": True} | kwargs)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise InputError(f"env={recipe.title} needs a package: {error}") from None


def _takes_render_mode(source: type) -> bool:
    parameters = inspect.signature(source).parameters.values()
    return any(p.name == "render_mode" or p.kind is p.VAR_KEYWORD for p in parameters)
