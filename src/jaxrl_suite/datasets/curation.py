"""Curation: scan a dataset, leave its bad runs out, split it, and measure the train runs."""

import collections
import dataclasses
import math
import os
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxrl_suite.datasets import quarantine as quarantining
from jaxrl_suite.datasets import reader, statistics, verdicts
from jaxrl_suite.datasets.layouts import Layout
from jaxrl_suite.datasets.manifest import check_replaceable, write_manifest
from jaxrl_suite.datasets.scan import Scan, saved_scan, saved_scan_path
from jaxrl_suite.diagnostics.messages import Messages, warn
from jaxrl_suite.errors import InputError
from jaxrl_suite.io.outputs import check_writable

TEST_SHARE = 0.04
_MOST_SAMPLES = 10**7
_LATER_RESULTS = (
    *("train_runs", "test_runs", "copied_runs", "higher_is_better", "mean", "std", "coefficient"),
    *("prior_kl_bpd", "min_parameter_val", "max_parameter_val", "optimal_metric"),
)


@dataclasses.dataclass(frozen=True)
class Settings:
    """What decides a curation's result. Each field is a flag of `jaxrl dataset curate`."""

    test_runs: int | None = None
    drop_unfinished: bool = False
    max_train_runs: int | None = None
    max_abs: float = 10.0
    samples: int = 25000
    seed: int = 10
    stage: Literal["scan", "statistics", "prior-kl"] = "prior-kl"

    def __post_init__(self) -> None:
        for name, least in (("test_runs", 0), ("max_train_runs", 1), ("samples", 1), ("seed", 0)):
            _check_least(name, getattr(self, name), least)
        if self.samples > _MOST_SAMPLES:
            raise InputError(f"--samples must be at most {_MOST_SAMPLES:,}, not {self.samples:,}.")
        if self.seed >= 2**64:
            raise InputError(f"The seed {self.seed} does not fit in 64 bits. Give a smaller one.")
        if not self.max_abs > 0:
            raise InputError(f"--max-abs must be above 0, or inf for no limit, not {self.max_abs}.")


