"""The report's figures, sized for a paper's column or page."""

import contextlib
import functools
import io
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxrl_suite.report import estimates
from jaxrl_suite.report.comparison import Comparison, Row
from jaxrl_suite.report.curves import AXES, Axis, MeanCurve, mean_curve
from jaxrl_suite.report.estimates import Estimate
from jaxrl_suite.report.text import plain, setting, shortened

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#555555")
"""One for each row that is shown. The first six are Okabe and Ito's, for colour-blind readers."""

_WIDTH, _WIDE = 4.6, 7.0
_INK, _FAINT, _ALARM = "#222222", "#a8adb3", "#b3261e"
_MOST_TICKS, _MOST_PANELS, _MOST_DOTS = 12, 6, 2000
_DRAW: dict[str, Any] = {"marker": "o", "linestyle": "", "alpha": 0.75, "markeredgewidth": 0}
_RING: dict[str, Any] = {"marker": "o", "linestyle": "", "color": _INK, "markerfacecolor": "none"}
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


class Picture(NamedTuple):
    """A rendered figure. `name` is one of `NAMES`."""

    name: str
    png: bytes
    pdf: bytes
    is_wide: bool


NAMES = ("steps", "time", "aggregates", "sweep", "profile", "improvement")


def draw(comparison: Comparison) -> list[Picture]:
    """Render each figure for which there is something to show."""
    pictures = []
    with styled():
        for name, figure in figures(comparison).items():
            png, pdf = io.BytesIO(), io.BytesIO()
            figure.savefig(png, format="png", dpi=250)
            figure.set_layout_engine("none")
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
            is_wide = figure.get_figwidth() > _WIDTH
            pictures.append(Picture(name, png.getvalue(), pdf.getvalue(), is_wide))
    return pictures


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Draw in the report's style, whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", _STYLE]):
        yield


def figures(comparison: Comparison) -> dict[str, Figure]:
    """Lay out the figures, by name."""
    drawn = [_curves(comparison, axis) for axis in AXES]
    if comparison.best:
        drawn += [plot(comparison) for plot in (_aggregates, _sweep, _profile, _improvement)]
    return {name: figure for name, figure in zip(NAMES, drawn, strict=False) if figure}


