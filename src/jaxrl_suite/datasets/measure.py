"""What the scan learns from one folder. Nothing here depends on the settings of a curation."""

from __future__ import annotations

import collections
import functools
import math
import re
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxrl_suite.datasets import reader
from jaxrl_suite.datasets.database import DamageError, Database
from jaxrl_suite.datasets.values import MOST_NEIGHBOURS, checksums, read_neighbours, row_views

if TYPE_CHECKING:
    from jaxtyping import Float32, Float64, Int, Shaped

FOUND, MISSING_KEY, WRONG_SIZE = range(3)
ROW = np.dtype(
    [
        ("offset", "<i8"),
        ("sum", "<f8"),
        ("squares", "<f8"),
        ("low", "<f4"),
        ("high", "<f4"),
        ("checksum", "<u4"),
        ("state", "u1"),
    ]
)
"""What is kept of a checkpoint."""
_BLOCK_NUMBERS = 1 << 17
"""Numbers worked on at once, few enough to stay in the processor's cache."""


class Facts(NamedTuple):
    """What is kept of a run as a whole."""

    problem: str | None = None
    """Why it is unreadable."""
    may_pass: bool = False
    """Whether the problem may lie with the machine rather than the files."""
    checkpoints: int = 0
    record_crc: int = 0
    size: int = 0
    sizes: list[int] | None = None
    is_whole: bool = False
    """Whether every checkpoint is there, of the run's size and finite."""
    low: float = math.nan
    high: float = math.nan
    metrics: list[str] = []  # noqa: RUF012
    gaps: dict[str, list[int]] = {}  # noqa: RUF012
    """The checkpoints that have no number for a metric."""
    non_finite_metrics: list[str] = []  # noqa: RUF012
    metadata: dict[str, float] = {}  # noqa: RUF012
    is_in_order: bool = True
    """Whether the numbers in the keys rise with the index."""


class Measured(NamedTuple):
    """A run's facts, a `ROW` for each checkpoint, and float64 [metrics, checkpoints]."""

    facts: Facts
    rows: bytes = b""
    metrics: bytes = b""


def measure_folder(folder: str, ids: list[str]) -> list[Measured]:
    """Measure some runs of a folder, opening each of its files once."""
    results = []
    try:
        text = reader.read_bytes(Path(folder, "runs.json"))
        whole, crc = reader.parse_records(text), zlib.crc32(text)
        database = Database(Path(folder))
    except (DamageError, OSError) as error:
        return [_unreadable(error)] * len(ids)
    with database:
        for run in ids:
            try:
                results.append(_measure_run(database, reader.record_in(whole, run), crc))
            except (DamageError, OSError) as error:
                results.append(_unreadable(error))
    return results


def _unreadable(error: DamageError | OSError) -> Measured:
    may_pass = not isinstance(error, DamageError | FileNotFoundError)
    return Measured(Facts(reader.describe(error), may_pass))


def _measure_run(database: Database, record: reader.Record, crc: int) -> Measured:
    slots = database.slots(record.checkpoints)
    lengths = database.lengths[slots]
    arches = database.values(database.slots(record.checkpoints, "_arch"))
    arch = _commonest(arches) or b""
    sizes = reader.parse_sizes(arch)
    size = sum(sizes) if sizes else (_commonest(lengths.tolist()) or 0) // 4

    rows = np.zeros(len(slots), ROW)
    rows["offset"] = database.offsets[slots]
    state = rows["state"]
    state[(lengths != 4 * size) | (lengths == 0)] = WRONG_SIZE
    if not sizes or arches.count(arch) < len(arches):  # A checkpoint may do without `_arch`.
        state[[bool(own) and (own != arch or not sizes) for own in arches]] = WRONG_SIZE
    state[slots < 0] = MISSING_KEY
    found = np.flatnonzero(state == FOUND)
    if len(found):
        _measure_vectors(database.descriptor, size, rows, found)

    low, high = float(rows["low"].min()), float(rows["high"].max())
    metrics, gaps = metric_columns(record)
    facts = Facts(
        checkpoints=len(rows),
        record_crc=crc,
        size=size,
        sizes=list(sizes) if sizes else None,
        is_whole=len(found) == len(rows) and math.isfinite(low) and math.isfinite(high),
        low=low,
        high=high,
        metrics=list(metrics),
        gaps=gaps,
        is_in_order=_is_in_order(list(record.checkpoints)),
        non_finite_metrics=[name for name in metrics if not np.isfinite(metrics[name]).all()],
        metadata={
            name: value
            for name, value in record.metadata.items()
            if name.startswith(("optimal_", "min_", "max_")) and _is_number(value)
        },
    )
    return Measured(facts, rows.tobytes(), b"".join(c.tobytes() for c in metrics.values()))


def _is_in_order(keys: list[str]) -> bool:
    if keys == sorted(keys) and len(set(map(len, keys))) == 1:
        return True
    numbers = [[float(digits) for digits in re.findall("[0-9]+", key)] for key in keys]
    return numbers == sorted(numbers)


def _commonest(items: list[Any]) -> Any:
    """Return the most frequent item that is not empty or zero, if there is one."""
    return next((item for item, _ in collections.Counter(items).most_common(2) if item), None)


@functools.lru_cache(maxsize=1)
def _workspace(
    size: int,
) -> tuple[
    Float32[np.ndarray, "n D"],
    list[memoryview],
    Float64[np.ndarray, "n D"],
    Float64[np.ndarray, " D"],
]:
    """Return buffers that a worker keeps, since fresh memory costs more than the arithmetic."""
    block = np.empty((min(1 + _BLOCK_NUMBERS // size, MOST_NEIGHBOURS), size), np.float32)
    return block, row_views(block, list(range(len(block)))), np.empty(block.shape), np.ones(size)


def _measure_vectors(
    descriptor: int, size: int, rows: Shaped[np.ndarray, " K"], found: Int[np.ndarray, " n"]
) -> None:
    block, views, wide_block, ones = _workspace(size)
    found = found[np.argsort(rows["offset"][found])]
    for start in range(0, len(found), len(block)):
        part = found[start : start + len(block)]
        if not read_neighbours(descriptor, rows["offset"][part], views):
            raise DamageError("data.mdb was cut short while it was read")
        vectors, wide = block[: len(part)], wide_block[: len(part)]
        with np.errstate(all="ignore"):
            rows["low"][part] = vectors.min(axis=1)
            rows["high"][part] = vectors.max(axis=1)
            rows["checksum"][part] = checksums(vectors)
            wide[:] = vectors
            rows["sum"][part] = wide @ ones
            rows["squares"][part] = np.vecdot(wide, wide)


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 1e308)


def metric_columns(
    record: reader.Record,
) -> tuple[dict[str, Float64[np.ndarray, " K"]], dict[str, list[int]]]:
    """Return each metric's values, and the checkpoints that have no number for it."""
    entries = record.checkpoints.values()
    columns, gaps = {}, {}
    for name in sorted(set().union(*entries)):
        values = [entry.get(name) for entry in entries]
        if set(map(type, values)) != {float}:
            lacking = [index for index, value in enumerate(values) if not _is_number(value)]
            if len(lacking) == len(values):
                continue
            if lacking:
                gaps[name] = lacking
                values = [value if _is_number(value) else math.nan for value in values]
        columns[name] = np.array(values, "<f8")
    return columns, gaps
