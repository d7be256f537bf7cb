"""Which values of `env` are host simulators, of which family, and what each family needs."""

import importlib.util
import inspect
import sys
from typing import Any

from jaxrl_suite import references
from jaxrl_suite.extras import missing

GYMNASIUM, ATARI, PROCGEN, MUJOCO = FAMILIES = ("gymnasium", "atari", "procgen", "mujoco")
_EXTRAS = {
    GYMNASIUM: ("gymnasium", ("gymnasium",)),
    ATARI: ("atari", ("ale_py", "cv2", "gymnasium")),
    PROCGEN: ("envpool", ("envpool", "cv2", "gymnasium")),
    MUJOCO: ("envpool", ("envpool", "gymnasium")),
}


def is_host(env: Any) -> bool:
    """Whether `env` is stepped outside JAX. A reference to a user's code is imported to tell."""
    if split(env)[1] is not None:
        return True
    found = references.resolve(env)
    gymnasium = sys.modules.get("gymnasium")  # Whoever has subclassed it has imported it.
    if gymnasium is None or isinstance(found, str):
        return False
    kind = found if inspect.isclass(found) else type(found)
    return issubclass(kind, gymnasium.Env | gymnasium.vector.VectorEnv)


def split(env: Any) -> tuple[str, str | None]:
    """Return a simulator's family and its name there. A user's own has no such name."""
    family, colon, name = env.partition(":") if isinstance(env, str) else ("", "", "")
    return (family, name) if colon and family in FAMILIES else (GYMNASIUM, None)


def check_installed(family: str, title: str) -> None:
    """Look for a family's packages without importing them, which is left to the workers."""
    extra, modules = _EXTRAS[family]
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise missing(module, extra, f"env={title}")
