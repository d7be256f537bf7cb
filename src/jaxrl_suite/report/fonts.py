"""Finding installed fonts for the letters that the figures' own font lacks, such as Chinese."""

import contextlib
import functools

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

MAIN = "DejaVu Sans"
"""The font that comes with Matplotlib."""


@functools.cache
def family_for(letter: str) -> str | None:
    """Return a font family that has this letter, or None if none is installed."""
    if font_manager.get_font(font_manager.findfont(MAIN)).get_char_index(ord(letter)):
        return MAIN
    for path, letters in _installed():
        if ord(letter) in letters:
            return _registered(path)
    return None


@functools.cache
def _installed() -> list[tuple[str, frozenset[int]]]:
    """List the upright, regular fonts and their letters, those without serifs first.

    Matplotlib's own list is a cache, which lacks a font that was installed after it was made.
    """
    found = []
    for path in sorted(font_manager.findSystemFonts()):
        with contextlib.suppress(OSError, RuntimeError):  # Damaged, or made of bitmaps.
            font = FT2Font(path)
            entry = font_manager.ttfFontProperty(font)
            is_regular = entry.style == "normal" and abs(int(entry.weight) - 400) <= 100
            # Last Resort has every letter, as a box.
            if is_regular and "lastresort" not in entry.name.lower().replace(" ", ""):
                found.append(("Sans" not in entry.name, path, frozenset(font.get_charmap())))
    return [(path, letters) for _, path, letters in sorted(found)]


@functools.cache
def _registered(path: str) -> str:
    font_manager.fontManager.addfont(path)
    return FT2Font(path).family_name
