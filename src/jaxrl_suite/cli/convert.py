"""`jaxrl import` and `jaxrl export`."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from jaxrl_suite.cli.common import (
    Json,
    Overrides,
    TrustCode,
    Weights,
    number_option,
    print_json,
    working,
)
from jaxrl_suite.run.values import parse_assignments


def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A torch file.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="A new folder for the run.")],
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Make a run of another program's weights.

    FILE is an ensemble of the Active Observing code; mu_X.pt of the PAC-Vision-Planning code,
    with logvar_X.pt beside it; or checkpoint-*.pt.gz of the DNA code, with params.txt beside it.
    This needs no torch, and runs no code from the file.

    \b
    Example:
      jaxrl import mu_quadrotor_best.pt task=quadrotor --out runs/published
    """
    with working(as_json):
        values = parse_assignments(overrides or [])

        from jaxrl_suite.run import machine
        from jaxrl_suite.run.request import Request
        from jaxrl_suite.workflows.importing import import_run

        machine.start(Request.of(values).settings())
        run = import_run(file, out, **values)

    if as_json:
        print_json(run.summary())
    else:
        config, count = run.config, run.members[0].parameter_count
        subject = run.summary()["subject"]
        if config["trainer"] == "ppo":
            print(f"Imported an agent for {subject} with {count:,} parameters.")
        elif subject:
            print(f"Imported a distribution over {count:,} weights for the {subject}.")
        else:
            print(
                f"Imported a {config['model']} model of {config['env']} with {count:,} parameters."
            )
        if config["env"] == "spaces":
            print(f"That game cannot be played here. Next: load_run({str(out)!r}).policy()(obs)")
        else:
            print(f"Next: jaxrl eval {shlex.quote(str(out))}")


def export(
    path: Annotated[Path, typer.Argument(metavar="RUN", help="The run's folder.")],
    to: Annotated[Literal["original"], typer.Option(help="original: the source system's file.")],
    out: Annotated[
        str, typer.Option(metavar="PATH", help="A file; or a folder, to get the original's name.")
    ],
    member: Annotated[int, number_option("The member to export.", "I")] = 0,
    weights: Weights = "best",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Write a member as the torch files that its source system loads.

    An ensemble becomes one file for the Active Observing code. An evolved robot becomes mu_X.pt
    and logvar_X.pt for the PAC-Vision-Planning code. A PPO agent becomes a checkpoint and
    params.txt for the DNA code.
    """
    with working(as_json):
        from jaxrl_suite.evolution.original import pair_of
        from jaxrl_suite.ppo.original.flags import FILE
        from jaxrl_suite.workflows.runs import load_run

        run = load_run(path, trust_code=trust_code)
        file = run.export(out, to=to, member=member, weights=weights, overwrite=overwrite)
        files = list(pair_of(file)) if run.config["trainer"] == "evolution" else [file]
        files += [file.with_name(FILE)] if run.config["trainer"] == "ppo" else []

    if as_json:
        paths = [str(each.absolute()) for each in files]
        print_json({"run_dir": str(run.path), "member": member, "file": paths[0], "files": paths})
    else:
        print(f"Wrote {' and '.join(map(str, files))}")
