"""Writing a member's weights, or a run's log, as another program's files."""

import dataclasses
import functools
import os
from pathlib import Path

import numpy as np

from jaxrl_suite import torch_io
from jaxrl_suite.api.configs import member_values
from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.ensemble import KIND as ENSEMBLE
from jaxrl_suite.ensemble.model import Model
from jaxrl_suite.ensemble.network import Network, Weights
from jaxrl_suite.envs.control import TASKS
from jaxrl_suite.envs.robots import ROBOTS
from jaxrl_suite.errors import InputError
from jaxrl_suite.evolution import KIND as EVOLUTION
from jaxrl_suite.export.policy_files import FORMATS, export_policy
from jaxrl_suite.fields import nest
from jaxrl_suite.interop import active_observing
from jaxrl_suite.interop.dna.exporting import export_agent
from jaxrl_suite.interop.pac_vision import weights as vectors
from jaxrl_suite.interop.viskit import export_viskit
from jaxrl_suite.io.files import expanded
from jaxrl_suite.io.outputs import check_outside_runs, is_folder, write_output, write_outputs
from jaxrl_suite.io.redaction import redacted
from jaxrl_suite.saved.opened import OpenedRun


def _export_ensemble(
    opened: OpenedRun, index: int, which: str, out: str | os.PathLike[str], overwrite: bool
) -> list[Path]:
    """Write an ensemble for the Active Observing code.

    In a folder it gets the name that it was imported under, or else the one for its config.
    """
    values, facts = member_values(opened.record, index), opened.weights.description_of(index)
    if (seed := opened.record.members[index].seed) is not None:
        values["seed"] = seed
    model, widths = Model.of(nest(opened.weights.of(index, which), "/"), facts), values["widths"]
    if len(widths) != 3 or len(set(widths)) > 1 or values["activation"] not in ("tanh", "silu"):
        raise InputError(
            "The original loads only three hidden layers of one width, with tanh or silu. This "
            f"run has widths={widths} and activation={values['activation']}."
        )
    path = expanded(out)
    if is_folder(out):
        if values["env"] not in list(TASKS):
            raise InputError("The original has names only for its own tasks. Give --out FILE.pt.")
        path /= facts.get("original_name") or active_observing.name_of(values, model.dt)
    changed = {"dt": model.dt, "normalize": True, "normalize_time": True}
    note = active_observing.note_of({**values, **changed}, model.is_original)
    network = dataclasses.replace(model.network, normalize=True, normalize_time=True)
    state = active_observing.to_state_dict(
        _for_standardised_inputs(model.weights, model.network), network
    )
    write_output(path, torch_io.dumps(state, note), overwrite)
    if values["activation"] != "tanh":
        warn("Run the original with model_pe_activation=silu: it cannot tell from the file.")
    return [path]


def _for_standardised_inputs(weights: Weights, network: Network) -> Weights:
    """Make a first layer undo the standardising that the original does by default."""
    scales, layer = weights.scales, weights.params["layer0"]
    if network.normalize:
        shift = np.zeros(len(scales.obs_mean) + len(scales.action_mean))
        gain = shift + 1
    else:
        shift = np.concatenate([scales.obs_mean, scales.action_mean / 3])
        gain = np.concatenate([scales.obs_std, scales.action_std / 3])
    if network.timed:
        is_scaled = network.normalize and network.normalize_time
        shift, gain = np.append(shift, 0), np.append(gain, 1 if is_scaled else scales.time)
    kernel = np.asarray(layer["kernel"])
    first = {"kernel": kernel * gain[:, None], "bias": layer["bias"] + shift @ kernel}
    return weights._replace(params={**weights.params, "layer0": first})


def _export_distribution(
    opened: OpenedRun, index: int, which: str, out: str | os.PathLike[str], overwrite: bool
) -> list[Path]:
    """Write μ and the log variance for the PAC-Vision-Planning code.

    In a folder they get the name that they were imported under, or else one made of the run's
    name or the task's.
    """
    values, weights = member_values(opened.record, index), opened.weights.of(index, which)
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


_ORIGINALS = {"ppo": export_agent, ENSEMBLE: _export_ensemble, EVOLUTION: _export_distribution}
"""What writes the source system's files, for each kind of weights."""


def export_member(
    opened: OpenedRun,
    to: str,
    index: int | None,
    which: str,
    out: str | os.PathLike[str],
    overwrite: bool,
) -> list[Path]:
    """Write a member in the format `to`, and return the files, the main one first.

    Without an `index`, `viskit` takes every member's log, and the others member 0.
    """
    if to == "viskit":
        return [export_viskit(opened, index, out, overwrite)]
    if to not in (*FORMATS, "original"):
        raise InputError(f"to should be {', '.join(FORMATS)}, original or viskit, not {to!r}.")
    check_outside_runs(expanded(out))
    _check_suffix(to, out)
    index = opened.weights.check(0 if index is None else index)
    trainer = member_values(opened.record, index)["trainer"]
    kind = trainer if trainer == "ppo" else opened.kind(index)
    if to == "original" and kind not in _ORIGINALS:
        raise InputError(
            f"--to original is for runs of {', '.join(_ORIGINALS)}, and the trainer of "
            f"{opened.folder.path} is {trainer}. Take its arrays from Python, with "
            "run.weights(member)."
        )
    write = _ORIGINALS[kind] if to == "original" else functools.partial(export_policy, to)
    files = write(opened, index, which, out, overwrite)
    if opened.record.members[index].status == "diverged":
        warn(f"Member {index} diverged. These are weights from before that.")
    return files


def _check_suffix(to: str, out: str | os.PathLike[str]) -> None:
    """Refuse the name of another format."""
    suffixes = {name: Path(file).suffix for name, (file, _) in FORMATS.items()}
    own, given = suffixes.get(to, ".pt"), Path(out).suffix.lower()
    if given in {*suffixes.values()} - {own} and not is_folder(out):
        raise InputError(f"--to {to} writes no {given} file. Give --out a folder, or NAME{own}.")
