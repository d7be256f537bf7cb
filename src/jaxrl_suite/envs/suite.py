"""Four MinAtar games in shared pixels and actions, with variants that shift how they look."""

import dataclasses
import itertools
from typing import Any, NamedTuple

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped, UInt8

ACTIONS = 6
STEPS = 500
FRAMES = 2


class Game(NamedTuple):
    """A game's name in gymnax, and the mean return of random actions over `STEPS` steps."""

    planes: str
    random_return: float


SUITE = {
    "Asterix-Pixels": Game("Asterix-MinAtar", 0.50),
    "Breakout-Pixels": Game("Breakout-MinAtar", 0.53),
    "Freeway-Pixels": Game("Freeway-MinAtar", 0.026),
    "SpaceInvaders-Pixels": Game("SpaceInvaders-MinAtar", 2.98),
}

_SHIFTS = {"hue": 45.0, "jitter": 1.0, "reshape": 1.0, "sticky": 0.25}
VARIANTS = {
    "Demo": {},
    "TestColour": {"hue": _SHIFTS["hue"]},
    "TestJitter": {"jitter": _SHIFTS["jitter"]},
    "TestShape": {"reshape": _SHIFTS["reshape"]},
    "TestDynamics": {"sticky": _SHIFTS["sticky"]},
    "TestAll": _SHIFTS,
}
"""Each variant's parameters."""

_PALETTE = np.array(
    [
        (0, 0, 0),
        (255, 255, 255),
        (230, 40, 40),
        (40, 200, 60),
        (50, 90, 255),
        (250, 220, 40),
        (220, 60, 220),
        (40, 220, 220),
    ],
    np.uint8,
)
"""The background, and then a colour for each plane."""

SOLID = np.broadcast_to(_PALETTE[:, None, None], (len(_PALETTE), 2, 2, 3))
_PATTERNS = np.array([p for p in itertools.product((0, 1), repeat=4) if sum(p) in (2, 3)], bool)
_NEIGHBOURS = np.array([p for p in itertools.product((-1, 0, 1), repeat=2) if any(p)])


def paint(
    planes: Shaped[Any, "*batch 10 10 planes"], tiles: UInt8[Any, "8 2 2 3"]
) -> UInt8[Any, "*batch 20 20 3"]:
    """Give each cell the tile of its highest plane. It takes NumPy's arrays or JAX's."""
    numbers = np.arange(1, planes.shape[-1] + 1, dtype=np.uint8)
    top = ((planes != 0) * numbers[(None,) * (planes.ndim - 1)]).max(-1)
    return tiles[top].swapaxes(-4, -3).reshape(*top.shape[:-2], 20, 20, 3)


@struct.dataclass
class PixelsParams(environment.EnvParams):
    """How an episode may differ from the demonstrations.

    Attributes:
        hue: The most degrees by which the palette's hue is turned, either way.
        jitter: The chance that the picture is moved by a pixel, in one of eight directions.
        reshape: The chance that each plane is drawn with two or three of its cell's four pixels.
        sticky: The chance, at each step, that the previous action is repeated.
    """

    hue: float = 0.0
    jitter: float = 0.0
    reshape: float = 0.0
    sticky: float = 0.0
    max_steps_in_episode: int = STEPS


@struct.dataclass
class PixelsState:
    """The game, its previous frame and action, and the looks that this episode has drawn."""

    time: Int[Array, ""]
    game: Any
    frame: UInt8[Array, "20 20 3"]
    action: Int[Array, ""]
    tiles: UInt8[Array, "8 2 2 3"]
    shift: Int[Array, " 2"]


class Pixels(environment.Environment[PixelsState, PixelsParams]):
    """A game with all six actions, seen as its last two RGB frames, oldest first."""

    def __init__(self, game: Game) -> None:
        super().__init__()
        self._game, params = gymnax.make(game.planes, use_minimal_action_set=False)
        self._params = dataclasses.replace(params, max_steps_in_episode=2**31 - 1)

    @property
    def default_params(self) -> PixelsParams:
        return PixelsParams()

    def reset_env(self, key: PRNGKeyArray, params: PixelsParams) -> tuple[Array, PixelsState]:
        game_key, key = jax.random.split(key)
        planes, game = self._game.reset_env(game_key, self._params)
        # One draw for all: each one is slow to compile on CPU.
        (turn, way, jitter, reshape), shapes = jnp.split(jax.random.uniform(key, (12,)), [4])
        lit = _chosen(_PATTERNS, shapes).reshape(-1, 2, 2, 1) | (reshape >= params.reshape)
        tiles = _turned(jnp.radians(params.hue) * (2 * turn - 1))[:, None, None] * lit
        shift = _chosen(_NEIGHBOURS, way) * (jitter < params.jitter)
        frame = _moved(paint(planes, tiles), shift)
        state = PixelsState(
            time=jnp.int32(0), game=game, frame=frame, action=jnp.int32(0), tiles=tiles, shift=shift
        )
        return jnp.concatenate([frame, frame], -1), state

    def step_env(
        self, key: PRNGKeyArray, state: PixelsState, action: Any, params: PixelsParams
    ) -> tuple[Array, PixelsState, Array, Array, dict[str, Any]]:
        game_key, sticky_key = jax.random.split(key)
        action = jnp.where(jax.random.bernoulli(sticky_key, params.sticky), state.action, action)
        planes, game, reward, done, _ = self._game.step_env(
            game_key, state.game, action, self._params
        )
        frame = _moved(paint(planes, state.tiles), state.shift)
        after = dataclasses.replace(
            state, time=state.time + 1, game=game, frame=frame, action=action
        )
        return jnp.concatenate([state.frame, frame], -1), after, reward, done, {}

    def render(self, state: PixelsState, params: PixelsParams) -> np.ndarray:
        """Return the newest frame, enlarged."""
        return np.asarray(state.frame).repeat(16, 0).repeat(16, 1)

    def action_space(self, params: PixelsParams | None = None) -> spaces.Discrete:
        return spaces.Discrete(ACTIONS)

    def observation_space(self, params: PixelsParams) -> spaces.Box:
        return spaces.Box(0, 255, (20, 20, 3 * FRAMES), jnp.uint8)


def _chosen(options: np.ndarray, uniform: Float[Array, "*draws"]) -> Array:
    return jnp.asarray(options)[(uniform * len(options)).astype(jnp.int32)]


def _turned(angle: Float[Array, ""]) -> UInt8[Array, "8 3"]:
    """Turn the palette about the axis of greys."""
    colours = _PALETTE.astype(np.float32)
    grey = colours.mean(1, keepdims=True)
    across = np.cross(np.full(3, 3**-0.5, np.float32), colours)
    turned = grey + (colours - grey) * jnp.cos(angle) + across * jnp.sin(angle)
    return jnp.clip(jnp.round(turned), 0, 255).astype(jnp.uint8)


def _moved(frame: UInt8[Array, "20 20 3"], shift: Int[Array, " 2"]) -> UInt8[Array, "20 20 3"]:
    padded = jnp.pad(frame, [(1, 1), (1, 1), (0, 0)])
    return jax.lax.dynamic_slice(padded, (1 - shift[0], 1 - shift[1], 0), frame.shape)