def _curves(comparison: Comparison, axis: Axis) -> Figure | None:
    curves = {row: curve for row in comparison.shown if (curve := mean_curve(row.entry, axis))}
    if not curves:
        return None
    figure = Figure((_WIDTH, 3))
    axes = figure.subplots()
    is_any_partial = False
    for row, (x, band, runs, _) in reversed(curves.items()):
        colour, is_whole = _colour(comparison, row), runs == row.runs
        is_partial = np.convolve(~is_whole, np.ones(3))[1:-1] > 0  # With the points beside it.
        if np.isnan(band.value[~is_whole]).all():
            is_partial[:] = False
        dotted = np.diff(x)[is_partial[1:] & is_partial[:-1]].sum()
        is_any_partial |= bool(is_partial.any() and dotted >= 0.005 * np.ptp(x))  # Can be seen.
        shade = 0.2 if len(curves) <= 4 else 0.13
        for where, style, alpha in ((is_whole, "-", shade), (is_partial, ":", 0.08)):
            axes.fill_between(x, band.low, band.high, where, color=colour, alpha=alpha, linewidth=0)
            line = np.where(where, band.value, np.nan)
            marker = "o" if np.sum(~np.isnan(line)) == 1 else ""
            axes.plot(x, line, style, color=colour, linewidth=1.5, marker=marker, markersize=3)
            if marker:  # A band of one point has no width.
                axes.vlines(x[where], band.low[where], band.high[where], colour, linewidth=1)
    _limit(axes, curves)
    units = dict.fromkeys(group.unit for row in curves for group in row.entry.groups)
    label = " or ".join(units).capitalize() if axis == "steps" else "Wall-clock seconds"
    axes.set(xlabel=_label(label), ylabel=_score(comparison), title=_tasks(comparison))
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(7, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(lambda value, _: _compact(value))
    keys = [(_name(row), {"color": _colour(comparison, row)}) for row in curves]
    partial = [("only some of the runs", {"color": _INK, "linestyle": ":"})]
    _legend(figure, keys + partial * is_any_partial)
    return figure


def _aggregates(comparison: Comparison) -> Figure:
    scored = {row: row.aggregates for row in comparison.shown if row.aggregates}
    figure = Figure((_WIDE, _height(list(scored))))
    panels = figure.subplots(1, 3, sharey=True, sharex=True, gridspec_kw={"wspace": 0.08})
    for at, (axes, title) in enumerate(zip(panels, ("Mean", "Median", "IQM"), strict=True)):
        _intervals(axes, comparison, {row: found[at] for row, found in scored.items()})
        axes.set_title(title)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
    figure.supxlabel(" on ".join(filter(None, [_score(comparison), _tasks(comparison)])), size=9)
    return figure


def _improvement(comparison: Comparison) -> Figure | None:
    chances = {row: p for row in comparison.shown if (p := comparison.improvement_over(row))}
    if not chances:
        return None
    figure = Figure((_WIDTH, _height(list(chances)) + 0.2))
    axes = figure.subplots()
    axes.axvline(0.5, color=_INK, linewidth=0.8, linestyle="--")
    _intervals(axes, comparison, chances)
    axes.set(xlim=(-0.02, 1.02), xticks=[0, 0.25, 0.5, 0.75, 1], xlabel="Probability")
    figure.suptitle(f"A run of {_name(comparison.rows[0], 44)}\nbeats a run of", fontsize=9)
    return figure


def _profile(comparison: Comparison) -> Figure:
    rows = [row for row in comparison.shown if all(map(len, row.merits))]
    merits = np.concatenate([merits for row in rows for merits in row.merits])
    merits = np.unique(merits[np.isfinite(merits)])
    margin = 0.04 * (np.ptp(merits) or abs(merits[0]) or 1)
    if len(merits) > _MOST_DOTS:
        merits = np.quantile(merits, np.linspace(0, 1, _MOST_DOTS))
    thresholds = np.r_[merits[0] - margin, merits, merits[-1] + margin]
    x = thresholds if comparison.higher_is_better else -thresholds
    figure = Figure((_WIDTH, 3))
    axes = figure.subplots()
    for row in reversed(rows):
        band, colour = estimates.profile(row.merits, thresholds), _colour(comparison, row)
        # Beyond the rows' own scores, their bands would only pile up into grey.
        changes = np.flatnonzero(np.diff(band.value)) + 1
        own = slice(changes.min(initial=len(x)), changes.max(initial=0) + 1)
        ends = band.low[own], band.high[own]
        axes.fill_between(x[own], *ends, step="post", color=colour, alpha=0.13, linewidth=0)
        axes.step(x, band.value, where="post", color=colour, linewidth=1.5)
    axes.set(
        xlabel=f"{_score(comparison)}, τ",
        ylabel=f"Share of runs {'above' if comparison.higher_is_better else 'below'} τ",
        ylim=(-0.02, 1.02),
        title=_tasks(comparison),
    )
    axes.margins(x=0)
    _legend(figure, [(_name(row), {"color": _colour(comparison, row)}) for row in rows])
    return figure


def _sweep(comparison: Comparison) -> Figure | None:
    values: dict[str, dict[str, Any]] = {}
    for row in comparison.rows:
        for key, value in row.entry.swept.items():
            values.setdefault(key, {})[setting(value)] = value
    keys = [key for key, seen in values.items() if len(seen) > 1][:_MOST_PANELS]
    if not keys:
        return None
    columns = 2 if len(keys) == 4 else min(len(keys), 3)
    lines = -(-len(keys) // columns)
    figure = Figure((_WIDTH if columns == 1 else _WIDE, 0.4 + 2.4 * lines))
    panels = figure.subplots(lines, columns, sharey=True, squeeze=False)
    families = [*dict.fromkeys(row.entry.family for row in comparison.shown if row.entry.swept)]
    styles = {
        family: {"color": COLOURS[at] if len(families) > 1 else _INK, "marker": "osD^v<>p"[at]}
        for at, family in enumerate(families)
    }
    is_grid = any(len(row.entry.swept) > 1 for row in comparison.rows)
    scales = {key: scale for key in keys if (scale := _drawn_scale(comparison, key, values[key]))}
    for axes, key in zip(panels.flat, keys, strict=False):
        rows = [row for row in comparison.rows if key in row.entry.swept]
        if key in scales:
            _scatter_panel(axes, key, rows, scales[key], styles)
        else:
            _sweep_panel(axes, key, rows, _places(axes, values[key]), styles, is_grid)
    for axes in panels.flat[len(keys) :]:
        axes.remove()
    for axes in panels[:, 0]:
        axes.set_ylabel(_score(comparison))
    figure.suptitle(_tasks(comparison), fontsize=10)
    line = "IQM of the best setting" if is_grid else "IQM"
    legend = [(_label(name) if len(styles) > 1 else line, style) for name, style in styles.items()]
    dot = {"color": _FAINT, "marker": ".", "linestyle": ""}
    if not scales:
        legend.append(("IQM of a setting" if is_grid else "a run", dot))
    else:
        legend = legend * (len(scales) < len(keys) or len(styles) > 1)
        if len(scales) == len(keys):
            legend = [(name, style | {"linestyle": ""}) for name, style in legend]
        if len(styles) == 1:
            legend.append(("IQM of a setting", _DRAW | {"color": COLOURS[0]}))
        if len(scales) < len(keys):
            legend.append(("IQM of a setting, at a listed value", dot))
        legend.append(("the best", _RING))
    if any(row.diverged for row in comparison.rows if row.entry.swept):
        legend.append(("runs diverged", {"color": _ALARM, "marker": "x", "linestyle": ""}))
    _legend(figure, legend)
    return figure


def _drawn_scale(comparison: Comparison, key: str, values: Mapping[str, Any]) -> str | None:
    """Choose the axis of a key that some sweep drew at random."""
    names = {group.drawn.get(key) for row in comparison.rows for group in row.entry.groups} - {None}
    if not (names and all(type(x) in (int, float) and np.isfinite(x) for x in values.values())):
        return None
    return "log" if "loguniform" in names and min(values.values()) > 0 else "linear"


def _scatter_panel(
    axes: Axes, key: str, rows: Sequence[Row], scale: str, styles: dict[str, dict[str, Any]]
) -> None:
    """Plot each row at its value of a random key. No line joins them: the other keys vary too."""
    axes.set_xscale(scale)
    scored = [(row, row.aggregates.iqm.value) for row in rows if row.aggregates]
    size = float(np.clip(40 / np.sqrt(len(rows)), 1.5, 4.5))
    for family in dict.fromkeys(row.entry.family for row, _ in scored):
        dots = [(row.entry.swept[key], y) for row, y in scored if row.entry.family == family]
        style = styles.get(family, {"color": _FAINT}) if len(styles) > 1 else {"color": COLOURS[0]}
        is_dense = len(dots) > _MOST_DOTS
        axes.plot(*np.transpose(dots), **_DRAW | style, markersize=size, rasterized=is_dense)
    for row, y in scored[:1]:
        axes.plot(row.entry.swept[key], y, **_RING, markersize=9)
    if lost := [row.entry.swept[key] for row in rows if row.diverged]:
        top = {"transform": axes.get_xaxis_transform(), "color": _ALARM, "clip_on": False}
        axes.plot(lost, [1.03] * len(lost), "x", markersize=4, **top)  # type: ignore[arg-type]
    xs = [row.entry.swept[key] for row in rows]
    axes.update_datalim([(min(xs), 0), (max(xs), 0)], updatey=False)
    axes.autoscale_view()
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    if scale == "linear" or max(xs) < 5 * min(xs):
        is_whole = all(type(x) is int for x in xs)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10], integer=is_whole))
    else:
        subs = (1, 3) if max(xs) < 30 * min(xs) else (1,)
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=subs, numticks=5))
    axes.xaxis.set_major_formatter(lambda value, _: _compact(value))
    axes.set_xlabel(_label(key, 32))


