"""`jaxrl import` and `jaxrl export`."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from jaxrl_suite.cli.common import Json, Overrides, Weights, number_option, print_json, working
from jaxrl_suite.run.values import parse_assignments


def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A torch file.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="A new folder for the run.")],
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Make a run of an ensemble saved by the Active Observing code.

    The file's name supplies its config. This needs no torch, and runs no code from the file.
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
        print(f"Imported a {config['model']} model of {config['env']} with {count:,} parameters.")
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
    as_json: Json = False,
) -> None:
    """Write an ensemble as a torch file that the Active Observing code loads."""
    with working(as_json):
        from jaxrl_suite.workflows.runs import load_run

        run = load_run(path)
        file = run.export(out, to=to, member=member, weights=weights, overwrite=overwrite)

    if as_json:
        print_json({"run_dir": str(run.path), "member": member, "file": str(file.absolute())})
    else:
        print(f"Wrote {file}")
