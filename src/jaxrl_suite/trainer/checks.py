"""Checks on values inside compiled code, which holds no callback.

Code that finds a check false turns its result into NaN. Whoever then meets that NaN calls `replay`,
which runs the same code once more with a callback at each check, and so learns the cause.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Shaped

from jaxrl_suite.errors import InputError
from jaxrl_suite.trainer.tracing import tracing_for


class _Replay:
    def __init__(self, calls_back: bool) -> None:
        self.calls_back, self.has_checks = calls_back, False
        self.failures: list[str] = []


_replay: contextvars.ContextVar[_Replay | None] = contextvars.ContextVar("replay", default=None)


def check(
    holds: Bool[Array, ""], value: Shaped[Array, ""], describe: Callable[[Any], str]
) -> Bool[Array, ""]:
    """Return `holds`. Where it is false in a `replay`, `describe(value)` is the error's message."""
    if (replaying := _replay.get()) is None:
        return holds
    replaying.has_checks, failures = True, replaying.failures
    if not replaying.calls_back:
        return holds

    def record(holds: np.ndarray, values: np.ndarray) -> np.ndarray:
        if not (failures or np.all(holds)):
            failures.append(describe(np.asarray(values)[~np.asarray(holds)][0].item()))
        return holds

    result = jax.ShapeDtypeStruct((), bool)
    return jax.pure_callback(record, result, holds, value, vmap_method="broadcast_all")


@contextlib.contextmanager
def watching(*, calls_back: bool = False) -> Iterator[_Replay]:
    """Note whether the code that is traced inside `has_checks`, and so is worth a replay."""
    token = _replay.set(seen := _Replay(calls_back))
    try:
        yield seen
    finally:
        _replay.reset(token)


def replay(function: Callable[..., Any], *args: Any) -> None:
    """Raise `InputError` for the first false check in `function(*args)`.

    A function that has no check is traced, but not compiled.
    """
    # An accelerator's forms also step past an episode's end, where a check may fail harmlessly.
    with watching(calls_back=True) as replaying, tracing_for("cpu"):
        traced = jax.jit(lambda *args: function(*args)).trace(*args)  # A new function, a new trace.
    if replaying.has_checks:
        jax.block_until_ready(traced.lower().compile()(*args))
    if replaying.failures:
        raise InputError(replaying.failures[0])
