"""A checkpoint's checksums. Orbax has none for array data, and would miss a flipped bit."""

import errno
import json
import zlib
from collections.abc import Iterable
from pathlib import Path

from jaxrl_suite.errors import InputError
from jaxrl_suite.io.files import sync

FILE = "checksums.json"
_LOST = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EIO)
"""The errors that are damage. Others, such as a lack of permission, may pass."""


def seal(folder: Path, step: int) -> None:
    """Record the step and the CRC-32 of each item's files, and put the whole folder on disk."""
    paths = sorted(folder.rglob("*"))
    sums = {
        path.relative_to(folder).as_posix(): _crc32(path)
        for path in paths
        if path.is_file() and path.parent != folder
    }
    (folder / FILE).write_text(json.dumps({"step": step, "crc32": sums}), "ascii")
    for path in (*paths, folder / FILE, folder):
        sync(path)


def flaw(folder: Path, step: int, items: Iterable[str]) -> str | None:
    """Say how these items differ from what was sealed. A folder without a seal is not checked."""
    prefixes, name = tuple(f"{item}/" for item in items), FILE
    try:
        if not (folder / FILE).exists():
            return None
        sealed = json.loads((folder / FILE).read_bytes())
        if sealed["step"] != step:
            return f"it was saved at step {sealed['step']}"
        for name, crc32 in sealed["crc32"].items():
            if name.startswith(prefixes) and _crc32(folder / name) != crc32:
                return f"{name} has changed"
    except OSError as error:
        if error.errno not in _LOST:
            raise InputError(
                f"Cannot read {folder / name}: {error.strerror}. Mend that, and try again."
            ) from error
        return f"{name}: {error.strerror}"
    except (ValueError, LookupError, TypeError, AttributeError):
        return f"{FILE} has changed"
    return None


def _crc32(path: Path) -> int:
    found = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            found = zlib.crc32(block, found)
    return found
