"""A run made of another program's weights."""

import os
from pathlib import Path
from typing import Any

import jax

from jaxrl_suite import trees
from jaxrl_suite.api.runs import Run, load_run
from jaxrl_suite.diagnostics.messages import Messages
from jaxrl_suite.errors import InputError
from jaxrl_suite.interop import FORMATS
from jaxrl_suite.interop.format import ForeignFile, Format, Imported, Out, check_single
from jaxrl_suite.io.files import expanded
from jaxrl_suite.run import provenance
from jaxrl_suite.run.request import Request
from jaxrl_suite.store.folder import RunFolder


def import_run(
    file: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    vec_normalize: str | os.PathLike[str] | None = None,
    **overrides: Any,
) -> Run:
    """Make a run of another program's file. This needs no torch, and runs no code from the file.

    The run can be used as any other, but it has no optimiser to restore.

    Args:
        file: The .zip of a Stable-Baselines3 PPO model, or its folder in the zoo; an ensemble of
            the Active Observing code, whose name supplies its config; mu_X.pt of the
            PAC-Vision-Planning code, with logvar_X.pt beside it; or checkpoint-*.pt.gz of the DNA
            code, with params.txt beside it.
        out: A new folder for the run.
        vec_normalize: For a Stable-Baselines3 model, the file of its `VecNormalize`, unless that
            lies beside it.
        **overrides: Config values that the file lacks, such as `task="quadrotor"`.

    Returns:
        A run of one member, whose status is `imported`.

    Examples:
        >>> import pathlib, numpy as np, jaxrl_suite
        >>> from jaxrl_suite import torch_io
        >>> vector = torch_io.dumps({"0": np.zeros(1239, np.float32)})  # A biped's weights.
        >>> for name in ("mu_biped.pt", "logvar_biped.pt"):
        ...     _ = pathlib.Path(name).write_bytes(vector)
        >>> run = jaxrl_suite.import_run("mu_biped.pt", "runs/biped", start_seed=0, num_trials=2)
        >>> run.members[0].status
        'imported'
    """
    return import_file(file, out, vec_normalize, Request.of(overrides))[0]


def import_file(
    path: Out, out: Out, vec_normalize: Out | None, changes: Request
) -> tuple[Run, Format]:
    """Do what `import_run` describes, and also return the file's format."""
    folder = free_folder(out)
    file = ForeignFile(expanded(path), None if vec_normalize is None else expanded(vec_normalize))
    reader = next(each for each in FORMATS if each.recognises(file, changes))
    check_single(changes, reader.holds)
    if file.vec_normalize and not reader.takes_normalizer:
        raise InputError(f"{file.path} is not a Stable-Baselines3 model. Drop --vec-normalize.")
    return save_imported(folder, reader.read(file, changes)), reader


def save_imported(folder: RunFolder, imported: Imported) -> Run:
    """Write a run of one member that has weights and nothing else."""
    plan, weights, facts, source = imported
    record = plan.new_record(provenance.this_launch(jax.local_devices()[:1]))
    record.parts[0].description |= facts
    [member] = record.members
    member.seed, member.status = None, "imported"
    member.params_sha256 = trees.sha256(trees.to_arrays(weights))
    saved = {name: array[None] for name, array in trees.to_arrays({"last": weights}).items()}
    with folder.locked():
        free_folder(folder.path)
        folder.checkpoints(0).save(0, {"weights": saved}, keep=0)
        folder.write_config(record)
        Messages(folder.log_file).record(f"Imported from {source.absolute()}", "INFO")
        folder.write_record(record)
    return load_run(folder.path)


def free_folder(out: str | os.PathLike[str]) -> RunFolder:
    """Return the folder for a new run, unless something is there."""
    folder = RunFolder(Path(out))
    if folder.holds_run():
        raise InputError(f"{folder.path} holds a run already. Give another --out.")
    folder.check_free()
    return folder
