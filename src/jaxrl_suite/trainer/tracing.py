"""What a trainer is built and traced under: a precision, a kind of derivative and a device."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import jax
from jaxtyping import Array

Function = Callable[..., Array]

_BFLOAT16 = jax.make_user_context(default_value=False)
"""Part of the key of JAX's caches, so a trace is never reused under another precision."""

_IS_PLAIN = jax.make_user_context(default_value=False)
_PLATFORM = jax.make_user_context(default_value=None)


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


def plain_derivatives() -> AbstractContextManager[Any]:
    """Let JAX differentiate what is traced inside by its own rules, as forward mode needs."""
    return _IS_PLAIN(True)


def with_gradients(
    gradients: Callable[..., tuple[Array, ...]], plain: Function | None = None
) -> Callable[[Function], Function]:
    """Decorate a function of arrays with a faster `gradients(*arrays, cotangent)`.

    JAX cannot apply `jvp` to such a function, except under `plain_derivatives`. There `plain`
    takes its place, if that is given.
    """

    def decorate(function: Function) -> Function:
        custom = jax.custom_vjp(lambda *x: function(*x))
        forward = custom if plain else function  # JAX may have no rule for `function` itself.
        custom.defvjp(lambda *x: (forward(*x), x), lambda x, g: gradients(*x, g))
        usual = plain or function
        return functools.wraps(usual)(lambda *x: (usual if _IS_PLAIN.value else custom)(*x))

    return decorate


def unfused(function: Callable[..., Any], *args: Any) -> Any:
    """Return `function(*args)`. On CPU, XLA cannot copy its work into the kernels that read it.

    A barrier alone is dropped before kernels are fused, but a branch on a hidden flag is not.
    """
    if not is_for_cpu():
        return function(*args)

    def blank(*args: Any) -> Any:
        return jax.tree.map(jax.numpy.zeros_like, jax.eval_shape(function, *args))

    hidden = jax.lax.optimization_barrier
    return jax.lax.cond(hidden(True), lambda *args: hidden(function(*args)), blank, *args)


def default_device() -> Any:
    """Return the device that new arrays go to. Unlike `jax.devices`, it obeys `default_device`."""
    chosen = jax.config.values["jax_default_device"]
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)[0]
    return chosen


def tracing_for(platform: str) -> AbstractContextManager[Any]:
    """Give what is traced inside the forms for `cpu`, `gpu` or `tpu`. Any device runs them.

    The layers of a `tpu` are the standard ones.
    """
    return _PLATFORM(platform)


def is_for_cpu() -> bool:
    """Whether what is traced now should suit a CPU. By default, it suits the default device."""
    return bool((_PLATFORM.value or default_device().platform) == "cpu")


def is_for_gpu() -> bool:
    """Whether what is traced now should suit a GPU."""
    return bool((_PLATFORM.value or default_device().platform) == "gpu")
