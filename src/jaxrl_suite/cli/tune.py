"""`jaxrl tune`."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from jaxrl_suite.cli import completion
from jaxrl_suite.cli.common import (
    TYPED,
    Json,
    Overrides,
    Result,
    TrustCode,
    number_option,
    shown_path,
    with_flags,
)
from jaxrl_suite.cli.tables import print_table
from jaxrl_suite.report.text import counted, number, setting, span
from jaxrl_suite.run.values import parse_sweeps


def tune(
    context: typer.Context,
    config: Annotated[
        str,
        typer.Argument(
            metavar="PRESET|FILE",
            help="The config to tune, which is the first trial.",
            autocompletion=completion.configs,
        ),
    ],
    budget: Annotated[int, number_option("The step limit for all trials together.", "STEPS")],
    overrides: Overrides = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUES",
            help="A key to search: KEY=loguniform:LOW:HIGH, KEY=uniform:LOW:HIGH or KEY=A,B,C. "
            "Repeat it for each.",
            autocompletion=completion.keys,
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The search's folder. A stopped search in it continues.  [default: a new one "
            "under runs/]",
        ),
    ] = None,
    method: Annotated[
        Literal["random", "halving", "tpe"],
        typer.Option(
            help="How to choose trials. halving is tpe, but also stops the worst trials early."
        ),
    ] = "random",
    batch: Annotated[
        int | None, number_option("Trials that train as one sweep.  [default: up to 16]")
    ] = None,
    seeds: Annotated[int | None, number_option("Seeds of each trial.  [default: 1]")] = None,
    seed: Annotated[int | None, number_option("The first seed.  [default: 0]", "FIRST")] = None,
    final_seeds: Annotated[
        int | None,
        number_option(
            "New seeds that confirm the result.  [default: as many as a batch has members]"
        ),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Rank on a task metric, such as success, or a column."),
    ] = None,
    better: Annotated[
        Literal["higher", "lower"] | None,
        typer.Option(help="Which scores are better.  [default: guessed from the name]"),
    ] = None,
    quiet: Annotated[
        bool, typer.Option("--quiet", "-q", help="Show only warnings, errors and the result.")
    ] = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> Result:
    """Search for the best setting, and confirm it on new seeds.

    \b
    Example:
      jaxrl tune ppo/pendulum --sweep learning_rate=loguniform:1e-4:1e-2 --budget 1e7
    """
    values = with_flags(overrides, seeds=seeds, seed=seed, quiet=quiet or None)

    from jaxrl_suite.api.tuning import Options, read_search, run_search
    from jaxrl_suite.run import machine

    source, space = read_search(config, values, parse_sweeps(sweep or []), trust_code)
    machine.start(source.request.settings())
    options = Options(budget, method, batch, final_seeds, metric, better)
    result, stopped_by = run_search(source, space, options, out)
    if result["status"] == "finished":
        return Result(result, lambda: _print_result(result))
    again = shlex.join([*context.meta[TYPED], *(() if out else ("--out", result["folder"]))])
    stop = f"\nStopped after {counted(len(result['trials']), 'trial')}.\nNext: {again}"
    return Result(result, lambda: print(stop), 128 + stopped_by if stopped_by else 0)


def _print_result(result: dict[str, Any]) -> None:
    subject = f" on {result['subject']}" if result["subject"] else ""
    trials = counted(len(result["trials"]), "trial")
    print(f"\nThe best of {trials}{subject}, in {result['steps_used']:,} {result['unit']}:\n")
    rows = [[k, setting(result["baseline"][k]), setting(x)] for k, x in result["best"].items()]
    scores = [result["score_name"], number(result["baseline_score"]), number(result["score"])]
    spans = [span(result[name]) for name in ("baseline_interval", "interval")]
    print_table([["", "untuned", "best"], *rows, scores, ["95% interval", *spans]], left=1)
    print(f"\nThe scores are means over {result['final_seeds']} seeds that chose nothing.")
    print(result["verdict"])
    if edges := result["at_edge"]:
        print(f"At an end of its range, so a wider one may do better: {', '.join(edges)}.")
    print(f"\nConfig: {shown_path(result['config'])}\nPage:   {shown_path(result['page'])}")
    trust = " --trust-code" if result["user_code"] else ""
    print(f"Next:   jaxrl eval {shown_path(result['run'])} --member best{trust}")
