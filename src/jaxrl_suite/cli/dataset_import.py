"""`jaxrl dataset import`."""

import re
import shlex
import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from jaxrl_suite.cli.common import Json, Overrides, Overwrite, Result, TrustCode, start_jax
from jaxrl_suite.diagnostics.messages import Messages, warn
from jaxrl_suite.errors import InputError
from jaxrl_suite.run.values import parse_assignments


def import_(
    source: Annotated[
        Path, typer.Argument(metavar="DIR", help="A dataset; for an array, also its manifest.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="RUN|FILE.npy", help="A new folder for a run, or an array.")
    ],
    overrides: Overrides = None,
    run: Annotated[
        str | None,
        typer.Option(
            metavar="ID[,ID...]",
            help="The dataset's runs to take.  [default: the first; for an array, all]",
        ),
    ] = None,
    checkpoint: Annotated[
        str | None,
        typer.Option(
            metavar="I",
            help="An index or a key; for an array, indices or START:STOP:STEP.  "
            "[default: the last; for an array, all]",
        ),
    ] = None,
    split: Annotated[
        Literal["train", "test", "all"], typer.Option(help="With a manifest, the runs to take.")
    ] = "all",
    trust_code: TrustCode = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> Result:
    """Import one checkpoint as a run, or many as a memory-mapped array.

    The run works with eval and init_from. The array has a row for each checkpoint of a good run.

    \b
    Examples:
      jaxrl dataset import data/cartpole --run 000042 --checkpoint 100 --out runs/imported
      jaxrl dataset import cartpole.manifest.json --split train --checkpoint -1 --out final.npy
    """
    is_array = out.suffix == ".npy"
    values = parse_assignments(overrides or [])
    if split != "all" and not source.is_file():
        raise InputError("--split needs the manifest of `jaxrl dataset curate` in place of DIR.")

    from jaxrl_suite.datasets.reader import check_outside

    check_outside(out, source)
    if out.suffix in (".npz", ".pt", ".json"):
        raise InputError(f"--out takes a folder for a run, or FILE.npy, not a {out.suffix} file.")
    if overwrite and not is_array:
        raise InputError("--overwrite is for FILE.npy. A run is never replaced: drop it.")
    if not is_array:
        return _import_run(source, out, run, checkpoint or "-1", values, trust_code)
    if values:
        raise InputError(f"{next(iter(values))}= is for a run, and an array has no config.")
    return _import_array(source, out, run, checkpoint, split, overwrite)


def _import_run(
    source: Path, out: Path, run: str | None, chosen: str, values: dict[str, Any], trust_code: bool
) -> Result:
    if source.is_file() or set(",:") & set(f"{run}{chosen}"):
        raise InputError(
            "A run is made of one checkpoint from a dataset's folder. For several, or with a "
            "manifest, give --out FILE.npy."
        )

    from jaxrl_suite.api.importing import free_folder, save_imported
    from jaxrl_suite.interop.gpt.importing import read_checkpoint

    given = start_jax(values)
    index_or_key = int(chosen) if re.fullmatch(r"-?\d+", chosen) else chosen
    folder = free_folder(out)
    imported, checkpoint = read_checkpoint(source, run, index_or_key, given, trust_code)
    result = save_imported(folder, imported).summary()
    metrics = "".join(f", {k} {x:.6g}" for k, x in checkpoint.metrics.items() if type(x) is float)
    subject = f" for {result['subject']}" if result["subject"] else ""
    trust = " --trust-code" if result["user_code"] else ""

    def show() -> None:
        print(f"Imported {checkpoint.key}{subject}{metrics}.")
        print(f"Next: jaxrl eval {shlex.quote(str(out))}{trust}")

    return Result(result | {"checkpoint": checkpoint.key, "metrics": checkpoint.metrics}, show)


def _import_array(
    source: Path, out: Path, runs: str | None, chosen: str | None, split: str, overwrite: bool
) -> Result:
    from jaxrl_suite.datasets import arrays
    from jaxrl_suite.datasets.manifest import Manifest

    indices = _indices(":" if chosen is None else chosen)
    ids = None if runs is None else [run.strip() for run in runs.split(",")]
    with tempfile.TemporaryDirectory() as scratch:
        manifest = source if source.is_file() else _curated(source, Path(scratch, "manifest.json"))
        result = arrays.write_array(
            Manifest.load(manifest),
            out,
            split=split,
            runs=ids,
            checkpoints=indices,
            announce=Messages().info,
            overwrite=overwrite,
        )
    line = f"Wrote {result['out']}, and each row's run, index and metric in {result['rows_file']}"
    return Result(result, lambda: print(line))


def _curated(directory: Path, manifest: Path) -> Path:
    from jaxrl_suite.datasets import curation, reader

    reader.list_runs(directory)  # Curating by hand would not mend what this refuses.
    try:
        bad = curation.curate(directory, out=manifest, test_runs=0)["bad_runs"]
    except InputError as error:
        raise InputError(
            f"Run `jaxrl dataset curate {directory}` first, and import its manifest. With its "
            f"defaults it says: {error}"
        ) from error
    if bad:
        warn(f"Leaving out {len(bad):,} bad runs, which `jaxrl dataset curate` lists.")
    return manifest


def _indices(text: str) -> slice | list[int]:
    try:
        if ":" in text:
            return slice(*(int(end) if end.strip() else None for end in text.split(":")))
        return [int(index) for index in text.split(",")]
    except (ValueError, TypeError):
        raise InputError(
            f"Cannot read --checkpoint {text}. Write indices as 0,-1, or a range as 0:200:10."
        ) from None
