"""Reading an ensemble of the Active Observing code as a run's plan and weights."""

from pathlib import Path
from typing import Any

from jaxrl_suite import torch_io
from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.envs.control import TASKS
from jaxrl_suite.errors import InputError
from jaxrl_suite.interop.active_observing import model_files
from jaxrl_suite.interop.format import Imported
from jaxrl_suite.run.plan import Plan
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.trust import build_sweep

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
