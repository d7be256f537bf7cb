"""The report's figures, sized for a paper's column or page."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxrl_suite.report import estimates
from jaxrl_suite.report.comparison import Comparison, Row
from jaxrl_suite.report.curves import AXES, Axis, MeanCurve, mean_curve, unit_of
from jaxrl_suite.report.estimates import Estimate
from jaxrl_suite.report.style import (
    COLOURS,
    INK,
    MOST_DOTS,
    WIDE,
    WIDTH,
    add_legend,
    compact,
    fitted,
    score_label,
    styled,
    task_label,
    texts_of,
)
from jaxrl_suite.report.sweep_plot import sweep_figure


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
    with styled(texts_of(comparison)):
        for name, figure in figures(comparison).items():
            png, pdf = io.BytesIO(), io.BytesIO()
            figure.savefig(png, format="png", dpi=250)
            figure.set_layout_engine("none")
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
            is_wide = figure.get_figwidth() > WIDTH
            pictures.append(Picture(name, png.getvalue(), pdf.getvalue(), is_wide))
    return pictures


def figures(comparison: Comparison) -> dict[str, Figure]:
    """Lay out the figures, by name."""
    drawn = [_curves(comparison, axis) for axis in AXES]
    if any(row.aggregates for row in comparison.shown):
        drawn += [_aggregates(comparison), sweep_figure(comparison)]
    if comparison.best:
        drawn += [_profile(comparison), _improvement(comparison)]
    return {name: figure for name, figure in zip(NAMES, drawn, strict=False) if figure}


def _curves(comparison: Comparison, axis: Axis) -> Figure | None:
    unit = unit_of([row.entry for row in comparison.rows])
    rows = [row for row in comparison.shown if axis == "seconds" or unit_of([row.entry]) == unit]
    curves = {row: curve for row in rows if (curve := mean_curve(row.entry, axis))}
    if not curves:
        return None
    figure = Figure((WIDTH, 3))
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
    label = unit.capitalize() if axis == "steps" else "Wall-clock seconds"
    axes.set(xlabel=fitted(label), ylabel=score_label(comparison), title=task_label(comparison))
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(7, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(lambda value, _: compact(value))
    keys = [(_name(row), {"color": _colour(comparison, row)}) for row in curves]
    partial = [("only some of the runs", {"color": INK, "linestyle": ":"})]
    add_legend(figure, keys + partial * is_any_partial)
    return figure


def _aggregates(comparison: Comparison) -> Figure:
    scored = {row: row.aggregates for row in comparison.shown if row.aggregates}
    figure = Figure((WIDE, _height(list(scored))))
    panels = figure.subplots(1, 3, sharey=True, sharex=True, gridspec_kw={"wspace": 0.08})
    for at, (axes, title) in enumerate(zip(panels, ("Mean", "Median", "IQM"), strict=True)):
        _intervals(axes, comparison, {row: found[at] for row, found in scored.items()})
        axes.set_title(title)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
    figure.supxlabel(
        " on ".join(filter(None, [score_label(comparison), task_label(comparison)])), size=9
    )
    return figure


def _improvement(comparison: Comparison) -> Figure | None:
    chances = {row: p for row in comparison.shown if (p := comparison.improvement_over(row))}
    if not chances:
        return None
    figure = Figure((WIDTH, _height(list(chances)) + 0.2))
    axes = figure.subplots()
    axes.axvline(0.5, color=INK, linewidth=0.8, linestyle="--")
    _intervals(axes, comparison, chances)
    axes.set(xlim=(-0.02, 1.02), xticks=[0, 0.25, 0.5, 0.75, 1], xlabel="Probability")
    figure.suptitle(f"A run of {_name(comparison.rows[0], 44)}\nbeats a run of", fontsize=9)
    return figure


def _profile(comparison: Comparison) -> Figure:
    rows = [row for row in comparison.shown if all(map(len, row.merits))]
    merits = np.concatenate([merits for row in rows for merits in row.merits])
    merits = np.unique(merits[np.isfinite(merits)])
    margin = 0.04 * (np.ptp(merits) or abs(merits[0]) or 1)
    if len(merits) > MOST_DOTS:
        merits = np.quantile(merits, np.linspace(0, 1, MOST_DOTS))
    thresholds = np.r_[merits[0] - margin, merits, merits[-1] + margin]
    x = thresholds if comparison.higher_is_better else -thresholds
    figure = Figure((WIDTH, 3))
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
        xlabel=f"{score_label(comparison)}, τ",
        ylabel=f"Share of runs {'above' if comparison.higher_is_better else 'below'} τ",
        ylim=(-0.02, 1.02),
        title=task_label(comparison),
    )
    axes.margins(x=0)
    add_legend(figure, [(_name(row), {"color": _colour(comparison, row)}) for row in rows])
    return figure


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


def _name(row: Row, most: int = 66) -> str:
    return fitted(row.entry.alias or row.entry.name, most)


def _wrapped(row: Row) -> str:
    lost = f"\n({row.diverged} of {row.runs} diverged)" if row.diverged else ""
    return textwrap.fill(_name(row, 96), 34) + lost
