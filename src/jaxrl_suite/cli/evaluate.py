"""`jaxrl eval`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from jaxrl_suite.cli.common import Json, Overrides, TrustCode, number_option, print_json, working
from jaxrl_suite.cli.tables import print_scores
from jaxrl_suite.run.values import parse_assignments


def evaluate(
    path: Annotated[Path, typer.Argument(metavar="RUN", help="The run's folder.")],
    overrides: Overrides = None,
    episodes: Annotated[int, number_option("Episodes for each member.")] = 100,
    member: Annotated[int | None, number_option("One member.  [default: all]", "I")] = None,
    weights: Annotated[
        Literal["best", "last"], typer.Option(help="best is last where the trainer keeps no best.")
    ] = "best",
    seed: Annotated[int, number_option("The first episode's seed.", "FIRST")] = 0,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Play new episodes with a run's members. The run is not changed.

    \b
    Example:
      jaxrl eval runs/my-run --episodes 200 greedy=true env_params.gravity=12
    """
    with working(as_json):
        values = parse_assignments(overrides or [])

        from jaxrl_suite.run import machine
        from jaxrl_suite.run.request import Request
        from jaxrl_suite.workflows.runs import Run

        given = Request.of(values)
        machine.start(given.settings())
        run = Run(path, given, trust_code)
        members = run.evaluate(episodes, member=member, seed=seed, weights=weights)

    if as_json:
        print_json({"run_dir": str(run.path), "episodes": episodes, "members": members})
    else:
        print(f"Mean score of {episodes:,} episodes:\n")
        print_scores(members, run.summary()["higher_is_better"])
