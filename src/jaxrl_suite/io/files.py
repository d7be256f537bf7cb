"""Files that a reader, or a crash, finds whole; and the folder for those that are only a cache."""

import contextlib
import datetime
import errno
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any


def expanded(path: str | os.PathLike[str]) -> Path:
    """Expand a leading ~. Unlike Path's method, this leaves an unknown ~user as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def draft_of(path: Path) -> Path:
    """Return where `path` is written before it takes its name."""
    return path.with_name(f".{path.name}.tmp")


@contextlib.contextmanager
def replacing(path: Path, *, binary: bool = False) -> Iterator[IO[Any]]:
    """Open a file that replaces `path` once it is complete and on disk."""
    draft = draft_of(path)
    try:
        with draft.open("wb") if binary else draft.open("w", encoding="utf-8", newline="") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Put a file's contents, or the names in a folder, on disk."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:  # Some systems cannot do that for a folder, or for a reader.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES, errno.EBADF):
            raise


def stamp() -> str:
    """Name a new folder: the date, the time, and four random hex digits."""
    return f"{datetime.datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def cache_folder() -> Path | None:
    """Return where to keep what can be made again, or None if there is no such place."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxrl-suite"
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # A read-only or unknown home only costs time.
        return None
    return folder if os.access(folder, os.W_OK) else None
