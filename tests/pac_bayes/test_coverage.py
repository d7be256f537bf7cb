"""The promise itself, on Bernoulli costs whose true means are known."""

import math

import numpy as np
import pytest

from jaxrl_suite.pac_bayes.bounds import bounds_of, kl_inverse
from jaxrl_suite.pac_bayes.posterior import gibbs_posterior

DELTA, TRIALS = 0.2, 60


def failure_shares(true_costs, environments):
    """How often the chosen posterior's true cost exceeds its bound, and the bound less a part."""
    rng = np.random.default_rng(0)
    confidence = math.log(2 * math.sqrt(environments) / DELTA) / environments
    failures = []
    for _ in range(TRIALS):
        means = rng.binomial(environments, true_costs) / environments
        posterior, _ = gibbs_posterior(means, environments, DELTA)
        found = bounds_of(means, posterior, environments, DELTA)
        without_kl = kl_inverse(found.empirical_cost, confidence)
        bounds = np.array([found.kl_inverse, found.empirical_cost, without_kl])
        failures.append(true_costs @ posterior > bounds)
    return np.mean(failures, 0)


@pytest.mark.parametrize(
    ("true_costs", "environments"), [(np.linspace(0.2, 0.3, 20), 100), (np.full(20, 0.5), 3)]
)
def test_the_bound_holds_and_would_not_without_its_complexity_term(true_costs, environments):
    whole, without_complexity, _ = failure_shares(true_costs, environments)
    assert whole <= DELTA < without_complexity


def test_the_kl_term_pays_for_choosing_among_many_policies():
    # Among 2,000 equal policies, some fail in none of 8 environments by luck alone.
    whole, _, without_kl = failure_shares(np.full(2000, 0.5), 8)
    assert whole <= DELTA < without_kl
