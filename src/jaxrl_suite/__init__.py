"""Fast, resumable seed sweeps of reinforcement learning in JAX.

Names are imported on first use, so importing the package neither loads nor configures JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrl_suite.api.fitting import make_train
    from jaxrl_suite.api.importing import import_run
    from jaxrl_suite.api.planning import plan
    from jaxrl_suite.api.reporting import make_report
    from jaxrl_suite.api.runs import Run, load_run
    from jaxrl_suite.api.training import train
    from jaxrl_suite.datasets.pairs import load_dataset
    from jaxrl_suite.diagnostics.logger import Logger
    from jaxrl_suite.errors import InputError, JaxrlWarning, RunError
    from jaxrl_suite.pac_bayes.certificate import certify_costs
    from jaxrl_suite.planning.mppi import MPPI
    from jaxrl_suite.run.machine import setup
    from jaxrl_suite.trainer.policy import Policy

__version__ = "0.1.0"

__all__ = [
    "MPPI",
    "InputError",
    "JaxrlWarning",
    "Logger",
    "Policy",
    "Run",
    "RunError",
    "certify_costs",
    "import_run",
    "load_dataset",
    "load_run",
    "make_report",
    "make_train",
    "plan",
    "setup",
    "train",
]

_HOMES = {
    "InputError": "errors",
    "JaxrlWarning": "errors",
    "Logger": "diagnostics.logger",
    "MPPI": "planning.mppi",
    "Policy": "trainer.policy",
    "Run": "api.runs",
    "RunError": "errors",
    "certify_costs": "pac_bayes.certificate",
    "import_run": "api.importing",
    "load_dataset": "datasets.pairs",
    "load_run": "api.runs",
    "make_report": "api.reporting",
    "make_train": "api.fitting",
    "plan": "api.planning",
    "setup": "run.machine",
    "train": "api.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
