"""What the report's figures share: sizes, colours, labels and legends."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxrl_suite.report.comparison import Comparison
from jaxrl_suite.report.text import plain, shortened

Key = tuple[str, dict[str, Any]]
"""An entry of a legend: its text, and the properties of its line."""

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#555555")
"""One for each row that is shown. The first six are Okabe and Ito's, for colour-blind readers."""

WIDTH, WIDE = 4.6, 7.0
INK, FAINT, ALARM = "#222222", "#a8adb3", "#b3261e"
MOST_DOTS = 2000
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e8eb",
    "legend.fontsize": 8,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # A name such as $x$ is text.
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Draw in the report's style, whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", _STYLE]):
        yield


def add_legend(figure: Figure, keys: Sequence[Key]) -> None:
    """Put a legend under the axes, and make the figure taller by as much."""
    longest = max(len(name) for name, _ in keys)
    columns = int(np.clip(figure.get_figwidth() * 15 // (longest + 6), 1, 4))
    handles = [Line2D([], [], markersize=5, **style) for _, style in keys]
    # Matplotlib drops labels that start with an underscore, so they are set afterwards.
    legend = figure.legend(handles, ["-"] * len(keys), loc="outside lower center", ncols=columns)
    for text, (name, _) in zip(legend.get_texts(), keys, strict=True):
        text.set_text(name)
    figure.set_figheight(figure.get_figheight() + 0.17 * -(-len(keys) // columns))


def score_label(comparison: Comparison) -> str:
    """Write a column such as ReturnAverage in words."""
    name = comparison.score_name
    if re.fullmatch(r"( ?[A-Z][a-z]+)+[A-Z]*", name):
        name = re.sub(r"(\w+)Average$", r"Average\1", name)
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
        name = re.sub(r" [A-Z](?=[a-z])", lambda initial: initial[0].lower(), name)
    return fitted(name)


def task_label(comparison: Comparison) -> str:
    """Name the task, or count the tasks."""
    tasks = comparison.tasks
    return fitted(tasks[0]) if len(tasks) == 1 else f"{len(tasks)} tasks"


def fitted(text: str, most: int = 44) -> str:
    """Fit a user's text, and spell out the letters that the font would draw as boxes."""
    letters = (
        letter if ord(letter) in _glyphs() else letter.encode("unicode_escape").decode()
        for letter in plain(text)
    )
    return shortened("".join(letters), most)


@functools.cache
def _glyphs() -> frozenset[int]:
    return frozenset(font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap())


def compact(value: float) -> str:
    """Write a tick, with 2,500,000 as 2.5M."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size and value % (size / 100) == 0:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"
