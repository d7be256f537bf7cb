"""The runs of another program in one folder: which of its files to read, and what they say."""

import contextlib
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_suite.diagnostics.metric_names import EVAL, find_metric, is_evaluation, no_column
from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import flatten
from jaxrl_suite.io.redaction import redacted, scrubbed
from jaxrl_suite.report.readers import evaluations, events, monitor, progress, settings
from jaxrl_suite.report.readers.csv_log import CsvLog
from jaxrl_suite.report.readers.curves import RETURN, Reading
from jaxrl_suite.report.tasks import subject_in

FORMATS = "monitor.csv, progress.csv, training_log.csv, evaluations.npz or TensorBoard files"
EVALUATION = re.compile(r"(?:eval(?:uations?)?|test)(?![a-z])", re.IGNORECASE)
"""How the name of a file or folder starts that logs evaluation, and not training."""

_PROGRESS = ("progress.csv", "training_log.csv")
_STATUSES = ("running", "stopped", "finished", "diverged")
_FRAME_SKIP = 4
"""That of Stable-Baselines3's `AtariWrapper`."""
_SYNONYMS = {
    EVAL + RETURN: (evaluations.RETURNS,),
    "LengthAverage": ("l", "rollout/ep_len_mean", "charts/episodic_length"),
    EVAL + "LengthAverage": ("eval/mean_ep_length",),
    **{
        f"{prefix}info_final_{name}Average": theirs
        for name in ("success", "is_success")
        for prefix, theirs in (
            ("", ("rollout/success_rate", "is_success")),
            (EVAL, ("eval/success_rate",)),
        )
    },
}
"""What other programs call our columns, the preferred first."""


class Files(NamedTuple):
    """The logs in one folder, by kind."""

    monitors: Sequence[Path] = ()
    tables: Sequence[Path] = ()
    events: Sequence[Path] = ()
    evaluations: Sequence[Path] = ()


@dataclasses.dataclass(frozen=True)
class ForeignRun:
    """A run that has been read.

    Attributes:
        path: Its folder, or its first file if it has no folder to itself.
        status: Known only for a baseline that our script trained.
        subject: Its task, if its logs, its settings or its folder name one.
        settings: By dotted key, from its logs and from the files beside them, without secrets.
        swept: Its place in a sweep of ours, if it was trained or exported from one.
        evaluations: Of what `reading` measures in training.
    """

    path: Path
    reading: Reading
    seed: int | None
    status: str
    subject: str | None
    settings: dict[str, Any]
    swept: dict[str, Any]
    notes: list[str]
    evaluations: Reading | None


def logs_among(paths: Sequence[Path]) -> Files:
    """Pick a folder's logs by their names. A packed one counts unless it is also there unpacked.

    A hidden one counts too: `Monitor(env, "logs/")` writes `.monitor.csv` if `logs` is new.
    """
    shown = sorted(path for path in paths if not is_system_file(path))
    named = {path.name.removesuffix(".gz"): path for path in reversed(shown)}
    pairs = [(name.lower(), path) for name, path in sorted(named.items())]
    return Files(
        [path for name, path in pairs if name.endswith("monitor.csv")],
        [path for wanted in _PROGRESS for name, path in pairs if name == wanted],
        [path for name, path in pairs if "tfevents" in name],
        [path for name, path in pairs if name == "evaluations.npz"],
    )


def is_system_file(path: Path) -> bool:
    """Whether macOS or a spreadsheet made this file, as a companion of another."""
    return path.name.startswith(("._", "~$", ".~lock.", ".DS_Store"))


def is_table(path: Path) -> bool:
    """Whether a file is named as a CSV file is."""
    return path.name.lower().endswith((".csv", ".csv.gz", ".tsv"))


def renamed_logs(paths: Sequence[Path]) -> Files:
    """Pick, by their headers, the CSV logs that have been given other names."""
    monitors, tables = [], []
    for path in sorted(filter(is_table, paths)):
        try:
            names = _header(path)
        except InputError:  # It is no table, and is listed among the files that were not read.
            continue
        if monitor.is_monitor(names):
            monitors.append(path)
        elif progress.is_progress(names):
            tables.append(path)
    return Files(monitors, tables)


def read_file(path: Path, column: str | None) -> ForeignRun:
    """Read one log, whatever its name."""
    if "tfevents" in path.name:
        files = Files(events=[path])
    elif path.suffix.lower() == ".npz":
        files = Files(evaluations=[path])
    elif monitor.is_monitor(_header(path)) or path.name.endswith("monitor.csv"):
        files = Files(monitors=[path])
    else:
        files = Files(tables=[path])
    return read_folder(path, files, column)[0]


