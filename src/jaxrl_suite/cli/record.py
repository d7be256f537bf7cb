"""`jaxrl record`."""

from typing import Annotated

import typer

from jaxrl_suite.cli.common import (
    EpisodeSeed,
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
from jaxrl_suite.report.text import counted


def record(
    path: RunPath,
    out: Annotated[
        str, typer.Option(metavar="FILE.npz", help="The file; or minari:ID for a Minari dataset.")
    ],
    overrides: Overrides = None,
    episodes: Annotated[int, number_option("Episodes to record.")] = 25,
    member: Annotated[int, number_option("The member that acts.", "I")] = 0,
    weights: Weights = "best",
    seed: EpisodeSeed = 0,
    epsilon: Annotated[
        float, typer.Option(metavar="P", help="The chance of a uniformly random action.")
    ] = 0.0,
    overwrite: Overwrite = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Write a trained policy's episodes as demonstrations, for cloning.

    They are the episodes that `jaxrl eval` plays for the same seeds. The run is not changed.

    \b
    Examples:
      jaxrl record runs/breakout --out demos/breakout.npz
      jaxrl record runs/breakout --out demos/noisy.npz --episodes 100 --epsilon 0.1 greedy=true
      jaxrl record runs/cartpole --out minari:cartpole/expert-v0
    """
    with working(as_json):
        result = open_run(path, overrides, trust_code).record(
            out,
            episodes,
            member=member,
            weights=weights,
            seed=seed,
            epsilon=epsilon,
            overwrite=overwrite,
        )

    if as_json:
        print_json(result)
    else:
        print(
            f"Wrote {counted(result['episodes'], 'episode')} of {result['task']} to {out}: "
            f"{result['steps']:,} steps, with a mean return of {result['mean_return']:.4g}."
        )
