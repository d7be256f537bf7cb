"""Evaluation by a function of the user's, on the host, between iterations."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, UInt32

from jaxrl_suite import references
from jaxrl_suite.errors import InputError, NoActionError, as_input_error
from jaxrl_suite.imitation.agent import Agent, Weights
from jaxrl_suite.imitation.config import DEMO, ImitationConfig
from jaxrl_suite.imitation.evaluators import Evaluator, Scores
from jaxrl_suite.imitation.policy import ClonedPolicy
from jaxrl_suite.imitation.rounds import Rounds
from jaxrl_suite.trainer import Latest, Review, Spread, Window, matmul_precision
from jaxrl_suite.trainer.episodes import HostEpisodes

_SEEDS = 2**30
"""Seeds of training's evaluations lie below this, so that a user's `seed + episode` fits int32."""


class CallbackEvaluator(Evaluator, HostEpisodes, Review):
    """Every task, played by `evaluator(policy, task, variant, episodes, seed) -> scores`."""

    def __init__(self, config: ImitationConfig, agent: Agent) -> None:
        variants = tuple(dict.fromkeys((DEMO, *config.variants)))
        tasks = range(len(agent.layout.tasks))
        # A built-in environment's returns are no scale for what an evaluator measures.
        super().__init__(config, agent, dict.fromkeys(tasks, variants), measured={})
        self._rounds = Rounds.of(config, agent.layout)
        self._name = f"evaluator={references.label(config.evaluator)}"
        self._evaluator = references.resolve(config.evaluator)
        if not callable(self._evaluator):
            raise InputError(f"{self._name} should be a function. Give FILE.py:NAME.")

    def is_due(self, i: int) -> bool:
        return bool(self.config.eval_n_traj and self._rounds.ends(i))

    def __call__(self, state: Any, i: int) -> tuple[Any, Mapping[str, Latest | Window]]:
        config, marks = self.config, self.blank()
        seeds = jax.random.randint(
            self._rounds.evaluation_key(state.key, i), (2,), 0, _SEEDS
        ).tolist()
        for task, variants in self.variants.items():
            scores = self._scores(state.weights, task, DEMO, config.eval_n_traj, seeds[0])
            marks[task] = marks[task]._replace(episodes=scores)
            if config.test_n_traj and self._rounds.is_last(i):
                tests = [
                    self._scores(state.weights, task, variant, config.test_n_traj, seeds[1]).mean()
                    for variant in variants
                ]
                marks[task] = Scores(scores, np.array(tests))
        return state._replace(marks=marks), self.metrics(marks)

    def play_all(
        self, spread: Spread, policies: Sequence[Any], seeds: UInt32[np.ndarray, " episodes"]
    ) -> Iterator[dict[str, np.ndarray]]:
        def scores(task: int, variant: str) -> Float[np.ndarray, "policies episodes"]:
            count, first = len(seeds), int(seeds[0])
            return np.stack(
                [self._scores(p.weights, task, variant, count, first) for p in policies]
            )

        yield self.evaluation(
            {task: [scores(task, name) for name in self.variants[task]] for task in self.chosen()}
        )

    def _scores(
        self, weights: Weights, task: int, variant: str, episodes: int, seed: int
    ) -> Float[np.ndarray, " episodes"]:
        name = self.agent.layout.tasks[task].name
        policy = _sampling(ClonedPolicy.of(self.agent, jax.device_put(weights), name), seed)
        with as_input_error(self._name), matmul_precision(self.config.precision):
            try:
                result = self._evaluator(policy, name, variant, episodes, seed)
                scores = np.array(list(result) if np.iterable(result) else result, np.float32)
            except NoActionError:  # The other members go on.
                scores = np.full(episodes, np.nan, np.float32)
        if scores.shape != (episodes,):
            raise InputError(
                f"{self._name} should return one score for each of {episodes} episodes, but "
                f"returned an array of shape {list(scores.shape)}."
            )
        return self.normalized(task, scores)


def _sampling(policy: Callable[..., jax.Array], seed: int) -> Callable[[Any], Any]:
    """Hide the key, for code that knows no JAX."""
    key = jax.random.key(seed)

    def sample(obs: Any) -> Any:
        nonlocal key
        key, action_key = jax.random.split(key)
        return np.asarray(policy(obs, action_key))[()]

    return sample
