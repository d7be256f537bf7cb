"""Members' scores as a table for people."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len

from jaxrl_suite.io.redaction import redacted
from jaxrl_suite.report.text import number, setting

MOST_DRAWS, MOST_GRIDS = 20, 3
"""Of a random sweep, the settings that get a line, and those that get a table of their own."""


def print_table(rows: Sequence[Sequence[str]], left: int) -> None:
    """Print aligned columns, the first `left` of them flush left and the others flush right."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            (cell.ljust if at < left else cell.rjust)(width - cell_len(cell) + len(cell))
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        print("  ".join(cells).rstrip())


def by_setting(members: Sequence[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """Gather the members that differ only in their seed."""
    settings: list[list[dict[str, Any]]] = []
    for member in members:
        if not settings or member["seed"] <= settings[-1][-1]["seed"]:
            settings.append([])
        settings[-1].append(member)
    return settings


def print_scores(members: Sequence[dict[str, Any]], higher_is_better: bool) -> None:
    """Print one line for each setting, over its seeds, and name the best member.

    A random sweep has no order of its own, so only its best settings are listed, in order.
    """
    settings = by_setting(members)
    shown = _shown(settings, higher_is_better)
    keys = list(members[0]["swept"])
    counts = ["cut"] if any(member.get("cut") for member in members) else []
    rows = [[*keys, "members", "median", "mean", "min", "max", "diverged", *counts]]
    for group in shown:
        scores = [member["score"] for member in group if member["score"] is not None]
        summaries = (statistics.median, statistics.fmean, min, max)
        rows.append(
            [
                *(setting(value) for value in redacted(group[0]["swept"]).values()),
                _indices(group),
                *(number(summary(scores)) if scores else "-" for summary in summaries),
                str(sum(member["status"] == "diverged" for member in group)),
                *(str(sum(member.get(name, 0) for member in group)) for name in counts),
            ]
        )
    print_table(rows, left=len(keys) + 1)
    if more := len(settings) - len(shown):
        lost = sum(member["status"] == "diverged" for member in members)
        total = f" In all, {lost:,} of {len(members):,} members diverged." if lost else ""
        print(f"... and {more:,} more, in --json.{total}")
    scored = [member for member in members if member["score"] is not None]
    if len(scored) > 1:
        best = (max if higher_is_better else min)(scored, key=lambda member: member["score"])
        ties = sum(member["score"] == best["score"] for member in scored) - 1
        tied = f", tied with {ties:,} more" if ties else ""
        print(
            f"\nBest: member {best['index']} (seed {best['seed']}), {number(best['score'])}{tied}"
        )


def print_infos(members: Sequence[dict[str, Any]], higher_is_better: bool) -> None:
    """Print each task metric's mean over a setting's seeds, for the lines of `print_scores`."""
    if not (names := sorted({name for member in members for name in member.get("info", {})})):
        return

    def mean(group: list[dict[str, Any]], name: str) -> str:
        values = [x for member in group if (x := member.get("info", {}).get(name)) is not None]
        return number(statistics.fmean(values)) if values else "-"

    rows = [["members", *names]]
    for group in _shown(by_setting(members), higher_is_better):
        rows.append([_indices(group), *(mean(group, name) for name in names)])
    print("\nMean of each episode's last info:\n")
    print_table(rows if len(rows) > len(names) else list(zip(*rows, strict=True)), left=1)


def _shown(
    settings: list[list[dict[str, Any]]], higher_is_better: bool
) -> list[list[dict[str, Any]]]:
    if "draw_index" not in settings[0][0]:
        return settings
    sign = 1 if higher_is_better else -1
    return sorted(settings, key=lambda group: -_merit(group, sign))[:MOST_DRAWS]


def _indices(group: Sequence[dict[str, Any]]) -> str:
    first, last = group[0]["index"], group[-1]["index"]
    return f"{first}-{last}" if last > first else str(first)


def print_grids(members: Sequence[dict[str, Any]]) -> None:
    """Print each setting's values named TITLE/ROW/COLUMN, as means over its seeds."""
    settings = by_setting(members)
    if "draw_index" in members[0]:  # Such values are scores, so higher is better.
        settings = sorted(settings, key=lambda group: -_merit(group, 1))[:MOST_GRIDS]
    for group in settings:
        cells: dict[tuple[str, str], list[float]] = {}
        for member in group:
            for name, value in member.get("results", member).items():
                if is_cell(name) and value is not None:
                    title, row, column = name.split("/")
                    cells.setdefault((row, column), []).append(value)
        if not cells:
            continue
        rows, columns = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
        swept = redacted(group[0]["swept"])
        values = " ".join(f"{key}={setting(value)}" for key, value in swept.items())
        seeds = max(map(len, cells.values()))
        spread = f", mean ± 95% interval over {seeds} seeds" if seeds > 1 else ""
        print(f"\n{title} scores{f' at {values}' * bool(values)}{spread}:\n")
        lines = [[row, *(_mean(cells.get((row, name))) for name in columns)] for row in rows]
        print_table([["", *columns], *lines], left=1)


def is_cell(name: str) -> bool:
    """Whether `print_grids` shows the value of this name."""
    return name.count("/") == 2


def _merit(group: Sequence[dict[str, Any]], sign: int) -> float:
    """Return the median of the signed scores, in which a member that has none is the worst."""
    return statistics.median(-math.inf if m["score"] is None else sign * m["score"] for m in group)


def _mean(values: list[float] | None) -> str:
    if not values or len(values) == 1:
        return f"{values[0]:.2f}" if values else "-"
    from scipy import stats

    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{statistics.fmean(values):.2f} ± {half:.2f}"
