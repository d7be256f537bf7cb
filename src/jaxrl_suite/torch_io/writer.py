"""Writing torch's zip format."""

import io
import math
import pickle
import pickletools
import struct
import sys
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxrl_suite.torch_io.dtypes import DTYPES, STORAGE_CLASSES
from jaxrl_suite.torch_io.formats import NOTE
from jaxrl_suite.torch_io.unpickler import StandIn

_ALIGNMENT = 64  # As in torch, so that storages can be memory-mapped.


@dataclass(frozen=True)
class AsNumPy:
    """An array to save as NumPy's own, not as a tensor."""

    array: np.ndarray


def dumps(tree: Any, note: str | None = None) -> bytes:
    """Return the torch file of nested dicts, lists, tuples, scalars, strings and arrays.

    NumPy and JAX arrays become CPU tensors, and NumPy scalars Python numbers. Dicts keep their
    order. Equal trees give equal bytes. `note` is text for `load_note`, which torch ignores.

    `torch.load(weights_only=True)` accepts all of that, but not an `AsNumPy` or a `StandIn`. The
    latter loads as its class, called with its `args` or else given its `state` as attributes.
    """
    storages: list[bytes] = []
    records = {
        "data.pkl": pickle.PROTO + b"\x02" + _encode(tree, storages) + pickle.STOP,
        "byteorder": sys.byteorder.encode(),
        **{f"data/{key}": data for key, data in enumerate(storages)},
        "version": b"3\n",
        **({} if note is None else {NOTE: note.encode()}),
    }
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in records.items():
            info = zipfile.ZipInfo(f"archive/{name}")  # Dated 1980, whenever it is written.
            padding = -(file.tell() + 30 + len(info.filename) + 4) % _ALIGNMENT
            info.extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
            archive.writestr(info, data)
    return file.getvalue()


def _encode(value: Any, storages: list[bytes]) -> bytes:
    match value:
        case np.generic():
            return _encode(value.item(), storages)
        case None | int() | float() | str():
            return _plain(value)
        case tuple():
            return _tuple(*(_encode(item, storages) for item in value))
        case list():
            items = b"".join(_encode(item, storages) + pickle.APPEND for item in value)
            return pickle.EMPTY_LIST + items
        case Mapping():
            ordered = isinstance(value, OrderedDict)
            start = _call("collections.OrderedDict") if ordered else pickle.EMPTY_DICT
            return start + b"".join(
                _encode(key, storages) + _encode(item, storages) + pickle.SETITEM
                for key, item in value.items()
            )
        case AsNumPy(array):
            return _ndarray(np.asarray(array))
        case StandIn(name, args, None):
            return _call(name, *(_encode(arg, storages) for arg in args))
        case StandIn(name, (), state):
            return (
                _global(name) + _tuple() + pickle.NEWOBJ + _encode(state, storages) + pickle.BUILD
            )
        case _ if hasattr(value, "__array__"):
            return _tensor(np.asarray(value), storages)
    raise TypeError(f"A torch file cannot hold a {type(value).__name__}.")


def _tensor(array: np.ndarray, storages: list[bytes]) -> bytes:
    name = array.dtype.name
    if name not in DTYPES:
        raise TypeError(f"A torch file cannot hold an array of {array.dtype}.")
    key = str(len(storages))
    storages.append(array.astype(DTYPES[name], copy=False).tobytes())
    if name in STORAGE_CLASSES:
        kind, count, version, extra = STORAGE_CLASSES[name], array.size, 2, []
    else:
        kind, count, version = "storage.UntypedStorage", array.nbytes, 3
        extra = [_global(f"torch.{name}")]
    sizes = [max(size, 1) for size in array.shape]
    strides = tuple(math.prod(sizes[axis + 1 :]) for axis in range(array.ndim))
    storage = _tuple(_plain("storage"), _global(f"torch.{kind}"), _plain(key, "cpu", count))
    return _call(
        f"torch._utils._rebuild_tensor_v{version}",
        storage + pickle.BINPERSID,
        _plain(0, array.shape, strides, False, OrderedDict()),
        *extra,
    )


def _ndarray(array: np.ndarray) -> bytes:
    """Pickle an array of numbers under the names that NumPy 1 and 2 both read."""
    empty = _global("numpy.ndarray"), _plain((0,), b"b")
    state = _plain((1, array.shape, array.dtype, False, array.tobytes()))
    return _call("numpy.core.multiarray._reconstruct", *empty) + state + pickle.BUILD


def _plain(*values: Any) -> bytes:
    """Let pickle spell each value, without its header, its STOP and any unused memo entries."""
    return b"".join(pickletools.optimize(pickle.dumps(value, 2))[2:-1] for value in values)


def _tuple(*items: bytes) -> bytes:
    return pickle.MARK + b"".join(items) + pickle.TUPLE


def _global(name: str) -> bytes:
    module, _, attribute = name.rpartition(".")
    return pickle.GLOBAL + f"{module}\n{attribute}\n".encode()


def _call(name: str, *args: bytes) -> bytes:
    return _global(name) + _tuple(*args) + pickle.REDUCE
