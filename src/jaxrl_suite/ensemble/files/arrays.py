"""Laying the arrays of an .npz file out as columns."""

import zipfile
import zlib
from collections import Counter
from pathlib import Path

import numpy as np

from jaxrl_suite.ensemble.files.columns import Columns, Roles, choose, is_wanted
from jaxrl_suite.ensemble.files.table import Table
from jaxrl_suite.errors import InputError
from jaxrl_suite.tables.cells import TEXT


def read_npz(path: Path, columns: Columns, notes: Counter[str]) -> tuple[Table, Roles]:
    """Read arrays of shape [rows], [rows, k], [episodes, steps] or [episodes, steps, k]."""
    arrays = _load(path, columns)
    is_stacked = any(_shows_episodes(name, array, columns) for name, array in arrays.items())
    axes = 1 + is_stacked
    cells: dict[str, np.ndarray] = {}
    groups: dict[str, list[str]] = {}
    for name, array in arrays.items():
        if array.ndim > axes + 1:
            continue
        is_plain = array.ndim <= axes or (
            array.shape[-1] == 1 and is_wanted(name, columns, ("time", "delta", "episode", "done"))
        )
        groups[name] = [name] if is_plain else [f"{name}_{k}" for k in range(array.shape[-1])]
        for index, label in enumerate(groups[name]):
            if label in cells:
                raise InputError(f"{path}: two arrays give a column {label!r}. Rename one.")
            cells[label] = array if array.ndim <= axes else array[..., index]
    # A constant, or a value for each episode, is no signal. It may still be a clock or a label.
    candidates = {
        name: column.ravel()
        for name, column in cells.items()
        if column.ndim == axes or is_wanted(name, columns, ("delta", "time")[: 1 + column.ndim])
    }
    roles = choose(str(path), candidates, groups, columns)
    source = {column: name for name, group in groups.items() for column in group}
    lead = roles.observations[0]
    shape = cells[lead].shape
    # A series may end with an observation that no action follows.
    may_be_short = {*roles.actions, *roles.done, *roles.first, *roles.episode, roles.delta}
    used = {}
    for name in (name for name in candidates if name not in roles.unused):
        column = cells[name]
        is_short = column.ndim > 0 and 0 < column.shape[-1] == shape[-1] - 1
        if is_short and name in may_be_short and not roles.next_observations:
            last = column[..., -1:]
            column = np.concatenate(
                [column, np.zeros_like(last) if name in roles.first else last], -1
            )
        if column.shape == shape[axes - column.ndim :]:
            used[name] = np.broadcast_to(column, shape).ravel()
        elif name == roles.counter:
            raise InputError(f"{path}: {name!r} should number each row. Rename or remove it.")
        else:
            raise InputError(
                f"{path}: {source[name]!r} has shape {arrays[source[name]].shape}, but "
                f"{source[lead]!r} has {arrays[source[lead]].shape}. Give them the same length, as "
                "[rows, k] or [episodes, steps, k]."
            )
    if not cells[lead].size:
        raise InputError(f"{path}: {source[lead]!r} has no rows. Record at least two steps.")
    if not is_stacked:
        return Table(str(path), used, lambda row: f"row {row}"), roles
    episodes, steps = shape
    notes["Read the arrays as [episodes, steps, ...], with {n} episode(s)."] += episodes
    part = np.repeat(np.arange(episodes), steps)
    return Table(
        str(path), used, lambda row: f"episode {row // steps}, step {row % steps}", part
    ), roles


def _load(path: Path, columns: Columns) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            for name in archive.files:
                try:
                    array = archive[name]
                except ValueError as error:
                    if "pickle" not in str(error):
                        raise
                    if is_wanted(name, columns) or is_wanted(name.removeprefix("next_"), columns):
                        raise InputError(
                            f"{path}: {name!r} holds Python objects, which need pickle. Save it as "
                            "numbers, with episodes end to end and an 'episode' array."
                        ) from None
                    continue
                if not isinstance(array, np.ndarray):
                    continue
                fields = array.dtype.names
                arrays |= {field: array[field] for field in fields} if fields else {name: array}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(
            f"{path} is cut, damaged or not an .npz file ({error}). Write it with numpy.savez."
        ) from None
    for name, array in arrays.items():
        if array.ndim > 3 and is_wanted(name, columns):
            raise InputError(
                f"{path}: {name!r} has shape {array.shape}. "
                "Save it as [rows, k] or [episodes, steps, k]."
            )
        if array.dtype.kind in "SU":
            text = np.strings.decode(array, "latin-1") if array.dtype.kind == "S" else array
            arrays[name] = text.astype(TEXT)
    if not arrays:
        raise InputError(f"{path} holds no arrays. Write it with numpy.savez(obs=..., action=...).")
    return arrays


def _shows_episodes(name: str, array: np.ndarray, columns: Columns) -> bool:
    """Whether an array can only be read with episodes on its first axis."""
    if array.ndim == 3:
        roles = ("observations", "actions")
        return is_wanted(name, columns, roles) or is_wanted(f"{name}_0", columns, roles)
    is_wide = array.ndim == 2 and array.shape[1] > 1
    return is_wide and is_wanted(name, columns, ("time", "done"))
