"""Users' code in a config: `module:name`, `file.py:name`, or an object passed from Python."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib
import inspect
import re
import symtable
import sys
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from jaxrl_suite import user_modules
from jaxrl_suite.errors import InputError, as_input_error, nearest
from jaxrl_suite.io.files import expanded

SUITES = ("brax", "craftax", "jumanji", "pgx", "playground")
SIMULATORS = ("gymnasium", "atari", "procgen", "mujoco", *SUITES)
"""Before a colon, these name a family of built-in environments, not a module."""

OPTAX = ("optax", "optax.contrib")
"""Before a colon, these name an optimiser of ours to look up. No user's code is imported."""

_REGISTERED = re.compile(r"gymnasium:(?P<source>.*):(?P<name>[^:]*)", re.DOTALL)
_REFERENCE = re.compile(r"(?P<source>.+\.py|[^\W\d][\w.]*):(?P<name>[^\W\d]\w*)")
_MAX_DEPTH = 6


def is_reference(value: Any) -> bool:
    """Whether resolving `value` would import code, as `gymnasium:module:Id-v0` does too."""
    return _match(value) is not None


def is_placeholder(value: Any) -> bool:
    """Whether `value` stands in a saved config for an object that has no name."""
    return isinstance(value, str) and value.startswith("<") and value.endswith(">")


def anchor(value: Any, *folders: Path) -> Any:
    """Make a reference to a file absolute, from the first of `folders` that holds the file."""
    if not (match := _match(value)) or not match["source"].endswith(".py"):
        return value
    paths = [folder / expanded(match["source"]) for folder in folders]
    path = next((path for path in paths if path.is_file()), paths[0]).resolve()
    return f"{value[: match.start('source')]}{path}:{match['name']}"


def resolve(value: Any) -> Any:
    """Return what a reference names. Anything else comes back as it is.

    So does `gymnasium:module:Id-v0`, once the module has been imported to register the id.
    """
    if not (match := _match(value)):
        return value
    source, name = match.group("source", "name")
    module = _import(source)
    if match.re is _REGISTERED:
        return value
    if not hasattr(module, name):
        public = [known for known in vars(module) if not known.startswith("_")]
        raise InputError(f"{source} defines no {name!r}.{nearest(name, public)}")
    return getattr(module, name)


def code_name(value: Any) -> str | None:
    """Return the bare name in a saved reference or placeholder, or None for any other value."""
    if is_placeholder(value):
        return value.strip("<>")
    return value.rpartition(":")[2] if is_reference(value) else None


def label(value: Any) -> str:
    """Write a name, reference or object as it is saved in a config."""
    if isinstance(value, str):
        return value
    return f"<{_definition(value).__name__}>"


def short_label(value: Any) -> str:
    """Name a name, reference or object for people, without its file."""
    return label(value).rpartition(":")[2].strip("<>")


def source_hash(value: Any) -> str | None:
    """Hash the file behind a reference, or an object's definition. Built-in names have none."""
    if match := _match(value):
        source, name = match.group("source", "name")
        file = getattr(_import(source), "__file__", None)
        text = name.encode() + (Path(file).read_bytes() if file else b"")
    elif isinstance(value, str):
        return None
    else:
        text = _object_source(value).encode()
    return hashlib.sha256(text).hexdigest()


def import_hashes(value: Any) -> dict[str, str]:
    """Hash, by name, the user's own modules that a reference or an object relies on.

    Of a script or a notebook, only the functions, classes and values that it reads count. So
    do the values that a closure or a `partial` holds.
    """
    names: list[str] = []
    scripted: dict[str, str] = {}
    if match := _match(value):
        source = match["source"]
        _import(source)  # It may add to the search path.
        names = [*user_modules.imported_by(Path(source))] if source.endswith(".py") else [source]
    elif not isinstance(value, str):
        for definition in dict.fromkeys(_definitions(value)):
            _follow(definition, names, scripted)
        scripted["A wrapped function or a captured value"] = _bound_source(value)
    files = user_modules.reached_from(names)
    texts = {name: file.read_bytes() for name, file in files.items()}
    texts |= {name: text.encode() for name, text in scripted.items()}
    return {name: hashlib.sha256(text).hexdigest() for name, text in texts.items()}


