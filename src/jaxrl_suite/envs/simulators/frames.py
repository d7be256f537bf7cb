"""From a simulator's frames to observations: stacking, the painted action and the clock."""

from __future__ import annotations

import functools
import operator
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from jaxrl_suite.envs.simulators.names import PROCGEN
from jaxrl_suite.envs.simulators.recipe import SMALLEST_IMAGE, Recipe
from jaxrl_suite.envs.simulators.simulator import Simulator
from jaxrl_suite.envs.simulators.spaces import Keys, float_box, leaves_of, place, plain_observations
from jaxrl_suite.errors import InputError

if TYPE_CHECKING:
    from jaxtyping import Int, UInt8

_BLOCK = 4
"""The side of the square that marks an action."""


class Composer:
    """Writes observations in place. A stack's older frames are those already in the array.

    Attributes:
        space: The space of the observations.
    """

    def __init__(self, recipe: Recipe, simulator: Simulator) -> None:
        self._recipe, self._simulator, self._limit = recipe, simulator, simulator.time_limit
        self._leaves = leaves_of(simulator.observation_space)
        self.space = plain = plain_observations(simulator.observation_space, recipe.title)
        is_box = isinstance(plain, spaces.Box)
        rank = len(plain.shape) if is_box else 0
        is_large = is_box and min(plain.shape[-2:], default=0) >= SMALLEST_IMAGE
        self._is_image = (
            is_box and plain.dtype == np.uint8 and (rank == 3 or (rank == 2 and is_large))
        )
        self._has_channels_first = (
            self._is_image and rank == 3 and is_large and plain.shape[0] < SMALLEST_IMAGE
        )
        self._check(simulator.action_space, is_vector=rank == 1)
        self.notes: tuple[str, ...] = ()
        if self._is_image:
            height, width, depth = self._channels_last(plain.low[None]).shape[1:]
            if (height, width, depth) != plain.shape:
                self.notes = (f"Images of shape {plain.shape} become {(height, width, depth)}.",)
            shape = (height, width, depth * recipe.frame_stack + recipe.embed_time)
            self.space = spaces.Box(0, 255, shape, np.uint8)
        elif recipe.embed_time:
            self.space = float_box(np.append(plain.low, 0), np.append(plain.high, 1))

    def write(
        self,
        out: list[np.ndarray],
        frames: Any,
        time: Int[np.ndarray, " copies"],
        actions: np.ndarray | None,
    ) -> None:
        """Write some copies' new frames, which `actions` led to. None starts their episodes."""
        if self._recipe.clock == "remaining" and self._limit is not None:
            time = self._limit - time
        for target, (keys, space) in zip(out, self._leaves, strict=True):
            values = self._gather(frames, keys, space)
            if self._is_image:
                self._write_images(target, self._channels_last(values), time, actions)
            elif self._recipe.embed_time:
                target[:, :-1], target[:, -1] = values, time / self._limit
            else:
                target[...] = values

    def _write_images(
        self,
        out: UInt8[np.ndarray, "copies height width channels"],
        frames: UInt8[np.ndarray, "copies height width depth"],
        time: Int[np.ndarray, " copies"],
        actions: Int[np.ndarray, " copies"] | None,
    ) -> None:
        recipe, depth = self._recipe, frames.shape[-1]
        if out.shape == frames.shape:
            out[...] = frames
        else:
            if actions is not None and recipe.frame_stack > 1:
                # One move ages every frame. What spills into the next pixel is overwritten below.
                flat = out.reshape(-1)
                flat[depth:] = flat[:-depth]
            # NumPy copies a whole plane far faster than it copies a few bytes for each pixel.
            for channel in range(depth):
                out[..., channel] = frames[..., channel]
            # An Atari game starts its stack again with each life, under preprocessing=sb3.
            new_lives = getattr(self._simulator, "new_lives", ())
            for row in range(len(out)) if actions is None else new_lives:
                for channel in range(depth, depth * recipe.frame_stack):
                    is_zero = recipe.stack_padding == "zeros"
                    out[row, ..., channel] = 0 if is_zero else frames[row, ..., channel % depth]
        if recipe.embed_time:
            out[..., -1] = (255 * time // self._limit).astype(np.uint8)[:, None, None]
        if recipe.embed_action and actions is not None:
            covers_clock = recipe.family == PROCGEN and recipe.embed_time
            for image, action in zip(out, actions.tolist(), strict=True):
                block = image[_BLOCK * action : _BLOCK * (action + 1), :_BLOCK]
                block[..., :depth] = 255
                if covers_clock:
                    block[..., -1] = 255

    def _channels_last(self, images: np.ndarray) -> np.ndarray:
        if images.ndim == 3:
            return images[..., None]
        return np.moveaxis(images, 1, -1) if self._has_channels_first else images

    def _gather(self, frames: Any, keys: Keys, space: Any) -> np.ndarray:
        if keys:
            frames = [functools.reduce(operator.getitem, keys, frame) for frame in frames]
        try:
            values = np.asarray(frames)
        except ValueError:  # The copies disagree.
            values = np.asarray([x for x in frames if np.shape(x) != space.shape][:1])
        if values.shape[1:] != space.shape or values.dtype.kind not in "biuf":
            raise InputError(
                f"env={self._recipe.title} gave an observation of shape {values.shape[1:]} and "
                f"type {values.dtype}{place(keys)}, but its space has shape {space.shape} and "
                f"type {space.dtype}. Make the two agree."
            )
        return values - space.start if isinstance(space, spaces.Discrete) else values

    def _check(self, action_space: Any, is_vector: bool) -> None:
        recipe = self._recipe
        can_paint = self._is_image and isinstance(action_space, spaces.Discrete)

        def lacks(key: str, what: str) -> InputError:
            return InputError(
                f"simulator.{key} needs {what}, which env={recipe.title} does not have. "
                "Leave it out."
            )

        if recipe.frame_stack > 1 and not self._is_image:
            raise lacks("frame_stack", "uint8 images")
        if recipe.embed_action and not can_paint:
            raise lacks("embed_action", "uint8 images and discrete actions")
        if recipe.embed_time and not (self._is_image or is_vector):
            raise lacks("embed_time", "observations that are vectors or uint8 images")
        if recipe.embed_time and self._limit is None:
            raise InputError(
                f"simulator.embed_time needs a time limit, and env={recipe.title} declares none. "
                "Set simulator.time_limit=STEPS."
            )
