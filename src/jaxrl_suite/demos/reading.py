"""Finding demonstrations, and reading each in its format."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from jaxrl_suite.demos.demo_set import DemoSet
from jaxrl_suite.demos.magical import read_magical
from jaxrl_suite.demos.minari_datasets import PREFIX, data_folder, folder_of, read_minari
from jaxrl_suite.demos.npz import read_npz
from jaxrl_suite.demos.preprocessors import Preprocessor
from jaxrl_suite.errors import InputError
from jaxrl_suite.io.files import expanded

_SUFFIXES = (".npz", ".pkl.gz")
_KINDS = "a .npz file, a .pkl.gz file of MAGICAL's or a Minari dataset"


def read_sources(patterns: Sequence[str], preprocessor: Preprocessor = "LoRes4E") -> list[DemoSet]:
    """Read demonstrations: a source for each file or dataset, in the order given.

    Args:
        patterns: Files, globs, folders of files, folders of Minari datasets, or `minari:ID`.
        preprocessor: How MAGICAL's frames are shrunk and stacked. Other formats ignore it.
    """
    found: dict[tuple[int, int], tuple[Path, str]] = {}
    for pattern in patterns:
        try:
            for path, label in _find(os.fspath(pattern)):
                status = path.stat()
                if before := found.get(identity := (status.st_dev, status.st_ino)):
                    also = "" if before[1] == label else f", also as {before[1]}"
                    raise InputError(f"{label} is given twice{also}. Give it once.")
                found[identity] = path, label
        except OSError as error:
            raise InputError(
                f"{error.filename} cannot be read: {error.strerror}. Check the path and its "
                "permissions."
            ) from None
    return [_read(path, label, preprocessor) for path, label in found.values()]


def _find(pattern: str) -> list[tuple[Path, str]]:
    """List files and datasets, each with its name for messages."""
    if pattern.startswith(PREFIX):
        folder = folder_of(pattern)
        if not (data := data_folder(folder)):
            raise InputError(
                f"There is no local dataset {pattern}: {folder} holds none. Check the id with "
                "`minari list local`, or fetch it first with `minari download`."
            )
        return [(data, pattern)]
    whole = os.fspath(expanded(pattern))
    # A name that exists is taken as it is, whatever brackets it holds.
    is_name = os.path.lexists(whole)
    matches = [whole] if is_name else sorted(glob.glob(whole, recursive=True))  # noqa: PTH207
    if not pattern or not matches:
        raise InputError(f"Nothing matches {pattern!r}. Check the path.")
    found = [each for match in matches for each in _inside(Path(match))]
    if not found and is_name and not Path(whole).is_dir():
        raise InputError(f"{pattern} is not {_KINDS}. Give one of those.")
    if not found:
        raise InputError(f"{pattern} holds no demonstrations. Give {_KINDS}, or their own folder.")
    return found


def _inside(path: Path) -> list[tuple[Path, str]]:
    """Other files, such as a README, and hidden ones, such as macOS's ._ files, are passed over."""
    if path.is_dir() and (data := data_folder(path)):
        return [(data, str(path))]
    paths = [path]
    if path.is_dir():
        paths = sorted(own for own in path.iterdir() if not own.name.startswith("."))
    files = (own for own in paths if own.name.lower().endswith(_SUFFIXES) and not own.is_dir())
    return [(own, str(own)) for own in files]


def _read(path: Path, label: str, preprocessor: str) -> DemoSet:
    if path.is_dir():
        return read_minari(path, label)
    if not (path.is_file() and os.access(path, os.R_OK)):
        raise InputError(f"{label} cannot be read. Check that it is a file, and its permissions.")
    return read_npz(path) if path.suffix.lower() == ".npz" else read_magical(path, preprocessor)
