"""What gzip, zip and .npy data would unpack to, found without holding it."""

import gzip
import io
import math
import tokenize
import warnings
import zipfile
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from jaxrl_suite.io.limits import require

GZIP = b"\x1f\x8b"
_HEADER_BYTES = 10_012  # NumPy's own limit, which it applies only after reading the header.
# Version 3 of the format differs from 2 only in how it encodes the names of fields.
_HEADER_READERS = {
    1: npy.read_array_header_1_0,
    2: npy.read_array_header_2_0,
    3: npy.read_array_header_2_0,
}


class ArrayHeader(NamedTuple):
    """What a .npy file declares. Its data begins at the byte `start`."""

    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype
    start: int

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)


def gzip_sizes(raw: IO[bytes]) -> Iterator[tuple[int, int]]:
    """Yield how many bytes have been read and unpacked so far, and at the end rewind.

    The size in gzip's trailer can lie. Counting keeps nothing, and checks the checksum.
    """
    with gzip.GzipFile(fileobj=raw, mode="rb") as file:
        while file.read(2**20):
            yield raw.tell(), file.tell()
    raw.seek(0)


def member_of(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    """Find a member that can be read piece by piece: zipfile inflates bzip2 and LZMA unbounded."""
    info = archive.getinfo(name)
    is_plain = info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    require(is_plain, f"its member {name!r} has an unknown compression")
    return info


def array_header(file: IO[bytes]) -> ArrayHeader:
    """Read the header of a .npy file, or raise `ValueError`."""
    start = io.BytesIO(file.read(_HEADER_BYTES))
    try:
        with warnings.catch_warnings(action="ignore"):  # It is parsed as Python source.
            found = _HEADER_READERS[npy.read_magic(start)[0]](start)
    except (TypeError, LookupError, SyntaxError, RecursionError, tokenize.TokenError) as error:
        raise ValueError("an array's header is damaged") from error
    return ArrayHeader(*found, start.tell())


def member_header(archive: zipfile.ZipFile, name: str) -> ArrayHeader:
    """Read the header of an array in a .npz file, and hold it to the member's size."""
    with archive.open(info := member_of(archive, f"{name}.npy")) as member:
        header = array_header(member)
    end = header.start + header.size * header.dtype.itemsize
    is_whole = header.dtype.hasobject or end == info.file_size
    require(is_whole and min(header.shape, default=0) >= 0, f"{name!r} does not match its header")
    return header


def member_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """Inflate an array whose `member_header` has been checked."""
    with archive.open(f"{name}.npy") as member:
        return npy.read_array(member, allow_pickle=False)
