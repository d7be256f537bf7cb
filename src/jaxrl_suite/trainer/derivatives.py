"""Hand-written gradients for training, which a policy leaves out so that forward mode works."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
from jaxtyping import Array

_IS_PLAIN = jax.make_user_context(default_value=False)

Function = Callable[..., Array]


def plain_derivatives() -> AbstractContextManager[Any]:
    """Let JAX differentiate what is traced inside by its own rules, in any mode."""
    return _IS_PLAIN(True)


def with_gradients(gradients: Callable[..., tuple[Array, ...]]) -> Callable[[Function], Function]:
    """Decorate a function of arrays with a faster `gradients(*arrays, cotangent)`.

    JAX cannot apply `jvp` to such a function, except under `plain_derivatives`.
    """

    def decorate(function: Function) -> Function:
        custom = jax.custom_vjp(function)
        custom.defvjp(lambda *x: (function(*x), x), lambda x, g: gradients(*x, g))
        return functools.wraps(function)(lambda *x: (function if _IS_PLAIN.value else custom)(*x))

    return decorate
