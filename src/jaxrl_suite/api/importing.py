"""A run made of another program's weights."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxrl_suite import torch_io, trees
from jaxrl_suite.api.runs import Run, load_run
from jaxrl_suite.diagnostics.messages import Messages, warn
from jaxrl_suite.envs.control import TASKS
from jaxrl_suite.errors import InputError
from jaxrl_suite.evolution.trainer import Weights, seed_range
from jaxrl_suite.interop import active_observing
from jaxrl_suite.interop.dna import checkpoints
from jaxrl_suite.interop.dna.importing import read_agent
from jaxrl_suite.interop.pac_vision import weights as vectors
from jaxrl_suite.interop.sb3 import archive as sb3
from jaxrl_suite.interop.sb3.importing import read_sb3
from jaxrl_suite.interop.sb3.zoo import model_in
from jaxrl_suite.io.files import expanded
from jaxrl_suite.run import provenance
from jaxrl_suite.run.plan import Plan
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.trust import build_sweep
from jaxrl_suite.store.folder import RunFolder

_AS_THE_ORIGINAL = {"trainer": "ensemble", "total_steps": 10_000, "substeps": False}
"""`total_steps` is for those who train on from the config. A file does not record its own."""


class Imported(NamedTuple):
    """A file's weights, a run of one member to hold them, and what to add to its description."""

    plan: Plan
    weights: Any
    facts: dict[str, Any]


def read_ensemble(file: Path, given: Request, state: Any = None) -> Imported:
    """Read an ensemble of the Active Observing code. `given` overrides what its name says."""
    state = torch_io.load(file) if state is None else state
    noted, is_original = active_observing.read_note(torch_io.load_note(file), str(file))
    named = active_observing.config_of(file.name, state, str(file))
    request = Request.of(_AS_THE_ORIGINAL | named | noted).changed_by(given)
    check_single(given, "ensemble")  # `jaxrl plan FILE` comes here too.
    if request.values.get("env") not in list(TASKS):
        raise InputError(
            f"Neither the name nor the tensors of {file} show one of the original's tasks. Add "
            f"env=NAME: one of {', '.join(TASKS)}."
        )
    plan = Plan(build_sweep(request))
    weights = active_observing.from_state_dict(
        state, plan.groups[0].traced.weights["last"], str(file)
    )
    if "dt" not in request.values:
        config = plan.sweep.points[0].config.flat()
        if config["model"] == "pe-discrete":
            raise InputError(
                f"{file.name} predicts steps of one length, which only the original's name for it "
                "records. Give it that name again, or add dt=SECONDS."
            )
        warn(
            f"{file.name} is not named as the original names its files. Its tensors show a "
            f"{config['model']} model of {config['env']}; dt and the noise are the defaults."
        )
    is_as_named = all(given.values.get(key, x) == x for key, x in named.items())
    name = active_observing.name_in(file.name) if is_as_named else None
    return Imported(plan, weights, {"is_original": is_original, "original_name": name})


def read_distribution(file: Path, given: Request, state: Any) -> Imported:
    """Read μ and the log variance of the PAC-Vision-Planning code, given either file."""
    mu, logvar = vectors.read_pair(file, state)
    noted, trained_on = vectors.read_note(file)
    by_length = next((task for task, size in vectors.SIZES.items() if size == len(mu)), None)
    task = given.values.get("task", noted.get("task", by_length))
    if not isinstance(task, str):
        sizes = ", ".join(f"{size:,} for the {task}" for task, size in vectors.SIZES.items())
        raise InputError(
            f"{file} holds a vector of length {len(mu):,}, and the published policies have "
            f"{sizes}. If yours had other settings, add task=NAME and its env_params."
        )
    if noted.get("task") != task:
        noted = {key: value for key, value in noted.items() if key in ("start_seed", "num_trials")}
    known = {"trainer": "evolution", "task": task, "total_steps": 5000}
    plan = Plan(
        build_sweep(Request.of(known | vectors.PUBLISHED.get(task, {}) | noted).changed_by(given))
    )
    if (size := plan.groups[0].traced.parameter_count) != len(mu):
        raise InputError(
            f"{file} holds a vector of length {len(mu):,}, but the policy of task={task} has "
            f"{size:,} weights."
            + (f" It fits task={by_length}." if by_length not in (None, task) else "")
            + " Check the file, the task and its env_params."
        )
    config: Any = plan.sweep.points[0].config
    seeds = first, last = seed_range(config, *trained_on)
    if not {"start_seed", "num_trials"} <= {*noted, *given.values}:
        warn(
            f"The files do not record their training seeds. Taking {first} to {last}, which "
            "`jaxrl certify` will avoid. If they were others, import with start_seed= and "
            "num_trials=."
        )
    weights = Weights(mu, logvar, seeds)  # type: ignore[arg-type]
    return Imported(plan, weights, {"original_name": vectors.pair_of(file).mu.name})


_READERS: dict[str, Callable[[Path, Request, Any], tuple[Plan, Any, dict[str, Any]]]] = {
    "model": read_sb3,
    "agent": read_agent,
    "distribution": read_distribution,
    "ensemble": read_ensemble,
}
"""What reads each kind of file, given what `_recognise` has found in it."""


def _recognise(path: Path, given: Request) -> tuple[str, Any]:
    if sb3.is_model(path):
        return "model", sb3.Archive(path)
    loaded = torch_io.load(path, stand_ins=True)
    if checkpoints.is_checkpoint(loaded):
        return "agent", loaded
    if not (isinstance(loaded, dict) and all(hasattr(x, "shape") for x in loaded.values())):
        torch_io.load(path)  # The other files hold only tensors. This names any other class.
    is_vector = "task" in given.values or vectors.holds_vector(loaded)
    return "distribution" if is_vector else "ensemble", loaded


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
    """
    folder, path, given = free_folder(out), expanded(file), Request.of(overrides)
    path = model_in(path) if path.is_dir() else path
    kind, found = _recognise(path, given)
    check_single(given, kind)
    read = _READERS[kind]
    if vec_normalize is not None:
        if read is not read_sb3:
            raise InputError(f"{path} is not a Stable-Baselines3 model. Drop --vec-normalize.")
        read = functools.partial(read_sb3, statistics=expanded(vec_normalize))
    return save_imported(folder, Imported(*read(path, given, found)), path)


def save_imported(folder: RunFolder, imported: Imported, source: Path) -> Run:
    """Write a run of one member that has weights and nothing else."""
    plan, weights, facts = imported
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


def check_single(given: Request, what: str) -> None:
    """Refuse overrides that would make more than the one member."""
    if given.sweep or given.settings().seeds > 1 or "trainer" in given.values:
        raise InputError(f"A file holds one {what}, so sweep, seeds and trainer cannot be set.")


def free_folder(out: str | os.PathLike[str]) -> RunFolder:
    """Return the folder for a new run, unless something is there."""
    folder = RunFolder(Path(out))
    if folder.holds_run():
        raise InputError(f"{folder.path} holds a run already. Give another --out.")
    folder.check_free()
    return folder
