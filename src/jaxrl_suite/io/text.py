"""From a file's bytes to its text."""

import contextlib
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from jaxrl_suite.errors import InputError
from jaxrl_suite.io.limits import MAX_TEXT

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_CONTROL = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f]")


def decode(data: bytes, path: Path) -> str:
    """Return the text of a file's bytes, with one kind of line end, or refuse binary data."""
    if encoding := _encoding_of(data):
        text = io.TextIOWrapper(io.BytesIO(data), encoding, "replace").read()
        if "\0" not in text:
            return text
    raise _not_text(path, data.count(b"\n", 0, data.find(b"\0") + 1) + 1)


def log_lines(file: IO[bytes], path: Path) -> Iterator[str]:
    """Decode a log line by line, without the NULs that a power cut leaves at its end."""
    start = file.read(MAX_TEXT)
    start = start.rstrip(b"\0") if start.endswith(b"\0\0") else start
    if not (encoding := _encoding_of(start)):
        raise _not_text(path, start.count(b"\n", 0, start.find(b"\0") + 1) + 1)
    file.seek(0)
    with io.TextIOWrapper(file, encoding, "replace") as text:
        for number, padded in enumerate(text, 1):
            if "\0" in (line := padded.rstrip("\0")):
                raise _not_text(path, number)
            if line:
                yield line
            if not line.endswith("\n"):  # What a live log gains now is the rest of this line.
                return


def _not_text(path: Path, line: int) -> InputError:
    if line > 1:
        return InputError(
            f"{path}, line {line}: NUL bytes, as in a binary file or one cut by a crash. "
            "Delete the damaged lines."
        )
    return InputError(f"{path} is a binary or damaged file, not text. Save it as text in UTF-8.")


def _encoding_of(data: bytes) -> str | None:
    with contextlib.suppress(UnicodeDecodeError):  # Most text is spared chardet's slow start.
        if not _CONTROL.search(data.decode()):
            return "utf-8-sig"
    import chardet

    return chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)["encoding"]


def read_text(path: Path, what: str) -> str:
    """Read a file that someone typed, and so is small. `what` it is, as "a config"."""
    with path.open("rb") as file:
        data = file.read(MAX_TEXT + 1)
    if len(data) > MAX_TEXT:
        raise InputError(
            f"{path} is over {MAX_TEXT:,} bytes, too large for {what}. Check the path."
        )
    return decode(data, path)
