"""The extra, and the packages, that each family of simulators needs."""

import importlib.util

from jaxrl_suite.envs.simulators.names import ATARI, GYMNASIUM, MUJOCO, PROCGEN
from jaxrl_suite.extras import missing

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
            raise missing(module, extra, f"env={title}")
