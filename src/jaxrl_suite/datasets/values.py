"""Parameter vectors at known places in a file, and the checksums that show them unchanged."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Float32, Int, UInt32

MOST_NEIGHBOURS = 512
"""One system call fills at most 1,024 buffers: these rows, and the gaps between them."""
_WIDEST_GAP = 2**16


def read_rows(descriptor: int, offsets: list[int], rows: list[memoryview]) -> bool:
    """Fill rows of one length from their offsets in the file. Say whether all were there."""
    read = os.preadv
    found = [read(descriptor, (row,), offset) for row, offset in zip(rows, offsets, strict=False)]
    return sum(found) == len(offsets) * rows[0].nbytes


def read_neighbours(
    descriptor: int, offsets: Int[np.ndarray, " n"], rows: list[memoryview]
) -> bool:
    """Do as `read_rows`, in one system call if the offsets rise and lie close together."""
    width = rows[0].nbytes
    gaps = (np.diff(offsets) - width).tolist()
    if not gaps or min(gaps) < 0 or max(gaps) > _WIDEST_GAP:
        return read_rows(descriptor, offsets.tolist(), rows)
    waste = memoryview(bytearray(max(gaps)))
    buffers = [waste] * (2 * len(offsets) - 1)
    buffers[::2], buffers[1::2] = rows[: len(offsets)], [waste[:gap] for gap in gaps]
    return os.preadv(descriptor, buffers, offsets[0]) == offsets[-1] + width - offsets[0]


def row_views(vectors: Float32[np.ndarray, "n D"], order: list[int]) -> list[memoryview]:
    """Return the rows of a contiguous array, in `order`, as buffers to read into."""
    whole, width = vectors.data.cast("B"), vectors.shape[1] * vectors.itemsize
    return [whole[row * width : (row + 1) * width] for row in order]


def checksums(vectors: Float32[np.ndarray, "n D"]) -> UInt32[np.ndarray, " n"]:
    """Add each vector's bit patterns modulo 2³². A change to any one number changes the result."""
    return np.add.reduce(vectors.view(np.uint32), axis=1, dtype=np.uint32)
