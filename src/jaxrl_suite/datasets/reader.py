"""A dataset's runs in their order, their records, and single checkpoints."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxrl_suite.datasets.database import DamageError, Database, open_file
from jaxrl_suite.errors import InputError, nearest
from jaxrl_suite.io.text import read_text

if TYPE_CHECKING:
    from jaxtyping import Float32

FILES = ("data.mdb", "runs.json")
SET_ASIDE = "QUARANTINED.txt"
"""In a fused folder: the ids, one a line, that no longer belong to the dataset."""


class RunEntry(NamedTuple):
    """A run, its folder's absolute path, and whether that holds DONE.txt."""

    id: str
    folder: Path
    is_done: bool


class Record(NamedTuple):
    """A run's part of runs.json. `checkpoints` maps keys to metrics, in index order."""

    checkpoints: dict[str, dict[str, Any]]
    metadata: dict[str, Any]


class Checkpoint(NamedTuple):
    """One saved network. `sizes` is None if the run has no `_arch`."""

    vector: Float32[np.ndarray, " D"]
    key: str
    metrics: dict[str, Any]
    sizes: tuple[int, ...] | None


def list_runs(directory: str | os.PathLike[str]) -> list[RunEntry]:
    """List the runs by their folders' names, and from left to right within a fused name."""
    root = Path(directory).absolute()
    runs: dict[str, RunEntry] = {}
    for name in _folder_names(Path(directory)):
        folder = root / name
        is_done = os.access(f"{folder}/DONE.txt", os.F_OK)
        for run in ids_in(folder):
            if run in runs:
                raise InputError(
                    f"{directory} has a duplicate run id: {run} is in both "
                    f"{runs[run].folder.name} and {name}. Move one of them out of the dataset."
                )
            runs[run] = RunEntry(run, folder, is_done)
    if runs:
        return list(runs.values())
    if any((root / name).exists() for name in FILES):
        raise InputError(f"{directory} is the folder of one run. Give the folder above it.")
    raise InputError(
        f"{directory} is empty: it has no runs. Give the folder that holds folders such as "
        "000000, each with data.mdb and runs.json."
    )


def ids_in(folder: Path) -> list[str]:
    """Return the ids in a folder's name, without those in quarantine."""
    ids = [run for run in folder.name.split("_") if run]
    gone = set_aside(folder) if len(ids) > 1 else []
    return [run for run in ids if run not in gone]


def set_aside(folder: Path) -> list[str]:
    """Return the ids of a fused folder that are in quarantine."""
    try:
        text = read_text(folder / SET_ASIDE, "a list of ids")
    except OSError:
        return []
    # A spreadsheet drops an id's leading zeros.
    by_digits = {run.lstrip("0"): run for run in folder.name.split("_") if run}
    typed = re.findall(r"""[^\s,;"']+""", text)
    return [x if x in by_digits.values() else by_digits.get(x.lstrip("0"), x) for x in typed]


def _folder_names(directory: Path) -> list[str]:
    try:
        with os.scandir(directory) as entries:
            return sorted(entry.name for entry in entries if _is_run_folder(entry))
    except FileNotFoundError:
        raise InputError(f"{directory} does not exist. Give a dataset's folder.") from None
    except NotADirectoryError:
        raise InputError(f"{directory} is not a folder. Give a dataset's folder.") from None
    except OSError as error:
        raise InputError(
            f"Cannot list {directory}: {error.strerror}. Give a folder that you may read."
        ) from error


def _is_run_folder(entry: os.DirEntry[str]) -> bool:
    if entry.name.startswith("."):
        return False
    if re.fullmatch(r"\d{6,}(_\d{6,})*", entry.name):
        return entry.is_symlink() or entry.is_dir()  # A broken link is a lost run, not a stray.
    return any(os.access(f"{entry.path}/{name}", os.F_OK) for name in FILES)


def check_outside(out: Path, directory: Path) -> None:
    """Refuse an output inside a dataset, where it would pass for a run."""
    if out.resolve().is_relative_to(directory.resolve()):
        raise InputError("A dataset holds nothing but its runs. Give --out a place outside it.")


def settings_of(run: RunEntry) -> dict[str, Any] | None:
    """Return the config of the member that wrote a run, if one of our sweeps did."""
    settings = read_record(run).metadata.get("settings")
    return settings if isinstance(settings, dict) and "trainer" in settings else None


def read_bytes(path: Path) -> bytes:
    """Return a regular file's content."""
    with open(open_file(path), "rb", buffering=0) as file:  # noqa: PTH123
        return file.readall()


