"""The figures of learning curves: the IQM of each group, on all tasks and on each."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import ticker, transforms
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxrl_suite.report.comparison import Comparison, Row
from jaxrl_suite.report.curves import Axis, GroupCurve, group_curve, unit_of
from jaxrl_suite.report.estimates import Estimate
from jaxrl_suite.report.style import (
    FAINT,
    INK,
    WIDE,
    WIDTH,
    Key,
    add_legend,
    colour_of,
    column_label,
    compact,
    fitted,
    name_of,
    task_label,
)

MOST_TASKS = 60
_LOG_RATIO = 20
"""A curve that is this many times shorter than another could not be read on a linear axis."""
_PARTIAL: Key = ("only some of the runs", {"color": INK, "linestyle": ":"})
_MARK: Key = ("last evaluation", {"color": INK, "marker": "D", "linestyle": ""})
_BASELINES: Key = ("baselines", {"color": FAINT, "linestyle": "--", "linewidth": 1})
_MARK_GAP = 5
"""The points of paper between a curve's end and its mark, and between marks."""


def curves_figure(comparison: Comparison, axis: Axis) -> Figure | None:
    """Lay out the curves against steps or seconds, if there are any."""
    rows = _rows_on(comparison, axis)
    curves = {row: curve for row in rows if (curve := group_curve(row.entry, axis))}
    if not curves:
        return None
    figure = Figure((WIDTH, 3))
    axes = figure.subplots()
    keys = _panel(axes, curves, [colour_of(comparison, row) for row in curves], 250)
    axes.set(
        xlabel=_x_label(comparison, axis), ylabel=_y_label([*curves]), title=task_label(comparison)
    )
    axes.xaxis.set_major_locator(ticker.MaxNLocator(7, steps=[1, 2, 5, 10]))
    _spread_short_runs(axes, [curve.x for curve in curves.values()])
    add_legend(figure, _names(comparison, [*curves]) + keys)
    return figure


