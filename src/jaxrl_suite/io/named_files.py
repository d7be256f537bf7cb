"""The files that an argument of a user's code names, such as `env_kwargs.level=maps/one.txt`."""

import glob
import hashlib
import os
import re
from pathlib import Path
from typing import Any

from jaxrl_suite.io.files import expanded

_OUTPUT = re.compile(
    r"(.*[._])?(logs?|out|output|save|videos?|render|record(ing)?s?|monitor|cache|tmp|results?)"
    r"_?(dir|directory|folder|file|path|to)?",
    re.IGNORECASE,
)
"""The names of arguments that say where to write, not what to read."""
_MOST_FILES, _MOST_BYTES = 10_000, 2**30


def named_by(key: str, value: Any) -> list[Path]:
    """List the files that a value names: as a path, a folder or a glob, or in a list of those."""
    if isinstance(value, dict):
        return [file for name, item in value.items() for file in named_by(str(name), item)]
    if isinstance(value, list | tuple):
        return [file for item in value for file in named_by(key, item)]
    if not isinstance(value, str) or "\0" in value or _OUTPUT.fullmatch(key):
        return []
    pattern = str(path := expanded(value))
    if os.path.isdir(path):  # noqa: PTH112  Unlike Path's, it never raises.
        if Path.cwd().is_relative_to(path.resolve()):  # It holds the runs too.
            return []
        pattern = f"{glob.escape(pattern)}/**/*"
    elif os.path.isfile(path):  # noqa: PTH113
        pattern = glob.escape(pattern)
    elif not (path.suffix or os.sep in pattern):  # Such as the word "*".
        return []
    names = sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
    files = (Path(name) for name in names if "__pycache__" not in name and os.access(name, os.R_OK))
    return [file for file in files if file.is_file()]


def sha256(files: list[Path]) -> str:
    """Hash the files' contents or, if they are too many or too large to read, their sizes."""
    sizes = [file.stat().st_size for file in files]
    digest = hashlib.sha256(repr(sizes).encode())
    for file in files if len(files) <= _MOST_FILES and sum(sizes) <= _MOST_BYTES else ():
        with file.open("rb") as opened:
            digest.update(hashlib.file_digest(opened, "sha256").digest())
    return digest.hexdigest()
