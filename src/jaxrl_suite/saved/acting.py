"""A saved member, made ready to act."""

import functools
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np

from jaxrl_suite.run.devices import choose_devices
from jaxrl_suite.saved.opened import OpenedRun
from jaxrl_suite.trainer import Episodes, Hyper, Policy, matmul_precision


def on_device(run: OpenedRun) -> AbstractContextManager[Any]:
    """Build trainers and arrays on the device that the user chose, as training does."""
    return jax.default_device(choose_devices(run.overrides.settings())[0])


def arguments_of(
    run: OpenedRun, member: int, arrays: Mapping[str, np.ndarray]
) -> tuple[Hyper, Any]:
    """Return the `hyper` and `weights` that a trainer's methods take, on the default device."""
    return jax.device_put((dict(run.point_of(member).hyper), run.tree_of(member, arrays)))


def episodes_of(run: OpenedRun, member: int) -> Episodes | None:
    """Return where a member's policy is played, if it has one."""
    hyper: Any = run.point_of(member).hyper
    return run.trainer_of(member).trainer.make_episodes(hyper)


def policy_of(run: OpenedRun, member: int, arrays: Mapping[str, np.ndarray]) -> Any:
    """Return the trainer's policy. A user's plain function gets the run's precision here."""
    traced = run.trainer_of(member)
    act = traced.trainer.policy(*arguments_of(run, member, arrays))
    if isinstance(act, Policy):
        return act

    @functools.wraps(act)
    def policy(*args: Any, **kwargs: Any) -> jax.Array:
        with matmul_precision(traced.config.precision):
            return act(*args, **kwargs)

    return policy
