"""Multi-task cloning on the trainer contract: an iteration is a few updates of a round."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrl_suite.demos.reading import read_sources
from jaxrl_suite.errors import InputError
from jaxrl_suite.imitation import learner, pairs, warm_start
from jaxrl_suite.imitation.agent import Agent, Weights
from jaxrl_suite.imitation.augment import augment, check_mode
from jaxrl_suite.imitation.callback import CallbackEvaluator
from jaxrl_suite.imitation.config import ImitationConfig
from jaxrl_suite.imitation.corpus import Corpus, blank_corpus, build_corpus
from jaxrl_suite.imitation.evaluators import SCORE, EnvEvaluator, Evaluator, Scores
from jaxrl_suite.imitation.layout import Layout
from jaxrl_suite.imitation.learner import Batch, RoundLosses, Trained
from jaxrl_suite.imitation.network import choose_convs
from jaxrl_suite.imitation.pairs import Data
from jaxrl_suite.imitation.policy import ClonedPolicy
from jaxrl_suite.imitation.rounds import Rounds
from jaxrl_suite.imitation.teachers import with_teachers
from jaxrl_suite.trainer import (
    CPU_BLOCK,
    Hyper,
    Latest,
    Metrics,
    Periodic,
    Score,
    Trainer,
    Window,
    read_shared,
)

_VALIDATION = ("ValidationLoss", "ValidationAccuracy")


class ImitationState(NamedTuple):
    """Everything that the next iteration needs. `key` is fixed: updates fold their number in."""

    weights: Weights
    source_logits: Float[Array, "tasks sources+1"] | None
    moments: Any
    losses: RoundLosses
    marks: dict[int, Scores]
    validation: Float[Array, "tasks 2"] | None
    key: PRNGKeyArray


class Imitation(Trainer):
    """One policy for several tasks. Its score is their mean normalised score.

    Where nothing can play the tasks, it is the validation loss, or else the training loss.
    """

    Config = ImitationConfig
    score = Score(SCORE, higher_is_better=True)
    unit = "updates"
    is_concurrent = True
    episode_block = 32
    making_inputs = staticmethod(with_teachers)

    def __init__(self, config: ImitationConfig, corpus: Corpus | None = None) -> None:
        super().__init__(config)
        if corpus is None:
            if not config.demos:
                raise InputError(
                    "The config needs demos=FILES, such as demos='demos/*.npz'. `jaxrl record RUN` "
                    "makes them, and teachers.games=Breakout trains a teacher first."
                )
            sources = read_shared(read_sources, config.demos, config.add_preproc)
            corpus = build_corpus(config, sources)
        self.layout = layout = corpus.layout
        self.data = pairs.shared(corpus.data)
        if config.aug_mode:
            check_mode(config.aug_mode, layout.obs)
        if config.task is not None:
            layout.number_of(config.task)
        self.agent, self.rounds = Agent(config, layout), Rounds.of(config, layout)
        self.units_per_step, self.log_interval = self.rounds.updates, config.eval_every_n_batches
        self.cpu_block = CPU_BLOCK if choose_convs(config, layout.obs_shape) == "dense" else 1

        self.evaluator = (CallbackEvaluator if config.evaluator else EnvEvaluator)(
            config, self.agent
        )
        self.review = self.evaluator if isinstance(self.evaluator, CallbackEvaluator) else None
        self._plays = bool(self.evaluator.variants and config.eval_n_traj)
        if self.data.held_out or (self._plays and not self.review):
            self.periodic = Periodic(self.rounds.ends, self._end_round)
        self.notes = (*corpus.notes, *self.evaluator.notes())
        if not self._plays:
            self.score = Score(_VALIDATION[0] if self.data.held_out else "LossAverage", False)
        elif config.test_n_traj:
            self.results = tuple(
                n for task in self.evaluator.variants for n in self.evaluator.names(task)
            )
        idle = [
            task.name for at, task in enumerate(layout.tasks) if at not in self.evaluator.variants
        ]
        if idle and config.eval_n_traj:
            self.notes += (
                f"No built-in environment plays {', '.join(idle)}. For scores there, give "
                "evaluator=FILE.py:NAME.",
            )
        tags = ", ".join(task.tag for task in layout.tasks)
        self.description = layout.model_dump(mode="json") | {"kind": "imitation", "subject": tags}

    @classmethod
    def reopen(cls, config: ImitationConfig, description: Mapping[str, Any]) -> Self:
        trainer = cls(config, blank_corpus(layout := Layout.of(description, "The run")))
        if config.task is not None:
            played = layout.tasks[layout.number_of(config.task)].tag
            trainer.description = {**trainer.description, "subject": played}
        return trainer

    def init(self, hyper: Hyper, data: Data, key: PRNGKeyArray) -> ImitationState:
        config, (weights_key, key) = self.config, jax.random.split(key)
        tasks, weights = len(self.layout.tasks), self.agent.init(weights_key, data.scales)
        if config.scale_actions and not self.layout.actions.discrete:
            bounds = [task.bounds for task in self.layout.tasks]
            weights = weights._replace(action_scale=pairs.action_scale(data.training, bounds))
        logits = jnp.zeros((tasks, len(self.layout.sources) + 1)) if config.min_bc else None
        return ImitationState(
            weights,
            logits,
            learner.optimizer(config, hyper, jnp.int32(0)).init(Trained(weights.params, logits)),
            RoundLosses.empty(tasks, config.eval_every_n_batches),
            self.evaluator.blank() if self._plays else {},
            jnp.full((tasks, 2), jnp.nan) if data.held_out else None,
            key,
        )

    def step(
        self, hyper: Hyper, data: Data, state: ImitationState, i: Int[Array, ""]
    ) -> tuple[ImitationState, Metrics]:
        rounds, numbers = self.rounds, jnp.arange(self.rounds.updates)

        def draw(k: Int[Array, ""]) -> tuple[Array, PRNGKeyArray]:
            # The update's number wraps at 2**32, which does for a key but not for the schedule.
            keys = jax.random.split(rounds.update_key(state.key, i * rounds.updates + k), 3)
            return pairs.draw(data, keys[0], len(self.layout.tasks), self.config.batch_size), keys

        rows, keys = jax.vmap(draw)(numbers)
        update = functools.partial(self._update, hyper, data)
        state, losses = jax.lax.scan(update, state, (i * float(len(numbers)) + numbers, rows, keys))
        so_far = state.losses.add(losses, data.training.tasks[rows], i % rounds.iterations == 0)
        state = state._replace(losses=so_far)

        metrics: dict[str, Any] = self.evaluator.metrics(state.marks) if state.marks else {}
        for at, task in enumerate(self.layout.tasks):
            metrics[f"Loss{task.tag}"] = Window(so_far.of_task[at], so_far.filled[at])
        metrics |= {
            "Round": Latest(i // rounds.iterations + 1),
            "LossEWMA": Latest(so_far.ewma),
            "Loss": losses.mean(1),
        }
        return state, metrics | self._validation_metrics(state) | self._source_metrics(state)

    def _update(
        self, hyper: Hyper, data: Data, state: ImitationState, drawn: tuple[Array, Array, Array]
    ) -> tuple[ImitationState, Float[Array, " batch"]]:
        config, weights, (number, rows, keys) = self.config, state.weights, drawn
        batch = pairs.batch_of(data.frames, data.training, rows)
        obs = augment(config.aug_mode, keys[1], batch.obs) if config.aug_mode else batch.obs
        dropout = hyper["net_dropout"] if config.net_dropout else None

        def predict(params: Any) -> Any:
            trial = weights._replace(params=params)
            return self.agent.apply_train(trial, obs, batch.tasks, dropout, keys[2])

        (params, logits), moments, losses, statistics = learner.update(
            learner.optimizer(config, hyper, number),
            predict,
            Trained(weights.params, state.source_logits),
            state.moments,
            batch,
        )
        weights = weights._replace(params=params, statistics=statistics)
        state = state._replace(weights=weights, source_logits=logits, moments=moments)
        return state, losses

    def _end_round(
        self, hyper: Hyper, data: Data, state: ImitationState, i: Int[Array, ""]
    ) -> tuple[ImitationState, Metrics]:
        def measure(batch: Batch) -> Float[Array, "batch 2"]:
            predicted = self.agent.predict(state.weights, batch.obs, batch.tasks)
            losses = learner.cross_entropy(predicted, batch.actions)
            is_right = jnp.zeros_like(losses)
            if self.layout.actions.discrete:
                is_right = predicted[0].argmax(-1) == batch.actions
            return jnp.stack([losses, is_right], -1)

        marks, validation = state.marks, None
        if marks and isinstance(self.evaluator, EnvEvaluator):
            key = self.rounds.evaluation_key(state.key, i)
            marks = self.evaluator.evaluate(state.weights, key, self.rounds.is_last(i))
        if data.held_out:
            size = self.config.batch_size
            validation = pairs.held_out_means(data, len(self.layout.tasks), size, measure)
        state = state._replace(marks=marks, validation=validation)
        scores = self.evaluator.metrics(marks) if marks else {}
        return state, scores | self._validation_metrics(state)

    def _validation_metrics(self, state: ImitationState) -> dict[str, Latest]:
        if state.validation is None:
            return {}
        columns = {}
        for at, name in enumerate(_VALIDATION[: 1 + self.layout.actions.discrete]):
            columns[name] = Latest(state.validation[:, at].mean())
            for task, value in zip(self.layout.tasks, state.validation[:, at], strict=True):
                columns[name + task.tag] = Latest(value)
        return columns

    def _source_metrics(self, state: ImitationState) -> dict[str, Latest]:
        """Each source's softmax of θ among the sources of its task. One never drawn has 0."""
        if state.source_logits is None:
            return {}
        tasks = np.array([task for _, task in self.layout.sources])
        is_own = np.arange(len(self.layout.tasks))[:, None] == tasks[None]
        is_drawn = np.isin(np.arange(len(tasks)) + 1, self.data.training.sources)
        shares = jax.nn.softmax(state.source_logits[:, 1:], where=is_own & is_drawn).sum(0)
        return {f"SourceWeight{number}": Latest(x) for number, x in enumerate(shares, 1)}

    def weights(self, state: ImitationState) -> dict[str, Weights]:
        return {"last": state.weights}

    def learned(self, state: ImitationState) -> Any:
        return state.weights, state.source_logits, state.moments

    def parameters(self, weights: Weights) -> Any:
        return weights.params

    def select_start(
        self, arrays: Mapping[str, np.ndarray], description: Mapping[str, Any]
    ) -> Mapping[str, np.ndarray]:
        return warm_start.pick_heads(arrays, description, self.layout, self._start)

    def check_start(self, weights: Weights, description: Mapping[str, Any]) -> tuple[str, ...]:
        return warm_start.changes(Layout.of(description, self._start), self.layout, self._start)

    def adopt(self, state: ImitationState, weights: Weights) -> ImitationState:
        kept = jax.tree.map(lambda x, new: jnp.where(jnp.isnan(x), new, x), weights, state.weights)
        return state._replace(weights=kept)

    @property
    def _start(self) -> str:
        return f"init_from={self.config.init_from}"

    def policy(self, hyper: Hyper, weights: Weights) -> ClonedPolicy:
        return ClonedPolicy.of(self.agent, weights, self.config.task)

    def make_episodes(self, hyper: Hyper) -> Evaluator:
        return self.evaluator
