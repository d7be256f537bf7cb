"""`jaxrl train`."""

import dataclasses
import itertools
import shlex
import statistics
import sys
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
from jaxrl_suite.cli.tables import is_cell, print_grids, print_scores, print_table
from jaxrl_suite.errors import InputError
from jaxrl_suite.report.text import counted
from jaxrl_suite.run import cards
from jaxrl_suite.run.values import parse_sweeps

_MOST_RESULTS = 8
_DIVERGED = (
    "every member diverged. Lower the learning rate, or look for a NaN or an infinity in the "
    "inputs and rewards."
)


def train(
    context: typer.Context,
    config: Annotated[
        str,
        typer.Argument(
            metavar="PRESET|FILE|RUN",
            help="A preset, a YAML or JSON file, or a run to restore.",
            autocompletion=completion.configs,
        ),
    ],
    overrides: Overrides = None,
    seeds: Annotated[
        int | None, number_option("Seeds to train for each setting.  [default: 1]")
    ] = None,
    seed: Annotated[int | None, number_option("The first seed.  [default: 0]", "FIRST")] = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=A,B,C",
            help="Values to try. Repeat it for a grid. KEY=uniform:LOW:HIGH and "
            "KEY=loguniform:LOW:HIGH draw them at random.",
            autocompletion=completion.keys,
        ),
    ] = None,
    draws: Annotated[
        int | None, number_option("Number of settings to try, with random --sweep keys.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The run's folder.  [default: a new one under runs/]"),
    ] = None,
    restore: Annotated[
        Literal["auto", "always", "never"],
        typer.Option(
            help="auto: restore the folder's run, if it has one. always: fail if it has none. "
            "never: fail if it has one."
        ),
    ] = "auto",
    stop_after: Annotated[
        int | None, number_option("Save and stop at this step of the run.", "STEPS")
    ] = None,
    dataset: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write PPO's policies to DIR, as a checkpoint dataset."),
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Print the members, parts and memory, and do not train."),
    ] = False,
    target: Annotated[
        str | None,
        typer.Option(
            metavar="|".join(cards.CARDS),
            help="With --dry-run, compile for that GPU, which this machine need not have.",
            autocompletion=lambda: list(cards.CARDS),
        ),
    ] = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Trace one iteration into the run's profile/.")
    ] = False,
    coordinator: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT|auto",
            help="Train on several hosts: where process 0 listens, or auto under Slurm or on TPUs.",
        ),
    ] = None,
    processes: Annotated[int | None, number_option("How many processes take part.")] = None,
    process_id: Annotated[int | None, number_option("This process's number, from 0.", "I")] = None,
    quiet: Annotated[
        bool, typer.Option("--quiet", "-q", help="Show only warnings, errors and the result.")
    ] = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> Result:
    """Train seeds × swept values, or restore a stopped run.

    \b
    Example:
      jaxrl train ppo/cartpole --seeds 64 --sweep learning_rate=1e-4,3e-4,1e-3
    """
    values = with_flags(
        overrides,
        seeds=seeds,
        seed=seed,
        sweep=parse_sweeps(sweep or []) or None,
        draws=draws,
        dataset=dataset and str(dataset),
        profile=profile or None,
        quiet=quiet or None,
    )
    card = None if target is None else cards.card_named(target)
    if card and not dry_run:
        raise InputError("--target only compiles, so it needs --dry-run. To train, set device.")
    if card and coordinator:
        raise InputError("--target plans for one process. Drop --coordinator.")

    from jaxrl_suite.api.dry_run import dry_run as describe
    from jaxrl_suite.api.job import resolve_job
    from jaxrl_suite.api.training import run_job
    from jaxrl_suite.run import distributed, machine

    job = resolve_job(
        config, values, out=out, restore=restore, stop_after=stop_after, trust_code=trust_code
    )
    job = dataclasses.replace(job, command=context.meta[TYPED])
    settings = job.config.request.settings()
    if card:  # Only the CPU computes, whatever the machine has.
        settings = settings.model_copy(update={"device": "cpu"})
    machine.start(settings, coordinator, processes, process_id)

    def show() -> None:
        if distributed.is_first():
            (_print_plan if dry_run else _print_result)(result)

    if dry_run:
        result = describe(job, card)
        return Result(result, show)
    run, stopped_by = run_job(job)
    result = run.summary()
    if stopped_by is not None:
        return Result(result, show, 128 + stopped_by)
    if all(member.status == "diverged" for member in run.members):
        return Result(result, show, 1, _DIVERGED)
    return Result(result, show)


