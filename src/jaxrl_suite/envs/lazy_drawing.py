"""Importing gymnax without Matplotlib and seaborn, which are half of its time and only draw.

Its tasks' modules get stand-ins, which import the real module when they are first used. No other
module sees one, and `sys.modules` holds none.
"""

import builtins
import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType, SimpleNamespace
from typing import Any


class _StandIn:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._module), name)


_IMPORTED = {
    ("matplotlib.pyplot", None): SimpleNamespace(pyplot=_StandIn("matplotlib.pyplot")),
    ("matplotlib", ("colors",)): SimpleNamespace(colors=_StandIn("matplotlib.colors")),
    ("seaborn", None): _StandIn("seaborn"),
}
"""What `__import__` gives for each such statement of gymnax's, by its module and its names."""


def _import(name: str, scope: Any = None, local: Any = None, names: Any = (), up: int = 0) -> Any:
    stand_in = _IMPORTED.get((name, tuple(names) if names else None))
    return stand_in or builtins.__import__(name, scope, local, names, up)


_BUILTINS = vars(builtins) | {"__import__": _import}


class _Loader(SourceFileLoader):
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith("gymnax.environments.") else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = _BUILTINS
        super().exec_module(module)


def install() -> None:
    """Apply to the next import of gymnax, which may be that of a user's environment."""
    sys.meta_path.insert(0, _Loader)
