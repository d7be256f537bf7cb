"""`jaxrl plan`."""

import contextlib
import math
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxrl_suite
from jaxrl_suite.cli.common import (
    EpisodeSeed,
    Json,
    Overrides,
    Overwrite,
    Result,
    Step,
    TrustCode,
    Weights,
    member_option,
    number_option,
    start_jax,
)
from jaxrl_suite.cli.tables import print_table
from jaxrl_suite.errors import InputError
from jaxrl_suite.report.text import counted
from jaxrl_suite.run.values import parse_assignments

_COLUMNS = ("reward", "observations", "utility", "normalized_reward", "normalized_utility")


def plan(
    context: typer.Context,
    source: Annotated[
        str, typer.Argument(metavar="RUN|FILE.pt|oracle", help="The model to plan with.")
    ],
    overrides: Overrides = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="random, discrete_planning, discrete_monitoring, continuous_planning, "
            "active_observing_control; several, with commas; or all.  [default: "
            "random,continuous_planning]",
        ),
    ] = None,
    episodes: Annotated[int, number_option("Episodes for each policy.")] = 10,
    threshold: Annotated[
        str | None,
        typer.Option(
            metavar="X|tune",
            help="Deviation of the predicted reward at which to observe.  [default: the published "
            "one for the original's files, else tune]",
        ),
    ] = None,
    discrete: Annotated[
        str | None,
        typer.Option(metavar="RUN|FILE.pt", help="A pe-discrete model for the discrete policies."),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Draw each policy's first episode.")
    ] = None,
    member: Annotated[Any, member_option("The run's member.")] = 0,
    step: Step = None,
    weights: Weights = "best",
    seed: EpisodeSeed = 0,
    overwrite: Overwrite = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> Result:
    """Control a task by MPPI with a model, and compare policies that choose when to observe.

    \b
    Examples:
      jaxrl plan runs/my-model env=my_env.py:Env reward=my_env.py:reward
      jaxrl plan oracle env=oderl-acrobot --policy continuous_planning
      jaxrl plan runs/pendulum --policy all horizon=15 --plot episode.png
    """
    values = parse_assignments(overrides or [])
    flags = {k: v for k, v in context.params.items() if k not in ("source", "overrides")}
    if both := sorted(set(values) & {*flags, "weights"}):
        raise InputError(f"{both[0]} is an option here. Write --{both[0]} {values[both[0]]}.")
    with contextlib.suppress(ValueError):  # Any other text is checked below.
        flags["threshold"] = threshold and float(threshold)
    if not policy:
        del flags["policy"]
    start_jax(values)
    result = jaxrl_suite.plan(source, **flags, **values)
    return Result(result, lambda: _print_result(result, episodes, plot))


def _print_result(result: dict[str, Any], episodes: int, plot: Path | None) -> None:
    rows = result["policies"]
    columns = [name for name in _COLUMNS if name in rows[0]]
    if all(row["utility"] == row["reward"] for row in rows):  # Observing costs nothing.
        columns = ["return", "observations"]
    print(f"\n{result['env']}: means of {counted(episodes, 'episode')}, with 95% intervals\n")
    cells = [[row["policy"], *(_with_interval(row, name) for name in columns)] for row in rows]
    print_table([["policy", *(name.replace("_", " ") for name in columns)], *cells], left=1)
    if "normalized_reward" in columns:
        print("\nNormalized: random is 0, and continuous_planning is 100.")
        if not all(math.isfinite(rows[0][name]) for name in columns):
            print("There is no such scale where continuous_planning did no better than random.")
    if plot is not None:
        print(f"Plot: {plot}")


def _with_interval(row: dict[str, Any], name: str) -> str:
    mean, digits = row[name], 2 if name in ("return", "reward", "utility") else 1
    half = row[f"{name}_interval"][1] - mean
    if not math.isfinite(mean):
        return "-"
    return f"{mean:z.{digits}f}" + (f" ± {half:.{digits}f}" if math.isfinite(half) else "")
