"""Finding the runs under a path, and listing what was passed over."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxrl_suite.errors import InputError
from jaxrl_suite.report.readers import evaluations, events, foreign, own
from jaxrl_suite.report.readers.foreign import Files, ForeignRun
from jaxrl_suite.report.readers.gathering import gather
from jaxrl_suite.report.results import Group
from jaxrl_suite.report.text import listed
from jaxrl_suite.store.folder import RunFolder

_MOST_LISTED = 30
_BOARD = re.compile(r"(^|[/_-])(tb|tensorboard)([/_-]|$)", re.IGNORECASE)
"""A path through a folder that is named for TensorBoard's files."""


class _Found(NamedTuple):
    """What a folder holds: whole groups, and the runs that are still to be gathered."""

    groups: list[Group]
    runs: list[ForeignRun]


class Search:
    """One reading of everything under `root`."""

    def __init__(self, root: Path, column: str | None) -> None:
        self._root, self._column = root, column
        self._seen: set[Path] = set()
        self._skipped: dict[str, list[Path]] = {}
        self._no_score: events.NoScore | None = None

    def groups(self) -> list[Group]:
        """Read the groups, of which there is at least one."""
        root = self._root
        if root.is_dir():
            found = self._visit(root)
        elif root.name.removesuffix(".gz") in ("run.json", "progress.csv") and _is_own(root.parent):
            found = _Found(own.read_run(root.parent, self._column), [])
        else:
            found = _Found([], [foreign.read_file(root, self._column)])
        if groups := found.groups + gather(root, root, found.runs):
            notes = [
                f"Left out of {root}, {why}: "
                f"{listed((x.relative_to(root).as_posix() for x in paths), _MOST_LISTED)}."
                for why, paths in self._skipped.items()
                if paths
            ]
            return [dataclasses.replace(g, notes=(*g.notes, *notes)) for g in groups]
        raise self._no_score or InputError(
            f"{root} holds no logs. Give a run of ours, or a folder with {foreign.FORMATS}."
        )

    def _skip(self, why: str, paths: list[Path]) -> None:
        self._skipped.setdefault(why, []).extend(paths)

    def _visit(self, folder: Path) -> _Found:
        """A folder with a log of training is a run. Otherwise its subfolders come first."""
        self._seen.add(folder.resolve())
        if _is_own(folder):
            return _Found(own.read_run(folder, self._column), [])
        entries = sorted(path for path in folder.iterdir() if not foreign.is_system_file(path))
        inner = sorted(filter(Path.is_dir, entries), key=Path.is_symlink)
        plain = list(filter(Path.is_file, entries))
        files = foreign.logs_among(plain)
        named = {path for kind in files for path in kind}
        tables = [path for path in plain if foreign.is_table(path) and path not in named]

        try:
            if files.tables or files.events or _of_training(files.monitors):
                runs = foreign.read_folder(folder, files, self._column)
                self._pass_over(folder, files, inner)
                self._skip("since other logs lie beside them", tables)
                return _Found([], runs)
        except events.NoScore as error:
            self._no_score = self._no_score or error

        found, empty = self._descend(folder, inner)
        unread = [*files.monitors, *files.events[:1], *files.evaluations, *tables]
        if not any(found):
            runs, unread = self._last_resort(folder, files, tables)
            found = _Found([], runs)
        else:
            self._skip("as folders without a log of the score", empty)
        if any(found):
            self._skip("as files that are no log of a run's training", unread)
            self._skip("as links that lead nowhere", [x for x in entries if not x.exists()])
        return found

    def _descend(self, folder: Path, inner: list[Path]) -> tuple[_Found, list[Path]]:
        """Return what the subfolders hold, and those that hold nothing.

        A subfolder with one run, however deep, is a run. One with several is a group.
        """
        hidden = [path for path in inner if path.name.startswith(".")]
        self._skip("as hidden folders", [path for path in hidden if any(_logs_near(path))])
        is_evaluation = {
            x: bool(foreign.EVALUATION.match(x.name)) for x in inner if x not in hidden
        }
        groups: list[Group] = []
        runs: list[ForeignRun] = []
        empty = []
        for path in sorted(is_evaluation, key=is_evaluation.__getitem__):
            if path.resolve() in self._seen:
                self._skip("as links to folders that count once", [path])
                continue
            is_beside_training = len(runs) == 1 and not is_evaluation.get(runs[0].path)
            if is_evaluation[path] and is_beside_training and any(_logs_near(path, "*")):
                self._skip("as logs of evaluation", [path])
                continue
            found = self._visit(path)
            groups += found.groups
            if len(found.runs) == 1 and not found.groups:
                runs += found.runs
            else:
                groups += gather(self._root, path, found.runs)
            empty += [path] * (not any(found))
        kept = [run for run in runs if not _repeats_table(run, runs, folder)]
        training = [run for run in kept if run.reading.score_name != evaluations.RETURNS]
        kept = training if len(training) == 1 else kept
        counted = {run.path for run in kept}
        copies = [run.path for run in runs if run.path not in counted]
        self._skip("as further logs of a run that is counted", copies)
        return _Found(groups, kept), empty

    def _last_resort(
        self, folder: Path, files: Files, tables: list[Path]
    ) -> tuple[list[ForeignRun], list[Path]]:
        """Read logs under other names, or else those of evaluation. Also return what is unread."""
        renamed = foreign.renamed_logs(tables)
        rest = files._replace(monitors=[*renamed.monitors, *files.monitors], events=())
        if renamed.tables and not renamed.monitors:
            runs = [foreign.read_file(path, self._column) for path in renamed.tables]
            read = renamed.tables
        else:
            runs = foreign.read_folder(folder, rest, self._column) if any(rest) else []
            read = [*rest.monitors, *rest.evaluations]
        return runs, [x for x in (*files.monitors, *files.evaluations, *tables) if x not in read]

    def _pass_over(self, folder: Path, files: Files, inner: list[Path]) -> None:
        """List the logs under a run's folder, or refuse them if they may be other runs."""
        below = {path: logs for path in inner if any(logs := _logs_near(path))}
        rivals = [
            path.name
            for path, logs in below.items()
            if not (path.name.startswith(".") or foreign.EVALUATION.match(path.name))
            if (files.monitors and _of_training(logs.monitors)) or (files.tables and logs.tables)
        ]
        if rivals:
            raise InputError(
                f"{folder} holds a run's log, and so do its subfolders {listed(rivals)}, so it may "
                "be one run or several. Give the log file or the subfolders as paths, or move the "
                "log into a subfolder of its own."
            )
        self._skip("since they lie within a run's folder", list(below))


