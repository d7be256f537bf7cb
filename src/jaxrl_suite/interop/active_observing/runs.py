"""An ensemble of the Active Observing code as a run, and back."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_suite import torch_io
from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.ensemble.model import Model
from jaxrl_suite.ensemble.network import Network, Weights
from jaxrl_suite.envs.control import TASKS
from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import nest
from jaxrl_suite.interop.active_observing import model_files
from jaxrl_suite.interop.format import Imported, Out
from jaxrl_suite.io.files import expanded
from jaxrl_suite.io.outputs import is_folder, write_output
from jaxrl_suite.run.plan import Plan
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.trust import build_sweep
from jaxrl_suite.saved.opened import OpenedRun

_AS_THE_ORIGINAL = {"trainer": "ensemble", "total_steps": 10_000, "substeps": False}
"""`total_steps` is for those who train on from the config. A file does not record its own."""


def read_ensemble(file: Path, changes: Request, state: Any) -> Imported:
    """Read an ensemble of the Active Observing code. `changes` overrides what its name says."""
    noted, is_original = model_files.read_note(torch_io.load_note(file), str(file))
    named = model_files.config_of(file.name, state, str(file))
    request = Request.of(_AS_THE_ORIGINAL | named | noted).changed_by(changes)
    if request.values.get("env") not in list(TASKS):
        raise InputError(
            f"Neither the name nor the tensors of {file} show one of the original's tasks. Add "
            f"env=NAME: one of {', '.join(TASKS)}."
        )
    plan = Plan(build_sweep(request))
    weights = model_files.from_state_dict(state, plan.groups[0].traced.weights["last"], str(file))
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
    is_as_named = all(changes.values.get(key, x) == x for key, x in named.items())
    name = model_files.name_in(file.name) if is_as_named else None
    return Imported(plan, weights, {"is_original": is_original, "original_name": name}, file)


def export_ensemble(
    opened: OpenedRun, index: int, which: str, out: Out, overwrite: bool
) -> list[Path]:
    """Write an ensemble for the Active Observing code.

    In a folder it gets the name that it was imported under, or else the one for its config.
    """
    values, facts = opened.weights.values_of(index), opened.weights.description_of(index)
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
        path /= facts.get("original_name") or model_files.name_of(values, model.dt)
    changed = {"dt": model.dt, "normalize": True, "normalize_time": True}
    note = model_files.note_of({**values, **changed}, model.is_original)
    network = dataclasses.replace(model.network, normalize=True, normalize_time=True)
    state = model_files.to_state_dict(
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