def tasks_figure(comparison: Comparison) -> Figure | None:
    """Lay out a panel of raw curves for each of the pooled tasks, with its baselines."""
    tasks, rows = [*comparison.by_task][:MOST_TASKS], _rows_on(comparison, "steps")
    if not (tasks and any(len(trial.curve.steps) for row in rows for trial in row.entry.trials)):
        return None
    columns = 2 if len(tasks) in (2, 4) else 3 if len(tasks) <= 9 else 4
    lines = -(-len(tasks) // columns)
    figure = Figure((WIDE, 0.4 + lines * {2: 2.1, 3: 1.8, 4: 1.4}[columns]))
    keys: list[Key] = []
    for at, task in enumerate(tasks, 1):
        axes = figure.add_subplot(lines, columns, at)
        parts = {comparison.counterpart(row, task): colour_of(comparison, row) for row in rows}
        curves = {row: curve for row in parts if (curve := group_curve(row.entry, "steps"))}
        found = _panel(axes, curves, [parts[row] for row in curves], 400 / columns)
        low, high = axes.get_ylim()
        for score in comparison.baselines.get(task, ()):
            if 2 * low - high < score < 2 * high - low:  # One that is far off would flatten all.
                axes.axhline(score, **_BASELINES[1], zorder=1)
                margin = 0.04 * (high - low)
                ends = *axes.get_ylim(), score - margin, score + margin
                axes.set_ylim(min(ends), max(ends))
                found.append(_BASELINES)
        keys += [key for key in (_MARK, _PARTIAL, _BASELINES) if key in found and key not in keys]
        axes.set_title(fitted(task, 90 // columns), fontsize=9)
        axes.tick_params(labelsize=8)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(8 - columns, steps=[1, 2, 5, 10]))
        if at + columns > len(tasks):
            axes.set_xlabel(_x_label(comparison, "steps"))
    figure.supylabel(_y_label([comparison.counterpart(row, tasks[0]) for row in rows]), size=9)
    add_legend(figure, _names(comparison, rows) + keys)
    return figure


def _spread_short_runs(axes: Axes, places: Sequence[np.ndarray]) -> None:
    """Make the x axis logarithmic if some curves end far sooner than others."""
    ends, margin = [x[-1] for x in places], axes.get_xlim()[1]
    if min(ends) > 0 and max(ends) >= _LOG_RATIO * min(ends):
        first = min(x[x > 0][0] for x in places)
        axes.set(xscale="log", xlim=(first, first * (max(ends) / first) ** (margin / max(ends))))
        axes.xaxis.set_major_formatter(lambda value, _: compact(value))


def _rows_on(comparison: Comparison, axis: Axis) -> list[Row]:
    unit = unit_of([row.entry for row in comparison.rows])
    return [row for row in comparison.shown if axis == "seconds" or unit_of([row.entry]) == unit]


def _is_training(row: Row) -> bool:
    """Whether its curve is training's, although its score is an evaluation."""
    return row.entry.curve_name != row.entry.score_name


def _x_label(comparison: Comparison, axis: Axis) -> str:
    unit = unit_of([row.entry for row in comparison.rows])
    return fitted(unit.capitalize() if axis == "steps" else "Wall-clock seconds")


def _y_label(rows: Sequence[Row]) -> str:
    return f"{column_label(max(rows, key=_is_training).entry.curve_name)} (IQM)"


def _names(comparison: Comparison, rows: Sequence[Row]) -> list[Key]:
    """Name the rows, and those among training curves that have only evaluations to draw."""
    has_training = any(map(_is_training, rows))
    return [
        (
            name_of(row) + " (evaluations)" * (has_training and not _is_training(row)),
            {"color": colour_of(comparison, row)},
        )
        for row in rows
    ]


def _panel(
    axes: Axes, curves: Mapping[Row, GroupCurve], colours: Sequence[str], width: float
) -> list[Key]:
    """Draw curves in axes that are about `width` points wide. Return the keys of their marks."""
    is_any_partial = False
    for (row, (x, band, runs, _)), colour in reversed([*zip(curves.items(), colours, strict=True)]):
        is_whole = runs == row.runs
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
    marks = [
        (curve.x[-1], row.aggregates.iqm, colour)
        for (row, curve), colour in zip(curves.items(), colours, strict=True)
        if row.aggregates and _is_training(row)
    ]
    gap = min(_MARK_GAP, 0.2 * width / (len(marks) + 1))
    for at, (x, (value, interval), colour) in enumerate(marks, 1):
        aside = transforms.offset_copy(
            axes.transData, axes.get_figure(root=True), gap * at, units="points"
        )
        axes.plot([x, x], interval or (value, value), color=colour, linewidth=1, transform=aside)
        axes.plot(x, value, "D", color=colour, markersize=4, transform=aside)
    _limit(axes, curves, [estimate for _, estimate, _ in marks])
    end = max((curve.x[-1] for curve in curves.values()), default=0)
    axes.set_xlim(0, end / (1 - gap * (len(marks) + 1.5) / width) if marks and end else None)
    axes.xaxis.set_major_formatter(lambda value, _: compact(value))
    return [_MARK] * bool(marks) + [_PARTIAL] * is_any_partial


def _limit(axes: Axes, curves: Mapping[Row, GroupCurve], marks: Sequence[Estimate]) -> None:
    """Keep a run that exploded, or the wide band of two runs, from flattening every line."""
    extents = [curve.extent for curve in curves.values() if curve.extent]
    extents += [(mark.value, mark.value) for mark in marks]
    if not extents:
        return
    wanted = [np.array([value, *(interval or ())]) for value, interval in marks]
    for row, (_, band, runs, _) in curves.items():
        wanted += [band.value, band.low[runs == row.runs], band.high[runs == row.runs]]
    slack = 0.25 * np.ptp(extents)
    values = np.clip(np.concatenate(wanted), np.min(extents) - slack, np.max(extents) + slack)
    low, high = np.nanmin(values), np.nanmax(values)
    if high - low > 1e-9 * abs(high):
        axes.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low))