def _follow(definition: Any, modules: list[str], scripted: dict[str, str]) -> None:
    """Add a class's or function's module or, if that is the script, what it uses there."""
    if definition.__module__ != "__main__":
        modules += filter(None, [definition.__module__])
        return
    if (name := f"__main__.{definition.__qualname__}") in scripted:
        return
    scripted[name] = ""
    with contextlib.suppress(OSError, TypeError):  # Prompts keep no source.
        scripted[name] = inspect.getsource(definition)
    script = vars(sys.modules["__main__"])
    for word in sorted(_globals_read(scripted[name]) & script.keys()):
        if inspect.ismodule(used := script[word]):
            modules.append(used.__name__)
        elif callable(used):
            for inner in dict.fromkeys(_definitions(used)):
                _follow(inner, modules, scripted)
        elif word.isupper() or _is_constant(used):  # A list may be a log that the code adds to.
            scripted[f"__main__.{word}"] = _object_source(used, depth=1)


def _globals_read(source: str) -> set[str]:
    names: set[str] = set()
    with contextlib.suppress(SyntaxError):  # The source of a lambda is the line that holds it.
        tables = [symtable.symtable(textwrap.dedent(source), "<script>", "exec")]
        for table in tables:
            tables += table.get_children()
            names |= {
                x.get_name() for x in table.get_symbols() if x.is_global() and x.is_referenced()
            }
    return names


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, bool | int | float | str | bytes) or hasattr(type(value), "__array__")


def _bound(value: Any) -> list[Any]:
    """List what a `partial`, a decorator such as `jax.jit` or a closure holds."""
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    held = [getattr(value, "__wrapped__", None)] if callable(value) else []
    for cell in value.__closure__ or () if inspect.isfunction(value) else ():
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            held.append(cell.cell_contents)
    return [each for each in held if callable(each) or _is_constant(each)]


def _bound_source(value: Any, depth: int = 0) -> str:
    bound = _bound(value) if depth < _MAX_DEPTH else ()
    return repr([(_object_source(each), _bound_source(each, depth + 1)) for each in bound])


def _definitions(value: Any, depth: int = 0) -> Iterator[Any]:
    yield _definition(value)
    for part in (*_parts(value), *_bound(value)) if depth < _MAX_DEPTH else ():
        yield from _definitions(part, depth + 1)


def _match(value: Any) -> re.Match[str] | None:
    if not isinstance(value, str) or value.partition(":")[0] in OPTAX:
        return None
    return (_REGISTERED if value.partition(":")[0] in SIMULATORS else _REFERENCE).fullmatch(value)


def _definition(value: Any) -> Any:
    if isinstance(value, tuple) and value:  # The pair that gymnax.make returns.
        return _definition(value[0])
    return value if inspect.isclass(value) or inspect.isfunction(value) else type(value)


def _object_source(value: Any, depth: int = 0) -> str:
    """Write out an object's definition and attributes, those of a wrapped object included."""
    if isinstance(value, bool | int | float | str | bytes | None):
        return repr(value)
    if hasattr(type(value), "__array__"):
        with contextlib.suppress(TypeError):  # A random key has no NumPy form.
            return hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
        return repr(value)
    text = _definition(value).__name__
    if inspect.isclass(value) or inspect.isfunction(value) or depth == 0:
        with contextlib.suppress(OSError, TypeError):  # Notebooks and prompts keep no source.
            text += inspect.getsource(_definition(value))
    parts = _parts(value) if depth < _MAX_DEPTH else ()
    return text + repr([_object_source(part, depth + 1) for part in parts])


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, dict | list | tuple):
        return value.items() if isinstance(value, dict) else value
    if dataclasses.is_dataclass(value) and not inspect.isclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if callable(value) or inspect.ismodule(value):
        return ()
    return getattr(value, "__dict__", {}).values()


def _import(source: str) -> ModuleType:
    with as_input_error(f"Importing {source}"):
        if source.endswith(".py"):
            if not Path(source).is_file():
                raise InputError(
                    f"There is no file {source}. Give the path to it as FILE.py:NAME. If it has "
                    "moved, set its key again, as in env=NEW/FILE.py:NAME."
                )
            return user_modules.import_file(Path(source))
        if source.startswith("jaxrl_suite."):  # The folder may be a stranger's run.
            return importlib.import_module(source)
        with user_modules.importing_from(Path.cwd()):
            return importlib.import_module(source)
