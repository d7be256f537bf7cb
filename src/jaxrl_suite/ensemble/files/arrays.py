"""Laying the arrays of an .npz file out as columns."""

import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxrl_suite.ensemble.files.columns import Columns, Roles, choose, is_wanted
from jaxrl_suite.ensemble.files.table import Table
from jaxrl_suite.errors import InputError, gist
from jaxrl_suite.io.cells import TEXT
from jaxrl_suite.io.limits import Refusal, check_packing
from jaxrl_suite.io.packed import member_array, member_header

MAX_COLUMNS = 100_000


def read_npz(
    path: Path, columns: Columns, notes: Counter[str], is_literal: bool
) -> tuple[Table, Roles]:
    """Read arrays of shape [rows], [rows, k], [episodes, steps] or [episodes, steps, k]."""
    arrays, is_stacked = _load(path, columns)
    axes = 1 + is_stacked
    cells: dict[str, np.ndarray] = {}
    groups: dict[str, list[str]] = {}
    for name, array in arrays.items():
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
    roles = choose(str(path), candidates, groups, columns, is_literal)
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
    signals = [used[name] for name in roles.observations if used[name].dtype.kind == "f"]
    if signals and not is_literal:
        _check_stacking(path, np.stack(signals, -1, dtype=np.float64).reshape(*shape, -1))
    notes["Read the arrays as [episodes, steps, ...], with {n} episode(s)."] += episodes
    part = np.repeat(np.arange(episodes), steps)
    return Table(
        str(path), used, lambda row: f"episode {row // steps}, step {row % steps}", part
    ), roles


def _check_stacking(path: Path, obs: Float[np.ndarray, "episodes steps n"]) -> None:
    """Refuse observations that are padded with zeros, or that have the steps on the first axis."""
    is_zero = np.count_nonzero(obs, axis=2) == 0
    is_padded = is_zero[:, -2:].all(1) & ~is_zero[:, 0]
    if is_padded.any() and (obs != obs.round()).any():
        raise InputError(
            f"{path}: episode {is_padded.argmax()} ends in rows of zeros, which look like padding. "
            "Save the real steps end to end, with an 'episode' array. If the zeros were measured, "
            "set check_logs=false."
        )
    if len(obs) < 8 or obs.shape[1] < 2:
        return
    with np.errstate(all="ignore"):
        # Near 1 where neighbours along an axis are unrelated, and near 0 where they are alike.
        down, across = (
            np.mean(np.diff(obs, axis=at) ** 2, (0, 1)) / (2 * obs.var(at, ddof=1).mean(0))
            for at in (0, 1)
        )
        is_flipped = (down < 0.25) & (across > 0.5)
    if is_flipped.any() and not (across < 0.25).any():
        raise InputError(
            f"{path}: the observations change smoothly along their first axis and not their "
            "second, as if they were [steps, episodes, k]. Save each array's swapaxes(0, 1). "
            "If the first axis is of episodes, set check_logs=false."
        )


def _load(path: Path, columns: Columns) -> tuple[dict[str, np.ndarray], bool]:
    """Return the arrays that can give columns, and whether their first axis is of episodes.

    The headers decide both, so pictures beside the signals are never inflated.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            blanks = _blanks(path, archive, columns)
            fields = [pair for name, blank in blanks.items() for pair in _fields(name, blank)]
            is_stacked = any(_shows_episodes(name, blank, columns) for name, blank in fields)
            _check_shapes(path, fields, 1 + is_stacked, columns)
            kept = {name: blank for name, blank in blanks.items() if blank.ndim <= 2 + is_stacked}
            size = sum(blank.size * max(blank.itemsize, 1) for blank in kept.values())
            check_packing(path.stat().st_size, size)
            read = [pair for name in kept for pair in _fields(name, member_array(archive, name))]
            return {name: _as_text(x) for name, x in read if x.ndim <= 2 + is_stacked}, is_stacked
    except Refusal as refusal:
        raise InputError(f"{path} {refusal}") from None
    except MemoryError:
        raise InputError(f"{path} does not fit in memory. Save it in smaller parts.") from None
    except (InputError, PermissionError):
        raise
    except Exception as error:  # Damage surfaces from zipfile, zlib or NumPy as almost any error.
        raise InputError(
            f"{path} is cut, damaged or not an .npz file ({gist(error):.120}). Write it with "
            "numpy.savez."
        ) from None


def _blanks(path: Path, archive: zipfile.ZipFile, columns: Columns) -> dict[str, np.ndarray]:
    """Stand in for each array with one of its shape and type that takes no memory."""
    blanks = {}
    for name in (x.removesuffix(".npy") for x in archive.namelist() if x.endswith(".npy")):
        header = member_header(archive, name)
        if not header.dtype.hasobject:
            blanks[name] = np.broadcast_to(np.zeros((), header.dtype), header.shape)
        elif is_wanted(name, columns) or is_wanted(name.removeprefix("next_"), columns):
            raise InputError(
                f"{path}: {name!r} holds Python objects, which need pickle. Save it as "
                "numbers, with episodes end to end and an 'episode' array."
            )
    if not blanks:
        raise Refusal("holds no arrays. Write it with numpy.savez(obs=..., action=...).")
    return blanks


def _fields(name: str, array: np.ndarray) -> list[tuple[str, np.ndarray]]:
    return [(field, array[field]) for field in array.dtype.names or ()] or [(name, array)]


def _check_shapes(
    path: Path, arrays: list[tuple[str, np.ndarray]], axes: int, columns: Columns
) -> None:
    for name, array in arrays:
        if array.ndim > 3 and is_wanted(name, columns):
            raise InputError(
                f"{path}: {name!r} has shape {array.shape}. "
                "Save it as [rows, k] or [episodes, steps, k]."
            )
    if (count := sum(x.shape[-1] for _, x in arrays if x.ndim == axes + 1)) > MAX_COLUMNS:
        raise Refusal(
            f"has {count:,} columns, and the limit is {MAX_COLUMNS:,}. Save the arrays as "
            "[rows, k], with the steps on the first axis."
        )


def _as_text(array: np.ndarray) -> np.ndarray:
    """Give an array of bytes or of text the type of a CSV file's cells. Leave any other."""
    if array.dtype.kind not in "SU":
        return array
    return (np.strings.decode(array, "latin-1") if array.dtype.kind == "S" else array).astype(TEXT)


def _shows_episodes(name: str, array: np.ndarray, columns: Columns) -> bool:
    """Whether an array can only be read with episodes on its first axis."""
    if array.ndim == 3:
        roles = ("observations", "actions")
        return is_wanted(name, columns, roles) or is_wanted(f"{name}_0", columns, roles)
    is_wide = array.ndim == 2 and array.shape[1] > 1
    return is_wide and is_wanted(name, columns, ("time", "done"))