def read_folder(path: Path, files: Files, column: str | None) -> list[ForeignRun]:
    """Read the best log of a folder's run. Only monitor files can show that it has several runs."""
    notes: list[str] = []
    column, evaluation = _columns(files, column)
    readings = _read(path, files, column, notes)
    (only, *others), evaluated = readings.values(), None
    if evaluation and not (others or is_evaluation(only.score_name or "")):
        try:
            [evaluated] = _read(path, files, evaluation, notes).values()
        except InputError as error:
            notes.append(f"The evaluations of {path} were left out: {error}")
    folder = path if path.is_dir() else path.parent
    saved, is_whole = settings.saved_settings(folder, notes)
    swept = saved.pop("swept") if isinstance(saved.get("swept"), dict) else {}
    saved = flatten(saved)
    if isinstance(lacking := saved.pop("not_matched", None), list) and lacking:
        notes.append(
            scrubbed(f"The baseline does not match {'; '.join(map(str, lacking))}.", saved)
        )
    fallback = settings.task_in_path(folder) or (None if is_whole else settings.UNKNOWN_TASK)

    runs = []
    for place, reading in readings.items():
        # Among several runs, each one's own log knows its task better than the shared settings.
        layers = (reading.settings, saved) if len(readings) == 1 else (saved, reading.settings)
        values = redacted(settings.algorithm_in_path(folder) | layers[0] | layers[1])
        seed, given = values.pop("seed", None), values.pop("subject", None)
        seed = seed if type(seed) is int and seed >= 0 else None
        status = values.pop("status") if values.get("status") in _STATUSES else "unknown"
        subject = given if isinstance(given, str) else subject_in(values) or fallback
        if "NoFrameskip" in reading.settings.get("env", "") and not given:
            reading = _in_agent_steps(reading, notes)
        runs.append(
            ForeignRun(place, reading, seed, status, subject, values, swept, notes, evaluated)
        )
    return runs


def _header(path: Path) -> list[str]:
    return CsvLog(path, (*monitor.COLUMNS, *progress.LANDMARKS), []).names


def _columns(files: Files, name: str | None) -> tuple[str | None, str | None]:
    """Find the column of a metric, which is None for the return, and that of its evaluations."""
    names = [x for file in files.evaluations[:1] for x in evaluations.columns_in(file)]
    for file in (*files.tables[:1], *(files.monitors if name else ())):
        with contextlib.suppress(InputError):  # It is refused later, if it is needed.
            names += _header(file)
    for is_with_tags in (False, True):
        names += events.tags_in(files.events) if is_with_tags else []
        known: dict[str, str | None] = {RETURN: None}
        if progress.has_only_evaluations(names):
            known[EVAL + RETURN] = None
        known |= {ours: x for ours, theirs in _SYNONYMS.items() for x in theirs[::-1] if x in names}
        known |= {x: x for x in names if x != RETURN or name == RETURN}
        training, evaluation = find_metric(name or "Return", known)
        if not (name and files.events) or (names and (training or evaluation)):
            break
    if evaluation and (twin := evaluation.removeprefix(EVAL)) != evaluation and twin in known:
        training = twin
    if training:
        return known[training] if name else None, evaluation and known[evaluation]
    return known[evaluation] if evaluation else name, None


def _read(path: Path, files: Files, column: str | None, notes: list[str]) -> dict[Path, Reading]:
    """Prefer episodes to summaries of them, and training to evaluation, unless for `column`."""
    if files.evaluations and (column in evaluations.COLUMNS or not any(files[:-1])):
        return {path: evaluations.read_evaluations(files.evaluations[0], column, notes)}
    training = [file for file in files.monitors if not EVALUATION.match(file.name)]
    if not (training or files.tables or files.events):
        training = list(files.monitors)
    if others := [x.name for x in files.monitors if x not in training]:
        notes.append(
            f"Left out {', '.join(others)} in {path}, as a log of evaluation. To report on one, "
            "give it as the path."
        )
    monitors = [CsvLog(file, (*monitor.COLUMNS, column or "r"), notes) for file in training]
    names = [name for log in monitors for name in log.names]
    if monitors and (column is None or column in names or not (names or any(files[1:3]))):
        runs = monitor.by_run(monitors)
        return {
            logs[0].path if len(runs) > 1 else path: monitor.read_monitors(logs, column)
            for logs in runs
        }
    landmarks = (*progress.LANDMARKS, *filter(None, [column]))
    tables = [CsvLog(file, landmarks, notes) for file in files.tables[:1]]
    names += [name for log in tables for name in log.names]
    if column and names and column not in names:
        with contextlib.suppress(events.NoScore):
            if files.events:
                return {path: events.read_events(files.events, column, notes)}
        raise no_column(path, column, names)
    if tables:
        return {path: progress.read_progress(tables[0], column)}
    return {path: events.read_events(files.events, column, notes)}


def _in_agent_steps(reading: Reading, notes: list[str]) -> Reading:
    """`make_atari_env` and the zoo put the monitor inside the wrapper that skips frames."""
    notes.append(
        f"On {reading.settings['env']} a monitor counts frames, so its steps were divided by "
        f"{_FRAME_SKIP}, the usual frame skip. For another skip, give the runs' progress.csv."
    )
    curve = reading.curve._replace(steps=reading.curve.steps / _FRAME_SKIP)
    return dataclasses.replace(reading, curve=curve)
