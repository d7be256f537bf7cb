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
    from jaxrl_suite.report.findings import Report, Section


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
    column: Annotated[
        str | None, typer.Option(metavar="NAME", help="A column to use in place of the score.")
    ] = None,
    better: Annotated[
        Literal["higher", "lower"] | None,
        typer.Option(help="Which scores win.  [default: as the score's name says]"),
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=A,B",
            help="Keep only these runs, by seed, status, member or config key. Also !=, <, <=, "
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
        Path | None, typer.Option(metavar="FILE.csv", help="Also write the mean curves.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> Result:
    """Compare runs: print a table, and write a page and figures with 95% intervals.

    \b
    Examples:
      jaxrl report runs/my-sweep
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
    comparison, command, cautions = section
    print(plain(f"{comparison.title} ({comparison.order}):"), end="\n\n")
    table = [["group", "runs", "diverged", "mean", "median", "IQM", "95% interval"]]
    for row in comparison.leading:
        scores = ["-"] * 4
        if row.aggregates:
            scores = [*(number(x.value) for x in row.aggregates), span(row.aggregates.iqm.interval)]
        table.append([plain(row.entry.name), f"{row.runs:,}", f"{row.diverged:,}", *scores])
    print_table(table, left=1)
    if more := len(comparison.rows) - len(comparison.leading):
        print(f"... and {more:,} more, on the page and in --json")
    print()
    if keys := comparison.differing:
        print(plain(f"Groups differ in: {listed(keys, 10)}"))
    if comparison.best and len(comparison.rows) > 1:
        for line in (f"Best: {comparison.best.entry.name}", *cautions):
            print(plain(line))
        print(f"\n  {command}\n" if command else "")
