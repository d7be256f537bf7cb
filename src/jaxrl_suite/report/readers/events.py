"""CleanRL's TensorBoard files."""

import ast
import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_suite import extras
from jaxrl_suite.report.readers.curves import (
    EMPTY,
    RETURN,
    Reading,
    in_order,
    no_column,
    running_mean,
)
from jaxrl_suite.report.results import Curve

PROGRAM = "CleanRL"
RETURNS = "charts/episodic_return"

_EPISODIC = "charts/episodic_"
_FLAGS = "hyperparameters"
_FRAME_BYTES = 16
"""What a file holds around each event: its length and two checksums."""


def read_events(paths: Sequence[Path], column: str | None, notes: list[str]) -> Reading | None:
    """Read a run's files, whose names are in order of time. Return None if not CleanRL's."""
    folder, wanted = paths[0].parent, column or RETURNS
    extras.need("tensorboard", "tensorboard", f"Reading the TensorBoard files in {folder}")
    from tensorboard.util.tensor_util import make_ndarray

    rows: list[tuple[float, float, float]] = []
    tags: dict[str, None] = {}
    settings: dict[str, object] = {}
    start = None
    for event in _events(paths, notes):
        start = start or event.wall_time
        for value in event.summary.value:
            if value.tag.partition("/")[0] == _FLAGS:
                settings |= _flags(b"".join(value.tensor.string_val).decode(errors="replace"))
            elif value.HasField("simple_value") or _is_scalar(value):
                tags[value.tag] = None
                if value.tag == wanted:
                    is_simple = value.HasField("simple_value")
                    number = value.simple_value if is_simple else make_ndarray(value.tensor).item()
                    rows.append((event.step, event.wall_time - start, number))
    if not (settings or RETURNS in tags):
        return None
    if not rows:
        if column and tags:
            raise no_column(folder, column, tags)
        return Reading(PROGRAM, EMPTY, settings=settings)
    curve = in_order(Curve(*np.array(rows).T), folder, notes)
    if wanted.startswith(_EPISODIC):
        curve = curve._replace(values=running_mean(curve.values))
    return Reading(PROGRAM, curve, column or RETURN, settings=settings)


def _events(paths: Sequence[Path], notes: list[str]) -> Iterator[Any]:
    from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
    from tensorboard.compat.proto.event_pb2 import Event

    for path in paths:
        size, read = path.stat().st_size, 0
        for record in RawEventFileLoader(str(path)).Load():
            read += len(record) + _FRAME_BYTES
            yield Event.FromString(record)
        if read < size:  # The loader stops at a bad record without a word.
            notes.append(
                f"{path} is cut short or damaged. Its last {size - read:,} of {size:,} bytes "
                "were left out."
            )


def _is_scalar(value: Any) -> bool:
    return bool(value.metadata.plugin_data.plugin_name == "scalars")


def _flags(table: str) -> dict[str, object]:
    """Read the Markdown table of flags, which has two lines of heading."""
    flags: dict[str, object] = {}
    for line in table.splitlines()[2:]:
        key, _, text = line.removeprefix("|").removesuffix("|").partition("|")
        flags[key] = text
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(value := ast.literal_eval(text), int | float | None):
                flags[key] = value
    return flags