def _sweep_panel(
    axes: Axes,
    key: str,
    rows: Sequence[Row],
    places: dict[str, float],
    styles: dict[str, dict[str, Any]],
    is_grid: bool,
) -> None:
    """Plot the best row at each value of a key, over the other rows or else its own runs."""
    dots: list[tuple[float, float]] = []
    best: dict[str, dict[float, Estimate]] = {family: {} for family in styles}
    diverged = dict.fromkeys(places.values(), 0)
    for row in rows:
        x = places[setting(row.entry.swept[key])]
        diverged[x] += row.diverged
        if row.aggregates:
            ys = [row.aggregates.iqm.value] if is_grid else np.concatenate(row.scores)
            dots += [(x, y) for y in ys]
            best.get(row.entry.family, {}).setdefault(x, row.aggregates.iqm)
    is_sparse = len(places) <= _MOST_TICKS
    axes.plot(
        *np.reshape(dots, (-1, 2)).T,
        ".",
        color=_FAINT,
        markersize=6 if is_sparse else 2,
        markeredgewidth=0,
        rasterized=len(dots) > _MOST_DOTS,
    )
    for family, points in best.items():
        xs = sorted(points)
        style = styles[family] | ({"markersize": 4} if is_sparse else {"marker": ""})
        axes.plot(xs, [points[x].value for x in xs], linewidth=1.2, **style)
        low, high = np.reshape([points[x].interval or (np.nan,) * 2 for x in xs], (-1, 2)).T
        if is_sparse:
            axes.vlines(xs, low, high, color=style["color"], linewidth=1.2, zorder=3)
        else:
            axes.fill_between(xs, low, high, color=style["color"], alpha=0.15, linewidth=0)
    if counts := {x: count for x, count in diverged.items() if count}:
        top = {"transform": axes.get_xaxis_transform(), "color": _ALARM, "clip_on": False}
        axes.plot(list(counts), [1.03] * len(counts), "x", markersize=4, **top)  # type: ignore[arg-type]
        for x, count in counts.items() if is_sparse else ():
            axes.text(x, 1.06, str(count), ha="center", fontsize=8, **top)  # type: ignore[arg-type]
    left, right = min(places.values()), max(places.values())
    axes.update_datalim([(left, 0), (right, 0)], updatey=False)
    axes.margins(x=0.08)
    axes.set_xlabel(_label(key, 32))


