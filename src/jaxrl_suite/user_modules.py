"""The user's own modules: importing them as they are now, and finding what they import.

A module is the user's unless it is installed among the standard library or the site packages.
Imports are read from the source, so those inside functions count too.
"""

import ast
import contextlib
import hashlib
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

from jaxrl_suite.errors import is_users

_IMPORTERS = ("import_module", "__import__")

_folders: list[str] = []
"""What has been added to the search path."""
_loaded: dict[tuple[str, Path], str | None] = {}
"""The name and file of each module that was imported through here, with its hash at the time."""
has_imported = False
"""Whether this process has been asked for any code that is not ours."""


def import_file(path: Path) -> ModuleType:
    """Import a file by its path. It may import the modules beside it."""
    source = path.read_bytes()
    name = "_jaxrl_user_" + hashlib.sha256(bytes(path) + source).hexdigest()[:16]
    with importing_from(path.parent):
        if name not in sys.modules:
            spec = importlib.util.spec_from_file_location(name, path)
            assert spec is not None
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            try:
                exec(compile(source, str(path), "exec"), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]


@contextlib.contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """Let imports find `folder`, after all that is installed and before other users' folders.

    Modules that were imported here before are read again if one has been edited since, or if
    `folder` has its own module of that name.
    """
    global has_imported
    has_imported = True
    if str(folder) in _folders or str(folder) not in sys.path:
        others = [each for each in _folders if each != str(folder)]
        _folders[:] = [str(folder), *others]
        sys.path[:] = [*(each for each in sys.path if each not in _folders), *_folders]
    is_edited = any(_hash(file) != sha256 for (_, file), sha256 in _loaded.items())
    for name, file in _loaded:
        top = folder / name.partition(".")[0]
        is_shadowed = not file.is_relative_to(top) and file != top.with_suffix(".py")
        if is_edited or (is_shadowed and (top.is_dir() or top.with_suffix(".py").is_file())):
            sys.modules.pop(name, None)
    if is_edited:
        _loaded.clear()
    before = len(sys.modules)
    yield
    for name, module in list(sys.modules.items())[before:] if len(sys.modules) > before else ():
        if is_users(origin := getattr(module, "__file__", None)):
            _loaded[name, Path(str(origin))] = _hash(Path(str(origin)))


def _hash(file: Path) -> str | None:
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else None


def reached_from(names: Iterable[str]) -> dict[str, Path]:
    """Map the user's modules among `names`, and all those that they import, to their files."""
    found: dict[str, Path] = {}
    waiting, seen = list(names), set()
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        waiting += filter(None, [name.rpartition(".")[0]])
        spec = _find(name)
        if spec and spec.has_location and is_users(spec.origin):
            found[name] = Path(str(spec.origin))
            waiting += imported_by(
                found[name], name if spec.submodule_search_locations else name.rpartition(".")[0]
            )
    return dict(sorted(found.items()))


def imported_by(file: Path, package: str = "") -> Iterator[str]:
    """Yield the name of each module that a file may import. Some are only attributes."""
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):  # It is compiled, or importing it will fail.
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                with contextlib.suppress(ImportError):
                    base = importlib.util.resolve_name("." * level + (module or ""), package)
                    yield from (f"{base}.{alias.name}" for alias in aliases)
            case ast.Call(
                func=ast.Name(id=called) | ast.Attribute(attr=called),
                args=[ast.Constant(value=str(name)), *_],
            ) if called in _IMPORTERS and not name.startswith("."):
                yield name


def _find(name: str) -> importlib.machinery.ModuleSpec | None:
    """As `importlib.util.find_spec`, which would import the packages above the module."""
    package, _, last = name.rpartition(".")
    with contextlib.suppress(ImportError, ValueError, KeyError):
        if not package or name in sys.modules:
            return importlib.util.find_spec(name)
        if (above := _find(package)) and (folders := above.submodule_search_locations):
            # Under its full name, a folder without __init__.py would need its parent imported.
            return importlib.machinery.PathFinder.find_spec(last, list(folders))
    return None
