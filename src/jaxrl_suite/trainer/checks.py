"""Checks on values inside compiled code, which holds no callback.

Code that finds a check false turns its result into NaN. Whoever then meets that NaN calls `replay`,
which runs the same code once more with a callback at each check, and so learns the cause.
"""

import contextvars
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Shaped

from jaxrl_suite.errors import InputError


class _Replay:
    def __init__(self) -> None:
        self.has_checks = False
        self.failures: list[str] = []


_replay: contextvars.ContextVar[_Replay | None] = contextvars.ContextVar("replay", default=None)


def check(
    holds: Bool[Array, ""], value: Shaped[Array, ""], describe: Callable[[Any], str]
) -> Bool[Array, ""]:
    """Return `holds`. Where it is false in a `replay`, `describe(value)` is the error's message."""
    if (replaying := _replay.get()) is None:
        return holds
    replaying.has_checks, failures = True, replaying.failures

    def record(holds: np.ndarray, values: np.ndarray) -> np.ndarray:
        if not (failures or np.all(holds)):
            failures.append(describe(np.asarray(values)[~np.asarray(holds)][0].item()))
        return holds

    result = jax.ShapeDtypeStruct((), bool)
    return jax.pure_callback(record, result, holds, value, vmap_method="broadcast_all")


def replay(function: Callable[..., Any], *args: Any) -> None:
    """Raise `InputError` for the first false check in `function(*args)`.

    A function that has no check is traced, but not compiled.
    """
    token = _replay.set(replaying := _Replay())
    try:
        traced = jax.jit(lambda *args: function(*args)).trace(*args)  # A new function, a new trace.
    finally:
        _replay.reset(token)
    if replaying.has_checks:
        jax.block_until_ready(traced.lower().compile()(*args))
    if replaying.failures:
        raise InputError(replaying.failures[0])
