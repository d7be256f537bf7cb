"""Resizing and colour conversion. OpenCV does both, so they round as in the DNA code."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from gymnasium import spaces

from jaxrl_suite.envs.simulators.recipe import Recipe
from jaxrl_suite.extras import need

if TYPE_CHECKING:
    from jaxtyping import UInt8


class Pixels:
    """Turns RGB screens into square frames of the recipe's colour.

    Attributes:
        space: The space of one frame.
    """

    def __init__(self, recipe: Recipe, side: int, extra: str) -> None:
        self._cv2 = cv2 = need("cv2", extra, f"env={recipe.title}")
        cv2.setNumThreads(0)
        self._code = {"grey": cv2.COLOR_RGB2GRAY, "yuv": cv2.COLOR_RGB2YUV}.get(recipe.color)
        self._side = side
        self.space = spaces.Box(0, 255, (side, side, 1 if recipe.color == "grey" else 3), np.uint8)

    def resize(self, screen: UInt8[np.ndarray, "height width c"]) -> UInt8[np.ndarray, "s s c"]:
        """Average the area that each new pixel covers."""
        sides = (self._side,) * 2
        small = self._cv2.resize(screen, sides, interpolation=self._cv2.INTER_AREA)
        return small.reshape(*sides, -1)

    def recolor(
        self, rgb: UInt8[np.ndarray, "*copies height width 3"]
    ) -> UInt8[np.ndarray, "*copies height width c"]:
        """Convert RGB frames."""
        if self._code is None:
            return rgb
        converted = self._cv2.cvtColor(rgb.reshape(-1, *rgb.shape[-2:]), self._code)
        return converted.reshape(*rgb.shape[:-1], -1)
