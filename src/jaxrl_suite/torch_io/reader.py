"""Recognising a file, and saying in one line why it cannot be read."""

import contextlib
import gzip
import io
import pickle
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jaxrl_suite.errors import InputError
from jaxrl_suite.io.json_text import parse_json
from jaxrl_suite.io.limits import Refusal, check_packing, require
from jaxrl_suite.io.packed import GZIP, gzip_sizes
from jaxrl_suite.torch_io.formats import LEGACY_MAGIC, read_legacy, read_note, read_pickle, read_zip
from jaxrl_suite.torch_io.limits import RESAVE, Allowance

_AGAIN = "Download or copy it again."


def load(path: Path, *, stand_ins: bool = False) -> Any:
    """Read a file of `torch.save`, zip or legacy, gzipped or not. See `loads`."""
    return loads(_bytes_of(path), str(path), stand_ins=stand_ins)


def load_note(path: Path) -> str | None:
    """Return the note that `dumps` put in a file, if it did."""
    return _explained(lambda data, _: read_note(data), _bytes_of(path), str(path))


@contextlib.contextmanager
def parsed_note(note: str, source: object) -> Iterator[Any]:
    """Yield a note's JSON. If the block finds it to be of another form, that is damage too."""
    try:
        yield parse_json(note)
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise _error(f"{source} is damaged: its note cannot be read. Export it again.") from error


def load_pickle(path: Path) -> Any:
    """Read a file of `pickle.dump`. See `loads_pickle`."""
    return loads_pickle(_bytes_of(path), str(path))


def loads_pickle(data: bytes, source: str, *, packed: int | None = None) -> Any:
    """Read a pickle and run none of it: a class becomes a `Global`, and an object a `StandIn`."""
    return _explained(read_pickle, data, source, packed)


def _bytes_of(path: Path) -> bytes:
    """Read a file. Of one that is no zip, gzip or pickle, read only enough to say what it is."""
    try:
        with Path(path).open("rb") as file:
            if not (start := file.read(1024)).startswith((b"PK", GZIP, pickle.PROTO)):
                return start
            if not file.seekable():
                return start + file.read()
        return Path(path).read_bytes()
    except FileNotFoundError:
        raise _error(f"{path} does not exist. Check the path.") from None
    except IsADirectoryError:
        raise _error(f"{path} is a folder. Give the file itself.") from None
    except OSError as error:
        raise _error(
            f"{path} cannot be read: {error.strerror}. Check the path and its permissions."
        ) from None


def loads(data: bytes, source: str, *, stand_ins: bool = False, packed: int | None = None) -> Any:
    """Return what `torch.save` wrote, with NumPy arrays for tensors. Errors name `source`.

    Tensors that shared a storage share memory. Ordered dicts become dicts, and deques lists.
    An object of a class outside the allow-list is an `InputError`, or with `stand_ins` becomes
    a `StandIn`. No code that the file names is run either way. `packed` is the size of the
    archive that `data` came out of, if it did.
    """
    return _explained(lambda plain, size: _read(plain, size, stand_ins), data, source, packed)


def _explained(
    read: Callable[[bytes, int], Any], data: bytes, source: str, packed: int | None = None
) -> Any:
    packed = min(packed or len(data), len(data))
    with explaining(source):
        return read(_gunzip(data, packed) if data[:2] == GZIP else bytes(data), packed)


@contextlib.contextmanager
def explaining(source: str) -> Iterator[None]:
    """Turn whatever reading a stranger's file raises into one line that names `source`."""
    try:
        yield
    except InputError as error:
        raise _error(str(error)) from None
    except Refusal as refusal:
        raise _error(f"{source} {refusal}") from None
    except MemoryError:
        raise _error(f"{source} does not fit in memory. Save it in smaller parts.") from None
    except Exception as error:  # Damage surfaces from zipfile, zlib or NumPy as almost any error.
        worded = isinstance(error, ValueError | EOFError | OSError | zipfile.BadZipFile)
        cause = str(error)[:120] if worded else "its contents are inconsistent"
        raise _error(f"{source} is cut short or damaged ({cause}). {_AGAIN}") from error


def _read(data: bytes, packed: int, stand_ins: bool) -> Any:
    if data.startswith(b"PK"):
        require(zipfile.is_zipfile(io.BytesIO(data)), "the end of its zip archive is missing")
        return read_zip(data, packed, stand_ins)
    if data.startswith(b"\x80") and LEGACY_MAGIC in data[:32]:
        return read_legacy(data, packed, stand_ins)
    refuse_failed_download(data[:1024], "a torch file")
    raise Refusal(f"is not a torch file: it has neither the zip nor the legacy header. {RESAVE}")


def refuse_failed_download(start: bytes, wanted: str) -> None:
    """Recognise, by a file's first bytes, what a download leaves in place of the `wanted` file."""
    if not start:
        raise Refusal(f"is empty. {_AGAIN}")
    if start.startswith(b"version https://git-lfs"):
        raise Refusal("is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype", b"<html")):
        raise Refusal(f"is an HTML page, not {wanted}. Download it from the raw file's link.")


def _gunzip(data: bytes, packed: int) -> bytes:
    raw, size = io.BytesIO(data), 0
    for read, size in gzip_sizes(raw):
        check_packing(min(read, packed), size)
        Allowance(len(data)).spend(size)
    with gzip.GzipFile(fileobj=raw) as file:
        return file.read(size)


def _error(message: str) -> InputError:
    """Names from a file can hold line breaks and terminal codes."""
    return InputError("".join(c if c.isprintable() else ascii(c)[1:-1] for c in message))
