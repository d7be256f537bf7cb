"""Proximal policy optimisation (Schulman et al. 2017).

The plain algorithm is in two files: `trainer` collects and has the losses, and `learner` computes
the advantages and runs the epochs. DNA, TVF, RND and the changes to rewards are each a `Part`.

Names are imported on first use, so that a module of formulas such as `losses` loads alone.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrl_suite.ppo.batch import Batch, Outputs
    from jaxrl_suite.ppo.config import PPOConfig
    from jaxrl_suite.ppo.trainer import PPO

__all__ = ["PPO", "Batch", "Outputs", "PPOConfig"]

_HOMES = {"PPO": "trainer", "Batch": "batch", "Outputs": "batch", "PPOConfig": "config"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
