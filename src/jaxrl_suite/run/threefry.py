"""JAX's random hash, in a form that a CPU compiles sooner.

For a CPU, JAX writes each use of Threefry as a loop with about seven kernels, a quarter of PPO's
compiling. Written out, it is two kernels that give the same bits, and it runs faster too.
"""

from typing import Any

import jax
import numpy as np
from jax.extend.random import threefry2x32_p
from jax.interpreters import mlir
from jaxtyping import Array, UInt32

from jaxrl_suite.trainer.tracing import tracing_for, unfused

_ROTATIONS = np.array([[13, 15, 26, 6], [17, 29, 16, 24]], np.uint32)
_PARITY = np.uint32(0x1BD11BDA)


def lower(traced: Any) -> Any:
    """Return `traced.lower()` with that form. No other program of the process is affected."""
    rules: Any = ((threefry2x32_p, mlir.lower_fun(_hash)),)
    return traced.lower(_private_parameters=mlir.LoweringParameters(override_lowering_rules=rules))


def _hash(*words: UInt32[Array, "..."]) -> Any:
    with tracing_for("cpu"):  # Each reader would otherwise hash again, often without vectors.
        return unfused(_threefry, *words)


@jax.jit
def _threefry(*words: UInt32[Array, "..."]) -> tuple[UInt32[Array, "..."], UInt32[Array, "..."]]:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011), of a key's two words and a counter's."""
    first, second, x, y = words
    keys = (first, second, first ^ second ^ _PARITY)
    x, y = x + first, y + second
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            x += y
            y = x ^ (y << bits | y >> (np.uint32(32) - bits))
        x, y = x + keys[group % 3], y + keys[(group + 1) % 3] + np.uint32(group)
    return x, y
