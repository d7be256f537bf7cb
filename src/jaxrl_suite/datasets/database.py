"""One data.mdb, read with plain file reads.

LMDB maps its file into memory, so a file that is cut short or damaged kills the reading process.
Here the file passes two guards, and then its tree is followed to learn where each value lies.
"""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import lmdb.verify
import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Int

_MAGIC = struct.pack("=I", 0xBEEFC0DE)
_META = struct.Struct("=24xI44x4xHH32xQQQ")
_OLD_HEADER, _NEW_HEADER = 16, 24
"""Bytes before a page's content in LMDB 0.9 and 1.0."""
_BRANCH, _LEAF = 1, 2
_NODE_HEADER = 8
_IN_OVERFLOW_PAGES = 1


class DamageError(Exception):
    """A run's file is not what its format says. The message names the file."""


class _Meta(NamedTuple):
    page_size: int
    flags: int
    depth: int
    root: int
    last_page: int
    transaction: int


class _Nodes(NamedTuple):
    pages: bytes
    starts: Int[np.ndarray, " n"]
    numbers: Int[np.ndarray, " n"]
    """A value's length in a leaf; the low bits of a child's page number in a branch."""
    flags: Int[np.ndarray, " n"]
    key_lengths: Int[np.ndarray, " n"]


def open_file(path: str | Path) -> int:
    """Open a regular file for reading. Anything else, such as a pipe, could block for ever."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise DamageError(f"{Path(path).name} is not a file")
    return descriptor


class Database:
    """The values of a folder's data.mdb. A slot is a position in `offsets` and `lengths`.

    Raises:
        DamageError: If the file fails a guard.
        OSError: If it cannot be read.
    """

    offsets: Int[np.ndarray, " slots"]
    lengths: Int[np.ndarray, " slots"]

    def __init__(self, folder: Path) -> None:
        path = folder / "data.mdb"
        self.descriptor = open_file(path)
        try:
            meta = self._read_meta()
            self._guard(path, meta)
            self._find_values(meta)
        except (struct.error, IndexError, ValueError, OverflowError) as error:
            self.close()
            raise DamageError(f"data.mdb is damaged: {error}") from error
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Give the file's handle back."""
        os.close(self.descriptor)

    def slots(self, keys: Iterable[str], suffix: str = "") -> Int[np.ndarray, " n"]:
        """Find each key, with `suffix` appended. A missing one gets -1, a slot of length 0."""
        find = self._slots.get
        return np.array([find((key + suffix).encode(), -1) for key in keys], np.int64)

    def values(self, slots: Int[np.ndarray, " n"]) -> list[bytes]:
        """Return the bytes of each slot."""
        places = (column[slots].tolist() for column in (self._inline, self.offsets, self.lengths))
        return [
            self._leaves[at : at + length] if at >= 0 else os.pread(self.descriptor, length, offset)
            for at, offset, length in zip(*places, strict=True)
        ]

    def _read_meta(self) -> _Meta:
        start = os.pread(self.descriptor, 256, 0)
        self._header = start.find(_MAGIC)
        if self._header not in (_OLD_HEADER, _NEW_HEADER):
            raise DamageError(f"data.mdb is {'not an LMDB file' if start else 'empty'}")
        first = _Meta(*_META.unpack_from(start, self._header))
        twin = os.pread(self.descriptor, _META.size, first.page_size + self._header)
        if len(twin) < _META.size:
            raise DamageError("data.mdb ends within its header pages")
        self._page_size = first.page_size
        return max(first, _Meta(*_META.unpack(twin)), key=lambda meta: meta.transaction)

    def _guard(self, path: Path, meta: _Meta) -> None:
        size, needed = os.fstat(self.descriptor).st_size, (meta.last_page + 1) * self._page_size
        if size < needed:
            raise DamageError(f"data.mdb is cut short: {size:,} of {needed:,} bytes")
        try:
            problems = lmdb.verify.verify(str(path), subdir=False)
        except lmdb.verify.VerifyError as error:
            problems = [str(error)]
        if problems:
            raise DamageError(f"data.mdb is damaged: {problems[0]}")
        if meta.flags:
            raise DamageError("data.mdb is not a plain table of keys and values")

    def _find_values(self, meta: _Meta) -> None:
        level = np.array([meta.root] if meta.depth else [], np.int64)
        for _ in range(meta.depth - 1):
            branches = self._nodes(level, _BRANCH)
            level = branches.numbers | branches.flags << 32
        self._leaves, starts, lengths, flags, key_lengths = self._nodes(level, _LEAF)

        key_starts = starts + _NODE_HEADER
        inline = key_starts + key_lengths
        spans = zip(key_starts.tolist(), inline.tolist(), strict=True)
        leaves = self._leaves
        self._slots = {leaves[start:end]: slot for slot, (start, end) in enumerate(spans)}

        if self._header == _NEW_HEADER:
            inline += key_lengths & 1
        leaf, within = np.divmod(inline - 1, self._page_size)  # An empty value may end its page.
        offsets = level[leaf] * self._page_size + within + 1
        is_apart = (flags & _IN_OVERFLOW_PAGES) > 0
        pages = np.frombuffer(leaves, np.uint8)[inline[is_apart, None] + np.arange(8)]
        offsets[is_apart] = pages.view(np.int64)[:, 0] * self._page_size + self._header
        inline[is_apart] = -1
        self._inline, self.offsets, self.lengths = (
            np.concatenate([column, [0]]) for column in (inline, offsets, lengths)
        )

    def _nodes(self, level: Int[np.ndarray, " pages"], kind: int) -> _Nodes:
        """Read the pages of one level of the tree, and the headers of all their nodes."""
        size, header = self._page_size, self._header // 2
        pages = b"".join([os.pread(self.descriptor, size, page * size) for page in level.tolist()])
        words = np.frombuffer(pages, np.uint16)
        by_page = words.reshape(len(level), size // 2)
        if (by_page[:, header - 3] != kind).any():
            raise DamageError("data.mdb is damaged: its tree is uneven")
        base = self._header if self._header == _NEW_HEADER else 0
        counts = (by_page[:, header - 2].astype(np.int64) + base) // 2 - header
        page, node = np.nonzero(np.arange(counts.max(initial=0)) < counts[:, None])
        starts = page * size + by_page[page, header + node] + base
        if (starts & 1).any():
            raise DamageError("data.mdb is damaged: a node is out of line")
        low, high, flags, key_lengths = words[starts // 2 + np.arange(4)[:, None]].astype(np.int64)
        return _Nodes(pages, starts, low | high << 16, flags, key_lengths)
