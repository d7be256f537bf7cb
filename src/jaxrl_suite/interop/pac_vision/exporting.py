"""Writing an evolved member as the two files of the PAC-Vision-Planning code."""

from pathlib import Path

from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.envs.robots import ROBOTS
from jaxrl_suite.errors import InputError
from jaxrl_suite.interop.format import Out
from jaxrl_suite.interop.pac_vision import weights as vectors
from jaxrl_suite.io.files import expanded
from jaxrl_suite.io.outputs import is_folder, write_outputs
from jaxrl_suite.io.redaction import redacted
from jaxrl_suite.saved.opened import OpenedRun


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
