"""The formulas, the search and the certificate, at their edges."""

import decimal
import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from jaxrl_suite.errors import InputError
from jaxrl_suite.pac_bayes.bounds import FORMULAS, bounds_of, kl_inverse
from jaxrl_suite.pac_bayes.certificate import certify_costs
from jaxrl_suite.pac_bayes.posterior import gibbs_posterior


def precise_kl(q, b):
    with decimal.localcontext(prec=80):
        q, b = decimal.Decimal(q), decimal.Decimal(b)
        return sum(x * (x / y).ln() for x, y in [(q, b), (1 - q, 1 - b)] if x)


def test_kl_inverse_is_never_below_the_true_value_and_barely_above():
    rng = np.random.default_rng(0)
    edges = itertools.product([0, 5e-324, 1e-12, 0.5, 1 - 1e-12], [1e-30, 1e-12, 0.01, 5, 800])
    for q, c in [*edges, *zip(rng.random(200), 10 ** rng.uniform(-12, 1, 200), strict=True)]:
        b = kl_inverse(q, c)
        assert q <= b <= 1
        assert b == 1 or precise_kl(q, b) >= c
        assert b - 1e-14 <= q or precise_kl(q, b - 1e-14) < c


def test_kl_inverse_at_its_limits():
    assert kl_inverse(0.3, 0) == 0.3
    assert kl_inverse(1, 0.1) == kl_inverse(0.3, math.inf) == 1


@pytest.mark.parametrize("n", range(1, 9))
def test_maurer_s_constant_also_holds_below_eight_environments(n):
    exact = sum(
        math.comb(n, k) * Fraction(k, n) ** k * Fraction(n - k, n) ** (n - k) for k in range(n + 1)
    )
    assert exact**2 <= 4 * n
    assert bounds_of([0], [1], n, 0.5).complexity == pytest.approx(math.log(4 * n**0.5) / (2 * n))


@pytest.mark.parametrize("delta", [0, 1, -0.1, 99, math.nan, math.inf])
def test_delta_must_be_a_probability(delta):
    with pytest.raises(InputError, match="above 0 and below 1"):
        certify_costs([[0.5]], delta=delta)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1), (30, 1), (1, 7), (30, 49)])
@pytest.mark.parametrize("cost", [0, 0.3, 1])
def test_equal_policies_keep_the_prior(shape, cost):
    found = certify_costs(np.full(shape, cost))
    n, m = shape
    assert found["beta"] == 0
    assert found["posterior"] == [1 / m] * m
    assert found["bound"] == found["uniform_bound"]
    assert found["bound"] == pytest.approx(kl_inverse(cost, math.log(2 * n**0.5 / 0.01) / n))


@pytest.mark.parametrize("objective", FORMULAS)
def test_no_other_posterior_has_a_lower_bound(objective):
    rng = np.random.default_rng(0)
    for environments in (1, 10, 1000, 10**6):
        means = rng.random(3)
        posterior, beta = gibbs_posterior(means, environments, 0.01, objective)
        weights = np.exp(-beta * (means - means.min()))
        np.testing.assert_allclose(posterior, weights / weights.sum())
        anywhere = rng.dirichlet(np.ones(3), 30)
        rivals = [np.full(3, 1 / 3), *np.eye(3), *anywhere, *(0.99 * posterior + 0.01 * anywhere)]
        ours, *theirs = (
            getattr(bounds_of(means, p, environments, 0.01), objective)
            for p in [posterior, *rivals]
        )
        assert ours <= min(theirs) + 1e-12


def test_fifty_thousand_policies():
    means = np.random.default_rng(0).uniform(0.2, 0.8, 50_000)
    means[123] = 0
    posterior, _ = gibbs_posterior(means, 1000, 0.01)
    assert posterior.sum() == pytest.approx(1, abs=1e-12)
    expected = kl_inverse(0, math.log(50_000 * 2 * 1000**0.5 / 0.01) / 1000)
    assert bounds_of(means, posterior, 1000, 0.01).kl_inverse == pytest.approx(expected)


def test_test_costs_change_only_the_test_cost():
    rng = np.random.default_rng(0)
    costs, test = rng.random((60, 5)) * np.linspace(0.3, 1, 5), rng.random((9, 5))
    alone, tested = certify_costs(costs), certify_costs(costs, test)
    assert (alone["test_cost"], alone["test_environments"]) == (None, 0)
    assert (tested["environments"], tested["test_environments"], tested["policies"]) == (60, 9, 5)
    assert tested["test_cost"] == pytest.approx((test @ alone["posterior"]).mean())
    assert tested["empirical_cost"] < tested["bound"] == alone["bound"] < alone["uniform_bound"]
    assert tested["bound"] <= min(tested["mcallester"], tested["quadratic"])
