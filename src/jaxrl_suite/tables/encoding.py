"""From a file's bytes to its text, however it was packed or encoded."""

import codecs
import contextlib
import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from jaxrl_suite.errors import InputError

BLANK = " \t\x1a\xa0\ufeff\u200b"
"""What editors leave around a cell. ASCII comes first, or NumPy's strip may miss it."""


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """Open a table's bytes, through gzip if they are packed."""
    with path.open("rb") as raw:
        is_packed = raw.peek(2).startswith(b"\x1f\x8b")
        try:
            with gzip.GzipFile(fileobj=raw) if is_packed else raw as file:
                if file.peek(4).startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                    raise InputError(
                        f"{path} is an Excel workbook or a zip archive. Save the table as CSV."
                    )
                yield cast(IO[bytes], file)
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise InputError(f"{path} is a cut or damaged gzip file. Copy it again.") from None


def encodings_of(start: bytes) -> list[str]:
    """List the encodings that a file which starts so may have, the likeliest first."""
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return ["utf-32" if start.startswith(codecs.BOM_UTF32_LE) else "utf-16"]
    if re.match(rb"(?:[^\0]\0){4}|(?:\0[^\0]){4}", start):
        return ["utf-16-le" if start[0] else "utf-16-be"]
    return ["utf-8-sig", "cp1252"]