def _places(axes: Axes, values: dict[str, Any]) -> dict[str, float]:
    """Choose an axis for swept values, logarithmic, linear or by name, and place them on it."""
    names = sorted(values, key=lambda name: re.sub(r"\d+", lambda x: x[0].zfill(20), name))
    if all(type(x) in (int, float) and np.isfinite(x) for x in values.values()):
        names.sort(key=values.__getitem__)
        numbers = np.array([values[name] for name in names], float)

        def crowding(places: np.ndarray) -> float:
            return float(np.std(np.diff(places)) / np.ptp(places))

        is_log = numbers[0] > 0 and numbers[-1] >= 4 * numbers[0]
        is_log = is_log and crowding(np.log(numbers)) <= crowding(numbers)
        places = np.log(numbers) if is_log else numbers
        if len(names) > _MOST_TICKS or np.diff(places).min() > 0.35 * np.diff(places).mean():
            axes.set_xscale("log" if is_log else "linear")
            axes.xaxis.set_minor_locator(ticker.NullLocator())
            if len(names) <= _MOST_TICKS:
                _name_ticks(axes, numbers.tolist(), [_compact(x) for x in numbers])
            elif is_log and np.ptp(places) < np.log(100):
                axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set_major_formatter(lambda value, _: _compact(value))
            return dict(zip(names, numbers.tolist(), strict=True))
    every = -(-len(names) // _MOST_TICKS)
    _name_ticks(axes, range(len(names))[::every], [_label(name, 20) for name in names[::every]])
    return {name: float(at) for at, name in enumerate(names)}


def _name_ticks(axes: Axes, places: Sequence[float], names: Sequence[str]) -> None:
    axes.set_xticks(places, names)
    room = 15 * axes.get_position().width * axes.figure.bbox.width / axes.figure.dpi
    if len(names) * (1 + max(map(len, names))) > room:
        axes.set_xticks(places, names, rotation=40, ha="right", rotation_mode="anchor")


def _intervals(axes: Axes, comparison: Comparison, found: dict[Row, Estimate]) -> None:
    for at, (row, (value, interval)) in enumerate(found.items()):
        colour = _colour(comparison, row)
        if interval:
            axes.plot(interval, [at, at], color=colour, lw=9, alpha=0.45, solid_capstyle="butt")
        axes.plot(value, at, "|", color=colour, markersize=13, markeredgewidth=2)
    axes.set_yticks(range(len(found)), [_wrapped(row) for row in found], fontsize=8)
    axes.set_ylim(len(found) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
    axes.spines["left"].set_visible(False)


def _legend(figure: Figure, keys: Sequence[tuple[str, dict[str, Any]]]) -> None:
    """Put a legend under the axes, and make the figure taller by as much."""
    longest = max(len(name) for name, _ in keys)
    columns = int(np.clip(figure.get_figwidth() * 15 // (longest + 6), 1, 4))
    handles = [Line2D([], [], markersize=5, **style) for _, style in keys]
    # Matplotlib drops labels that start with an underscore, so they are set afterwards.
    legend = figure.legend(handles, ["-"] * len(keys), loc="outside lower center", ncols=columns)
    for text, (name, _) in zip(legend.get_texts(), keys, strict=True):
        text.set_text(name)
    figure.set_figheight(figure.get_figheight() + 0.17 * -(-len(keys) // columns))


def _limit(axes: Axes, curves: Mapping[Row, MeanCurve]) -> None:
    """Keep a run that exploded, or the wide band of two runs, from flattening every line."""
    wanted, extents = [], [curve.extent for curve in curves.values() if curve.extent]
    if not extents:
        return
    for row, (_, band, runs, _) in curves.items():
        wanted += [band.value, band.low[runs == row.runs], band.high[runs == row.runs]]
    slack = 0.25 * np.ptp(extents)
    values = np.clip(np.concatenate(wanted), np.min(extents) - slack, np.max(extents) + slack)
    low, high = np.nanmin(values), np.nanmax(values)
    if high - low > 1e-9 * abs(high):
        axes.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low))


def _colour(comparison: Comparison, row: Row) -> str:
    return COLOURS[comparison.shown.index(row)]


def _height(rows: Sequence[Row]) -> float:
    lines = max(_wrapped(row).count("\n") for row in rows) + 1
    return 0.9 + len(rows) * max(0.3, 0.05 + 0.14 * lines)


def _score(comparison: Comparison) -> str:
    """Write a column such as ReturnAverage in words."""
    name = comparison.score_name
    if re.fullmatch(r"( ?[A-Z][a-z]+)+[A-Z]*", name):
        name = re.sub(r"(\w+)Average$", r"Average\1", name)
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
        name = re.sub(r" [A-Z](?=[a-z])", lambda initial: initial[0].lower(), name)
    return _label(name)


def _tasks(comparison: Comparison) -> str:
    tasks = comparison.tasks
    return _label(tasks[0]) if len(tasks) == 1 else f"{len(tasks)} tasks"


def _name(row: Row, most: int = 66) -> str:
    return _label(row.entry.name, most)


def _wrapped(row: Row) -> str:
    lost = f"\n({row.diverged} of {row.runs} diverged)" if row.diverged else ""
    return textwrap.fill(_name(row, 96), 34) + lost


def _label(text: str, most: int = 44) -> str:
    """Fit a user's text, and spell out the letters that the font would draw as boxes."""
    letters = (
        letter if ord(letter) in _glyphs() else letter.encode("unicode_escape").decode()
        for letter in plain(text)
    )
    return shortened("".join(letters), most)


@functools.cache
def _glyphs() -> frozenset[int]:
    return frozenset(font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap())


def _compact(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size and value % (size / 100) == 0:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"
