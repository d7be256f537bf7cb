"""Procgen's games and MuJoCo's tasks, through envpool."""

import ctypes
import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrl_suite.envs.simulators.pixels import Pixels
from jaxrl_suite.envs.simulators.recipe import Recipe, procgen_time_limit
from jaxrl_suite.envs.simulators.simulator import Outcome, find_name, row_of, small_seed
from jaxrl_suite.errors import InputError, nearest
from jaxrl_suite.extras import need

_PROCGEN_SIDE = 64
_MUJOCO_VERSION = "v4"
_NEVER = 2**31 - 1
_OURS = (
    "num_envs",
    "batch_size",
    "num_threads",
    "thread_affinity_offset",
    "max_num_players",
    "seed",
    "env_seed",
    "gym_reset_return_info",
    "max_episode_steps",
    "env_name",
    "channel_first",
)
"""The keys of envpool's config that `env_kwargs` may not set."""
_BOOKKEEPING = ("env_id", "players", "elapsed_step", "level_seed", "prev_level_seed")


class _EnvpoolCopies:
    """One pool on one thread. It would reset on the step after an end, so it is reset before.

    A pool can be seeded only as it is built, so a copy that is seeded alone gets a pool of its own.
    """

    def __init__(self, recipe: Recipe, task: str, renders: bool, **fixed: Any) -> None:
        self._envpool, self._task = _import_envpool(recipe.title), task
        config = self._envpool.make_spec(task).config
        free = [key for key in config._fields if key not in _OURS]
        for key in recipe.kwargs:
            if key not in free:
                raise InputError(
                    f"env={recipe.title} does not take env_kwargs.{key}.{nearest(key, free)} "
                    f"It takes: {', '.join(free)}."
                )
        spec = self._envpool.make_spec(task, **recipe.kwargs, **fixed)
        self.observation_space = spec.gymnasium_observation_space
        self.action_space = spec.gymnasium_action_space
        self.notes: tuple[str, ...] = ()
        self._kwargs = recipe.kwargs | fixed | ({"render_mode": "rgb_array"} if renders else {})
        self._pools: dict[int, Any] = {}

    def reset(self, seeds: Sequence[int]) -> np.ndarray:
        return self._start_pool(0, seeds)

    def reseed(self, row: int, seed: int) -> np.ndarray:
        return self._start_pool(row, [seed])[0]

    def restart(self, row: int) -> np.ndarray:
        return self._frames(self._pools[0].reset(np.array([row], np.int32))[0])[0]

    def step(self, actions: np.ndarray, rows: Sequence[int] | None = None) -> Outcome:
        pools = [self._pools[row] for row in rows or [0]]
        shares = actions.reshape(len(pools), -1, *actions.shape[1:])
        steps = [pool.step(share) for pool, share in zip(pools, shares, strict=True)]
        *arrays, infos = zip(*steps, strict=True)
        obs, reward, terminated, truncated = (
            np.concatenate(parts) if rows else parts[0] for parts in arrays
        )

        def info_of(place: int) -> Any:
            pool, row = divmod(place, shares.shape[1])
            return row_of({k: x for k, x in infos[pool].items() if k not in _BOOKKEEPING}, row)

        return Outcome(self._frames(obs), reward, terminated, truncated, info_of=info_of)

    def render(self) -> np.ndarray:
        return self._pools[0].render()[0]

    def close(self) -> None:
        self._pools = {}

    def _start_pool(self, first_row: int, seeds: Sequence[int]) -> np.ndarray:
        own = [small_seed(seed) for seed in seeds]
        self._pools[first_row] = pool = self._envpool.make_gymnasium(
            self._task, num_envs=len(own), num_threads=1, env_seed=own, **self._kwargs
        )
        return self._frames(pool.reset()[0])

    def _frames(self, obs: np.ndarray) -> np.ndarray:
        return obs


class ProcgenCopies(_EnvpoolCopies):
    """A game's own time-out counts as a truncation, like ours."""

    def __init__(self, recipe: Recipe, count: int, renders: bool) -> None:
        tasks = _tasks(recipe.title, "envpool.procgen")
        games = {config["env_name"] for config in tasks.values()}
        self.label = game = find_name(recipe.name, games, "Procgen game")
        task = f"{game.capitalize()}{recipe.difficulty.capitalize()}-v0"
        try:
            super().__init__(recipe, task, renders, channel_first=False)
        except ImportError as error:
            if not re.search(r"Qt ?5", str(error)):
                raise
            raise InputError(
                f"env={recipe.title} needs the Qt 5 libraries, which are not installed. On Debian "
                "or Ubuntu, run: apt install libqt5gui5"
            ) from None
        self._pixels = Pixels(recipe, _PROCGEN_SIDE, "envpool")
        self.observation_space = self._pixels.space
        limit = recipe.time_limit or procgen_time_limit(game)
        self.time_limit: int | None = limit
        if (own := tasks[task]["max_episode_steps"]) < limit:
            self.notes = (f"{game} itself cuts episodes off at {own} steps, before {limit}.",)

    def _frames(self, obs: np.ndarray) -> np.ndarray:
        return self._pixels.recolor(obs)


class MujocoCopies(_EnvpoolCopies):
    """A name without a version is the task's v4."""

    def __init__(self, recipe: Recipe, count: int, renders: bool) -> None:
        if renders and sys.platform == "linux":
            _load_egl(recipe.title)
        tasks = _tasks(recipe.title, "envpool.mujoco.gym")
        has_version = re.search(r"-v\d+$", recipe.name)
        known = tasks if has_version else {task.partition("-")[0] for task in tasks}
        self.label = find_name(recipe.name, known, "MuJoCo task")
        task = self.label if has_version else f"{self.label}-{_MUJOCO_VERSION}"
        # At its own limit, envpool would hide a termination in the same step.
        super().__init__(recipe, task, renders, max_episode_steps=_NEVER)
        self.time_limit: int | None = recipe.time_limit or tasks[task]["max_episode_steps"] + 1


def _load_egl(title: str) -> None:
    """MuJoCo ends the process if it draws with only the copy of EGL that envpool ships."""
    try:
        ctypes.CDLL("libEGL.so.1", ctypes.RTLD_GLOBAL)
    except OSError:
        raise InputError(
            f"Drawing env={title} needs EGL, which is not installed. On Debian or Ubuntu, run: "
            "apt install libegl1 libgl1-mesa-dri"
        ) from None


def _import_envpool(title: str) -> Any:
    sys.modules.setdefault("jax", None)  # type: ignore[arg-type]  # envpool would import it.
    return need("envpool", "envpool", f"env={title}")


def _tasks(title: str, package: str) -> dict[str, dict[str, Any]]:
    """Map the ids that one of envpool's packages implements to their registered configs."""
    specs = _import_envpool(title).registration.registry.specs
    return {task: config for task, (home, _, config) in specs.items() if home == package}
