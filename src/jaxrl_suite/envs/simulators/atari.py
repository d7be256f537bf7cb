"""Atari games, on ale-py's plain emulator.

Its vector environment is not used: that keeps the full screen, which videos show, to itself.
"""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from jaxrl_suite.envs.simulators.pixels import Pixels
from jaxrl_suite.envs.simulators.recipe import ATARI_TIME_LIMIT, Recipe
from jaxrl_suite.envs.simulators.simulator import Outcome, find_name, small_seed
from jaxrl_suite.errors import InputError, nearest
from jaxrl_suite.extras import need

_NOOP, _FIRE = 0, 1
_VARIANTS = {
    "mode": ("getAvailableModes", "setMode"),
    "difficulty": ("getAvailableDifficulties", "setDifficulty"),
}


class AtariCopies:
    """An emulator for each copy, stepped in turn.

    Attributes:
        new_lives: The last step's frames that are the first of a life, under preprocessing=sb3.
    """

    def __init__(self, recipe: Recipe, count: int, renders: bool) -> None:
        ale_py = need("ale_py", "atari", f"env={recipe.title}")
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self._recipe, self._emulator = recipe, ale_py.ALEInterface
        self._pixels = Pixels(recipe, recipe.frame_size, "atari")
        self.label, self._rom = _find_game(recipe.name, self._emulator)
        self._games: dict[int, _Game] = {}
        self.new_lives: list[int] = []
        self.observation_space = self._pixels.space
        self.action_space: Any = spaces.Discrete(len(self._load(0).actions))
        self.time_limit: int | None = recipe.time_limit or ATARI_TIME_LIMIT
        self.notes: tuple[str, ...] = ()

    def reset(self, seeds: Sequence[int]) -> list[np.ndarray]:
        return [self.reseed(row, seed) for row, seed in enumerate(seeds)]

    def reseed(self, row: int, seed: int) -> np.ndarray:
        self._games[row] = self._load(seed)  # An emulator takes a seed only as it loads its game.
        return self.restart(row)

    def restart(self, row: int) -> np.ndarray:
        return self._frame(self._games[row].restart())

    def step(self, actions: np.ndarray, rows: Sequence[int] | None = None) -> Outcome:
        games = [self._games[row] for row in rows or range(len(actions))]
        steps = [game.step(a) for game, a in zip(games, actions.tolist(), strict=True)]
        screens, reward, terminated, life_lost = zip(*steps, strict=True)
        frames = [self._frame(screen) for screen in screens]
        if self._recipe.preprocessing == "sb3":
            self.new_lives = [row for row, is_lost in enumerate(life_lost) if is_lost]
        return Outcome(frames, reward, terminated, False, life_lost)

    def render(self) -> np.ndarray:
        return self._games[0].screen

    def close(self) -> None:
        self._games = {}

    def _load(self, seed: int) -> "_Game":
        return _Game(self._emulator(), self._rom, self._recipe, seed)

    def _frame(self, screen: np.ndarray) -> np.ndarray:
        if self._recipe.preprocessing == "sb3":  # The order decides how pixels are rounded.
            return self._pixels.resize(self._pixels.recolor(screen))
        return self._pixels.recolor(self._pixels.resize(screen))


class _Game:
    """One emulator, with its idle start and its frame skip.

    Attributes:
        screen: The brighter of the last two frames, pixel by pixel, since sprites flicker.
    """

    def __init__(self, ale: Any, rom: str, recipe: Recipe, seed: int) -> None:
        self._ale, self._recipe = ale, recipe
        self._random = np.random.default_rng(seed)
        ale.setInt("random_seed", small_seed(seed))
        ale.setFloat("repeat_action_probability", recipe.sticky_actions)
        ale.loadROM(rom)
        for key, value in recipe.kwargs.items():
            _choose_variant(ale, key, value, recipe.title)
        is_full = recipe.full_action_space
        self.actions = ale.getLegalActionSet() if is_full else ale.getMinimalActionSet()
        self.screen, self._earlier = ale.getScreenRGB(), ale.getScreenRGB()
        self._lives, self._unpaid = 0, 0.0
        can_fire = _FIRE in [action.value for action in self.actions]
        self._opening = [1, 2] if can_fire and recipe.preprocessing == "sb3" else []
        """The actions of `FireResetEnv`, by their index."""

    def restart(self) -> np.ndarray:
        ale, most = self._ale, self._recipe.noop_max
        ale.reset_game()
        for _ in range(self._random.integers(1, most + 1) if most else 0):
            ale.act(_NOOP)
            if ale.game_over():
                ale.reset_game()
        ale.getScreenRGB(self.screen)
        self._unpaid = sum(map(self._hold, self._opening))
        self._lives = ale.lives()
        return self.screen

    def step(self, index: int) -> tuple[np.ndarray, float, bool, bool]:
        ale, recipe = self._ale, self._recipe
        reward, self._unpaid = self._unpaid + self._hold(index), 0.0
        # Some games show no lives for a few frames before they end: that is one end, not two.
        life_lost = recipe.terminal_on_life_loss and 0 < ale.lives() < self._lives
        self._lives = ale.lives()
        if life_lost and recipe.preprocessing == "sb3":
            reward += self._hold(_NOOP)
            self._lives = ale.lives()
            reward += sum(map(self._hold, self._opening))
        return self.screen, reward, ale.game_over(), life_lost and not ale.game_over()

    def _hold(self, index: int) -> float:
        """Hold an action for a step's frames, and return their reward."""
        ale, action, skip = self._ale, self.actions[index], self._recipe.frame_skip
        reward, has_earlier = 0.0, False
        for frame in range(skip):
            reward += ale.act(action)
            if ale.game_over():
                break
            if frame == skip - 2:
                ale.getScreenRGB(self._earlier)
                has_earlier = True
        ale.getScreenRGB(self.screen)
        if has_earlier:
            np.maximum(self.screen, self._earlier, out=self.screen)
        return reward


def _find_game(name: str, emulator: Any) -> tuple[str, str]:
    """Return a game's usual name and its ROM's path."""
    roms = importlib.import_module("ale_py.roms")
    ids = {rom.title().replace("_", ""): rom for rom in roms.get_all_rom_ids()}
    game = find_name(name, ids, "Atari game")
    path = str(roms.get_rom_path(ids[game]))
    if emulator.isSupportedROM(path) is None:  # Loading it would end the process.
        raise InputError(f"{game} has no mode for one player. Choose another Atari game.")
    return game, path


def _choose_variant(ale: Any, key: str, value: Any, title: str) -> None:
    if key not in _VARIANTS:
        raise InputError(
            f"Unknown key 'env_kwargs.{key}'.{nearest(key, _VARIANTS)} env={title} takes mode and "
            "difficulty there, and the rest as simulator.KEY."
        )
    available, choose = (getattr(ale, method) for method in _VARIANTS[key])
    if type(value) is not int or value not in available():
        raise InputError(f"Bad value env_kwargs.{key}={value!r}: env={title} has {available()}.")
    choose(value)
