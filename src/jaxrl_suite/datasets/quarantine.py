"""Taking bad runs out of a dataset without deleting a byte.

Each step is one rename, and the dataset is valid between any two. So after a kill, the same command
finishes the work.
"""

import itertools
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxrl_suite.datasets import reader
from jaxrl_suite.datasets.scan import by_folder
from jaxrl_suite.io.files import replacing

FOLDER = ".quarantine"


def quarantine(runs: Sequence[reader.RunEntry], bad: Mapping[str, Any]) -> None:
    """Move folders with only bad runs away, and strike bad runs from the other fused folders."""
    kept = []
    for folder, ids in by_folder(runs).items():
        leaving = [run for run in ids if run in bad]
        if leaving:
            place = _explain(folder, {run: bad[run] for run in leaving})
            if leaving == ids:
                folder.rename(place)
                continue
            struck = reader.set_aside(folder) + leaving
            with replacing(folder / reader.SET_ASIDE) as file:
                file.writelines(f"{run}\n" for run in struck)
        kept.append(folder)
    while _rename_struck(kept):  # One new name can make room for another.
        pass


def holds(folder: Path) -> bool:
    """Whether a plain run's folder is gone because it was put in quarantine."""
    return not folder.exists() and (folder.with_name(FOLDER) / f"{folder.name}.json").exists()


def _explain(folder: Path, reasons: dict[str, Any]) -> Path:
    """Note why runs leave a folder. Return a place in quarantine that is free for it."""
    home = folder.with_name(FOLDER)
    home.mkdir(exist_ok=True)
    names = (f"{folder.name}.{n}" if n > 1 else folder.name for n in itertools.count(1))
    place = next(home / name for name in names if not os.path.lexists(home / name))
    for run, checkpoints in reasons.items():
        note = home / f"{run}{place.name.removeprefix(folder.name)}.json"
        with replacing(note) as file:
            json.dump({"folder": folder.name, "bad_checkpoints": checkpoints}, file, indent=2)
    return place


def _rename_struck(folders: list[Path]) -> bool:
    """Drop struck ids from folders' names, for other readers' sake, where that keeps the order."""
    has_renamed = False
    for at, folder in enumerate(folders):
        if "_" not in folder.name or not reader.set_aside(folder):
            continue
        target = folder.with_name("_".join(reader.ids_in(folder)))
        around = [*folders[max(at - 1, 0) : at], target, *folders[at + 1 : at + 2]]
        names = [path.name for path in around]
        if names == sorted(names) and not os.path.lexists(target):
            folders[at], has_renamed = folder.rename(target), True
    return has_renamed
