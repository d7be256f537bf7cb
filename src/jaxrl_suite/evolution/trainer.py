"""Evolution strategies on the trainer contract: an iteration is a generation."""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from jaxrl_suite.errors import InputError
from jaxrl_suite.evolution import KIND, gradients
from jaxrl_suite.evolution.config import EvolutionConfig
from jaxrl_suite.evolution.gradients import Gaussian
from jaxrl_suite.evolution.policy import EvolvedPolicy
from jaxrl_suite.evolution.population import Population, pair_noise
from jaxrl_suite.evolution.problems import ActingProblem, SimulatorProblem, problem_of
from jaxrl_suite.evolution.simulator_loop import EvolutionSimulatorLoop
from jaxrl_suite.nets.action_scale import ActionScale
from jaxrl_suite.nets.encoders import unread_keys
from jaxrl_suite.trainer import (
    Episodes,
    Hyper,
    Latest,
    Metrics,
    Prior,
    Score,
    Total,
    Trainer,
    is_for_cpu,
)

_ACCELERATOR_BLOCK = 4096
_BLOCK_WEIGHTS = 2**25
"""The most weights that a block's policies may have together, unless the user sets its size."""


class Weights(NamedTuple):
    """A distribution over policies, and the lowest and highest seed that it was trained on.

    The seeds travel with the weights, through `init_from` too, since no certificate may use them.
    So does the scale of continuous actions, which other bounds at evaluation must not change.
    """

    mu: Float[Array, " size"]
    logvar: Float[Array, " size"]
    trained_on: UInt32[Array, "2"]
    action_scale: ActionScale | None = None


def seed_range(config: EvolutionConfig, *earlier: int) -> UInt32[np.ndarray, "2"]:
    """Return `trained_on` for a config's own environments, and for any `earlier` seeds."""
    seeds = (config.start_seed, config.start_seed + config.num_trials - 1, *earlier)
    return np.array([min(seeds), max(seeds)], np.uint32)


class EvolutionState(NamedTuple):
    """Everything that the next generation needs. `rate` is the mean's, where that is adapted."""

    last: Weights
    best: Weights
    best_cost: Float[Array, ""]
    best_failures: Int[Array, ""]
    adam: optax.OptState
    key: PRNGKeyArray
    rate: Float[Array, ""] | None


