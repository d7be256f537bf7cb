"""One run of another program: which of a folder's files to read, and the settings beside them."""

import dataclasses
import re
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_suite.fields import flatten
from jaxrl_suite.report.readers import events, monitor, progress
from jaxrl_suite.report.readers.csv_log import CsvLog
from jaxrl_suite.report.readers.curves import Reading, no_column
from jaxrl_suite.tables.encoding import typed_text
from jaxrl_suite.tables.json_text import parse_json

FORMATS = "monitor.csv, progress.csv, training_log.csv or CleanRL's TensorBoard files"
EVALUATION = re.compile(r"(?:eval(?:uations?)?|test)(?![a-z])", re.IGNORECASE)
"""How the name of a file or folder starts that logs evaluation, and not training."""

_PROGRESS = ("progress.csv", "training_log.csv")
_STATUSES = ("running", "stopped", "finished", "diverged")
_SETTINGS = ("variant.json", "params.json", "params.txt")


class Files(NamedTuple):
    """The logs of one run, by kind."""

    monitors: list[Path]
    tables: list[Path]
    events: list[Path]


@dataclasses.dataclass(frozen=True)
class ForeignRun:
    """A run that has been read.

    Attributes:
        path: Its folder, or its one file.
        status: Known only for a baseline that our script trained.
        settings: By dotted key, from its logs and from the file beside them.
        swept: Its place in a sweep of ours, if it was trained or exported from one.
    """

    path: Path
    reading: Reading
    seed: int | None
    status: str
    settings: dict[str, Any]
    swept: dict[str, Any]
    notes: list[str]


def logs_among(paths: list[Path]) -> Files:
    """Pick a folder's logs by their names. A packed one counts unless it is also there unpacked."""
    shown = sorted(path for path in paths if not path.name.startswith("."))
    named = {path.name.removesuffix(".gz"): path for path in reversed(shown)}
    return Files(
        [named[name] for name in sorted(named) if name.endswith("monitor.csv")],
        [named[name] for name in _PROGRESS if name in named],
        [path for path in shown if "tfevents" in path.name],
    )


def read_file(path: Path, column: str | None) -> ForeignRun | None:
    """Read one log, whatever its name."""
    if "tfevents" in path.name:
        return read_folder(path, Files([], [], [path]), column)
    header = CsvLog(path, (*monitor.COLUMNS, *progress.LANDMARKS), []).header
    is_monitor = {"r", "l"} <= set(header.names) or path.name.endswith("monitor.csv")
    return read_folder(path, Files([path], [], []) if is_monitor else Files([], [path], []), column)


def read_folder(path: Path, files: Files, column: str | None) -> ForeignRun | None:
    """Read a run's best log. Return None for TensorBoard files that are not CleanRL's."""
    notes: list[str] = []
    reading = _read(path, files, column, notes)
    if reading is None:
        return None
    saved = _settings(path if path.is_dir() else path.parent, notes)
    swept = saved.pop("swept") if isinstance(saved.get("swept"), dict) else {}
    settings = reading.settings | flatten(saved)
    seed, lacking = settings.pop("seed", None), settings.pop("not_matched", None)
    if isinstance(lacking, list) and lacking:
        notes.append(f"The baseline does not match {'; '.join(map(str, lacking))}.")
    seed = seed if type(seed) is int and seed >= 0 else None
    status = settings.pop("status") if settings.get("status") in _STATUSES else "unknown"
    return ForeignRun(path, reading, seed, status, settings, swept, notes)


def _read(path: Path, files: Files, column: str | None, notes: list[str]) -> Reading | None:
    """Prefer episodes to summaries of them, unless only those have `column`."""
    training = [file for file in files.monitors if not EVALUATION.match(file.name)]
    if training and len(training) < len(files.monitors):
        others = ", ".join(file.name for file in files.monitors if file not in training)
        notes.append(f"Left out {others} in {path}, as a log of evaluation.")
    monitors = [CsvLog(file, monitor.COLUMNS, notes) for file in training or files.monitors]
    names = [name for log in monitors for name in log.header.names]
    if monitors and (column is None or column in names or not (names or files.tables)):
        return monitor.read_monitors(monitors, column)
    landmarks = (*progress.LANDMARKS, *filter(None, [column]))
    tables = [CsvLog(file, landmarks, notes) for file in files.tables[:1]]
    if monitors and column and not any(column in log.header.names for log in tables):
        raise no_column(path, column, [*names, *(n for log in tables for n in log.header.names)])
    if tables:
        return progress.read_progress(tables[0], column)
    return events.read_events(files.events, column, notes)


def _settings(folder: Path, notes: list[str]) -> dict[str, Any]:
    """Read the first file of settings that is there. A report can do without them."""
    path = next((folder / name for name in _SETTINGS if (folder / name).is_file()), None)
    if path is None:
        return {}
    try:
        found = parse_json(typed_text(path, "settings"))
        if not isinstance(found, dict):
            raise ValueError("it is not a JSON object")
        flatten(found)  # Refuses endless keys.
        return found
    except ValueError as error:
        notes.append(f"The settings in {path} were left out: {str(error).rstrip('.')}.")
        return {}
