"""From run folders and other programs' logs to a page, its figures and a table of curves."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

from jaxrl_suite.errors import InputError
from jaxrl_suite.files import check_writable, expanded, write_output
from jaxrl_suite.report import cautions, page, plots
from jaxrl_suite.report.baselines import normalise
from jaxrl_suite.report.comparison import Comparison, Row, compare
from jaxrl_suite.report.entries import Source, assemble
from jaxrl_suite.report.findings import Report, Section
from jaxrl_suite.report.readers import read_groups
from jaxrl_suite.report.readers.own import PROGRAM
from jaxrl_suite.report.results import Group
from jaxrl_suite.report.selection import Condition, select
from jaxrl_suite.report.spreadsheet import curves_csv, is_curves_csv
from jaxrl_suite.run.values import parse_sweeps
from jaxrl_suite.workflows.rerun import can_rerun, rerun_command

REPORTS = Path("reports")
_MOST_DRAWN = 4
_CONDITION = re.compile(r"\s*([^\s=!<>]+)\s*(!=|<=|>=|==?|<|>)\s*(\S.*)", re.DOTALL)
_LOG_NAMES = ("progress.csv", "monitor.csv", "training_log.csv")

PathLike = str | os.PathLike[str]


def make_report(
    *paths: PathLike,
    out: PathLike | None = None,
    column: str | None = None,
    better: str | None = None,
    where: str | Sequence[str] = (),
    across: str | Sequence[str] = (),
    task: str | None = None,
    baselines: PathLike | None = None,
    csv: PathLike | None = None,
) -> Report:
    """Compare runs, and write one HTML page and its figures as PNG and PDF.

    The runs may still be training. Nothing in them is changed, and none of their code is run.

    Args:
        *paths: Run folders, or other programs' logs. `"NAME=PATH"` names a group; paths with one
            name are one group, with a stratum for each task.
        out: The page, by default `reports/NAME.html`. The figures go to `NAME-figures/` beside it.
        column: A column of the logs to take the place of the score.
        better: `higher` or `lower`, if not the direction of the trainer's score.
        where: Conditions that runs must meet, such as `"seed<4"` or `"gamma=0.9,0.99"`.
        across: Swept keys whose values are tasks, such as `"env"`.
        task: The one task of all runs, where their logs name it differently or not at all.
        baselines: A CSV file of task, low and high by which to normalise, or `"atari"`.
        csv: A file for the mean curves.

    Returns:
        The report. Its `summary()` is what `jaxrl report --json` prints.

    Raises:
        InputError: For bad input, before anything is written.
    """
    if not paths:
        raise InputError("Give at least one run folder, or a folder of logs.")
    if better not in (None, "higher", "lower"):
        raise InputError(f"better should be higher or lower, not {better!r}.")
    conditions = [_condition(text) for text in _several(where)]
    named = list(dict.fromkeys(map(_named, paths)))
    page_file = _page_file(out, [path for _, path in named])
    csv_file = None if csv is None else _csv_file(csv)

    sources = [Source(group, label) for label, path in named for group in read_groups(path, column)]
    groups = [source.group for source in sources]
    kept, notes = select(groups, conditions)
    changes = {"higher_is_better": better == "higher"} if better else {}
    sources = [
        source._replace(group=dataclasses.replace(source.group, trials=trials, **changes))  # type: ignore[arg-type]
        for source, trials in zip(sources, kept, strict=True)
        if trials
    ]
    entries, joining = assemble(sources, _several(across), task)
    if baselines is not None:
        normalise(entries, os.fspath(baselines))
        if os.fspath(baselines) == "atari" and task is None:
            _check_atari([source.group for source in sources])
    rows = [Row(entry) for entry in entries]
    comparisons = compare(rows)

    notes += [*(note for source in sources for note in source.group.notes), *joining]
    if column and not better:
        direction = "higher" if sources[0].group.higher_is_better else "lower"
        notes.append(f"For {column}, {direction} is taken to be better. --better changes that.")
    notes += cautions.about_all(comparisons, _MOST_DRAWN)
    used = {trial.seed for group in groups for trial in group.trials if trial.seed is not None}
    taken: set[Path] = set()
    sections = [_section(comparison, used, taken) for comparison in comparisons]
    report = Report(rows, sections, list(dict.fromkeys(notes)), page_file, csv_file)
    _write(report)
    return report


def _check_atari(groups: Sequence[Group]) -> None:
    """Refuse our own runs on a namesake of a game, such as MinAtar's Breakout."""
    for group in groups:
        is_ale = str(group.settings.get("env")).startswith(("atari:", "gymnasium:"))
        if group.program == PROGRAM and not is_ale:
            raise InputError(
                f"{group.path} has no env=atari:GAME, so Atari's scores may not be those of its "
                f"{group.subject}. If they are, name the game with --task. If not, give "
                "--baselines a CSV file of task, low and high."
            )


