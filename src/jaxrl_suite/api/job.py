"""Which config a command means, and which folder it trains in."""

import dataclasses
import glob
import math
import numbers
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from jaxrl_suite import formats, references
from jaxrl_suite.api.configs import changed, read_config
from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import flatten
from jaxrl_suite.io.files import expanded, stamp
from jaxrl_suite.run.presets import find_config, presets
from jaxrl_suite.run.request import Request, anchor_source
from jaxrl_suite.run.settings import FORGOTTEN, Settings
from jaxrl_suite.run.values import read_yaml
from jaxrl_suite.store.folder import RunFolder

RUNS = Path("runs")
RESTORE_MODES = ("auto", "always", "never")
_KEEP = "keep_checkpoints"
_STAMP = "-" + "[0-9]" * 8 + "-" + "[0-9]" * 6 + "-" + "[0-9a-f]" * 4


@dataclasses.dataclass(frozen=True)
class Job:
    """A training command, resolved.

    Attributes:
        request: The config, with the user's changes.
        trusted: The keys that may name code; None for all.
        folder: Where to train.
        restore: auto, always or never.
        stop_after: The step at which to save and stop.
        notes: What to tell the user about the config file.
        stored: The saved config that it goes on from, if any.
        command: The command line, less secrets. A Python caller's arguments are never kept.
    """

    request: Request
    trusted: Collection[str] | None
    folder: RunFolder
    restore: str
    stop_after: int | None
    notes: list[str]
    stored: Request | None
    command: tuple[str, ...] = ()


def resolve_job(
    source: Any,
    overrides: Mapping[str, Any],
    *,
    out: str | os.PathLike[str] | None,
    restore: str,
    stop_after: int | float | None,
    trust_code: bool,
) -> Job:
    """Read a preset, file, run folder, mapping or trainer class, and apply the user's changes."""
    if restore not in RESTORE_MODES:
        raise InputError(f"restore should be auto, always or never, not {restore!r}.")
    if stop_after is not None:
        if (
            type(stop_after) is bool
            or not isinstance(stop_after, numbers.Real)
            or not stop_after >= 0
            or stop_after % 1
        ):
            raise InputError(f"--stop-after should be a whole number of steps, not {stop_after!r}.")
        stop_after = int(stop_after)
    given = Request.of(overrides)
    if both := sorted(set(given.sweep) & set(flatten(overrides))):
        raise InputError(f"{both[0]} is both set and swept. Keep one of the two.")

    trusted: set[str] | None = None
    notes: list[str] = []
    stored: Request | None = None
    if isinstance(source, Mapping):
        request, name = changed(Request.of(source), given), "run"
    elif not isinstance(source, str | os.PathLike):
        request = Request.of({"trainer": source}).changed_by(given)
        name = references.label(source).strip("<>").lower()
    elif (text := os.fspath(source)) not in presets() and expanded(text).is_dir():
        saved = RunFolder(Path(text))
        record = saved.read_record()
        whole = record.config
        request = changed(Request.of({k: whole[k] for k in whole if k not in FORGOTTEN}), given)
        if record.format_version == formats.RUN:  # Or reading it may have changed some values.
            notes = _unheeded_edits(saved.config_file, whole, given.values)
        stored = Request.of(whole)
        name, out = saved.path.name, out or saved.path
        trusted = None if trust_code else {*given.values, *given.sweep}
    else:
        file = find_config(text)
        request, notes = read_config(file, given)
        name = text.replace("/", "-") if text in presets() else file.stem

    request = _anchor_paths(request)
    path = Path(out) if out is not None else _under_runs(request.settings().name or name, restore)
    if (folder := RunFolder(path)).holds_run() and restore != "never":
        stored = Request.of(folder.read_record().config)
        request = request if _KEEP in given.values else _keeping_checkpoints(request, stored)
    return Job(request, trusted, folder, restore, stop_after, notes, stored)


def _keeping_checkpoints(request: Request, stored: Request) -> Request:
    """Delete none of the checkpoints that the run was told to keep."""
    counts = [Settings.parse({_KEEP: x}).keep_checkpoints for x in stored.every(_KEEP)]
    counts += [request.settings().keep_checkpoints] * len(request.every(_KEEP))
    most = max(counts, key=lambda count: count or math.inf, default=None)
    return request if most is None else request.changed_by(Request({_KEEP: most}, {}))


def _unheeded_edits(file: Path, config: Mapping[str, Any], given: Collection[str]) -> list[str]:
    """Warn, but do not refuse: a kill can leave the file one command behind run.json."""
    try:
        found, saved = flatten(read_yaml(file)), flatten(config)
    except InputError:
        return []
    edits = [f"{k}={v}" for k, v in found.items() if saved.get(k) != v and k not in given]
    note = (
        f"{file} has {', '.join(edits[:8])}, but a run goes on with the config in its run.json. "
        "Give changes as KEY=VALUE, or train from the file itself."
    )
    return [note] if edits else []


def _anchor_paths(request: Request) -> Request:
    """Make `init_from` and `dataset` absolute, so that the saved config holds from anywhere."""

    def anchor(key: str, value: Any) -> Any:
        if key == "dataset" and type(value) in (str, int) and value != "":
            return str(expanded(str(value)).resolve())
        return anchor_source(value) if key == "init_from" else value

    return Request(
        {key: anchor(key, value) for key, value in request.values.items()},
        {key: [anchor(key, item) for item in items] for key, items in request.sweep.items()},
        request.folders,
    )


def _under_runs(name: str, restore: str) -> Path:
    """Name a new folder or, if a restore is demanded, find the latest run of that name."""
    if restore != "always":
        return RUNS / f"{name}-{stamp()}"
    found = list(RUNS.glob(f"{glob.escape(name)}{_STAMP}/run.json"))
    if not found:
        raise InputError(
            f"--restore always found no run named {name} under {RUNS.absolute()}. Give its folder "
            "with --out."
        )
    return max(found, key=lambda record: record.stat().st_mtime_ns).parent