def _is_own(folder: Path) -> bool:
    """Other programs, such as Sacred, write a run.json too. Ours may be damaged."""
    if not RunFolder(folder).holds_run():
        return False
    is_laid_out = all((folder / name).exists() for name in ("config.yaml", "log.txt"))
    return is_laid_out or b"format_version" in (folder / "run.json").read_bytes()


def _of_training(monitors: Sequence[Path]) -> list[Path]:
    return [path for path in monitors if not foreign.EVALUATION.match(path.name)]


def _logs_near(folder: Path, *patterns: str) -> Files:
    """Find the logs in a folder, and by default those one level down too."""
    return foreign.logs_among([x for each in patterns or ("*", "*/*") for x in folder.glob(each)])


def _repeats_table(run: ForeignRun, runs: list[ForeignRun], folder: Path) -> bool:
    """Whether TensorBoard files are only another view of one of the runs beside them.

    Stable-Baselines3 writes its monitors, TensorBoard files and evaluations wherever it is told,
    so one run may fill three subfolders.
    """
    if not run.reading.is_from_events:
        return False
    alike = [x.reading for x in runs if x.reading.score_name == run.reading.score_name]
    tables = [reading for reading in alike if not reading.is_from_events]
    if len(tables) == 1 and _BOARD.search(run.path.relative_to(folder).as_posix()):
        return True
    values = np.unique(run.reading.curve.values)[:, None]
    values = values[:: len(values) // 20 + 1]
    return len(values) > 1 and any(
        np.isclose(values, table.curve.values, rtol=1e-6, atol=1e-6).any(axis=1).mean() > 0.75
        for table in tables
    )
