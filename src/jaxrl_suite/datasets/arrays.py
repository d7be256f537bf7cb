"""Many checkpoints as one .npy file, which NumPy can map into memory."""

import io
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from rich.filesize import decimal

from jaxrl_suite.datasets.manifest import Manifest, Split
from jaxrl_suite.errors import InputError, RunError
from jaxrl_suite.io.files import draft_of, replacing
from jaxrl_suite.io.outputs import check_outputs

CHUNK_BYTES = 2**24
"""How much is read before it is written, unless one vector is larger."""

SPLITS = {"train": ("train",), "test": ("test",), "all": ("train", "test")}


class _Run(NamedTuple):
    """A run to write: its place in its split, and the checkpoints wanted of it."""

    id: str
    split: Split
    place: int
    indices: Sequence[int]


def write_array(
    manifest: Manifest,
    out: Path,
    *,
    split: str = "train",
    runs: Sequence[str] | None = None,
    checkpoints: slice | Sequence[int] = slice(None),
    announce: Callable[[str], None],
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write raw checkpoints, one a row, and beside them each row's run, index and metric.

    `runs` are ids. `checkpoints` are places in each run, and negative ones count from the end.
    `announce` is told the size before anything is written.
    """
    rows_file = out.with_suffix(".rows.npy")
    check_outputs([out, rows_file], overwrite)

    chosen = _choose(manifest, split, runs, checkpoints)
    shape = (sum(len(run.indices) for run in chosen), manifest.layout.size)
    longest = max(len(run.id) for run in chosen)
    row_type = np.dtype([("run", f"<U{longest}"), ("index", "<i4"), ("metric", "<f8")])
    header, rows_header = _header(np.dtype("<f4"), shape), _header(row_type, shape[:1])
    size = len(header) + 4 * shape[0] * shape[1]
    needed = size + len(rows_header) + shape[0] * row_type.itemsize
    _check_room(out, needed)
    announce(
        f"Writing {shape[0]:,} × {shape[1]:,} float32 from {len(chosen):,} "
        f"run{'s' * (len(chosen) > 1)} to {out}: {decimal(size)}."
    )

    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        # The array takes its name last, so it is never there without its rows.
        with replacing(out, binary=True) as file, replacing(rows_file, binary=True) as companion:
            file.write(header)
            companion.write(rows_header)
            for run, indices in _chunks(chosen, max(1, CHUNK_BYTES // (4 * shape[1]))):
                rows = np.empty(len(indices), row_type)
                rows["run"], rows["index"] = run.id, indices
                rows["metric"] = run.split.metrics(run.place, indices)
                file.write(np.ascontiguousarray(run.split.read(run.place, indices), "<f4").data)
                companion.write(rows.tobytes())
            file.flush()
            os.fsync(file.fileno())
            out.unlink(missing_ok=True)  # Nor is an earlier array there with the new rows.
    except OSError as error:
        raise RunError(f"Writing {out} failed: {error.strerror or error}.") from error
    return {
        "out": str(out),
        "rows_file": str(rows_file),
        "shape": list(shape),
        "runs": len(chosen),
        "bytes": size,
        "metric": manifest.metric,
    }


def _choose(
    manifest: Manifest, split: str, ids: Sequence[str] | None, checkpoints: Any
) -> list[_Run]:
    where = "the manifest" if split == "all" else f"the {split} split"
    present = {
        name: (part, place)
        for part in map(manifest.split, SPLITS[split])
        for place, name in enumerate(part.ids)
    }
    if not present:
        raise InputError(f"There are no runs in {where}. Give another split.")
    chosen = []
    for typed in present if ids is None else ids:
        name = typed if typed in present else typed.zfill(6)
        if name not in present:
            raise InputError(
                f"There is no run {typed!r} in {where}: it is bad, in another split or absent. "
                f"Give one of its {len(present):,} ids, from {min(present)} to {max(present)}."
            )
        part, place = present[name]
        if indices := _select(checkpoints, int(part.counts[place]), name):
            chosen.append(_Run(name, part, place, indices))
    if not chosen:
        raise InputError(f"That choice leaves no checkpoint of {where}. Give a wider range.")
    return chosen


def _select(wanted: slice | Sequence[int], count: int, run: str) -> Sequence[int]:
    """Index as into a list of `count` items: a slice is cut to fit, and an index must exist."""
    if isinstance(wanted, slice):
        if wanted.step == 0:
            raise InputError("The step of a range of checkpoints cannot be zero.")
        return range(count)[wanted]
    if outside := [at for at in wanted if not -count <= at < count]:
        raise InputError(
            f"There is no checkpoint {outside[0]} in run {run}, which has {count:,}. "
            f"Give an index from {-count} to {count - 1}, or a range."
        )
    return [at % count for at in wanted]


def _chunks(chosen: list[_Run], rows: int) -> Iterator[tuple[_Run, Sequence[int]]]:
    for run in chosen:
        for start in range(0, len(run.indices), rows):
            yield run, run.indices[start : start + rows]


def _header(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    fields = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(header, fields)
    return header.getvalue()


def _check_room(out: Path, needed: int) -> None:
    free = shutil.disk_usage(next(x for x in out.absolute().parents if x.exists())).free
    if (left_by_a_kill := draft_of(out)).is_file():
        free += left_by_a_kill.stat().st_size
    if needed > free:
        raise InputError(
            f"{out} needs {decimal(needed)}, and its disk has {decimal(free)} free. "
            "Choose fewer runs or checkpoints, or another disk."
        )
