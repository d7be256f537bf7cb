"""Values from PAC-Vision-Planning's convex programmes, and from the formulas."""

import functools

import numpy as np
import pytest

from jaxrl_suite.pac_bayes.bounds import bounds_of, kl_inverse
from jaxrl_suite.pac_bayes.certificate import certify_costs
from jaxrl_suite.pac_bayes.matrices import read_costs
from jaxrl_suite.pac_bayes.posterior import gibbs_posterior
from tests.support.helpers import reference_cases
from tests.support.samples import sample

pytestmark = pytest.mark.reference
cases = functools.partial(reference_cases, "evolution.json")
TOLERANCE = 1e-6
close_to = functools.partial(pytest.approx, abs=TOLERANCE, rel=0)
FIELDS = ("emp_cost", "kl", "R", "mcallester", "quadratic", "kl_inverse")


def published(name):
    [path] = sample(f"evolution/{name}")
    return read_costs(path)


def matrices_of(case):
    if case["matrix"] == "formula":
        i, j = np.ogrid[: case["N"], : case["m"]]
        return 0.05 * j + 0.3 * np.sin(0.7 * i + 1.3 * j) ** 2, None
    test = published(case["matrix"].replace(".npy", "_emp_test.npy"))
    return published(case["matrix"])[: case["N"], : case["m"]], test[:, : case["m"]]


@pytest.mark.parametrize("case", cases("kl_inverse"))
def test_kl_inverse(case):
    assert kl_inverse(case["q"], case["c"]) == close_to(case["value"])


@pytest.mark.parametrize("case", cases("bound_values"))
def test_bounds_of_a_given_posterior(case):
    bounds = bounds_of(case["mean_costs"], case["posterior"], case["N"], case["delta"])
    assert list(bounds) == close_to([case[field] for field in FIELDS])


@pytest.mark.parametrize("case", cases("optimised"))
def test_each_search_finds_the_gibbs_optimum_and_never_exceeds_the_original(case):
    costs, test = matrices_of(case)
    means, problem = costs.mean(0), (case["N"], case["delta"])
    prior = bounds_of(means, np.full(case["m"], 1 / case["m"]), *problem)
    assert list(prior) == close_to([case["uniform"][field] for field in FIELDS])
    for objective, expected in case["gibbs"].items():
        posterior, beta = gibbs_posterior(means, *problem, objective)
        bounds = bounds_of(means, posterior, *problem)
        assert getattr(bounds, objective) == close_to(expected["bound"])
        assert bounds.kl_inverse == close_to(expected["kl_inverse"])
        assert bounds.empirical_cost == close_to(expected["emp_cost"])
        # A bound is flat at its minimum, so it fixes β and KL less tightly than its own value.
        assert (beta, bounds.kl) == pytest.approx((expected["beta"], expected["kl"]), rel=1e-4)
        if "test_cost" in expected:
            assert test.mean(0) @ posterior == close_to(expected["test_cost"])
        if objective in case["original"]:
            assert getattr(bounds, objective) <= case["original"][objective]["bound"]


@pytest.mark.parametrize("case", cases("optimised"))
def test_certificate(case):
    found = certify_costs(*matrices_of(case), delta=case["delta"])
    best = case["gibbs"]["kl_inverse"]
    assert found["bound"] == close_to(best["bound"])
    assert found["mcallester"] == close_to(case["gibbs"]["mcallester"]["bound"])
    assert found["quadratic"] == close_to(case["gibbs"]["quadratic"]["bound"])
    assert found["empirical_cost"] == close_to(best["emp_cost"])
    assert found["test_cost"] == (close_to(best["test_cost"]) if "test_cost" in best else None)
    assert (found["beta"], found["kl"]) == pytest.approx((best["beta"], best["kl"]), rel=1e-4)
    assert found["uniform_bound"] == close_to(case["uniform"]["kl_inverse"])
    assert found["bound"] <= min(theirs["kl_inverse"] for theirs in case["original"].values())


def test_the_published_quadrotor_matrix_gives_the_published_bound():
    found = certify_costs(published("C_quadrotor.npy"), published("C_quadrotor_emp_test.npy"))
    assert round(found["bound"], 6) == 0.211109
    assert round(found["test_cost"], 3) == 0.184
