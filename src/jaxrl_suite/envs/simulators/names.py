"""Which values of `env` are host simulators, and of which family."""

import inspect
import sys
from typing import Any

from jaxrl_suite import references

GYMNASIUM, ATARI, PROCGEN, MUJOCO = FAMILIES = ("gymnasium", "atari", "procgen", "mujoco")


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
