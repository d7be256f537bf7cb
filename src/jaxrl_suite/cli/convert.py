"""`jaxrl import` and `jaxrl export`."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from jaxrl_suite.cli.common import (
    Json,
    Overrides,
    Overwrite,
    Result,
    RunPath,
    Step,
    TrustCode,
    Weights,
    member_option,
    start_jax,
)
from jaxrl_suite.run.values import parse_assignments


def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A torch file, or a model's zip.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="A new folder for the run.")],
    overrides: Overrides = None,
    vec_normalize: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.pkl", help="A model's VecNormalize file, if it is not beside it."
        ),
    ] = None,
    as_json: Json = False,
) -> Result:
    """Import another program's weights as a run.

    FILE is the zip of a Stable-Baselines3 PPO model, or its folder in the zoo; an ensemble of the
    Active Observing code; mu_X.pt of the PAC-Vision-Planning code, with logvar_X.pt beside it; or
    checkpoint-*.pt.gz of the DNA code, with params.txt beside it. This needs no torch, and runs no
    code from the file.

    A zip does not name its environment: give env=NAME to evaluate it or to train on from it.

    \b
    Examples:
      jaxrl import model.zip env=gymnasium:CartPole-v1 --out runs/theirs
      jaxrl import mu_quadrotor_best.pt task=quadrotor --out runs/published
    """
    values = parse_assignments(overrides or [])
    normalizer = values.pop("vec_normalize", vec_normalize)
    given = start_jax(values)

    from jaxrl_suite.api.importing import import_file

    run, reader = import_file(file, out, normalizer, given)

    def show() -> None:
        facts = {"count": run.members[0].parameter_count, "subject": run.summary()["subject"]}
        print(f"Imported {reader.summary.format_map(run.config | facts)}.")
        if run.config["env"] == "spaces":
            print(
                f"Without env=NAME it cannot be played. Next: load_run({str(out)!r}).policy()(obs)"
            )
        else:
            print(f"Next: jaxrl eval {shlex.quote(str(out))}")

    return Result(run.summary(), show)


def export(
    context: typer.Context,
    path: RunPath,
    to: Annotated[
        Literal["torch", "safetensors", "onnx", "original", "viskit"],
        typer.Option(help="The format."),
    ],
    out: Annotated[
        str, typer.Option(metavar="PATH", help="A file; or a folder, to get the usual name.")
    ],
    overrides: Overrides = None,
    member: Annotated[
        Any, member_option("The member to export.  [default: 0; for viskit, all]")
    ] = None,
    step: Step = None,
    weights: Weights = "best",
    overwrite: Overwrite = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> Result:
    """Export a member's policy, weights or log for another program.

    torch, safetensors and onnx give a policy that needs no JAX, with its normaliser inside. It maps
    a batch of observations to the likeliest actions and their distribution. torch writes the
    weights, and beside them the source of an nn.Module that loads them. task=NAME chooses the head
    of a policy that was cloned for several tasks.

    original writes the original program's files. An ensemble becomes a file for Active Observing's
    code. An evolved robot becomes mu_X.pt and logvar_X.pt for the PAC-Vision-Planning code. A PPO
    agent becomes a checkpoint and params.txt for the DNA code.

    viskit gives the log of any trainer as rlpyt's folders, one for each member.

    \b
    Examples:
      jaxrl export runs/cartpole --to onnx --out policy.onnx
      jaxrl export runs/cartpole --to viskit --out logs/cartpole
    """
    # An accelerator may be busy, and would not help.
    given = start_jax({"device": "cpu"} | parse_assignments(overrides or []))

    from jaxrl_suite.api.exporting import export_member
    from jaxrl_suite.saved.opened import OpenedRun
    from jaxrl_suite.saved.weights import DEFAULT_WEIGHTS

    opened = OpenedRun(path, given, trust_code, step)
    member = None if member is None else opened.index(member)
    which = opened.weights.which(context.params.get("weights", DEFAULT_WEIGHTS))
    files = export_member(opened, to, member, which, out, overwrite)
    is_default = member is None and to != "viskit"

    def show() -> None:
        print(f"Wrote {' and '.join(map(str, files))}")
        if is_default and (count := len(opened.record.members)) > 1:
            print(f"That is member 0 of {count:,}. --member chooses another, or the best.")

    paths = [str(each.absolute()) for each in files]
    about = {"run_dir": str(opened.folder.path), "member": 0 if is_default else member}
    return Result(about | {"step": step, "file": paths[0], "files": paths}, show)
