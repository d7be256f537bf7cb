"""The report's tables, as rows of text under a header."""

from collections.abc import Sequence

from jaxrl_suite.report.comparison import Comparison, Row
from jaxrl_suite.report.entries import differences
from jaxrl_suite.report.estimates import Estimate
from jaxrl_suite.report.text import listed, number, setting, span

MOST_ROWS = 20


def leading(comparison: Comparison) -> list[Row]:
    """Return the rows of a short table: the best, and all that the figures show."""
    return [r for at, r in enumerate(comparison.rows) if at < MOST_ROWS or r in comparison.shown]


def score_table(rows: Sequence[Row]) -> list[list[str]]:
    """Tabulate the aggregates."""
    table = [["group", "runs", "diverged", "mean", "median", "IQM", "95% interval"]]
    for row in rows:
        scores = ["-"] * 4
        if row.aggregates:
            scores = [*(number(x.value) for x in row.aggregates), span(row.aggregates.iqm.interval)]
        table.append([row.entry.name, f"{row.runs:,}", f"{row.diverged:,}", *scores])
    return table


def chance(estimate: Estimate | None) -> str:
    """Write a probability and its interval."""
    if estimate is None:
        return "-"
    interval = " [{:.2f}, {:.2f}]".format(*estimate.interval) if estimate.interval else ""
    return f"{estimate.value:.2f}{interval}"


def differing(comparison: Comparison) -> list[str]:
    """List the settings in which the rows differ on some task."""
    by_task = [
        [group for row in comparison.rows for group in row.entry.tasks.get(task, row.entry.groups)]
        for task in comparison.tasks
    ]
    return list(dict.fromkeys(key for groups in by_task for key in differences(groups)))


def settings_table(comparison: Comparison) -> dict[str, list[str]]:
    """Give the values of those settings for each row that the figures show."""

    def cell(row: Row, key: str) -> str:
        known = (group.settings[key] for group in row.entry.groups if key in group.settings)
        return listed(map(setting, known)) or "-"

    return {key: [cell(row, key) for row in comparison.shown] for key in differing(comparison)}
