"""`jaxrl eval`."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxrl_suite.cli.common import (
    Json,
    Overrides,
    Overwrite,
    RunPath,
    TrustCode,
    Weights,
    number_option,
    open_run,
    print_json,
    working,
)
from jaxrl_suite.cli.tables import print_grids, print_scores, print_table
from jaxrl_suite.report.text import counted

_ERRORS = ("mse", "nll", "mse_short", "nll_short")
"""The metrics by which a model of data is told from a policy."""


def evaluate(
    path: RunPath,
    overrides: Overrides = None,
    episodes: Annotated[
        int, number_option("Episodes for each member; for an ensemble, sets of 400 rows.")
    ] = 100,
    member: Annotated[int | None, number_option("One member.  [default: all]", "I")] = None,
    weights: Weights = "best",
    data: Annotated[
        str | None, typer.Option(metavar="FILE|GLOB", help="Logs to try an ensemble on.")
    ] = None,
    seed: Annotated[
        int | None,
        number_option(
            "The first episode's seed.  [default: 0, skipping those of training]", "FIRST"
        ),
    ] = None,
    video: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .mp4 or .gif of a member's first episode."),
    ] = None,
    overwrite: Overwrite = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Try a run's members on new episodes or data. The run is not changed.

    \b
    Examples:
      jaxrl eval runs/my-run --episodes 200 greedy=true env_params.gravity=12
      jaxrl eval runs/my-run --member 3 --episodes 1 --video best.mp4
      jaxrl eval runs/my-model --data 'logs/*.csv'
    """
    with working(as_json):
        run = open_run(path, overrides, trust_code)
        members = run.evaluate(
            episodes,
            member=member,
            weights=weights,
            data=data,
            video=video,
            overwrite=overwrite,
            seed=seed,
        )
        summary = run.summary()

    if as_json:
        about = {key: summary[key] for key in ("run_dir", "subject")}
        print_json(
            about | {"episodes": episodes, "video": video and str(video), "members": members}
        )
    elif scored := [m for m in members if m["score"] is not None and {*_ERRORS} <= m.keys()]:
        print(f"NLL on {data or 'rows that training did not see'}:\n")
        print_scores(members, higher_is_better=False)
        _print_errors(min(scored, key=lambda member: member["score"]))
    else:
        what = "cost" if summary["score_name"] == "Cost" else "score"
        subject = f" on {summary['subject']}" if summary["subject"] else ""
        print(f"Mean {what} of {counted(episodes, 'episode')}{subject}:\n")
        print_scores(members, summary["higher_is_better"])
        print_grids(members)


def _print_errors(member: dict[str, Any]) -> None:
    def shown(value: float | None, form: str = ".4g") -> str:
        return "-" if value is None or math.isnan(value) else format(value, form)

    rows = f" on {member['rows']:,} rows" if "rows" in member else ""
    print(f"\nMember {member['index']}{rows}. Short steps last at most 3 dt.\n")
    values = [*(shown(member[name]) for name in _ERRORS), shown(member["coverage"], ".1%")]
    print_table([[*_ERRORS, "95% coverage"], values], left=0)
    if columns := member.get("columns"):
        table = [["column", *(f"RMSE at {steps}" for steps in columns[0]["rmse"]), "95% coverage"]]
        for column in columns:
            errors = map(shown, column["rmse"].values())
            table.append([column["name"], *errors, shown(column["coverage"], ".1%")])
        print()
        print_table(table, left=1)
