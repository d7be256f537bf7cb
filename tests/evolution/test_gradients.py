"""A generation's arithmetic: the original's values, ties, failures and blocks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_suite.evolution import gradients, population
from jaxrl_suite.evolution.gradients import Gaussian
from jaxrl_suite.evolution.population import Population
from tests.support.helpers import reference_cases

METHODS = ["ES", "utility"]
shape_costs = jax.jit(gradients.shape_costs, static_argnums=1)


def close(actual, desired):
    np.testing.assert_allclose(actual, desired, rtol=0, atol=1e-5)


def estimate(now, eps, cost_of, environments, method, block=10**6):
    noise = jnp.asarray(eps).reshape(-1, eps.shape[-1])
    players = Population(*eps.shape[:2], block, method)
    return players.estimate(now, lambda pair: noise[pair], cost_of, environments)


@pytest.mark.reference
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", reference_cases("evolution.json", "es_gradient"))
def test_the_gradient_is_the_original_s(case, method):
    eps, costs, logvar = (np.float32(case[key]) for key in ("eps", "costs", "logvar"))

    def cost_of(flat, environment):  # Finds which rollout these weights belong to.
        noise, costs = environment
        candidates = np.exp(logvar / 2)[None] * jnp.concatenate([noise, -noise])
        return costs[jnp.abs(candidates - flat[None]).sum(1).argmin()]

    @jax.jit
    def gradient(eps, costs):
        return estimate(Gaussian(0 * logvar, logvar), eps, cost_of, (eps, costs), method)[0]

    wanted = case[method]
    close(gradient(eps, costs), [wanted["grad_mu"], wanted["grad_logvar"]])
    for e, row in enumerate(
        zip(wanted["grad_mu_per_env"], wanted["grad_logvar_per_env"], strict=True)
    ):
        close(gradient(eps[e : e + 1], costs[e : e + 1]), row)


@pytest.mark.reference
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", reference_cases("evolution.json", "adam"))
def test_five_generations_are_the_original_s(case, method):
    targets = np.float32(case["targets"])

    def cost_of(flat, target):
        return 1 - jnp.exp(-jnp.mean((flat - target) ** 2) / 8)

    @jax.jit
    def generation(now, adam, eps):
        gradient, costs = estimate(now, eps, cost_of, jnp.asarray(targets), method, block=10)
        after = gradients.descend(now, gradient, adam, case["lr_mu"], case["lr_logvar"])
        return *after, gradient, gradients.mean_cost(costs)

    now = Gaussian(np.zeros_like(targets[0]), np.full_like(targets[0], np.log(4)))
    adam = gradients.ADAM.init(now)
    for eps, wanted in zip(np.float32(case["eps"]), case[method], strict=True):
        now, adam, gradient, cost = generation(now, adam, eps)
        close(cost, wanted["cost"])
        close(gradient, [wanted["grad_mu"], wanted["grad_logvar"]])
        close(now, [wanted["mu"], wanted["logvar"]])


def test_equal_costs_share_their_utilities():
    tied = shape_costs(np.float32([0, 0.5, 0, 0, 0.2, 0.5]), "utility")
    apart = shape_costs(np.float32([0, 0.5, 0.01, 0.02, 0.2, 0.6]), "utility")
    close(tied[np.array([0, 2, 3])], apart[np.array([0, 2, 3])].mean())
    close(tied[np.array([1, 4, 5])], 1 / 6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("cost", [0.1, 1 / 3, -417.7, np.nan, np.inf])
def test_equal_costs_give_exactly_no_gradient(method, cost):
    assert not shape_costs(np.full(6, cost, np.float32), method).any()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("others", [[0.2, 0.2], [0.1, 0.9], [-3e9, -3e9]])
def test_a_non_finite_cost_ranks_last(method, bad, others):
    weights = shape_costs(np.float32([bad, *others, bad, bad, bad]), method)
    assert weights[0] == weights[3] > weights[1:3].max()
    assert abs(weights.sum()) <= 1e-6 * abs(weights).sum()


def test_a_failure_never_lowers_a_generation_s_cost():
    assert gradients.mean_cost(np.float32([0.1, 0.3, -np.inf])) == pytest.approx(0.3)
    assert np.isnan(gradients.mean_cost(np.float32([np.nan, -np.inf])))


@pytest.mark.parametrize(("block", "kept"), [(1, 0), (8, 0), (8, 10**6)])
def test_blocks_change_only_the_rounding(block, kept, monkeypatch):
    rng = np.random.default_rng(0)
    eps, targets = np.float32(rng.normal(size=(3, 5, 7))), jnp.float32(rng.normal(size=(3, 7)))
    now = Gaussian(*np.float32(rng.normal(size=(2, 7))))
    sigma = np.exp(now.logvar / 2)
    costs = ((now.mu + sigma * np.stack([eps, -eps], 2) - targets[:, None, None]) ** 2).mean(-1)
    weights, signed = costs - costs.mean((1, 2), keepdims=True), np.stack([eps, -eps], 2)

    monkeypatch.setattr(population, "KEPT_NOISE", kept)
    cost_of = lambda flat, target: ((flat - target) ** 2).mean()  # noqa: E731
    gradient, found = jax.jit(lambda: estimate(now, eps, cost_of, targets, "ES", block))()
    close(found, costs)
    close(gradient.mu, (weights[..., None] * signed).mean((0, 1, 2)) / sigma)
    close(gradient.logvar, (weights[..., None] * (signed**2 - 1)).mean((0, 1, 2)) / 2)
