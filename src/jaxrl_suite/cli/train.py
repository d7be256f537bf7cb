"""`jaxrl train`."""

import itertools
import shlex
import statistics
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from jaxrl_suite.cli.common import Json, Overrides, TrustCode, number_option, print_json, working
from jaxrl_suite.cli.tables import is_cell, print_grids, print_scores
from jaxrl_suite.errors import InputError
from jaxrl_suite.run.values import parse_assignments, parse_sweeps


def train(
    config: Annotated[
        str,
        typer.Argument(
            metavar="PRESET|FILE|RUN", help="A preset, a YAML or JSON file, or a run to go on with."
        ),
    ],
    overrides: Overrides = None,
    seeds: Annotated[int | None, number_option("Seeds at each setting.  [default: 1]")] = None,
    seed: Annotated[int | None, number_option("The first seed.  [default: 0]", "FIRST")] = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=A,B,C",
            help="Values to try. Repeat it for a grid. KEY=uniform:LOW:HIGH and "
            "KEY=loguniform:LOW:HIGH draw them at random.",
        ),
    ] = None,
    draws: Annotated[int | None, number_option("Settings to draw at random.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The run's folder.  [default: a new one under runs/]"),
    ] = None,
    restore: Annotated[
        Literal["auto", "always", "never"],
        typer.Option(help="Go on with a run in that folder, demand one, or refuse one."),
    ] = "auto",
    stop_after: Annotated[
        int | None, number_option("Save and stop at this step of the run.", "STEPS")
    ] = None,
    dataset: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep PPO's policies there, as a checkpoint dataset."),
    ] = None,
    quiet: Annotated[
        bool, typer.Option("--quiet", "-q", help="Show only warnings, errors and the result.")
    ] = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Train seeds × swept values, or go on with a saved run.

    \b
    Example:
      jaxrl train ppo/cartpole --seeds 64 --sweep learning_rate=1e-4,3e-4,1e-3
    """
    with working(as_json):
        values = parse_assignments(overrides or [])
        flags = {
            "seeds": seeds,
            "seed": seed,
            "sweep": parse_sweeps(sweep or []) or None,
            "draws": draws,
            "dataset": dataset and str(dataset),
            "quiet": quiet or None,
        }
        for key, value in flags.items():
            if value is not None and values.setdefault(key, value) != value:
                raise InputError(f"--{key} and {key}= are both given. Keep one.")

        from jaxrl_suite.run import machine
        from jaxrl_suite.workflows.destination import resolve_job
        from jaxrl_suite.workflows.training import run_job

        job = resolve_job(
            config, values, out=out, restore=restore, stop_after=stop_after, trust_code=trust_code
        )
        machine.start(job.request.settings())
        run, stopped_by = run_job(job)

    result = run.summary()
    (print_json if as_json else _print_result)(result)
    if stopped_by is not None:
        raise typer.Exit(128 + stopped_by)
    if all(member.status == "diverged" for member in run.members):
        print(
            "Error: every member diverged. Lower the learning rate, or look for a NaN or an "
            "infinity in the inputs and rewards.",
            file=sys.stderr,
        )
        raise typer.Exit(1)


def _print_result(result: dict[str, Any]) -> None:
    unit, statuses = result["unit"], {member["status"] for member in result["members"]}
    status = next(name for name in ("stopped", "finished", "diverged") if name in statuses)
    subject = f" on {result['subject']}" if result["subject"] else ""
    print(f"\n{result['score_name']}{subject} after {result['steps']:,} {unit} ({status}):\n")
    print_scores(result["members"], result["higher_is_better"])
    print_grids(result["members"])
    for name in itertools.filterfalse(is_cell, result["members"][0]["results"]):
        values = [x for m in result["members"] if (x := m["results"].get(name)) is not None]
        if values:
            print(f"{name}: {statistics.median(values):.4g}{' (median)' * (len(values) > 1)}")
    print(
        f"Time: {result['train_seconds']:.1f} s training at {result['steps_per_second']:,.0f} "
        f"{unit}/s, {result['compile_seconds']:.1f} s compiling"
    )
    path = Path(result["run_dir"])
    shown = shlex.quote(
        str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    )
    print(f"Run:  {shown}")
    if result["dataset"]:
        print(f"Data: {shlex.quote(result['dataset'])}")
    if status != "diverged":
        trust = " --trust-code" if result["user_code"] else ""
        print(f"Next: jaxrl {'train' if status == 'stopped' else 'eval'} {shown}{trust}")
