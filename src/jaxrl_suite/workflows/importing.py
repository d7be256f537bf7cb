"""A run made of another program's weights."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxrl_suite import torch_io, trees
from jaxrl_suite.diagnostics.console import Console
from jaxrl_suite.ensemble import original
from jaxrl_suite.ensemble.network import Weights
from jaxrl_suite.envs.control import TASKS
from jaxrl_suite.errors import InputError
from jaxrl_suite.run import provenance
from jaxrl_suite.run.plan import Plan
from jaxrl_suite.run.request import Request
from jaxrl_suite.store.folder import RunFolder
from jaxrl_suite.workflows.runs import Run, load_run
from jaxrl_suite.workflows.trust import build_sweep

_AS_THE_ORIGINAL = {"trainer": "ensemble", "total_steps": 10_000, "substeps": False}
"""`total_steps` is for those who train on from the config. A file does not record its own."""


class Imported(NamedTuple):
    """A file's weights, a run of one member to hold them, and what to add to its description."""

    plan: Plan
    weights: Weights
    facts: dict[str, Any]


def read_original(file: Path, given: Request) -> Imported:
    """Read an ensemble of the Active Observing code. `given` overrides what its name says."""
    state = torch_io.load(file)
    noted, is_original = original.read_note(torch_io.load_note(file), str(file))
    named = original.config_of(file.name, state, str(file))
    request = Request.of(_AS_THE_ORIGINAL | named | noted).changed_by(given)
    if request.sweep or request.settings().seeds > 1 or "trainer" in given.values:
        raise InputError("A file holds one ensemble, so sweep, seeds and trainer cannot be set.")
    if request.values.get("env") not in list(TASKS):
        raise InputError(
            f"Neither the name nor the tensors of {file} show one of the original's tasks. Add "
            f"env=NAME: one of {', '.join(TASKS)}."
        )
    plan = Plan(build_sweep(request))
    weights = original.from_state_dict(state, plan.groups[0].traced.weights["last"], str(file))
    if "dt" not in request.values:
        config = plan.sweep.points[0].config.flat()
        Console().warn(
            f"{file.name} is not named as the original names its files. Its tensors show a "
            f"{config['model']} model of {config['env']}; dt and the noise are the defaults."
        )
    is_as_named = all(given.values.get(key, x) == x for key, x in named.items())
    name = original.name_in(file.name) if is_as_named else None
    return Imported(plan, weights, {"is_original": is_original, "original_name": name})


def import_run(file: str | os.PathLike[str], out: str | os.PathLike[str], **overrides: Any) -> Run:
    """Make a run of a `.pt` file from the Active Observing code. This needs no torch.

    The run can be evaluated, planned with, exported and started from, but not restored.

    Args:
        file: The file. Its name supplies its config.
        out: A new folder for the run.
        **overrides: Config values that the name lacks or has wrong, such as `activation="silu"`.
    """
    folder = RunFolder(Path(out))
    _check_free(folder)
    plan, weights, facts = read_original(Path(file).expanduser(), Request.of(overrides))
    record = plan.new_record(provenance.this_launch(jax.local_devices()[:1]))
    record.parts[0].description |= facts
    [member] = record.members
    member.seed, member.status = None, "imported"
    member.params_sha256 = trees.sha256(trees.to_arrays(weights))
    saved = {name: array[None] for name, array in trees.to_arrays({"last": weights}).items()}
    with folder.locked():
        _check_free(folder)
        folder.checkpoints(0).save(0, {"weights": saved}, keep=0)
        folder.write_config(record)
        Console(folder.log_file).record(f"Imported from {Path(file).absolute()}", "INFO")
        folder.write_record(record)
    return load_run(folder.path)


def _check_free(folder: RunFolder) -> None:
    if folder.holds_run():
        raise InputError(f"{folder.path} holds a run already. Give another --out.")
    folder.check_free()
