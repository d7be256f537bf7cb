"""Doing once, before an episode's loop, the part of a policy that ignores the observation."""

from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Var, jaxpr_as_fun
from jaxtyping import Array, Float

from jaxrl_suite.envs.robots.base import Policy, Robot
from jaxrl_suite.errors import InputError


def hoisted(policy: Policy, robot: Robot) -> Policy:
    """Return the same function, with all that it computes from its weights alone done now.

    A policy that cuts its layers out of a flat vector, or transposes them, would otherwise do so at
    every step, because XLA's CPU compiler leaves such work inside a loop.
    """
    traced = jax.make_jaxpr(policy)(robot.observation())
    shapes = [value.shape for value in traced.out_avals]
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

    def apply(obs: Any) -> Float[Array, " outputs"]:
        (outputs,) = rest(*jax.tree.leaves(obs))
        return outputs

    return apply


def _variables(atoms: Any) -> list[Var]:
    return [atom for atom in atoms if isinstance(atom, Var)]
