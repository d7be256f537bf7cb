"""Cost matrices, with a row for each environment and a column for each policy."""

import io
import os
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from jaxrl_suite.errors import InputError
from jaxrl_suite.io.packed import array_header

LAYOUT = "Give a matrix with a row for each environment and a column for each policy."
SAVE = "Save the matrix with numpy.save(path, costs)."
MAX_BYTES = 2**30


def check_costs(array: ArrayLike, source: str) -> Float[np.ndarray, "N m"]:
    """Return the costs in float64, or refuse those for which no bound holds, naming `source`."""
    try:
        given = np.asarray(array)
    except (ValueError, TypeError) as error:
        raise InputError(f"{source} is not an array with rows of one length. {LAYOUT}") from error
    _check_form(given.shape, given.dtype, source)
    costs = np.ascontiguousarray(given, np.float64)
    _refuse_entries(
        ~np.isfinite(costs),
        costs,
        f"{source} has NaN or infinite costs",
        "Give an episode that failed the cost 1. Dropping its row would void the bound.",
    )
    _refuse_entries(
        (costs < 0) | (costs > 1),
        costs,
        f"{source} has costs outside [0, 1]",
        "Clip them, or divide by a limit fixed in advance. "
        "Dividing by the largest entry would void the bound.",
    )
    return costs


def read_costs(path: str | os.PathLike[str]) -> Float[np.ndarray, "N m"]:
    """Read and check a .npy file. Nothing is unpickled, or allocated on the header's word."""
    source, content = str(path), _npy_bytes(Path(path))
    try:
        shape, is_fortran, dtype, start = header = array_header(io.BytesIO(content))
    except ValueError as error:
        raise InputError(f"{source} has a header that is damaged or cut short. {SAVE}") from error
    _check_form(shape, dtype, source)
    needed, found = header.size * dtype.itemsize, len(content) - start
    if found != needed:
        cause = "is cut short" if found < needed else "holds more than one array"
        raise InputError(
            f"{source} {cause} or is damaged: its header describes {shape[0]} × {shape[1]} costs "
            f"in {needed:,} bytes, and {found:,} follow. Copy or save it again."
        )
    values = np.frombuffer(content, dtype, offset=start)
    return check_costs(values.reshape(shape, order="F" if is_fortran else "C").copy(), source)


def _npy_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            start = file.read(len(npy.MAGIC_PREFIX))
            if start == npy.MAGIC_PREFIX:
                if os.fstat(file.fileno()).st_size > MAX_BYTES:
                    raise InputError(
                        f"{path} is over {MAX_BYTES // 2**30} GiB, too large for a file of costs. "
                        "Check the path, or pass the array to jaxrl_suite.certify_costs."
                    )
                return start + file.read()
    except OSError as error:
        reason = "it is a folder" if isinstance(error, IsADirectoryError) else error.strerror
        raise InputError(f"Cannot read {path}: {reason}. Give the path of a .npy file.") from error
    if not start:
        raise InputError(f"{path} is an empty file. {SAVE}")
    if start.startswith(b"PK"):
        raise InputError(f"{path} is a zip archive, such as a .npz, and not a .npy file. {SAVE}")
    raise InputError(
        f"{path} is not a .npy file. {SAVE} If it is a table in text, numpy.loadtxt can read it."
    )


def _check_form(shape: tuple[int, ...], dtype: np.dtype, source: str) -> None:
    if dtype.kind == "c":
        raise InputError(f"{source} holds complex numbers. Give real costs in [0, 1].")
    if not np.can_cast(dtype, np.float64, "same_kind"):
        held = {"O": "Python objects", "U": "text", "S": "text"}.get(dtype.kind, f"{dtype} values")
        raise InputError(f"{source} holds {held}, not numbers. Convert it with .astype(float).")
    if len(shape) != 2:
        single = " For one policy, use costs[:, None]." if len(shape) == 1 else ""
        raise InputError(f"{source} is not 2-D: its shape is {shape}. {LAYOUT}{single}")
    if min(shape) < 1:
        raise InputError(f"{source} is empty: its shape is {shape}. {LAYOUT}")


def _refuse_entries(
    is_bad: Bool[np.ndarray, "N m"], costs: Float[np.ndarray, "N m"], cause: str, remedy: str
) -> None:
    if count := np.count_nonzero(is_bad):
        row, column = np.unravel_index(is_bad.argmax(), is_bad.shape)
        raise InputError(
            f"{cause}: {count:,} of {costs.size:,}. The first is {costs[row, column]} "
            f"in row {row}, column {column}, counting from 0. {remedy}"
        )
