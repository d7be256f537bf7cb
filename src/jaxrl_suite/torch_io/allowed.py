"""The allow-list: each global that a pickle may name, and what is done in its place.

Arguments come from the file, so each function checks them before NumPy sees them.
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jaxrl_suite.io.limits import require
from jaxrl_suite.torch_io.dtypes import DTYPES, STORAGE_CLASSES, swapped
from jaxrl_suite.torch_io.limits import Allowance


class Unsupported(Exception):
    """An allowed global was asked for something outside the list. The message names it."""


@dataclass(frozen=True)
class Storage:
    """The flat memory that tensors are views of."""

    data: np.ndarray
    swap: bool = False  # Untyped bytes in the other byte order: only a tensor knows the width.


@dataclass(eq=False)
class Pending:
    """A NumPy object that is made once its state arrives."""

    finish: Callable[..., Any]
    slots: list[int] = field(default_factory=list)  # Where the pickle's memo refers to it.


def checked_key(key: Any) -> Any:
    """Return `key` if it is small. Hashing a vast nest of tuples can hang or crash Python."""
    parts = [key]
    for part in parts:
        if isinstance(part, tuple):
            require(len(parts) + len(part) <= 100, "a key is too large")
            parts.extend(part)
    return key


def _counts(values: Any) -> bool:
    return isinstance(values, tuple) and all(type(n) is int and 0 <= n < 2**63 for n in values)


def _tensor(
    allowance: Allowance,
    storage: Any,
    offset: Any,
    shape: Any,
    strides: Any,
    requires_grad: Any = False,
    hooks: Any = None,
    flags: Any = None,
) -> np.ndarray:
    require(isinstance(storage, Storage), "a tensor has no storage")
    valid = _counts((offset,)) and _counts(shape) and _counts(strides)
    require(valid and len(shape) == len(strides) <= 64, "a tensor's layout is invalid")
    data = storage.data
    if 0 in shape:
        return np.empty(shape, data.dtype)
    last = offset + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    require(last < data.size, "a tensor reaches outside its storage")
    steps = [stride * data.itemsize * (n > 1) for n, stride in zip(shape, strides, strict=True)]
    array = np.ndarray(shape, data.dtype, data.view(np.uint8), offset * data.itemsize, steps)
    allowance.spend(array.nbytes)
    array = swapped(array) if storage.swap else array
    # Torch conjugates and negates lazily, and saves that as flags.
    for flag, apply in (("conj", np.conjugate), ("neg", np.negative)):
        if flags and flags.get(flag):
            array = np.asarray(apply(array))
    return array


def _untyped_tensor(
    allowance: Allowance,
    storage: Any,
    offset: Any,
    shape: Any,
    strides: Any,
    requires_grad: Any,
    hooks: Any,
    dtype: Any,
    flags: Any = None,
) -> np.ndarray:
    require(isinstance(storage, Storage), "a tensor has no storage")
    typed = Storage(storage.data.view(_checked_dtype(dtype)), storage.swap)
    return _tensor(allowance, typed, offset, shape, strides, flags=flags)


def _dtype(code: Any, *options: Any) -> Pending:
    require(isinstance(code, str), "a NumPy type is invalid")
    if not re.fullmatch(r"[biufcSU]\d{1,6}", code):
        raise Unsupported(f"numpy.dtype({code[:20]!r})")

    def finish(version: Any, order: Any, *rest: Any) -> np.dtype:
        require(order in ("<", ">", "|", "="), "a NumPy type is invalid")
        return np.dtype(order + code)

    return Pending(finish)


def _checked_dtype(dtype: Any) -> np.dtype:
    if not isinstance(dtype, np.dtype):
        raise Unsupported("an array that is not of numbers or text")
    return dtype


def _array(data: Any, dtype: Any, shape: Any, order: Any = "C", axes: Any = None) -> np.ndarray:
    if axes is not None:
        require(_counts(axes), "an array is invalid")
        return _array(data, dtype, shape).transpose(axes)
    return _view(data, dtype, shape, order).copy("K")


def _view(data: Any, dtype: Any, shape: Any, order: Any) -> np.ndarray:
    dtype = _checked_dtype(dtype)
    data = data.encode("latin-1") if isinstance(data, str) else data
    valid = isinstance(data, bytes) and _counts(shape) and len(shape) <= 64 and order in ("C", "F")
    require(valid and len(data) == math.prod(shape) * dtype.itemsize, "an array is invalid")
    array = np.ndarray(shape, dtype, data, order=order)
    return array if dtype.isnative else array.astype(dtype.newbyteorder("="))


def _finish_array(version: Any, shape: Any, dtype: Any, fortran: Any, data: Any) -> np.ndarray:
    return _array(data, dtype, shape, "F" if fortran else "C")


def _finish_view(version: Any, shape: Any, dtype: Any, fortran: Any, data: Any) -> np.ndarray:
    return _view(data, dtype, shape, "F" if fortran else "C")


def _items(items: Any = ()) -> list[Any]:
    require(isinstance(items, list | tuple), "a collection is invalid")
    return list(items)


def _bytes(data: Any = b"", encoding: Any = None) -> bytes:
    require(isinstance(data, bytes | str), "a byte string is invalid")
    return data if isinstance(data, bytes) else data.encode("latin-1")


def _device(kind: Any, index: Any = None) -> str:
    require(isinstance(kind, str) and isinstance(index, int | None), "a device is invalid")
    return kind if index is None else f"{kind}:{index}"


# A view can be far larger than its storage, so these take the allowance first.
TENSORS: dict[str, Callable[..., np.ndarray]] = {
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _untyped_tensor,
}

# A pickle holds only the names of these functions, never the functions.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_parameter": lambda data, *rest: data,
    "torch._utils._rebuild_parameter_with_state": lambda data, *rest: data,
    "torch.Size": lambda sizes: tuple(_items(sizes)),
    "torch.device": _device,
    "numpy.dtype": _dtype,
    "numpy._core.multiarray._reconstruct": lambda *empty: Pending(_finish_array),
    "numpy._core.multiarray.scalar": lambda dtype, data=b"": _array(data, dtype, ())[()],
    "numpy._core.numeric._frombuffer": _array,
    "collections.OrderedDict": lambda pairs=(): {checked_key(k): v for k, v in _items(pairs)},
    "collections.deque": lambda items=(), maxlen=None: _items(items),
    "builtins.set": lambda items=(): set(map(checked_key, _items(items))),
    "builtins.frozenset": lambda items=(): frozenset(map(checked_key, _items(items))),
    "builtins.complex": lambda real, imag: complex(real, imag),
    "builtins.bytes": _bytes,
    "builtins.bytearray": _bytes,
    "_codecs.encode": _bytes,
}

# Only passed as arguments.
CONSTANTS: dict[str, Any] = {
    "numpy.ndarray": "numpy.ndarray",
    "torch.storage.UntypedStorage": None,
    **{f"torch.{name}": dtype for name, dtype in DTYPES.items()},
    **{f"torch.{storage}": DTYPES[name] for name, storage in STORAGE_CLASSES.items()},
    **{f"torch.cuda.{storage}": DTYPES[name] for name, storage in STORAGE_CLASSES.items()},
}


class AllowList(NamedTuple):
    """All the globals that one kind of file may name."""

    constants: Mapping[str, Any]
    functions: Mapping[str, Callable[..., Any]]
    tensors: Mapping[str, Callable[..., np.ndarray]]


TORCH = AllowList(CONSTANTS, FUNCTIONS, TENSORS)

ARRAYS = AllowList(
    {"numpy.ndarray": CONSTANTS["numpy.ndarray"]},
    {name: FUNCTIONS[name] for name in ("numpy.dtype", "collections.OrderedDict")}
    | {"numpy._core.multiarray._reconstruct": lambda *empty: Pending(_finish_view)},
    {},
)
"""NumPy arrays and ordered dicts. The arrays are read-only views of the bytes that were read."""
