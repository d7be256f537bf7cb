"""A dataset at a glance, from its runs.json files and one checkpoint."""

import collections
import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_suite.datasets import layouts, reader, verdicts
from jaxrl_suite.datasets.database import DamageError
from jaxrl_suite.datasets.measure import Facts, metric_columns
from jaxrl_suite.datasets.scan import by_folder, file_states
from jaxrl_suite.diagnostics.messages import Messages
from jaxrl_suite.errors import InputError


def summarise(
    directory: str | os.PathLike[str], *, task: str | None = None, shapes: Any = None
) -> dict[str, Any]:
    """Do what `jaxrl dataset inspect` does, and return its JSON."""
    messages, given = Messages(), verdicts.given_layout(task, shapes)
    runs = reader.list_runs(directory)
    folders = by_folder(runs)
    counts, unreadable = {}, {}
    extremes: dict[str, list[float]] = collections.defaultdict(list)
    with messages.bar():
        for number, (folder, ids) in enumerate(folders.items(), 1):
            whole = None
            for run in ids:
                try:
                    whole = whole or reader.parse_records(reader.read_bytes(folder / "runs.json"))
                    record = reader.record_in(whole, run)
                except (DamageError, OSError) as error:
                    unreadable[run] = reader.describe(error)
                    continue
                counts[run] = len(record.checkpoints)
                for name, values in metric_columns(record)[0].items():
                    if len(finite := values[np.isfinite(values)]):
                        extremes[name] += [float(finite.min()), float(finite.max())]
            messages.progress(number / len(folders), f"read {number:,} of {len(folders):,} folders")

    layout = first_layout([run for run in runs if run.id in counts], given)
    return {
        "dataset": str(Path(directory).resolve()),
        "task": layout and layout.name,
        "parameters": layout and layout.size,
        "shapes": layout and {name: list(shape) for name, shape in layout.shapes.items()},
        "runs": len(runs),
        "folders": len(folders),
        "fused_folders": sum(len(ids) > 1 for ids in folders.values()),
        "bytes": sum(max(file.size, 0) for folder in folders for file in file_states(folder)),
        "checkpoints": sum(counts.values()),
        "checkpoints_per_run": [pick(counts.values(), default=0) for pick in (min, max)],
        "metrics": {name: {"min": min(v), "max": max(v)} for name, v in extremes.items()},
        "unfinished_runs": [run.id for run in runs if not run.is_done],
        "unreadable_records": unreadable,
    }


def first_layout(
    runs: list[reader.RunEntry], given: layouts.Layout | None
) -> layouts.Layout | None:
    """Return the network of the first run that can be read, checking it against a given one."""
    for run in runs:
        try:
            first = reader.checkpoint_of(run, 0)
        except InputError:
            continue
        facts = Facts(size=len(first.vector), sizes=list(first.sizes or ()))
        return verdicts.choose_layout({run: facts}, given) if first.sizes or given else None
    return given
