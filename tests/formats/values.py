"""What each stored example means, as numbers. A set keeps them in its values.json."""

import json
from pathlib import Path

import numpy as np
import safetensors

from jaxrl_suite import load_dataset, load_run
from jaxrl_suite.demos.reading import read_sources
from jaxrl_suite.pac_bayes.certificate_folder import SavedCertificate

SETS = sorted(Path(__file__).parent.glob("v*/"), key=lambda folder: int(folder.name[1:]))
TRAINED = ("ppo", "ensemble", "evolution", "imitation")
OBS = np.array([[0.6, 0.8, -1.5], [-1.0, 0.0, 0.25]], np.float32)
"""Two observations of a pendulum. Its actions are continuous, so they show every weight."""


def _run(path):
    run = load_run(path)
    last = len(run.members) - 1
    if run.config["trainer"] == "ensemble":
        outputs = run.model(last)(OBS, np.full((2, 1), 0.5, np.float32))
    else:
        outputs = run.policy(last)(OBS)
    found = {"outputs": outputs, "steps": [member.steps for member in run.members]}
    if run.members[0].status != "imported":
        found["scores"] = [member.score for member in run.members]
        found["logged"] = run.progress(last)[run.summary()["score_name"]]
    return found


def _manifest(path):
    data = load_dataset(path, batch_size=1, permute=False, prefetch=0)
    return {**data.batch(0)._asdict(), "range": data.parameter_range, "best": data.best_metric}


def _demonstrations(path):
    [source] = read_sources([str(path)], "LoRes4E")
    last = source.episodes[-1]
    return {
        "episodes": len(source.episodes),
        "bounds": source.bounds,
        **{name: getattr(last, name) for name in ("frames", "actions", "rewards", "terminated")},
    }


def _certificate(path):
    policy = load_run(path.with_name("evolution")).policy(1, certificate=path)
    return {"posterior": SavedCertificate.read(path).posterior, "outputs": policy(OBS)}


READERS = {
    **dict.fromkeys((*TRAINED, "imported"), _run),
    "manifest.json": _manifest,
    "demos.npz": _demonstrations,
    "certificate": _certificate,
}


def values_of(path):
    return {key: np.asarray(value).tolist() for key, value in READERS[path.name](path).items()}


def exported(path):
    """Return a safetensors policy's description and tensors."""
    with safetensors.safe_open(path, "np") as file:
        names = file.keys()
        return json.loads(file.metadata()["policy"]), {n: file.get_tensor(n) for n in names}
