"""The weight files of the PAC-Vision-Planning code: mu_X.pt and logvar_X.pt, one vector each."""

import collections
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxrl_suite import torch_io, trees
from jaxrl_suite.errors import InputError

SIZES = {"quadrotor": 13_943, "minitaur": 944, "biped": 1_239}
"""The length of each published policy's vector."""

PUBLISHED = {
    "quadrotor": {"start_seed": 100, "num_trials": 480, "num_policy_eval": 50},
    "minitaur": {"start_seed": 10, "num_trials": 10, "num_policy_eval": 10},
    "biped": {"start_seed": 300, "num_trials": 12, "num_policy_eval": 2},
}
"""How the published weights were trained, which their files do not record."""

_NAME = re.compile(r"(?P<start>(?:.*?[\W_])??)(?:mu|logvar)(?P<end>(?:[\W_].*)?)", re.DOTALL)
_KEY = "0"


class Pair(NamedTuple):
    """The two files of a distribution."""

    mu: Path
    logvar: Path


def pair_of(file: Path) -> Pair:
    """Name both files, given either."""
    if not (found := _NAME.fullmatch(file.name)):
        raise InputError(
            f"The name of {file} does not say whether it holds means or log variances. The two "
            "files should be called mu_X.pt and logvar_X.pt."
        )
    return Pair(*(file.with_name(found["start"] + half + found["end"]) for half in Pair._fields))


def stem_of(file: Path) -> str | None:
    """Return the X of mu_X_best.pt, mu_X_current.pt or mu_X.pt."""
    found = re.fullmatch(r"(?:mu|logvar)_(.+?)(?:_best|_current)?\.pt", file.name)
    return found[1] if found else None


def name_of(stem: str, weights: str) -> str:
    """Return the name under which the original looks for the `best` or `last` mean."""
    return f"mu_{stem}_{'best' if weights == 'best' else 'current'}.pt"


def holds_vector(state: Any) -> bool:
    """Whether a torch file's contents are one of these files, rather than another system's."""
    return isinstance(state, Mapping) and list(state) == [_KEY]


def read_pair(file: Path) -> tuple[Float[np.ndarray, " size"], Float[np.ndarray, " size"]]:
    """Read μ and the log variance, given either file."""
    _read_vector(file)  # Its own faults come before its partner's.
    pair = pair_of(file)
    for path in pair:
        if not path.exists():
            raise InputError(
                f"{file.name} is half of a distribution, and its partner {path} is missing. Put "
                "the two files in one folder."
            )
    mu, logvar = map(_read_vector, pair)
    if len(mu) != len(logvar):
        raise InputError(
            f"{pair.mu} holds {len(mu):,} weights, but {pair.logvar.name} has a length of "
            f"{len(logvar):,}. Use the two files of one run."
        )
    if logvar.max() > 2 * np.log(np.finfo(np.float32).max):
        raise InputError(f"{pair.logvar} holds {logvar.max():g}, too large for a log variance.")
    return mu, logvar


def _read_vector(path: Path) -> Float[np.ndarray, " size"]:
    state = torch_io.load(path)
    vector = state[_KEY] if holds_vector(state) else None
    if not isinstance(vector, np.ndarray):
        raise InputError(f"{path} should hold one tensor under the key '0', as the original's do.")
    if vector.ndim != 1 or not vector.size or vector.dtype.kind in "biuc":
        raise InputError(f"{path} holds {trees.describe(vector)}, not a vector of floats.")
    with np.errstate(over="ignore"):
        vector = vector.astype(np.float32)
    if bad := np.count_nonzero(~np.isfinite(vector)):
        raise InputError(f"{path} holds NaN or infinity, in {bad:,} places. Use an earlier file.")
    return vector


def dumps(vector: Float[np.ndarray, " size"], config: Mapping[str, Any]) -> bytes:
    """Write one file. `config` goes in a note, which torch ignores and `read_note` returns."""
    state = collections.OrderedDict({_KEY: vector})
    return torch_io.dumps(state, json.dumps({"config": dict(config)}))


def is_noted(key: str) -> bool:
    """Whether a file's note may hold this key. None of these keys can name code."""
    return key in ("task", "start_seed", "num_trials") or key.startswith("env_params.")


def read_note(file: Path) -> dict[str, Any]:
    """Return the task, its settings and the training seeds, if we wrote the file."""
    if (note := torch_io.load_note(file)) is None:
        return {}
    try:
        return {key: value for key, value in json.loads(note)["config"].items() if is_noted(key)}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{file} is damaged: its note cannot be read. Export it again.") from error
