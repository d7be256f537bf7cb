"""The one guard on all that a command writes.

| A command's output goes to | Result |
|---|---|
| A run's record, log, table or checkpoints | Refused, even with `overwrite` |
| Its own earlier output for the same `inputs`, unchanged since | Replaced |
| Any other file | Refused without `overwrite` |
"""

import contextlib
import hashlib
import io
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from jaxrl_suite.errors import InputError
from jaxrl_suite.io.files import expanded, replacing

if TYPE_CHECKING:  # Matplotlib is slow to import.
    from matplotlib.figure import Figure

_RUN_FILES = (
    *("run.json", "config.yaml", "progress.csv", "progress.csv.gz"),
    *("log.txt", "checkpoints", ".lock"),
)


def check_outside_runs(path: Path) -> None:
    """Refuse a file or folder that is, or lies in, one that a run needs. Links are followed."""
    for real in (Path(os.path.realpath(path)), Path(os.path.realpath(path.parent), path.name)):
        for own in (real, *real.parents):
            if own.name in _RUN_FILES and os.path.isfile(own.with_name("run.json")):  # noqa: PTH113
                raise InputError(
                    f"Cannot write {path}: the run {own.parent} keeps its {own.name} there. Give "
                    "another path."
                )


def check_writable(path: Path) -> None:
    """Refuse, before any work is done, a file that could not be written after it."""
    check_outside_runs(path)
    above = next(folder for folder in path.absolute().parents if os.path.exists(folder))  # noqa: PTH110
    if os.path.isdir(path) or not (above.is_dir() and os.access(above, os.W_OK)):  # noqa: PTH112
        raise InputError(f"Cannot write {path}. Give a file in a folder that you may write to.")


def check_absent(path: Path, overwrite: bool) -> None:
    """Refuse to replace a file, or a link, that the user did not say to `overwrite`."""
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists. Give another path, or --overwrite.")


@contextlib.contextmanager
def open_output(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that the user named, as `replacing` does, and make the folders above it."""
    check_outside_runs(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, binary=True) as file:
            yield file
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Give another path.") from error


def check_outputs(paths: Sequence[Path], overwrite: bool, inputs: Any = None) -> None:
    """Refuse, before any work is done, what `write_outputs` would refuse after it."""
    own = _earlier_outputs(paths[0], inputs)
    for path in paths:
        check_writable(path)
        check_absent(path, overwrite or _relative(path, paths[0]) in own)


def write_output(path: Path, data: bytes, overwrite: bool, inputs: Any = None) -> None:
    """Write a file that the user named, as `write_outputs` does."""
    write_outputs({path: data}, overwrite, inputs)


def write_outputs(files: Mapping[Path, bytes], overwrite: bool, inputs: Any = None) -> None:
    """Write files that belong together, or none: half of a new set would pass for a whole one.

    Args:
        files: Each file's contents. The first is the main one, which the user named.
        overwrite: Replace whatever is there.
        inputs: What the files are made from, as JSON or text, such as the command's name and its
            runs' absolute paths. With it, a receipt is kept beside the main file. A later call
            with the same `inputs` then replaces these files, and removes those that it no longer
            writes, unless they have been edited.
    """
    check_outputs(list(files), overwrite, inputs)
    main = next(iter(files))
    earlier = _earlier_outputs(main, inputs, of_any_inputs=overwrite)
    written = {_relative(path, main): _sha256(data) for path, data in files.items()}
    if inputs is not None:  # First, and with the earlier files, so that a kill disowns none.
        receipt = {"inputs": _digest(inputs), "files": [*earlier.items(), *written.items()]}
        with open_output(_receipt_of(main)) as file:
            file.write(json.dumps(receipt).encode())
    for path, data in files.items():
        with open_output(path) as file:
            file.write(data)
    for name in earlier.keys() - written.keys():
        if ".." not in Path(name).parts:  # What lies elsewhere was named by the user.
            (main.parent / name).unlink()


def _earlier_outputs(main: Path, inputs: Any, of_any_inputs: bool = False) -> dict[str, str]:
    """Map the files of `main`'s receipt that are still as they were written to their hashes."""
    found = {}
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):  # Then none is ours.
        receipt = json.loads(_receipt_of(main).read_bytes())
        if inputs is not None and (of_any_inputs or receipt["inputs"] == _digest(inputs)):
            for name, sha256 in receipt["files"]:
                path = main.parent / name
                if path.is_file() and _sha256(path.read_bytes()) == sha256:
                    found[_relative(path, main)] = sha256
    return found


def _receipt_of(main: Path) -> Path:
    return main.with_name(f".{main.name}.jaxrl")


def _relative(path: Path, main: Path) -> str:
    return os.path.relpath(path, main.parent)


def _digest(inputs: Any) -> str:
    return _sha256(json.dumps(inputs, default=str).encode())


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def is_folder(out: str | os.PathLike[str]) -> bool:
    """Whether `out` is a folder, or is written as one."""
    return os.path.isdir(expanded(out)) or os.fspath(out).endswith(("/", os.sep))  # noqa: PTH112


def check_figure(path: Path, option: str, overwrite: bool = False, inputs: Any = None) -> None:
    """Refuse, before any work is done, a file that `save_figure` could not write."""
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"{option} should name a .png, .pdf or .svg file, not {path}.")
    check_outputs([path], overwrite, inputs)


def save_figure(figure: "Figure", path: Path, overwrite: bool = False, inputs: Any = None) -> None:
    """Write a figure in the format of the file's suffix. `write_outputs` explains the rest."""
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=120)
    write_output(path, image.getvalue(), overwrite, inputs)
