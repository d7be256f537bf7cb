"""Playing a cloned policy after a round: normalised scores by task and by variant."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from jaxrl_suite import trees
from jaxrl_suite.errors import InputError
from jaxrl_suite.imitation.agent import Agent, Weights
from jaxrl_suite.imitation.config import ImitationConfig
from jaxrl_suite.imitation.eval_envs import EvalEnv, is_built_in
from jaxrl_suite.imitation.policy import ClonedPolicy
from jaxrl_suite.trainer import Demonstrations, Episodes, Latest, Window, is_for_cpu

_ACCELERATOR_EPISODES = 512
"""Episodes of a task that an accelerator plays at once after the last round."""

SCORE = "Score"
TESTS = "Test/"
"""The start of a result's name. A task's tag, a slash and a variant follow."""


class Scores(NamedTuple):
    """A task's scores: the newest round's episodes, and each variant's mean after the last."""

    episodes: Float[Any, " episodes"]
    tests: Float[Any, " variants"]


class Evaluator(Episodes):
    """Some tasks to play. `variants` lists each one's, Demo first, by the task's number.

    `measured` holds the returns of random actions and of the teacher, where they are known.
    `envs` holds the built-in environments, in which a task is recorded and filmed.
    """

    measure = "score"
    envs: Mapping[int, EvalEnv] = {}

    def __init__(
        self,
        config: ImitationConfig,
        agent: Agent,
        variants: Mapping[int, Sequence[str]],
        measured: Mapping[int, tuple[float, float]],
    ) -> None:
        self.config, self.agent, self.variants = config, agent, variants
        self._baselines = {
            agent.layout.number_of(name, "baselines"): pair
            for name, pair in config.baselines.items()
        }
        self._measured = {
            task: pair for task, pair in measured.items() if task not in self._baselines
        }

    def notes(self) -> list[str]:
        """Warn of scales that cannot be trusted."""
        return [
            f"The demonstrations of {self._tag(task)} score {teacher:.4g}, and random actions "
            f"{random:.4g}, so its normalised scores mean little. Record a better teacher, or set "
            f"baselines.{self._tag(task)}=[RANDOM,TEACHER]."
            for task, (random, teacher) in self._measured.items()
            if teacher <= random
        ]

    def normalized(self, task: int, score: Any) -> Any:
        """Return (score − random) / (teacher − random). More is always better.

        Given baselines may fall, as a cost's do. Measured ones fall only with a poor teacher.
        """
        if task in self._baselines:
            random, teacher = self._baselines[task]
            return (score - random) / (teacher - random)
        random, teacher = self._measured.get(task, (0.0, 1.0))
        return (score - random) / (abs(teacher - random) or float("nan"))

    def blank(self) -> dict[int, Scores]:
        """Return the marks before any round."""
        tested = bool(self.config.test_n_traj)
        return {
            task: Scores(
                *(jnp.full(n, jnp.nan) for n in (self.config.eval_n_traj, len(variants) * tested))
            )
            for task, variants in self.variants.items()
        }

    def metrics(self, marks: Mapping[int, Scores]) -> dict[str, Latest | Window]:
        """Name the marks. `Score` takes the tests of Demo, which are longer, once it has them."""
        columns: dict[str, Latest | Window] = {}
        tests: dict[str, Latest] = {}
        means = []
        for task, scores in marks.items():
            columns[SCORE + self._tag(task)] = Window(
                scores.episodes, jnp.int32(len(scores.episodes))
            )
            mean = scores.episodes.mean()
            if len(scores.tests):
                mean = jnp.where(jnp.isnan(scores.tests[0]), mean, scores.tests[0])
                tests |= dict(zip(self.names(task), map(Latest, scores.tests), strict=True))
            means.append(mean)
        return columns | {SCORE: Latest(jnp.stack(means).mean())} | tests

    def names(self, task: int) -> list[str]:
        """List the names of a task's results."""
        return [f"{TESTS}{self._tag(task)}/{variant}" for variant in self.variants[task]]

    def evaluation(self, scores: Mapping[int, Any]) -> dict[str, Any]:
        """Name each task's scores [variants, ...], and add their mean on Demo as `score`."""
        named = {
            name: score
            for task, by_variant in scores.items()
            for name, score in zip(self.names(task), by_variant, strict=True)
        }
        return {
            "score": sum(by_variant[0] for by_variant in scores.values()) / len(scores),
            **named,
        }

    def chosen(self) -> list[int]:
        """List the tasks that an evaluation plays."""
        name = self.config.task
        return list(self.variants) if name is None else [self.agent.layout.number_of(name)]

    def record(
        self, policy: Any, seeds: UInt32[np.ndarray, " episodes"], epsilon: float
    ) -> Demonstrations:
        task = self.agent.layout.number_of(self.config.task)
        recorded = self._env(task).episodes().record(policy, seeds, epsilon)
        return recorded._replace(env=self.agent.layout.tasks[task].env)

    def film(self, policy: Any, seed: int) -> Iterator[np.ndarray]:
        """Film the first of the config's variants."""
        env = self._env(self.agent.layout.number_of(self.config.task))
        named = [env.variants.index(name) for name in self.config.variants if name in env.variants]
        return env.episodes(named[0] if named else 0).film(policy, seed)

    def _env(self, task: int) -> EvalEnv:
        if task not in self.envs:
            raise InputError(
                f"No built-in environment plays {self.agent.layout.tasks[task].name}. Evaluate it "
                "with evaluator=FILE.py:NAME, or take run.policy(member) from Python."
            )
        return self.envs[task]

    def _tag(self, task: int) -> str:
        return self.agent.layout.tasks[task].tag


