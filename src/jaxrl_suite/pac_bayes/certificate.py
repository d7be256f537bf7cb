"""From a matrix of costs to a posterior over its policies, and the bound that comes with it."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxrl_suite.pac_bayes.bounds import FORMULAS, bounds_of, check_delta
from jaxrl_suite.pac_bayes.matrices import check_costs, check_same_policies
from jaxrl_suite.pac_bayes.posterior import gibbs_posterior


@dataclass(frozen=True, eq=False)
class Certificate:
    """With probability at least 1 − `delta`, the expected cost of `posterior` is at most `bound`.

    `bound` is the KL inverse. `empirical_cost`, `test_cost`, `kl` and `beta` describe `posterior`.
    `mcallester` and `quadratic` are each at their own best posterior, and `uniform_bound` is the KL
    inverse of the prior. Without test costs, `test_cost` is None and `test_environments` is 0.
    """

    bound: float
    mcallester: float
    quadratic: float
    empirical_cost: float
    test_cost: float | None
    kl: float
    beta: float
    posterior: Float[np.ndarray, "m"]
    uniform_bound: float
    environments: int
    test_environments: int
    policies: int
    delta: float


def certificate_of(
    costs: ArrayLike, test_costs: ArrayLike | None = None, delta: float = 0.01
) -> Certificate:
    """Certify the policies whose costs fill the columns, with a row for each environment.

    The environments must be independent draws that played no part in making the policies.
    `test_costs`, of the same policies in other environments, affects only `test_cost`.
    """
    check_delta(delta)
    matrix = check_costs(costs, "costs")
    test = None if test_costs is None else check_costs(test_costs, "test_costs")
    if test is not None:
        check_same_policies(matrix, test)
    (environments, policies), means = matrix.shape, matrix.mean(0)

    best = {name: gibbs_posterior(means, environments, delta, name) for name in FORMULAS}
    bounds = {name: bounds_of(means, p, environments, delta) for name, (p, _) in best.items()}
    (posterior, beta), headline = best["kl_inverse"], bounds["kl_inverse"]
    prior = np.full(policies, 1 / policies)
    return Certificate(
        bound=headline.kl_inverse,
        mcallester=bounds["mcallester"].mcallester,
        quadratic=bounds["quadratic"].quadratic,
        empirical_cost=headline.empirical_cost,
        test_cost=None if test is None else float(test.mean(0) @ posterior),
        kl=headline.kl,
        beta=beta,
        posterior=posterior,
        uniform_bound=bounds_of(means, prior, environments, delta).kl_inverse,
        environments=environments,
        test_environments=0 if test is None else len(test),
        policies=policies,
        delta=float(delta),
    )
