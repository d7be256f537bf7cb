"""From a file's bytes to its text."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from jaxrl_suite.errors import InputError
from jaxrl_suite.io.limits import MAX_TEXT

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_ENCODINGS = ("ascii", *_UNICODE, "cp1252")


def decode(data: bytes, path: Path) -> str:
    """Return the text of a file's bytes, with one kind of line end, or refuse binary data."""
    text = _open(io.BytesIO(data), data, path).read()
    if "\0" in text:
        raise _not_text(path, text.count("\n", 0, text.index("\0")) + 1)
    return text


def log_lines(file: IO[bytes], path: Path) -> Iterator[str]:
    """Decode a log line by line, without the NULs that a power cut leaves at its end."""
    start = file.read(MAX_TEXT)
    file.seek(0)
    with _open(file, start.rstrip(b"\0") if start.endswith(b"\0\0") else start, path) as text:
        for number, padded in enumerate(text, 1):
            if "\0" in (line := padded.rstrip("\0")):
                raise _not_text(path, number)
            if line:
                yield line
            if not line.endswith("\n"):  # What a live log gains now is the rest of this line.
                return


def _open(file: IO[bytes], start: bytes, path: Path) -> IO[str]:
    import chardet

    guess = chardet.detect(start, include_encodings=_ENCODINGS, max_bytes=len(start) + 1)
    if not guess["encoding"]:
        raise _not_text(path, start.count(b"\n", 0, start.find(b"\0") + 1) + 1)
    return io.TextIOWrapper(file, guess["encoding"], "replace")


def _not_text(path: Path, line: int) -> InputError:
    if line > 1:
        return InputError(
            f"{path}, line {line}: NUL bytes, as in a binary file or one cut by a crash. "
            "Delete the damaged lines."
        )
    return InputError(f"{path} is a binary or damaged file, not text. Save it as text in UTF-8.")


def read_text(path: Path, what: str) -> str:
    """Read a file that someone typed, and so is small. `what` it is, as "a config"."""
    with path.open("rb") as file:
        data = file.read(MAX_TEXT + 1)
    if len(data) > MAX_TEXT:
        raise InputError(
            f"{path} is over {MAX_TEXT:,} bytes, too large for {what}. Check the path."
        )
    return decode(data, path)
