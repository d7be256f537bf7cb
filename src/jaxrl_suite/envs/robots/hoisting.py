"""Doing once, before an episode's loop, the part of a policy that ignores the observation."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Var, jaxpr_as_fun
from jaxtyping import Array, Float

from jaxrl_suite.envs.robots.base import Robot
from jaxrl_suite.errors import InputError
from jaxrl_suite.trainer.policy import Actor

Step = Callable[[Any, Any], tuple[Any, Float[Array, " outputs"]]]


def hoisted(policy: Actor, robot: Robot) -> Step:
    """Return `step(carry, obs)`, with all work on the weights alone done now.

    A policy that cuts its layers out of a flat vector, or transposes them, would otherwise do so at
    every step, because XLA's CPU compiler leaves such work inside a loop.
    """

    def step(carry: Any, obs: Any) -> tuple[Any, Array]:
        return policy.step(carry, obs, None)[:2]

    traced, results = jax.make_jaxpr(step, return_shape=True)(policy.carry, robot.observation())
    shapes = [value.shape for value in jax.tree.leaves(results[1])]
    if shapes != [(robot.outputs,)]:
        raise InputError(
            f"A policy for the {robot.label} must return one array of shape ({robot.outputs},), "
            f"not {', '.join(map(str, shapes)) or 'nothing'}."
        )
    whole = traced.jaxpr
    varying, early, late = set(whole.invars), [], []
    for equation in whole.eqns:
        if equation.effects or varying.intersection(_variables(equation.invars)):
            varying.update(equation.outvars)
            late.append(equation)
        else:
            early.append(equation)
    read = _variables([*(v for equation in late for v in equation.invars), *whole.outvars])
    fixed = [v for v in dict.fromkeys(read) if v not in varying]

    before = whole.replace(invars=[], outvars=fixed, eqns=early, effects=frozenset())
    values = jaxpr_as_fun(ClosedJaxpr(before, traced.consts))()
    rest = jaxpr_as_fun(ClosedJaxpr(whole.replace(constvars=fixed, eqns=late), values))

    def apply(*arguments: Any) -> tuple[Any, Float[Array, " outputs"]]:
        return jax.tree.unflatten(jax.tree.structure(results), rest(*jax.tree.leaves(arguments)))

    return apply


def _variables(atoms: Any) -> list[Var]:
    return [atom for atom in atoms if isinstance(atom, Var)]