def parse_records(text: bytes) -> dict[str, Any]:
    """Parse a runs.json, in which NaN and Infinity are allowed."""
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DamageError(f"runs.json is not valid JSON: {error}") from error
    if not isinstance(whole, dict):
        raise DamageError("runs.json holds no JSON object")
    return whole


def record_in(whole: dict[str, Any], run_id: str) -> Record:
    """Take a run's record from a parsed runs.json, plain or fused."""
    record = whole.get(run_id, whole)
    checkpoints = record.get("checkpoints") if isinstance(record, dict) else None
    if not checkpoints or not isinstance(checkpoints, dict):
        raise DamageError(f"runs.json lists no checkpoints for run {run_id}")
    if set(map(type, checkpoints.values())) != {dict}:
        raise DamageError(f"runs.json has a checkpoint of run {run_id} without named metrics")
    metadata = record.get("metadata")
    return Record(checkpoints, metadata if isinstance(metadata, dict) else {})


def describe(error: DamageError | OSError) -> str:
    """Say in a few words why a run's file could not be read."""
    if isinstance(error, DamageError):
        return str(error)
    name = Path(error.filename).name if isinstance(error.filename, str | Path) else "a file"
    if isinstance(error, FileNotFoundError):
        return f"{name} is missing"
    return f"{name} cannot be read: {error.strerror}"


@contextlib.contextmanager
def _reading(run: RunEntry) -> Iterator[None]:
    try:
        yield
    except (DamageError, OSError) as error:
        raise InputError(
            f"Cannot read run {run.id} in {run.folder}: {describe(error)}. "
            "Restore the folder, or choose another run."
        ) from error


def read_record(run: RunEntry) -> Record:
    """Return a run's checkpoints and metadata."""
    with _reading(run):
        return record_in(parse_records(read_bytes(run.folder / "runs.json")), run.id)


def parse_sizes(arch: bytes) -> tuple[int, ...] | None:
    """Return the tensors' sizes in an `_arch` value, or None if it holds no such thing."""
    sizes = np.frombuffer(arch, "<f4").tolist() if len(arch) % 4 == 0 else []
    if sizes and all(math.isfinite(size) and size > 0 and size == int(size) for size in sizes):
        return tuple(map(int, sizes))
    return None


def find_run(runs: Sequence[RunEntry], run_id: str) -> RunEntry:
    """Find a run by its id, with or without the leading zeros."""
    by_id = {run.id: run for run in runs}
    found = by_id.get(run_id) or by_id.get(run_id.zfill(6))
    if found is None:
        raise InputError(
            f"{runs[0].folder.parent} has no run {run_id}. "
            f"Give one of its {len(runs):,} ids, from {min(by_id)} to {max(by_id)}."
        )
    return found


def checkpoint_of(run: RunEntry, index_or_key: int | str) -> Checkpoint:
    """Read one checkpoint by its key or its index, which counts from the end if negative."""
    checkpoints = read_record(run).checkpoints
    key = _key_of(run, list(checkpoints), index_or_key)
    with _reading(run), Database(run.folder) as database:
        slot = database.slots([key])
        if slot[0] < 0:
            raise DamageError(f"runs.json lists {key}, but the key is missing from data.mdb")
        (value,) = database.values(slot)
        arches = database.slots([key, *checkpoints], "_arch")
        sizes = next(map(parse_sizes, database.values(arches[arches >= 0][:1])), None)
        if not value or len(value) % 4 or (sizes and len(value) != 4 * sum(sizes)):
            wanted = f"the {sum(sizes):,} numbers of its _arch" if sizes else "float32 numbers"
            raise DamageError(f"{key} has {len(value):,} bytes, which are not {wanted}")
    return Checkpoint(np.frombuffer(value, "<f4").copy(), key, checkpoints[key], sizes)


def _key_of(run: RunEntry, keys: list[str], index_or_key: int | str) -> str:
    if isinstance(index_or_key, str):
        for key in (index_or_key, f"{run.id}/{index_or_key}"):
            if key in keys:
                return key
        hint = nearest(index_or_key, keys)
    elif -len(keys) <= index_or_key < len(keys):
        return keys[index_or_key]
    else:
        hint = ""
    raise InputError(
        f"Run {run.id} has no checkpoint {index_or_key}. Give an index from {-len(keys)} to "
        f"{len(keys) - 1}, or a key from {keys[0]} to {keys[-1]}.{hint}"
    )
