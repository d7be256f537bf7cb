"""The precision and the device that a trainer is built and traced under."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax

_BFLOAT16 = jax.make_user_context(default_value=False)
"""Part of the key of JAX's caches, so a trace is never reused under another precision."""


@contextmanager
def matmul_precision(precision: str) -> Iterator[None]:
    """Apply a config's `precision` to what is traced inside. Convolutions choose their own."""
    with (
        jax.default_matmul_precision("default" if precision == "low" else "highest"),
        _BFLOAT16(precision == "bfloat16"),
    ):
        yield


def is_bfloat16() -> bool:
    """Whether hidden layers that are traced now should multiply in bfloat16.

    Do not ask inside a `custom_vjp` or `custom_jvp` rule, which may be traced later.
    """
    return bool(_BFLOAT16.value)


def default_device() -> Any:
    """Return the device that new arrays go to. Unlike `jax.devices`, it obeys `default_device`."""
    chosen = jax.config.values["jax_default_device"]
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)[0]
    return chosen
