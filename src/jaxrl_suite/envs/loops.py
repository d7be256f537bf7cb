"""The loop of an episode, whose length is not known before it is played."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxrl_suite.trainer import is_for_cpu

State = TypeVar("State")

_SHORT, _STRETCH = 512, 32
"""An accelerator takes every step of a short episode, and tests for a longer one's end at the end
of each stretch. The longest of a batch of short episodes mostly reaches the limit anyway."""


def repeat_while(
    goes_on: Callable[[State], Bool[Array, ""]],
    step: Callable[[State], State],
    start: State,
    most: int | None,
) -> State:
    """`lax.while_loop`, for at `most` so many steps, if that is known.

    A GPU's host waits for each test of such a loop. So an accelerator tests seldom or never, and
    drops the results of the steps past the end.
    """
    if is_for_cpu():
        return jax.lax.while_loop(goes_on, step, start)

    def step_unless_over(state: State, _: None) -> tuple[State, None]:
        return jax.tree.map(functools.partial(jnp.where, goes_on(state)), step(state), state), None

    def repeat(count: int, state: State) -> State:
        return jax.lax.scan(step_unless_over, state, length=count)[0]

    if most is not None and most <= _SHORT:
        return repeat(most, start)
    return jax.lax.while_loop(goes_on, functools.partial(repeat, _STRETCH), start)
