"""The posterior that minimises a bound, by a search over one number.

Every bound rises with L and with KL, and among posteriors with the same L the Gibbs posterior
softmax(−βc̄) has the least KL. So the best posterior is a Gibbs one, and only β is unknown.
"""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxrl_suite.pac_bayes.bounds import FORMULAS, terms_of

LOG_BETAS, SPACING = np.linspace(-2, 7, 91, retstep=True)


def gibbs_posterior(
    mean_costs: ArrayLike, environments: int, delta: float, objective: str = "kl_inverse"
) -> tuple[Float[np.ndarray, "m"], float]:
    """Return the softmax(−βc̄) with the least bound, and β, which is 0 if none beats the prior."""
    from scipy.optimize import minimize_scalar  # Slow to import, and drawing loads this file.

    means = np.asarray(mean_costs, np.float64)
    excess = means - means.min()

    def posterior_at(beta: float) -> Float[np.ndarray, "m"]:
        weights = np.exp(-beta * excess)
        return weights / weights.sum()

    def bound_at(beta: float) -> float:
        cost, _, r = terms_of(means, posterior_at(beta), environments, delta)
        return FORMULAS[objective](cost, r)

    # A bound can have two valleys in β: one near the prior, one at the best few policies.
    grid = np.array([bound_at(10**x) for x in LOG_BETAS])
    padded = np.pad(grid, 1, constant_values=np.inf)
    candidates = [0.0]
    for x in LOG_BETAS[(grid < padded[:-2]) & (grid <= padded[2:])]:
        refined = minimize_scalar(
            lambda x: bound_at(10**x), bounds=(x - SPACING, x + SPACING), options={"xatol": 1e-7}
        )
        candidates += [float(10**x), float(10**refined.x)]
    beta = min(candidates, key=bound_at)
    return posterior_at(beta), beta
