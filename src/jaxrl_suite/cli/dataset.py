"""`jaxrl dataset`, with its commands `inspect` and `curate`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from jaxrl_suite.cli import dataset_import
from jaxrl_suite.cli.common import Command, Json, Overwrite, Result, number_option
from jaxrl_suite.cli.tables import print_table

app = typer.Typer(
    help="Work with datasets of network checkpoints in G.pt's LMDB format.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Directory = Annotated[
    Path, typer.Argument(metavar="DIR", help="The dataset: a folder with a subfolder for each run.")
]
Task = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="cartpole, mnist or cifar10.  [default: recognised]"),
]
Shapes = Annotated[
    str | None,
    typer.Option(metavar="JSON", help='Another network, as a file or as {"fc.bias": [10], ...}.'),
]
_SHOWN = 20
"""How many runs a list for people names."""


@app.command("inspect", cls=Command)
def inspect(
    directory: Directory, task: Task = None, shapes: Shapes = None, as_json: Json = False
) -> Result:
    """Summarise a dataset's runs, network and metrics, without scanning its weights."""
    from jaxrl_suite.datasets.summary import summarise

    result = summarise(directory, task=task, shapes=shapes)
    return Result(result, lambda: _print_summary(result))


@app.command("curate", cls=Command)
def curate(
    context: typer.Context,
    directory: Directory,
    test_runs: Annotated[
        int | None,
        number_option("Hold out the last N good runs.  [default: as published, or 4%]"),
    ] = None,
    drop_unfinished: Annotated[
        bool, typer.Option("--drop-unfinished", help="Leave out runs without DONE.txt.")
    ] = False,
    max_train_runs: Annotated[
        int | None, number_option("Keep only the first N train runs.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="MANIFEST.json", help="[default: ./<dataset's name>.manifest.json]"),
    ] = None,
    task: Task = None,
    shapes: Shapes = None,
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="The pairs' metric.  [default: the task's]")
    ] = None,
    higher_is_better: Annotated[
        bool | None,
        typer.Option(
            "--higher-is-better/--lower-is-better",
            help="The metric's direction.  [default: by its name]",
            show_default=False,
        ),
    ] = None,
    max_abs: Annotated[
        float, typer.Option(metavar="X", help="A run is bad if a weight's magnitude is above X.")
    ] = 10.0,
    samples: Annotated[int, number_option("Checkpoints to draw for the statistics.")] = 25000,
    seed: Annotated[int, number_option("The seed for drawing those checkpoints.")] = 10,
    stage: Annotated[
        Literal["scan", "statistics", "prior-kl"],
        typer.Option(help="The last stage to run. scan alone writes no manifest."),
    ] = "prior-kl",
    workers: Annotated[
        int | None, number_option("Processes that scan.  [default: one for each core]")
    ] = None,
    rescan: Annotated[
        bool, typer.Option("--rescan", help="Read every folder again, even if it is unchanged.")
    ] = False,
    quarantine: Annotated[
        bool, typer.Option("--quarantine", help="Move the bad runs to DIR/.quarantine.")
    ] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> Result:
    """Find a dataset's bad runs, split the others, measure their scale and write a manifest.

    The dataset is only read, unless you give --quarantine. The scan is saved as it goes, so an
    interrupted scan resumes, and changing an option needs no new scan.

    \b
    Examples:
      jaxrl dataset curate data/cartpole
      jaxrl dataset curate data/mnist --metric avg_test_err --test-runs 500 --out mnist-err.json
      jaxrl dataset curate data/cifar10 --stage scan --quarantine
    """
    from jaxrl_suite.datasets import curation

    result = curation.curate(**context.params)
    return Result(result, lambda: _print_curation(result))


app.command("import", cls=Command)(dataset_import.import_)


def _ids(runs: list[str]) -> str:
    listed = ", ".join(runs[:5]) + (", ..." if len(runs) > 5 else "")
    return f"{len(runs):,} ({listed})" if runs else "0"


def _print_summary(result: dict[str, Any]) -> None:
    from rich.filesize import decimal

    least, most = result["checkpoints_per_run"]
    each = f"{least:,}" if least == most else f"{least:,} to {most:,}"
    folders = f"{result['folders']:,} folders ({result['fused_folders']:,} fused)"
    rows = [
        ["dataset", f"{result['dataset']} ({decimal(result['bytes'])})"],
        ["runs", f"{result['runs']:,} in {folders}"],
        ["unfinished", _ids(result["unfinished_runs"])],
        ["bad runs.json", _ids(list(result["unreadable_records"]))],
        ["checkpoints", f"{result['checkpoints']:,} ({each} a run)"],
        *([name, f"{v['min']:.6g} to {v['max']:.6g}"] for name, v in result["metrics"].items()),
    ]
    if result["task"] is None:
        rows.append(["network", "unknown: no _arch entry could be read"])
    else:
        rows.append(["network", f"{result['task']}, {result['parameters']:,} parameters"])
        rows += [[f"  {name}", str(shape)] for name, shape in result["shapes"].items()]
    print_table(rows, left=2)


def _print_curation(result: dict[str, Any]) -> None:
    bad = result["bad_runs"]
    if bad:
        rows = [["bad run", "reason", "where"]]
        for run, (first, *others) in list(bad.items())[:_SHOWN]:
            more = f" and {len(others):,} more" if others else ""
            rows.append([run, first["reason"], first.get("detail") or first["key"] + more])
        print_table(rows, left=3)
        if len(bad) > _SHOWN:
            print(f"... and {len(bad) - _SHOWN:,} more, which --json lists.")
        print()

    unfinished = result["unfinished_runs"]
    policy = "left out" if result["settings"]["drop_unfinished"] else "kept, if good"
    rows = [
        ["task", result["task"] or "unknown"],
        ["runs", f"{result['runs']:,}, of which {len(bad):,} bad"],
        ["unfinished", f"{_ids(unfinished)}: {policy}" if unfinished else "0"],
    ]
    if result["copied_runs"]:
        rows.append(["copies", f"{_ids(list(result['copied_runs']))}: left out"])
    if result["quarantined"]:
        rows.append(["quarantined", _ids(result["quarantined"])])
    if result["manifest"]:
        low, high = result["min_parameter_val"], result["max_parameter_val"]
        rows += [
            ["split", f"{len(result['train_runs']):,} train, {len(result['test_runs']):,} test"],
            ["parameters", f"{low:.6g} to {high:.6g}"],
            ["std", f"{result['std']:.9g}"],
            ["coefficient", f"{result['coefficient']:.9g}"],
        ]
        if result["prior_kl_bpd"] is not None:
            rows.append(["prior KL", f"{result['prior_kl_bpd']:.6g} bits a dimension"])
        if result["optimal_metric"] is not None:
            rows.append([f"best {result['metric']}", f"{result['optimal_metric']:.6g}"])
        rows.append(["manifest", result["manifest"]])
    print_table(rows, left=2)