def _print_plan(plan: dict[str, Any]) -> None:
    from jaxrl_suite.run.memory import Bytes

    def memory(of: dict[str, Any]) -> str:
        return str(Bytes(of["memory_bytes"], of["device_memory_bytes"]))

    for warning in plan["warnings"]:
        print(f"Warning: {warning}", file=sys.stderr)
    members, groups, parts = (
        counted(len(plan[f"{noun}s"]), noun) for noun in ("member", "group", "part")
    )
    devices = counted(plan["devices"], f"{plan['device_kind']} device")
    print(f"{members} in {groups} and {parts}, on {devices}\n")
    keys = list(plan["groups"][0]["swept"])
    counts = ("members", "parameter_count", "total_steps", "parts", "part_size")
    rows = [["group", *keys, "members", "parameters", plan["unit"], "parts", "at once", "memory"]]
    for number, group in enumerate(plan["groups"]):
        values = [str(group["swept"].get(key, "several")) for key in keys]
        rows.append([str(number), *values, *(f"{group[key]:,}" for key in counts), memory(group)])
    print_table(rows, left=1 + len(keys))
    print(f"\nExpected memory: {memory(plan)}")
    if "target" in plan:
        _print_target(plan["target"])
    print(f"It would go on with {plan['restores']}." if plan["restores"] else "No run was written.")


def _print_target(target: dict[str, Any]) -> None:
    from jaxrl_suite.run.memory import size_text as size

    counts = ("launches", "host_reads", "sorts", "start_launches")
    rows = [["group", "launches", "host reads", "sorts", "launches to start", "memory"]]
    for number, group in enumerate(target["groups"]):
        figures = [f"{group[key]:,}" for key in counts]
        rows.append([str(number), *figures, size(group["device_bytes"])])
    print("\nXLA's account of one iteration of a part. These are counts, not times:\n")
    print_table(rows, left=1)
    if more := target["periodic_launches"]:
        print(
            f"\nAfter some iterations, work such as evaluating makes up to {more:,} more launches."
        )
    if target["uses_host"]:
        print("\nThat leaves out playing in a simulator or an evaluator, which the host drives.")
    print(
        f"\nThe sweep compiles for an {target['card']}, "
        f"{'and fits' if target['fits'] else 'but DOES NOT FIT'}: it takes "
        f"{size(target['device_bytes'])}, and JAX may use {size(target['usable_bytes'])}."
    )
    if not target["fits"]:
        print("Use a smaller part_size or max_memory, or smaller networks or batches.")


def _print_result(result: dict[str, Any]) -> None:
    unit, statuses = result["unit"], {member["status"] for member in result["members"]}
    status = next(name for name in ("stopped", "finished", "diverged") if name in statuses)
    subject = f" on {result['subject']}" if result["subject"] else ""
    print(f"\n{result['score_name']}{subject} after {result['steps']:,} {unit} ({status}):\n")
    print_scores(result["members"], result["higher_is_better"])
    print_grids(result["members"])
    names = {name: None for member in result["members"] for name in member["results"]}
    names.pop(result["score_name"], None)
    listed = [*itertools.filterfalse(is_cell, names)]
    for name in listed[:_MOST_RESULTS]:
        values = [x for m in result["members"] if (x := m["results"].get(name)) is not None]
        if values:
            print(f"{name}: {statistics.median(values):.4g}{' (median)' * (len(values) > 1)}")
    if more := len(listed[_MOST_RESULTS:]):
        print(f"... and {more:,} more, in --json.")
    rate = result["steps_per_second"]
    speed = f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"
    print(
        f"Time: {result['train_seconds']:.1f} s training at {speed} "
        f"{unit}/s, {result['compile_seconds']:.1f} s compiling"
        + (f", {result['eval_seconds']:.1f} s evaluating" if result["eval_seconds"] else "")
    )
    shown = shown_path(result["run_dir"])
    print(f"Run:  {shown}")
    if result["dataset"]:
        print(f"Data: {shlex.quote(result['dataset'])}")
    if status != "diverged":
        trust = " --trust-code" if result["user_code"] else ""
        print(f"Next: jaxrl {'train' if status == 'stopped' else 'eval'} {shown}{trust}")
