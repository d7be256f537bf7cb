"""From a file's bytes to its text, however it was packed or encoded."""

import codecs
import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from jaxrl_suite.errors import InputError
from jaxrl_suite.io.gzipped import GZIP, gzip_sizes
from jaxrl_suite.io.limits import MAX_TEXT, Refusal, check_packing

BLANK = " \t\x1a\xa0\ufeff\u200b"
"""What editors leave around a cell. ASCII comes first, or NumPy's strip may miss it."""


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """Open a table's bytes, through gzip if they are packed."""
    with path.open("rb") as opened:
        raw: IO[bytes] = opened if opened.seekable() else io.BytesIO(opened.read())
        is_packed = raw.read(2) == GZIP
        raw.seek(0)
        try:
            for sizes in gzip_sizes(raw) if is_packed else ():
                check_packing(*sizes)
            with gzip.GzipFile(fileobj=raw, mode="rb") if is_packed else raw as file:
                _check_first_line(file.readline(MAX_TEXT + 1))
                file.seek(0)
                yield cast(IO[bytes], file)
        except Refusal as refusal:
            raise InputError(f"{path} {refusal}") from None
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise InputError(f"{path} is a cut or damaged gzip file. Copy it again.") from None


def _check_first_line(line: bytes) -> None:
    if line.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise Refusal("is an Excel workbook or a zip archive. Save the table as CSV.")
    if len(line) > MAX_TEXT and b"\r" not in line:
        raise Refusal(f"has no line end in its first {MAX_TEXT:,} bytes. Give a CSV file.")


def encodings_of(start: bytes) -> list[str]:
    """List the encodings that a file which starts so may have, the likeliest first."""
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return ["utf-32" if start.startswith(codecs.BOM_UTF32_LE) else "utf-16"]
    if re.match(rb"(?:[^\0]\0){4}|(?:\0[^\0]){4}", start):
        return ["utf-16-le" if start[0] else "utf-16-be"]
    return ["utf-8-sig", "cp1252"]


def typed_text(path: Path, what: str) -> str:
    """Read a small file in UTF-8 or UTF-16, with any line ends. `what` it is, as "a config"."""
    with path.open("rb") as file:
        raw = file.read(MAX_TEXT + 1)
    if len(raw) > MAX_TEXT:
        raise InputError(
            f"{path} is over {MAX_TEXT:,} bytes, too large for {what}. Check the path."
        )
    try:
        return io.TextIOWrapper(io.BytesIO(raw), encodings_of(raw)[0]).read()
    except UnicodeError as error:
        line = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"{path}, line {line}: this is not UTF-8. Save {what} as text in UTF-8."
        ) from None
