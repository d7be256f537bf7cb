"""Torch's two containers: a zip archive, and the legacy row of pickles and raw storages."""

import io
import pickle
import sys
import zipfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from jaxrl_suite.io.limits import Refusal, check_packing, require
from jaxrl_suite.io.packed import member_of
from jaxrl_suite.torch_io.allowed import Storage, Unsupported
from jaxrl_suite.torch_io.dtypes import swapped
from jaxrl_suite.torch_io.limits import RESAVE, Allowance, most_instructions
from jaxrl_suite.torch_io.unpickler import Unpickler

# The number in a legacy file's first pickle.
LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
NOTE = "extra/jaxrl-suite"
_WHOLE_MODULE = f"holds a whole pickled nn.Module, which needs its code to load. {RESAVE}"

# From a storage's key, its number of elements and their width, to its bytes.
_Fetch = Callable[[str, int, int], bytes]


def read_zip(data: bytes, packed: int, stand_ins: bool) -> Any:
    """Read `<root>/data.pkl`, whose storages are the records `<root>/data/<key>`.

    Here and below, `packed` is the size of the file that `data` came out of.
    """
    archive = zipfile.ZipFile(io.BytesIO(data))
    names = set(archive.namelist())
    root = _root(names)
    size = sum(info.file_size for info in archive.infolist())
    check_packing(packed, size)
    Allowance(len(data)).spend(size)

    def record(name: str) -> bytes:
        require(f"{root}/{name}" in names, f"the record {name} is missing")
        info = member_of(archive, f"{root}/{name}")
        if info.CRC == 0:  # Torch can be told to leave checksums out.
            del info.CRC
        with archive.open(info) as file:
            return file.read(info.file_size)

    order = record("byteorder") if f"{root}/byteorder" in names else b"little"
    require(order in (b"little", b"big"), "its byte order is invalid")
    storages = _storages(lambda key, *size: record(f"data/{key}"), order.decode())
    return _tree(io.BytesIO(record("data.pkl")), _unpickler(storages, data, packed, stand_ins))


def read_note(data: bytes) -> str | None:
    """Read the record that `dumps` keeps a note in. A legacy file has none."""
    if not data.startswith(b"PK"):
        return None
    archive = zipfile.ZipFile(io.BytesIO(data))
    if (name := f"{_root(set(archive.namelist()))}/{NOTE}") not in archive.namelist():
        return None
    with archive.open(member_of(archive, name)) as file:
        return file.read(2**20).decode()


def read_pickle(data: bytes, packed: int) -> Any:
    """Read a bare pickle, with stand-ins. It has no storages."""
    if not data.startswith(pickle.PROTO):
        raise Refusal("is not a pickle. Check that it is the right file.")
    return _unpickler(lambda reference: None, data, packed, True).load(io.BytesIO(data))


def _unpickler(
    storages: Callable[[Any], Any], data: bytes, packed: int, stand_ins: bool
) -> Unpickler:
    most = most_instructions(packed)
    return Unpickler(storages, Allowance(len(data)), stand_ins, max_instructions=most)


def _root(names: set[str]) -> str:
    for name in sorted(names):
        root, _, rest = name.partition("/")
        if rest == "data.pkl":
            if f"{root}/constants.pkl" in names:
                raise Refusal(f"is a TorchScript archive, which holds code. {RESAVE}")
            return root
    if names and all(name.endswith(".npy") for name in names):
        raise Refusal(f"is a NumPy .npz archive, not a torch file. {RESAVE}")
    if inner := sorted(name for name in names if name.endswith((".pt", ".pth"))):
        raise Refusal(f"is a zip of other files. Unpack it and give one, such as {inner[0]!r}.")
    raise Refusal(f"is a zip archive without data.pkl, not a torch file. {RESAVE}")


def read_legacy(data: bytes, packed: int, stand_ins: bool) -> Any:
    """Read five pickles (magic, version, system, tree, keys), then each key's count and bytes."""
    file = io.BytesIO(data)
    plain = _unpickler(lambda reference: None, data, packed, False)
    _, version, _ = (plain.load(file) for _ in range(3))
    require(type(version) is int and version == 1001, "its version is unknown")
    start = file.tell()

    # Only the tree says how wide the elements that follow it are. So it is read twice, first
    # over blank storages.
    sizes: dict[str, tuple[int, int]] = {}
    left = len(data)

    def blank(key: str, count: int, width: int) -> bytes:
        nonlocal left
        left -= count * width
        require(left >= 0, "its storages are larger than the file")
        sizes[key] = count, width
        return bytes(count * width)

    _tree(file, _unpickler(_storages(blank), data, packed, stand_ins))
    keys = plain.load(file)
    valid = isinstance(keys, list) and all(isinstance(key, str) for key in keys)
    require(valid and sorted(keys) == sorted(sizes), "its list of storages is wrong")
    records = {}
    for key in keys:
        count, width = sizes[key]
        require(file.read(8) == count.to_bytes(8, "little"), f"storage {key} has the wrong size")
        records[key] = file.read(count * width)
    file.seek(start)
    storages = _storages(lambda key, *size: records.pop(key))
    return _tree(file, _unpickler(storages, data, packed, stand_ins))


def _storages(fetch: _Fetch, order: str = "little") -> Callable[[Any], Storage]:
    """Return the function that resolves persistent ids. Each storage is fetched once."""
    known: dict[str, np.ndarray] = {}
    swap = order != sys.byteorder

    def resolve(reference: Any) -> Storage:
        require(isinstance(reference, tuple), "a storage's id is invalid")
        if reference[0] == "module":
            raise Refusal(_WHOLE_MODULE)
        _, kind, key, _device, count, *view = reference
        if not isinstance(kind, np.dtype | None):
            raise Unsupported("a storage of an unknown type")
        require(isinstance(key, str) and type(count) is int and count >= 0, "a storage is invalid")
        dtype = np.dtype(np.uint8) if kind is None else kind
        if key not in known:
            raw = fetch(key, count, dtype.itemsize)
            require(len(raw) == count * dtype.itemsize, f"storage {key} has the wrong size")
            flat = np.frombuffer(raw, dtype)
            known[key] = swapped(flat) if swap else flat.copy()
        data = known[key].view(dtype)
        require(data.size == count, f"storage {key} has two sizes")
        if view and view[0] is not None:  # Before torch 0.4, a storage could be part of another.
            _, offset, size = view[0]
            require(0 <= offset <= offset + size <= count, "a view reaches outside its storage")
            data = data[offset : offset + size]
        return Storage(data, swap and kind is None)

    return resolve


def _tree(file: IO[bytes], unpickler: Unpickler) -> Any:
    try:
        return unpickler.load(file)
    except Unsupported as error:
        # A module's own class can have any name, but all modules have this attribute.
        if b"_forward_hooks" in file.read():
            raise Refusal(_WHOLE_MODULE) from None
        raise Refusal(
            f"uses {error}, which is not on the list of what is safe to load. {RESAVE}"
        ) from None