def curate(
    directory: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    task: str | None = None,
    shapes: Any = None,
    metric: str | None = None,
    higher_is_better: bool | None = None,
    workers: int | None = None,
    rescan: bool = False,
    quarantine: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Do what `jaxrl dataset curate` does, and return its JSON. `options` are `Settings`."""
    settings = Settings(**options)
    _check_least("workers", workers, 1)
    given = verdicts.given_layout(task, shapes)
    runs = reader.list_runs(directory)
    root = Path(directory).resolve()
    path = _manifest_path(root, out)
    if settings.stage != "scan":
        check_replaceable(path, root, overwrite)
        _check_test_runs(settings.test_runs, len(runs), "runs")
    if quarantine and not os.access(root, os.W_OK):
        raise InputError(f"{root} is read-only. Curate it without --quarantine.")
    if quarantine:
        check_writable(root / quarantining.FOLDER / "run")

    with saved_scan(saved_scan_path(root, path.parent)) as scan:
        scan.update(runs, workers, Messages(), rescan=rescan)
        facts = [scan.facts[run.id] for run in runs]
        layout = verdicts.choose_layout(dict(zip(runs, facts, strict=True)), given)
        metric = verdicts.choose_metric(facts, layout, metric)
        bad = verdicts.find_bad_runs(runs, scan, layout, metric, settings.max_abs)
        limit = settings.max_abs if math.isfinite(settings.max_abs) else None
        result: dict[str, Any] = {
            "dataset": str(root),
            "task": layout and layout.name,
            "layout": layout and layout.to_json(),
            "metric": metric,
            "settings": dataclasses.asdict(settings) | {"max_abs": limit},
            **dict.fromkeys(_LATER_RESULTS),
            "runs": len(runs),
            "bad_runs": bad,
            "unfinished_runs": [run.id for run in runs if not run.is_done],
        }
        if len(bad) == len(runs) and (quarantine or settings.stage != "scan"):
            raise _all_bad(bad)
        if settings.stage != "scan" and layout and metric:
            sound = [r for r in runs if r.id not in bad]
            sound = [r for r in sound if r.is_done or not settings.drop_unfinished]
            copies = _find_copies(scan, sound)
            good = [run for run in sound if run.id not in copies]
            train, test = _split([run.id for run in good], len(runs), layout, settings)
            result |= {"train_runs": train, "test_runs": test, "copied_runs": copies}
            _check_runs(scan, good, {*train, *test})
            _warn_of_metrics(scan, train + test, metric)
            result |= _best(scan, train, metric, higher_is_better)
            result |= _measure(scan, train, settings)

        leaving = {run: bad[run] for run in bad if quarantine and not scan.facts[run].may_pass}
        if quarantine:
            quarantining.quarantine(runs, leaving)
            runs = [run for run in reader.list_runs(root) if run.id in scan.facts]
            result["unfinished_runs"] = [run.id for run in runs if not run.is_done]
        if settings.stage != "scan":
            write_manifest(path, result, runs, scan)
    return result | {
        "manifest": None if settings.stage == "scan" else str(path),
        "scanned_folders": scan.scanned_folders,
        "quarantined": list(leaving),
    }


def _check_least(name: str, value: int | None, least: int) -> None:
    if value is not None and value < least:
        raise InputError(f"--{name.replace('_', '-')} must be at least {least}, not {value}.")


def _check_test_runs(wanted: int | None, count: int, noun: str) -> None:
    if wanted is not None and wanted >= count:
        raise InputError(
            f"Too many test runs: --test-runs {wanted} leaves none of the {count:,} {noun} to "
            "train on. Give a number below that."
        )


def _manifest_path(root: Path, out: str | os.PathLike[str] | None) -> Path:
    if out is None:
        name = f"{root.name}.manifest.json"
        return root.parent / name if Path.cwd().is_relative_to(root) else Path(name)
    path = Path(out)
    if path.name in (*reader.FILES, "DONE.txt") and path.resolve().is_relative_to(root):
        raise InputError(f"{path} is part of the dataset. Give --out another path.")
    return path


def _all_bad(bad: dict[str, list[dict[str, Any]]]) -> InputError:
    reasons = collections.Counter(found[0]["reason"] for found in bad.values())
    run, (first, *_) = next(iter(bad.items()))
    return InputError(
        f"No good run is left ({', '.join(f'{n:,} {why}' for why, n in reasons.items())}). "
        f"In run {run}, {first.get('detail') or first['key'] + ' is ' + first['reason']}. "
        "List them all with --stage scan, then repair the dataset or change the settings."
    )


def _find_copies(scan: Scan, runs: list[reader.RunEntry]) -> dict[str, str]:
    """Map each run that has an earlier one's weights to that one. Kept, it could be tested on."""
    alike: dict[tuple[Any, ...], list[str]] = collections.defaultdict(list)
    for run in runs:
        facts = scan.facts[run.id]
        alike[facts.checkpoints, facts.low, facts.high].append(run.id)
    copies = {}
    for ids in (ids for ids in alike.values() if len(ids) > 1):
        firsts: dict[bytes, str] = {}
        for name in ids:
            rows = scan.rows(name)
            first = firsts.setdefault(rows["checksum"].tobytes() + rows["sum"].tobytes(), name)
            if first != name:
                copies[name] = first
    for name, first in list(copies.items())[:1]:
        warn(f"Leaving out {len(copies):,} runs that are copies, such as {name} of {first}.")
    return copies


def _split(
    good: list[str], found: int, layout: Layout, settings: Settings
) -> tuple[list[str], list[str]]:
    if not good:
        raise InputError("No good run has a DONE.txt. Curate without --drop-unfinished.")
    count = settings.test_runs
    if count is None:
        published = layout.test_runs or 0
        if layout.published_runs in (found, len(good)) and published < len(good):
            count, source = published, f"as in the published {layout.name} dataset"
        else:
            count = min(max(1, round(TEST_SHARE * len(good))), len(good) - 1)
            source = f"{count / len(good):.0%} of the {len(good):,} good ones"
        Messages().info(f"Test runs: {count:,}, {source}. --test-runs sets another number.")
    _check_test_runs(count, len(good), "good runs")
    cut = len(good) - count
    return good[:cut][: settings.max_train_runs], good[cut:]


def _check_runs(scan: Scan, runs: list[reader.RunEntry], kept: set[str]) -> None:
    runs = [run for run in runs if run.id in kept]
    if unfinished := [run.id for run in runs if not run.is_done]:
        warn(
            f"Keeping {len(unfinished):,} runs without DONE.txt, such as {unfinished[0]}, which "
            "may have stopped or diverged. `curate --drop-unfinished` leaves them out."
        )
    unordered = [run for run in runs if not scan.facts[run.id].is_in_order]
    for run in unordered:
        if (keys := list(reader.read_record(run).checkpoints)) == sorted(keys):
            raise InputError(
                f"The checkpoints in {run.folder / 'runs.json'} are sorted as text, which puts 10 "
                "before 2, so a pair's earlier one could be the later. Write them in the order of "
                "training, as json.dump does without sort_keys."
            )
    if unordered:
        warn(
            f"The keys are out of order in the runs.json of {len(unordered):,} of the good runs, "
            f"such as {unordered[0].id}. The file's order decides which checkpoint counts as the "
            "earlier one."
        )


def _warn_of_metrics(scan: Scan, ids: list[str], metric: str) -> None:
    if odd := [run for run in ids if metric in scan.facts[run].non_finite_metrics]:
        warn(
            f"{metric} is NaN or infinite in {len(odd):,} of the good runs, such as {odd[0]}. "
            "Their weights are sound, so they are kept."
        )


def _best(
    scan: Scan, train: list[str], metric: str, higher_is_better: bool | None
) -> dict[str, Any]:
    """Find the train runs' best metric: in their metadata, or else among their checkpoints."""
    usual = verdicts.direction_of(metric)
    rises = usual if higher_is_better is None else higher_is_better
    if rises is None:
        raise InputError(
            f"The name of the metric {metric!r} does not tell which way is better. "
            "Give --higher-is-better or --lower-is-better."
        )
    pick, name, bests = max if rises else min, f"optimal_{metric.removeprefix('avg_')}", []
    for run in train:
        stated = scan.facts[run].metadata.get(name, math.nan)
        if math.isfinite(stated) and usual in (rises, None):
            bests.append(stated)
        else:
            values = scan.metric(run, metric)
            bests += sorted(values[np.isfinite(values)].tolist(), reverse=rises)[:1]
    return {"higher_is_better": rises, "optimal_metric": pick(bests, default=None)}


def _measure(scan: Scan, train: list[str], settings: Settings) -> dict[str, Any]:
    def stated(run: str, name: str, measured: float) -> float:
        value = scan.facts[run].metadata.get(name, math.nan)
        return value if math.isfinite(value) else measured

    moments = statistics.sample_moments(scan, train, settings.samples, settings.seed)
    coefficient = statistics.TARGET_STD / moments.std
    divergence = statistics.prior_kl_bpd(coefficient**2 * moments.mean_square)
    return {
        "mean": moments.mean,
        "std": moments.std,
        "coefficient": coefficient,
        "prior_kl_bpd": divergence if settings.stage == "prior-kl" else None,
        "min_parameter_val": min(stated(r, "min_parameter_val", scan.facts[r].low) for r in train),
        "max_parameter_val": max(stated(r, "max_parameter_val", scan.facts[r].high) for r in train),
    }
