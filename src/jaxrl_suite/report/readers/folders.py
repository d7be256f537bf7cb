"""Finding the runs under a path, and gathering them into groups."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_suite.errors import InputError
from jaxrl_suite.report.readers import events, foreign, own
from jaxrl_suite.report.readers.curves import RETURN, newest
from jaxrl_suite.report.readers.foreign import ForeignRun
from jaxrl_suite.report.results import Group, Trial
from jaxrl_suite.report.text import listed
from jaxrl_suite.store.folder import RunFolder

_SUBJECT_KEYS = (
    "subject",
    "env",
    "env_id",
    "env_name",
    "environment",
    "env.game",
    "env.id",
    "game",
)
_PER_RUN = {"run_ID", "name", "member", "run_name", "log_folder", "guid", "hostname", "device"}
"""Keys that other programs save with their settings, and that change no result."""


class _Found(NamedTuple):
    """What a folder holds: whole groups, and the runs that are still to be gathered."""

    groups: list[Group]
    runs: list[ForeignRun]


class Search:
    """One reading of everything under `root`."""

    def __init__(self, root: Path, column: str | None) -> None:
        self._root, self._column = root, column
        self._seen: set[Path] = set()
        self._notes: list[str] = []
        self._other_events: list[Path] = []

    def groups(self) -> list[Group]:
        """Read the groups, of which there is at least one."""
        root = self._root
        if root.is_dir():
            found = self._visit(root)
        elif root.name in ("run.json", "progress.csv") and _is_own(root.parent):
            found = _Found(own.read_run(root.parent, self._column), [])
        else:
            found = self._as_found(root, foreign.read_file(root, self._column))
        groups = found.groups + self._gather(root, found.runs)
        if groups:
            return [dataclasses.replace(g, notes=(*g.notes, *self._notes)) for g in groups]
        if self._other_events:
            raise InputError(
                f"The TensorBoard files at {self._other_events[0]} have no {events.RETURNS}, so "
                f"they are not CleanRL's. Give a run of ours, or a folder with {foreign.FORMATS}."
            )
        raise InputError(
            f"{root} holds no logs. Give a run of ours, or a folder with {foreign.FORMATS}."
        )

    def _visit(self, folder: Path) -> _Found:
        """A subfolder with one run, however deep, is a run. One with several is a group."""
        if folder.resolve() in self._seen:  # A link, such as `latest`, counts once.
            return _Found([], [])
        self._seen.add(folder.resolve())
        if _is_own(folder):
            return _Found(own.read_run(folder, self._column), [])
        entries = [path for path in folder.iterdir() if not path.name.startswith(".")]
        inner = sorted(filter(Path.is_dir, entries), key=lambda path: (path.is_symlink(), path))
        files = foreign.logs_among(list(filter(Path.is_file, entries)))
        if any(files):
            found = self._as_found(folder, foreign.read_folder(folder, files, self._column))
            if found.runs:
                if skipped := [path for path in inner if _has_tables(path)]:
                    self._notes.append(
                        f"{folder} holds logs itself, so it is one run. Those in its subfolders "
                        f"were left out: {listed(path.name for path in skipped)}."
                    )
                return found

        is_evaluation = {path: bool(foreign.EVALUATION.match(path.name)) for path in inner}
        groups: list[Group] = []
        runs: list[ForeignRun] = []
        for path in sorted(inner, key=is_evaluation.__getitem__):
            is_beside_training = len(runs) == 1 and not is_evaluation.get(runs[0].path)
            if is_evaluation[path] and is_beside_training and any(_logs_in(path)):
                self._notes.append(f"Left out {path}, as a log of evaluation.")
                continue
            found = self._visit(path)
            groups += found.groups
            if len(found.runs) == 1 and not found.groups:
                runs += found.runs
            else:
                groups += self._gather(path, found.runs)
        return _Found(groups, runs)

    def _as_found(self, path: Path, run: ForeignRun | None) -> _Found:
        if run is None:
            self._other_events.append(path)
        return _Found([], [run] if run else [])

    def _gather(self, folder: Path, runs: list[ForeignRun]) -> list[Group]:
        """Make one group of a folder's runs, or one for each setting if they follow our sweep."""
        top = self._root.resolve()
        name = (Path(top.name) / folder.relative_to(self._root)).as_posix()
        points: dict[str, list[ForeignRun]] = {}
        for run in runs:
            points.setdefault(repr(run.swept), []).append(run)
        return [
            _group(own.setting_name(runs[0].swept) or name, folder, runs)
            for runs in points.values()
        ]


def _is_own(folder: Path) -> bool:
    """Other programs, such as Sacred, write a run.json too. Ours may be damaged."""
    if not RunFolder(folder).holds_run():
        return False
    is_laid_out = all((folder / name).exists() for name in ("config.yaml", "log.txt"))
    return is_laid_out or b"format_version" in (folder / "run.json").read_bytes()


def _logs_in(folder: Path) -> foreign.Files:
    return foreign.logs_among(list(folder.glob("*")))


def _has_tables(folder: Path) -> bool:
    files = foreign.logs_among([*folder.glob("*"), *folder.glob("*/*")])
    return bool(files.monitors or files.tables)


def _group(name: str, folder: Path, runs: list[ForeignRun]) -> Group:
    names = [run.path.relative_to(folder).as_posix() for run in runs]
    names = [folder.resolve().name if name == "." else name for name in names]
    logged = {name: run.reading for name, run in zip(names, runs, strict=True)}
    programs = {each.program: name for name, each in logged.items() if each.program}
    if len(programs) > 1:
        raise InputError(
            f"{folder} mixes the logs of several programs: "
            f"{', '.join(f'{name} is from {program}' for program, name in programs.items())}. "
            "Put each program's runs in a folder of their own, or name each run as a path."
        )
    trials = [_trial(name, run) for name, run in zip(names, runs, strict=True)]
    notes = [note for run in runs for note in run.notes]
    if unscored := [t.name for t in trials if t.score is None and t.status == "unknown"]:
        notes.append(f"In {folder}, no finite score has been logged by {listed(unscored)}.")
    settings, differing = _shared([run.settings for run in runs])
    if differing:
        notes.append(
            f"The runs in {folder} count as one group, but differ in {listed(differing)}. To "
            "compare them, put each setting's runs in a folder of their own."
        )
    first = next((each for each in logged.values() if each.score_name), runs[0].reading)
    subjects = (settings.get(key) for key in _SUBJECT_KEYS)
    return Group(
        name=name,
        path=folder,
        program=next(iter(programs), "unknown"),
        trials=trials,
        score_name=first.score_name or RETURN,
        higher_is_better=True,
        unit=first.unit,
        subject=next((subject for subject in subjects if isinstance(subject, str)), None),
        settings={key: value for key, value in settings.items() if key != "subject"},
        swept=runs[0].swept,
        notes=tuple(dict.fromkeys(notes)),
    )


def _trial(name: str, run: ForeignRun) -> Trial:
    score = None if run.status == "diverged" else newest(run.reading.curve)
    return Trial(name, run.seed, run.status, score, run.reading.curve)


def _shared(runs: list[dict[str, Any]]) -> tuple[dict[str, Any], list[str]]:
    """Return the settings on which all runs that give them agree, and the keys of the others."""
    shared = {k: v for settings in runs for k, v in settings.items() if k not in _PER_RUN}
    differing = [key for key in shared if len({repr(run[key]) for run in runs if key in run}) > 1]
    return {key: value for key, value in shared.items() if key not in differing}, differing
