"""The packages that come with our extras, and what to say when one is missing."""

import importlib
import importlib.util
from types import ModuleType

from jaxrl_suite.envs.host.names import ATARI, GYMNASIUM, MUJOCO, PROCGEN
from jaxrl_suite.errors import InputError

_EXTRAS = {
    GYMNASIUM: ("gymnasium", ("gymnasium",)),
    ATARI: ("atari", ("ale_py", "cv2", "gymnasium")),
    PROCGEN: ("envpool", ("envpool", "cv2", "gymnasium")),
    MUJOCO: ("envpool", ("envpool", "gymnasium")),
}


def check_installed(family: str, title: str) -> None:
    """Look for a family's packages without importing them, which is left to the workers."""
    extra, modules = _EXTRAS[family]
    for module in modules:
        try:
            spec = importlib.util.find_spec(module)
        except ImportError:
            spec = None
        if spec is None:
            raise missing(module, extra, title)


def need(module: str, extra: str, title: str) -> ModuleType:
    """Import a package that comes with one of our extras."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing(module, extra, title, f"cannot be imported ({error})") from None


def missing(module: str, extra: str, title: str, state: str = "is not installed") -> InputError:
    """Word the lack of a package."""
    return InputError(
        f"env={title} needs the package {module}, which {state}. In your clone of jaxrl-suite, "
        f"run: pip install '.[{extra}]'"
    )
