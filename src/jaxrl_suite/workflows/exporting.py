"""Writing a member's weights as another program's file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_suite import torch_io
from jaxrl_suite.diagnostics.console import Console
from jaxrl_suite.ensemble import original
from jaxrl_suite.ensemble.model import Model
from jaxrl_suite.envs.control import TASKS
from jaxrl_suite.envs.robots import ROBOTS
from jaxrl_suite.errors import InputError
from jaxrl_suite.evolution import original as vectors
from jaxrl_suite.files import check_writable, write_output

_NOT_IN_THE_FILE = {
    "activation": ("model_pe_activation", "tanh"),
    "normalize": ("normalize", True),
    "normalize_time": ("normalize_time", True),
}
"""Our keys that the original must be told: its name for each, and its default."""


def export_ensemble(
    model: Model,
    values: Mapping[str, Any],
    name: str | None,
    out: str | os.PathLike[str],
    overwrite: bool,
) -> Path:
    """Write an ensemble for the Active Observing code.

    In a folder it gets the `name` that it was imported under, or else the one for its config.
    """
    widths = values["widths"]
    if len(widths) != 3 or len(set(widths)) > 1 or values["activation"] not in ("tanh", "silu"):
        raise InputError(
            "The original loads only three hidden layers of one width, with tanh or silu. This "
            f"run has widths={widths} and activation={values['activation']}."
        )
    path = Path(out).expanduser()
    if is_folder(out):
        if values["env"] not in list(TASKS):
            raise InputError("The original has names only for its own tasks. Give --out FILE.pt.")
        path /= name or original.name_of(values, model.dt)
    note = original.note_of({**values, "dt": model.dt}, model.is_original)
    state = original.to_state_dict(model.weights, model.network)
    write_output(path, torch_io.dumps(state, note), overwrite)
    for key, (theirs, default) in _NOT_IN_THE_FILE.items():
        if values[key] != default:
            Console().warn(
                f"Run the original with {theirs}={values[key]}: it cannot tell from the file."
            )
    return path


def export_distribution(
    weights: Mapping[str, np.ndarray],
    values: Mapping[str, Any],
    name: str | None,
    which: str,
    out: str | os.PathLike[str],
    overwrite: bool,
) -> Path:
    """Write μ and the log variance for the PAC-Vision-Planning code, and return μ's file.

    In a folder they get the `name` that they were imported under, or else one made of the run's
    name or the task's.
    """
    if values["task"] is None or values["network"] is not None:
        raise InputError(
            "The original loads only its three robots' own policies. Take these weights from "
            "Python, with run.weights(member)."
        )
    path = Path(out).expanduser()
    if is_folder(out) or not path.suffix:
        path /= name or vectors.name_of(Path(values["name"] or values["task"]).name, which)
    pair = vectors.pair_of(path)
    for file in pair:  # Before either is written: half of a new pair would pass for a whole one.
        check_writable(file)
        if file.exists() and not overwrite:
            raise InputError(f"{file} exists. Give another path, or --overwrite.")
    note = vectors.Note(dict(values), weights["trained_on"].tolist())
    for half, file in pair._asdict().items():
        write_output(file, vectors.dumps(weights[half], note), overwrite)
    if ROBOTS[values["task"]].is_stand_in:
        Console().warn(
            f"The {values['task']} has stand-in dynamics here. Weights trained on them may do "
            "badly in the original's simulator."
        )
    return pair.mu


def is_folder(out: str | os.PathLike[str]) -> bool:
    """Whether `out` is a folder, or is written as one."""
    return Path(out).expanduser().is_dir() or os.fspath(out).endswith(("/", os.sep))
