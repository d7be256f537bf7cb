"""The errors and the warning that users meet, and helpers for wording them."""

import contextlib
import difflib
import functools
import numbers
import site
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy. The command exits 2."""


class RunError(RuntimeError):
    """A failure while running. The command exits 1."""


class NoActionError(RunError):
    """A policy cannot choose a discrete action, because its outputs are not finite."""


class JaxrlWarning(UserWarning):
    """Something that the user may not expect, though the results are right."""


def nearest(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the known word closest to `word`, or "" if none is close."""
    by_folded = {name.casefold(): name for name in known}
    folded = word.casefold()
    matches = difflib.get_close_matches(folded, by_folded, n=1, cutoff=0.75)
    matches += sorted((name for name in by_folded if folded and folded in name), key=len)
    matches += difflib.get_close_matches(folded, by_folded, n=1, cutoff=0.55)
    return f" Did you mean {by_folded[matches[0]]!r}?" if matches else ""


def check_count(option: str, value: Any, least: int) -> int:
    """Return an option's value as an int, or refuse one that is no whole number from `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 or value < least:
        raise InputError(f"{option} should be a whole number, {least} or more, not {value!r}.")
    return int(float(value))


def gist(error: BaseException) -> str:
    """Return the first line of another program's error, to quote in one of ours."""
    return str(error).strip().partition("\n")[0]


@contextlib.contextmanager
def as_input_error(doing: str, but: type[Exception] = InputError) -> Iterator[None]:
    """Turn any failure `but` that kind into an `InputError` that points at the user's line."""
    try:
        yield
    except (InputError, but):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename[:1] != "<" and is_users(frame.filename)]
        where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        raise InputError(f"{doing} failed{where}: {type(error).__name__}: {gist(error)}") from error


def is_users(file: str | None) -> bool:
    """Whether a file of code is the user's own, and not ours or an installed library's."""
    return bool(file) and not any(map(Path(str(file)).resolve().is_relative_to, _libraries()))


@functools.cache
def _libraries() -> list[Path]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages(), str(Path(__file__).parent)]
    return [Path(folder).resolve() for folder in folders]
