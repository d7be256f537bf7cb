"""The packages that come with our extras, and what to say when one is missing."""

import importlib
from types import ModuleType

from jaxrl_suite.errors import InputError


def need(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a package that comes with `extra`. `purpose` is what the user asked for."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing(module, extra, purpose, f"cannot be imported ({error})") from None


def missing(module: str, extra: str, purpose: str, state: str = "is not installed") -> InputError:
    """Word the lack of a package."""
    return InputError(
        f"{purpose} needs the package {module}, which {state}. In your clone of jaxrl-suite, "
        f"run: pip install '.[{extra}]'"
    )
