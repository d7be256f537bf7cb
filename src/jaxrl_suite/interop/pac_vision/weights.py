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
    if not (match := _NAME.fullmatch(file.name)):
        raise InputError(
            f"The name of {file} does not say whether it holds means or log variances. The two "
            "files should be called mu_X.pt and logvar_X.pt."
        )
    return Pair(*(file.with_name(match["start"] + half + match["end"]) for half in Pair._fields))


def name_of(stem: str, weights: str) -> str:
    """Return the name under which the original looks for the `best` or `last` mean."""
    return f"mu_{stem}_{'best' if weights == 'best' else 'current'}.pt"


def holds_vector(state: Any) -> bool:
    """Whether a torch file's contents are one of these files, rather than another system's."""
    return isinstance(state, Mapping) and list(state) == [_KEY]


def read_pair(
    file: Path, state: Any
) -> tuple[Float[np.ndarray, " size"], Float[np.ndarray, " size"]]:
    """Read μ and the log variance, given either file and its contents."""
    vector = _vector_in(state, file)  # Its own faults come before its partner's.
    pair = pair_of(file)
    for path in pair:
        if not path.exists():
            raise InputError(
                f"{file.name} is half of a distribution, and its partner {path} is missing. Put "
                "the two files in one folder."
            )
    mu, logvar = (
        vector if path == file else _vector_in(torch_io.load(path), path) for path in pair
    )
    if len(mu) != len(logvar):
        raise InputError(
            f"{pair.mu} holds {len(mu):,} weights, but {pair.logvar.name} has a length of "
            f"{len(logvar):,}. Use the two files of one run."
        )
    if logvar.max() > 2 * np.log(np.finfo(np.float32).max):
        raise InputError(f"{pair.logvar} holds {logvar.max():g}, too large for a log variance.")
    return mu, logvar


def _vector_in(state: Any, path: Path) -> Float[np.ndarray, " size"]:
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


class Note(NamedTuple):
    """What our own files record beside the vector: the config, and the seeds trained on."""

    config: dict[str, Any]
    trained_on: list[int]


def dumps(vector: Float[np.ndarray, " size"], note: Note) -> bytes:
    """Write one file. Torch ignores the note."""
    config = {key: value for key, value in note.config.items() if _is_noted(key)}
    text = json.dumps(note._replace(config=config)._asdict())
    return torch_io.dumps(collections.OrderedDict({_KEY: vector}), text)


def read_note(file: Path) -> Note:
    """Return the note of a pair of files, which is empty unless we wrote them."""
    pair = pair_of(file)
    texts = {text for path in pair if (text := torch_io.load_note(path)) is not None}
    if len(texts) > 1:
        raise InputError(f"{pair.mu} and {pair.logvar.name} come from two runs. Export them again.")
    if not texts:
        return Note({}, [])
    with torch_io.parsed_note(texts.pop(), file) as fields:
        config = {key: value for key, value in fields["config"].items() if _is_noted(key)}
        return Note(config, np.array(fields["trained_on"], np.uint32).reshape(2).tolist())


def _is_noted(key: str) -> bool:
    """Whether a note may hold this key. None of these keys can name code."""
    return key in ("task", "start_seed", "num_trials") or key.startswith("env_params.")