class EnvEvaluator(Evaluator):
    """The tasks that have a built-in environment, played on the device."""

    def __init__(self, config: ImitationConfig, agent: Agent) -> None:
        self.envs = {
            task: EvalEnv(entry.env, config.variants)
            for task, entry in enumerate(agent.layout.tasks)
            if entry.env and is_built_in(entry.env)
        }
        variants = {task: eval_env.variants for task, eval_env in self.envs.items()}
        measured = {k: pair for k in variants if (pair := agent.layout.tasks[k].baselines)}
        super().__init__(config, agent, variants, measured)
        self._raw = [task for task in variants if task not in {*measured, *self._baselines}]
        if self._raw and len(variants) > 1 and config.eval_n_traj:
            raise InputError(self._why_raw(self._raw[0], "cannot be averaged with the others'"))

    def notes(self) -> list[str]:
        return super().notes() + [self._why_raw(task, "are plain returns") for task in self._raw]

    def _why_raw(self, task: int, result: str) -> str:
        tag = self._tag(task)
        return (
            f"Some demonstrations of {tag} were cut before its {self.envs[task].limit:,} steps, "
            f"so the teacher's return is unknown and its scores {result}. Record whole episodes, "
            f"or set baselines.{tag}=[RANDOM,TEACHER]."
        )

    def evaluate(
        self, weights: Weights, key: PRNGKeyArray, is_last: Bool[Array, ""]
    ) -> dict[int, Scores]:
        """Play a round's fresh episodes of every task and, after the last round, the tests."""
        return {
            task: self._evaluate_task(weights, task, jax.random.fold_in(key, task), is_last)
            for task in self.envs
        }

    def play(self, policy: Any, start: PRNGKeyArray) -> dict[str, Array]:
        """Play one episode of every variant of the chosen tasks. It is `cut` if any of them is."""

        def of_task(task: int) -> tuple[Array, Array]:
            variants = jnp.arange(len(self._env(task).variants))
            return jax.lax.map(lambda at: self._play(policy.weights, task, start, at), variants)

        played = {task: of_task(task) for task in self.chosen() or [0]}
        is_cut = jnp.concatenate([cut for _, cut in played.values()]).any()
        return self.evaluation({task: x for task, (x, _) in played.items()}) | {"cut": is_cut}

    def _play(
        self, weights: Weights, task: int, key: Array, variant: Int[Array, ""]
    ) -> tuple[Float[Array, ""], Bool[Array, ""]]:
        """Return an episode's normalised score, and whether it was cut."""
        policy = ClonedPolicy.of(self.agent, weights, self.agent.layout.tasks[task].name)
        metrics = self.envs[task].episodes(variant).play(policy, key)
        return self.normalized(task, metrics["score"]), metrics["cut"]

    def _evaluate_task(
        self, weights: Weights, task: int, key: Array, is_last: Bool[Array, ""]
    ) -> Scores:
        """Rounds and tests share one loop, so that the environment is compiled once."""
        size, tested = self.config.eval_n_traj, self.config.test_n_traj
        turns, variants = -(-tested // size), len(self.variants[task])
        count = 1 + variants * turns
        blocks = count if is_for_cpu() else -(-count // max(_ACCELERATOR_EPISODES // size, 1))
        width = -(-count // blocks)

        def turn(at: Array) -> Array:
            variant, number = jnp.divmod(jnp.maximum(at - 1, 0), max(turns, 1))
            keys = jax.random.split(jax.random.fold_in(key, (at > 0) + number), size)
            return jax.vmap(lambda key: self._play(weights, task, key, variant)[0])(keys)

        def block(at: Array, scores: Array) -> Array:
            numbers = at * width + jnp.arange(width)
            is_wanted = (numbers == 0) | (is_last & (numbers < count))
            # Spare places repeat the round's own episodes, so that they never last longer.
            played = trees.vmap_unless_alone(turn, jnp.where(is_wanted, numbers, 0))
            return scores.at[at].set(jnp.where(is_wanted[:, None], played, jnp.nan))

        scores = jnp.full((blocks, width, size), jnp.nan)
        scores = jax.lax.fori_loop(0, jnp.where(is_last, blocks, 1), block, scores)
        scores = scores.reshape(-1, size)[:count]
        tests = scores[1:].reshape(variants, -1)[:, :tested].mean(1) if tested else scores[0, :0]
        return Scores(scores[0], tests)
