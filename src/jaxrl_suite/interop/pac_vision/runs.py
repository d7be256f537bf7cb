"""A distribution of the PAC-Vision-Planning code as a run, and back."""

from pathlib import Path
from typing import Any

from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.envs.robots import ROBOTS
from jaxrl_suite.errors import InputError
from jaxrl_suite.evolution.trainer import Weights, seed_range
from jaxrl_suite.interop.format import Imported, Out
from jaxrl_suite.interop.pac_vision import weights as vectors
from jaxrl_suite.io.files import expanded
from jaxrl_suite.io.outputs import is_folder, write_outputs
from jaxrl_suite.io.redaction import redacted
from jaxrl_suite.run.plan import Plan
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.trust import build_sweep
from jaxrl_suite.saved.opened import OpenedRun


def read_distribution(file: Path, changes: Request, state: Any) -> Imported:
    """Read μ and the log variance of the PAC-Vision-Planning code, given either file."""
    mu, logvar = vectors.read_pair(file, state)
    noted, trained_on = vectors.read_note(file)
    by_length = next((task for task, size in vectors.SIZES.items() if size == len(mu)), None)
    task = changes.values.get("task", noted.get("task", by_length))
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
        build_sweep(Request.of(known | vectors.PUBLISHED.get(task, {}) | noted).changed_by(changes))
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
    if not {"start_seed", "num_trials"} <= {*noted, *changes.values}:
        warn(
            f"The files do not record their training seeds. Taking {first} to {last}, which "
            "`jaxrl certify` will avoid. If they were others, import with start_seed= and "
            "num_trials=."
        )
    weights = Weights(mu, logvar, seeds)  # type: ignore[arg-type]
    return Imported(plan, weights, {"original_name": vectors.pair_of(file).mu.name}, file)


def export_distribution(
    opened: OpenedRun, index: int, which: str, out: Out, overwrite: bool
) -> list[Path]:
    """Write μ and the log variance for the PAC-Vision-Planning code.

    In a folder they get the name that they were imported under, or else one made of the run's
    name or the task's.
    """
    values, weights = opened.weights.values_of(index), opened.weights.of(index, which)
    name = opened.weights.description_of(index).get("original_name")
    if values["task"] is None or values["network"] is not None:
        raise InputError(
            "The original loads only its three robots' own policies. Take these weights from "
            "Python, with run.weights(member)."
        )
    path = expanded(out)
    if is_folder(out) or not path.suffix:
        path /= name or vectors.name_of(Path(values["name"] or values["task"]).name, which)
    pair = vectors.pair_of(path)
    note = vectors.Note(redacted(values), weights["trained_on"].tolist())
    halves = {file: vectors.dumps(weights[half], note) for half, file in pair._asdict().items()}
    write_outputs(halves, overwrite)
    if ROBOTS[values["task"]].is_stand_in:
        warn(
            f"The {values['task']} has stand-in dynamics here. Weights trained on them may do "
            "badly in the original's simulator."
        )
    return list(pair)
