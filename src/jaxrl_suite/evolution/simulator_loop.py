"""A generation in a host simulator: the host steps its rollouts, and the devices act."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxrl_suite import trees
from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.envs.simulator_seeding import SeedCheck
from jaxrl_suite.evolution.config import EvolutionConfig
from jaxrl_suite.evolution.population import KEPT_NOISE, pair_noise
from jaxrl_suite.evolution.problems import SimulatorProblem, with_cost
from jaxrl_suite.trainer import Collect, HostLoop, Hyper, Spread


class EvolutionSimulatorLoop(HostLoop):
    """Collects the cost of each rollout. Rollouts 2p and 2p + 1 play μ + σε and μ − σε of pair p.

    No episode spans two generations, so a restore loses nothing.
    """

    def __init__(self, config: EvolutionConfig, problem: SimulatorProblem) -> None:
        self._config, self._problem = config, problem
        self._seeds = np.repeat(config.seeds_of_training(), 2 * config.num_policy_eval)

    def experience(self, state: Any) -> Float[Array, " rollouts"]:
        return jnp.zeros(len(self._seeds))

    def fingerprint(self) -> str:
        config, problem = self._config, self._problem
        simulator = (config.env, config.env_kwargs, config.simulator, problem.task.mask_source)
        playing = (config.return_range, config.max_episode_steps, config.block_size)
        network = jax.make_jaxpr(problem.outputs)(jnp.zeros(problem.size))
        constants = trees.sha256(trees.to_arrays(network.consts))
        return repr((simulator, playing, config.precision, str(network), constants))

    @contextlib.contextmanager
    def open(
        self, spread: Spread, hyper: Hyper, state: Any, seeds: Sequence[int], first: int
    ) -> Iterator[Collect]:
        problem, members, rollouts = self._problem, len(seeds), len(self._seeds)
        episodes, generations = problem.episodes({}), itertools.count(first)
        copies = min(self._config.block_size or max(episodes.copies // members, 2), rollouts)
        # The devices hold the weights of one wave of rollouts at a time, in whole pairs.
        wave = min(max(KEPT_NOISE // problem.size, copies), rollouts)
        wave += wave % 2

        def draw(state: Any, i: Int[Array, ""], start: Int[Array, ""]) -> Any:
            last, key = state.last, jax.random.fold_in(state.key, i)
            pairs = start // 2 + jnp.arange(wave // 2)
            noise = jax.vmap(lambda pair: pair_noise(key, pair, problem.size))(pairs)
            signed = jnp.stack([noise, -noise], 1).reshape(wave, problem.size)
            return last.mu[None] + jnp.exp(last.logvar / 2)[None] * signed, last.action_scale

        def policy_of(drawn: Any, number: Int[Array, ""]) -> Any:
            flats, scale = drawn
            return problem.policy({}, flats[number], scale)

        with problem.task.open(members, copies) as batch:
            own = self._config.seeds_of_training()
            if fault := SeedCheck(problem.task, batch.pool, own, episodes.cap).fault():
                warn(
                    f"{fault} Training goes on, but its gradients are noisier, it will not repeat, "
                    "and `jaxrl certify` will refuse this simulator."
                )
            play, draw_all = episodes.player(batch, spread, policy_of), spread(draw)

            def collect(hyper: Hyper, state: Any, check_stop: Callable[[], None]) -> np.ndarray:
                i, costs = batch.filled(next(generations)), []
                for start in range(0, rollouts, wave):
                    theirs = np.tile(self._seeds[start : start + wave], (members, 1))
                    queue, steps = play(draw_all(state, i, batch.filled(start)), theirs)
                    for _ in steps:
                        check_stop()
                    costs.append(with_cost(queue.results, self._config.return_range)["score"])
                with np.errstate(over="ignore"):
                    return np.hstack(costs).astype(np.float32)

            yield collect