def _section(comparison: Comparison, used: set[int], taken: set[Path]) -> Section:
    if comparison.best is None or len(comparison.rows) < 2:
        return Section(comparison, None, [])
    said, command = list(cautions.about_best(comparison)), None
    ours = (row for row in comparison.rows if row.aggregates and can_rerun(row.entry.groups))
    if row := next(ours, None):
        if row != comparison.best:
            said.append(f"The best that jaxrl can rerun is {row.entry.name}.")
        command, notes = rerun_command(row.entry.groups, used, taken)
        said += notes
    return Section(comparison, command, said)


def _write(report: Report) -> None:
    pictures = [
        plots.draw(section.comparison) if at < _MOST_DRAWN else []
        for at, section in enumerate(report.sections)
    ]
    folder = _figure_folder(report.page)
    prefixes = ["", *(f"{at}-" for at in range(2, _MOST_DRAWN + 1))]
    files = {
        folder / f"{prefix}{picture.name}.{suffix}": data
        for prefix, drawn in zip(prefixes, pictures, strict=False)
        for picture in drawn
        for suffix, data in (("png", picture.png), ("pdf", picture.pdf))
    }
    report.figures = list(files)
    files[report.page] = page.render(report, pictures)
    if report.csv:
        files[report.csv] = curves_csv(row.entry for row in report.rows)
    for path, data in files.items():
        write_output(path, data, overwrite=True)
    # An earlier report's figure would pass for one of these.
    for name in (f"{prefix}{name}" for prefix in prefixes for name in plots.NAMES):
        for path in {folder / f"{name}.png", folder / f"{name}.pdf"} - files.keys():
            path.unlink(missing_ok=True)


def _several(value: str | Sequence[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def _condition(text: str) -> Condition:
    if not (match := _CONDITION.fullmatch(text)):
        raise InputError(
            f"Cannot read --where {text!r}. Write KEY=A,B, KEY!=A,B or a bound such as 'KEY<4', "
            "in quotes."
        )
    key, relation, rest = match.groups()
    try:
        values = parse_sweeps([f"{key}={rest}"])[key]
    except InputError as error:
        raise InputError(f"Cannot read the values of --where {text!r}. Write A,B,C.") from error
    if relation[0] in "<>" and [type(value) for value in values] not in ([int], [float]):
        raise InputError(f"--where {text!r} should have one number after {relation}.")
    return Condition(key, relation.replace("==", "="), values)


def _named(given: PathLike) -> tuple[str | None, Path]:
    """Split NAME=PATH. Either may hold an equals sign, so the split is where a path exists."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            f"make_report takes paths one by one, as in make_report(a.path, b.path), not a "
            f"{type(given).__name__}."
        )
    text = os.fspath(given)
    splits = [("", text)]
    if isinstance(given, str):
        splits += [(text[: at.start()], text[at.end() :]) for at in re.finditer("=", text)]
    for name, path in splits:
        if path and os.path.exists(expanded(path)):  # noqa: PTH110  Unlike Path's, it never raises.
            return name.strip() or None, expanded(path)
    raise InputError(
        f"There is no folder {splits[-1][1]!r}. Give a run's folder or a folder of logs, as PATH "
        "or NAME=PATH."
    )


def _page_file(out: PathLike | None, paths: Sequence[Path]) -> Path:
    if out is None:
        names = [path.resolve().name[:50] for path in paths]
        name = "-vs-".join(names) if len(names) < 3 else f"{names[0]}-and-{len(names) - 1}-more"
        out = REPORTS / f"{name or 'report'}.html"
    file = expanded(out)
    if file.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out should name an .html file, not {file}.")
    _check_output(file)
    _check_output(_figure_folder(file) / "steps.png")
    return file


def _figure_folder(page_file: Path) -> Path:
    return page_file.with_name(f"{page_file.stem}-figures")


def _csv_file(given: PathLike) -> Path:
    file = expanded(given)
    if file.suffix.lower() != ".csv" or file.name.lower().endswith(_LOG_NAMES):
        raise InputError(
            f"--csv should name a .csv file that is not called like a log, not {file}."
        )
    _check_output(file)
    if file.exists() and not (file.is_file() and is_curves_csv(file)):
        raise InputError(f"{file} exists, and is not a report's curves. Give --csv another file.")
    return file


def _check_output(file: Path) -> None:
    check_writable(file)
    for folder in file.resolve().parents:
        if folder.name == "checkpoints" and (folder.parent / "run.json").exists():
            raise InputError(f"{file} is among a run's checkpoints. Give a path outside them.")