class Evolution(Trainer):
    """Antithetic ES with Adam on a mean and a log variance.

    Its score is the mean cost of the last generation's rollouts. `best` is the distribution that
    the cheapest generation was drawn from, among those with the fewest non-finite costs.
    """

    Config = EvolutionConfig
    score = Score("Cost", higher_is_better=False)
    no_policy = (
        "A cost function defines no actions. Take its weights from run.weights(member)['mu'], or "
        "give a run with env=NAME or task=NAME."
    )
    unit = "generations"
    log_interval = 10
    results = ("BestCost", "CumNonFiniteCosts", "NonFiniteShare")

    def __init__(self, config: EvolutionConfig) -> None:
        super().__init__(config)
        self.problem = problem = problem_of(config)
        self.data = problem.environments(config.seeds_of_training())
        fitting = problem.cpu_block if is_for_cpu() else _ACCELERATOR_BLOCK
        block = max(1, min(fitting, _BLOCK_WEIGHTS // problem.size))
        if isinstance(problem, SimulatorProblem):  # Its block_size counts a simulator's copies.
            self.host_loop = EvolutionSimulatorLoop(config, problem)
        else:
            block = config.block_size or block
        self.episode_block = block
        rollouts = 2 * config.num_trials * config.num_policy_eval
        self.cpu_block = max(1, problem.cpu_block // min(block, rollouts))
        self.population = Population(
            config.num_trials, config.num_policy_eval, block, config.grad_method
        )
        self.description = {"kind": KIND, "subject": problem.label}
        returns = None if config.env is None else "return"
        self.prior = Prior(self._draw_policies, returns, config.return_range)
        self.notes = problem.notes
        if config.num_policy_eval == 1:
            self.notes += (
                "With num_policy_eval=1 the log variance has no gradient, so σ stays as it starts.",
            )
        network = "mlp" if config.network is None and config.env is not None else config.network
        self.idle_keys = {
            key: f"{key} has no effect on this network." for key in unread_keys(config, network)
        }
        if not self.host_loop:
            self.idle_keys |= {
                f"simulator.{key}": f"simulator.{key} has no effect without a host simulator."
                for key in config.simulator.model_dump(exclude_defaults=True)
            }

    def after_training(self, folder: Any) -> None:
        if self.config.plot_parameters:
            from jaxrl_suite.evolution.drawing import draw_latest  # Matplotlib is slow to import.

            draw_latest(folder)

    def figures(self, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
        if not self.config.plot_parameters:
            return {}
        from jaxrl_suite.evolution.drawing import spread_figures

        return spread_figures(arrays)

    @classmethod
    def saved_figure(
        cls, run: Any, show: str, member: int | None, which: str, seed: int, certificate: Any
    ) -> Any:
        from jaxrl_suite.evolution.drawing import draw

        return draw(run, show, member, which, seed, certificate)

    def init(self, hyper: Hyper, data: Any, key: PRNGKeyArray) -> EvolutionState:
        network_key, key = jax.random.split(key)
        mu, network = jnp.zeros(self.problem.size), self.problem.network
        if network is not None and self.config.mu_init == "network":
            mu = network.init(network_key)
        logvar = jnp.full_like(mu, 2 * jnp.log(hyper["sigma_init"]))
        scale = self.problem.action_scale(hyper, mu)
        first = Weights(mu, logvar, jnp.asarray(seed_range(self.config)), scale)
        adam = gradients.ADAM.init(Gaussian(mu, logvar))
        worst = jnp.float32(math.inf), jnp.int32(self.population.rollouts)
        rate = None if "lr_mu" in hyper else self._first_rate(hyper)
        return EvolutionState(first, first, *worst, adam, key, rate)

    def _first_rate(self, hyper: Hyper) -> Float[Array, ""]:
        pairs = self.population.rollouts // 2
        return gradients.first_rate(hyper["sigma_init"], pairs, self.problem.size)

    def step(
        self,
        hyper: Hyper,
        data: Any,
        state: EvolutionState,
        i: Int[Array, ""],
        costs: Float[Array, " rollouts"] | None = None,
    ) -> tuple[EvolutionState, Metrics]:
        """Play a generation, unless a host simulator has given its `costs`, and descend."""
        now, key = Gaussian(state.last.mu, state.last.logvar), jax.random.fold_in(state.key, i)
        noise_of = functools.partial(pair_noise, key, size=self.problem.size)

        def cost_of(flat: Array, environment: Any) -> Array:
            return self.problem.play(hyper, flat, state.last.action_scale, environment)["score"]

        if costs is None:
            gradient, costs = self.population.estimate(now, noise_of, cost_of, data)
        else:
            gradient = self.population.gradient(now, noise_of, costs)
        if (rate := state.rate) is not None:
            rate = gradients.adapt_rate(rate, self._first_rate(hyper), gradient, state.adam)
        lr_mu = hyper["lr_mu"] if rate is None else rate
        after, adam = gradients.descend(now, gradient, state.adam, lr_mu, hyper["lr_logvar"])
        cost, failures = gradients.mean_cost(costs), (~jnp.isfinite(costs)).sum()
        is_best = jnp.where(
            failures == state.best_failures, cost < state.best_cost, failures < state.best_failures
        )
        kept = state.best, state.best_cost, state.best_failures
        best, best_cost, best_failures = optax.tree.where(
            is_best, (state.last, cost, failures), kept
        )
        norm = jnp.linalg.norm
        metrics: Metrics = {
            "Cost": Latest(cost),
            "BestCost": Latest(best_cost),
            "CumNonFiniteCosts": Total(failures),
            "NonFiniteShare": Latest(failures / costs.size),
            "MuGradNorm": Latest(norm(gradient.mu)),
            "LogvarGradNorm": Latest(norm(gradient.logvar)),
            "MuStepNorm": Latest(norm(after.mu - now.mu)),
            "LogvarStepNorm": Latest(norm(after.logvar - now.logvar)),
            "Sigma": Latest(jnp.exp(after.logvar / 2).mean()),
        }
        last = state.last._replace(mu=after.mu, logvar=after.logvar)
        return EvolutionState(last, best, best_cost, best_failures, adam, state.key, rate), metrics

    def weights(self, state: EvolutionState) -> dict[str, Weights]:
        return {"last": state.last, "best": state.best}

    def episodes(self, seeds: UInt32[np.ndarray, " episodes"]) -> Any:
        return self.problem.environments(seeds)

    def evaluate(self, hyper: Hyper, data: Any, weights: Weights, key: Any) -> dict[str, Array]:
        """Return the cost that training minimises. A cost function has one, but no policy."""
        return self.problem.play(hyper, weights.mu, weights.action_scale, key)

    def learned(self, state: EvolutionState) -> Any:
        return state.last.mu, jnp.exp(state.last.logvar / 2), state.adam

    def parameters(self, weights: Weights) -> Array:
        return weights.mu

    def adopt(self, state: EvolutionState, weights: Weights) -> EvolutionState:
        seeds = jnp.concatenate([state.last.trained_on, weights.trained_on])
        start = weights._replace(trained_on=jnp.stack([seeds.min(), seeds.max()]))
        return state._replace(last=start, best=start)

    def check_start(self, weights: Weights, description: Mapping[str, Any]) -> tuple[str, ...]:
        if (before := description.get("subject")) == self.problem.label:
            return ()
        return (f"init_from was trained on {before}, and this run is on {self.problem.label}.",)

    def policy(self, hyper: Hyper, weights: Weights) -> EvolvedPolicy:
        if not isinstance(self.problem, ActingProblem):
            raise InputError(self.no_policy)
        mean = self.problem.policy(hyper, weights.mu, weights.action_scale)
        return mean.replace(std=jnp.exp(weights.logvar / 2))

    def make_episodes(self, hyper: Hyper) -> Episodes | None:
        return self.problem.episodes(hyper) if isinstance(self.problem, ActingProblem) else None

    @classmethod
    def training_seeds(cls, members: Iterable[Mapping[str, np.ndarray]]) -> range:
        ends = [int(seed) for arrays in members for seed in arrays["trained_on"]]
        return range(min(ends), max(ends) + 1)

    def _draw_policies(
        self, arrays: Mapping[str, np.ndarray], count: int
    ) -> list[dict[str, np.ndarray]]:
        """The first policies are the same for any `count`."""
        mu = arrays["mu"]
        noise = np.random.default_rng(0).standard_normal((count, mu.size), np.float32)
        fixed = {name: array for name, array in arrays.items() if name != "mu"} | {
            "logvar": np.full_like(mu, -np.inf),  # A policy is one vector: no key changes it.
            "trained_on": seed_range(self.config, *arrays["trained_on"]),
        }
        return [{"mu": x} | fixed for x in mu + np.exp(arrays["logvar"] / 2) * noise]
