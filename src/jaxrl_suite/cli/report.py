"""`jaxrl report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import jaxrl_suite
from jaxrl_suite.cli.common import Json, Overwrite, Result
from jaxrl_suite.cli.tables import print_table
from jaxrl_suite.errors import InputError
from jaxrl_suite.report.text import listed, number, plain, span

if TYPE_CHECKING:
    from jaxrl_suite.report.comparison import Comparison
    from jaxrl_suite.report.findings import Report, Section

_MOST_METRICS, _LONGEST_HEADING = 3, 18


def report(
    context: typer.Context,
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="[NAME=]PATH...",
            help="Run folders, or other programs' logs. Paths with one name are one group.",
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="The page.  [default: reports/NAME.html]"),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(
            "--metric",
            "--column",
            metavar="NAME",
            help="Rank on a task metric, such as success, or on any column of the logs.",
        ),
    ] = None,
    better: Annotated[
        Literal["higher", "lower"] | None,
        typer.Option(help="Which scores are better.  [default: guessed from the name]"),
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=A,B",
            help="Keep only these members, by seed, status, member or config key. Also !=, <, <=, "
            "> and >=. Repeat it for several.",
        ),
    ] = None,
    across: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="A swept key whose values are tasks, such as env."),
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The task of all runs, whatever their logs call it."),
    ] = None,
    baselines: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.csv|atari",
            help="Normalise by each task's low and high score, which lets tasks be pooled.",
        ),
    ] = None,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Also write the curves to this file.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> Result:
    """Compare runs: print a table, and write a page and figures with 95% intervals.

    \b
    Examples:
      jaxrl report runs/my-sweep
      jaxrl report runs/my-sweep --metric success
      jaxrl report ours=runs/my-run SB3=logs/sb3 --out paper/cartpole.html
      jaxrl report runs/my-sweep --across env --baselines scores.csv --where 'seed<8'
    """
    options = {name: value for name, value in context.params.items() if value is not None}
    try:
        result = jaxrl_suite.make_report(*options.pop("paths"), **options)
    except InputError as error:  # It may quote a stranger's log.
        raise InputError(plain(error)) from error
    return Result(result.summary(), lambda: _print_report(result))


def _print_report(result: "Report") -> None:
    for section in result.sections:
        _print_section(section)
    for note in result.notes:
        print(plain(f"Note: {note}"))
    print(plain(f"Page:    {result.page}"))
    if result.figures:
        print(plain(f"Figures: {result.figures[0].parent}"))
    if result.csv:
        print(plain(f"Curves:  {result.csv}"))


def _print_section(section: "Section") -> None:
    from jaxrl_suite.report.cautions import verdict

    comparison, command, cautions = section
    source = f", from {comparison.episodes}" if comparison.episodes else ""
    print(plain(f"{comparison.title}{source} ({comparison.order}):"), end="\n\n")
    metrics = comparison.metrics[:_MOST_METRICS]
    table = [["group", "runs", "diverged", "mean", "median", "IQM", "95% interval"]]
    table[0] += map(plain, metrics)
    for row in comparison.leading:
        scores = ["-"] * 4
        if row.aggregates:
            scores = [*(number(x.value) for x in row.aggregates), span(row.aggregates.iqm.interval)]
        scores += [number(row.metrics[x].value) if x in row.metrics else "-" for x in metrics]
        table.append([plain(row.entry.name), f"{row.runs:,}", f"{row.diverged:,}", *scores])
    print_table(table, left=1)
    if more := len(comparison.rows) - len(comparison.leading):
        print(f"... and {more:,} more, on the page and in --json")
    print()
    if comparison.baselines:
        _print_tasks(comparison)
    if keys := comparison.differing:
        print(plain(f"Groups differ in: {listed(keys, 10)}"))
    if headline := verdict(comparison):
        for line in (headline, *cautions):
            print(plain(line))
        print(f"\n  {command}\n" if command else "")


def _print_tasks(comparison: "Comparison") -> None:
    """Print each task's baselines and, where tasks are pooled, the groups' raw scores on it."""
    rows = comparison.shown if comparison.by_task else []
    names = [plain(row.entry.name) for row in rows]
    if any(len(name) > _LONGEST_HEADING for name in names):
        names = [f"rank {comparison.rows.index(row) + 1}" for row in rows]
    print("Raw IQM on each task, and its baselines:" if rows else "Baselines:", end="\n\n")
    table = [["task", *names, "low", "high"]]
    for task, scale in comparison.baselines.items():
        found = (comparison.counterpart(row, task).aggregates for row in rows)
        table.append([plain(task), *map(number, [*(x and x.iqm.value for x in found), *scale])])
    print_table(table, left=1)
    print()
