"""`jaxrl draw`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from jaxrl_suite.cli.common import (
    Json,
    Overrides,
    Overwrite,
    TrustCode,
    Weights,
    number_option,
    open_run,
    print_json,
    working,
)


def draw(
    path: Annotated[Path, typer.Argument(metavar="RUN", help="A run of evolution.")],
    out: Annotated[Path, typer.Option(metavar="FILE.png", help="A .png, .pdf or .svg file.")],
    overrides: Overrides = None,
    show: Annotated[
        Literal["rollout", "parameters"],
        typer.Option(help="A robot's rollout, or each weight's mean and deviation."),
    ] = "rollout",
    member: Annotated[int | None, number_option("The member.  [default: 0]", "I")] = None,
    weights: Weights = "best",
    seed: Annotated[int, number_option("The environment's seed.")] = 10_000,
    certificate: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Play five draws from this certificate's posterior."),
    ] = None,
    overwrite: Overwrite = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Draw a rollout of an evolved robot, or the distribution of its weights."""
    with working(as_json):
        run = open_run(path, overrides, trust_code)
        file = run.draw(
            out,
            show=show,
            member=member,
            weights=weights,
            seed=seed,
            certificate=certificate,
            overwrite=overwrite,
        )

    if as_json:
        print_json({"run_dir": str(run.path), "file": str(file.absolute())})
    else:
        print(f"Wrote {file}")
