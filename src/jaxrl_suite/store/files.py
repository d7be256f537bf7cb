"""Replacing a file so that a reader, or a crash, sees the old one or the new one."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO


def draft_of(path: Path) -> Path:
    """Return where `path` is written before it takes its name."""
    return path.with_name(f".{path.name}.tmp")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Open a text file that replaces `path` once it is complete and on disk."""
    draft = draft_of(path)
    try:
        with draft.open("w", encoding="utf-8", newline="") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
