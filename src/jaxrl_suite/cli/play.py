"""The commands that play a run's members: `jaxrl eval`, `jaxrl record` and `jaxrl draw`."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from jaxrl_suite.cli.common import (
    EpisodeSeed,
    Json,
    Overrides,
    Overwrite,
    Result,
    RunPath,
    Step,
    TrustCode,
    Weights,
    at_step,
    member_option,
    number_option,
    open_run,
)
from jaxrl_suite.cli.tables import print_grids, print_infos, print_scores, print_table
from jaxrl_suite.report.text import counted

_ERRORS = ("mse", "nll", "mse_short", "nll_short")
"""The metrics by which a model of data is told from a policy."""


def evaluate(
    context: typer.Context,
    path: RunPath,
    overrides: Overrides = None,
    episodes: Annotated[
        int, number_option("Episodes for each member; for an ensemble, sets of 400 rows.")
    ] = 100,
    member: Annotated[Any, member_option("One member.  [default: all]")] = None,
    step: Step = None,
    weights: Weights = "best",
    data: Annotated[
        str | None, typer.Option(metavar="FILE|GLOB", help="Logs on which to evaluate an ensemble.")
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
) -> Result:
    """Evaluate a run's members on new episodes or data. The run is not changed.

    \b
    Examples:
      jaxrl eval runs/my-run --episodes 200 greedy=true env_params.gravity=12
      jaxrl eval runs/my-run --member best --episodes 1 --video best.mp4
      jaxrl eval runs/my-run --step 50_000
      jaxrl eval runs/my-model --data 'logs/*.csv'
    """
    run, options = open_run(**context.params)
    members, summary = run.evaluate(**options), run.summary()

    def show() -> None:
        if scored := [m for m in members if m["score"] is not None and {*_ERRORS} <= m.keys()]:
            print(f"NLL on {data or 'rows that training did not see'}{at_step(run.step)}:\n")
            print_scores(members, higher_is_better=False)
            _print_errors(min(scored, key=lambda member: member["score"]))
        else:
            what = "cost" if summary["score_name"] == "Cost" else "score"
            subject = f" on {summary['subject']}" if summary["subject"] else ""
            print(f"Mean {what} of {counted(episodes, 'episode')}{subject}{at_step(run.step)}:\n")
            # An ensemble that was scored by its NLL has returns here, where it plans.
            is_higher = summary["higher_is_better"] or summary["score_name"] == "BestValidationNLL"
            print_scores(members, is_higher)
            print_grids(members)
            print_infos(members, is_higher)

    about = {key: summary[key] for key in ("run_dir", "subject")} | {"step": run.step}
    played = {"episodes": episodes, "video": video and str(video), "members": members}
    return Result(about | played, show)


def record(
    context: typer.Context,
    path: RunPath,
    out: Annotated[
        str, typer.Option(metavar="FILE.npz", help="The file; or minari:ID for a Minari dataset.")
    ],
    overrides: Overrides = None,
    episodes: Annotated[int, number_option("Episodes to record.")] = 25,
    member: Annotated[Any, member_option("The member that acts.")] = 0,
    step: Step = None,
    weights: Weights = "best",
    seed: EpisodeSeed = 0,
    epsilon: Annotated[
        float, typer.Option(metavar="P", help="The chance of a uniformly random action.")
    ] = 0.0,
    overwrite: Overwrite = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> Result:
    """Write a trained policy's episodes as demonstrations, for cloning.

    They are the episodes that `jaxrl eval` plays for the same seeds. The run is not changed.

    \b
    Examples:
      jaxrl record runs/breakout --out demos/breakout.npz
      jaxrl record runs/breakout --out demos/noisy.npz --episodes 100 --epsilon 0.1 greedy=true
      jaxrl record runs/cartpole --out minari:cartpole/expert-v0
    """
    run, options = open_run(**context.params)
    result = run.record(**options)
    line = (
        f"Wrote {counted(result['episodes'], 'episode')} of {result['task']} to {out}: "
        f"{result['steps']:,} steps, with a mean return of {result['mean_return']:.4g}."
    )
    return Result(result, lambda: print(line))


def draw(
    context: typer.Context,
    path: Annotated[Path, typer.Argument(metavar="RUN", help="A run of evolution.")],
    out: Annotated[Path, typer.Option(metavar="FILE.png", help="A .png, .pdf or .svg file.")],
    overrides: Overrides = None,
    show: Annotated[
        Literal["rollout", "parameters"],
        typer.Option(help="A robot's rollout, or each weight's mean and deviation."),
    ] = "rollout",
    member: Annotated[Any, member_option("The member.  [default: 0]")] = None,
    step: Step = None,
    weights: Weights = "best",
    seed: Annotated[int, number_option("The environment's seed.")] = 10_000,
    certificate: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Play five draws from this certificate's posterior."),
    ] = None,
    overwrite: Overwrite = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> Result:
    """Draw a rollout of an evolved robot, or the distribution of its weights."""
    run, options = open_run(**context.params)
    options["member"] = index = None if member is None else run.member(member).index
    file = run.draw(**options)
    drawn = {"member": None if certificate else index or 0, "step": run.step}
    result = {"run_dir": str(run.path), **drawn, "file": str(file.absolute())}
    return Result(result, lambda: print(f"Wrote {file}"))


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
