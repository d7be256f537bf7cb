"""The ensemble on the trainer contract: an iteration is a block of updates and a validation."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrl_suite import splitting
from jaxrl_suite.ensemble import KIND, losses
from jaxrl_suite.ensemble.config import COLLECT, EXPERT, FILES, EnsembleConfig
from jaxrl_suite.ensemble.data_source import Batch, Batches, Sample
from jaxrl_suite.ensemble.episodes import fingerprints
from jaxrl_suite.ensemble.learner import Fit, Learner, LearnerState
from jaxrl_suite.ensemble.matching import ROLES, match_columns
from jaxrl_suite.ensemble.model import Model
from jaxrl_suite.ensemble.network import Params, Weights
from jaxrl_suite.ensemble.origins import open_source, unread_keys
from jaxrl_suite.ensemble.recorded import Recorded
from jaxrl_suite.ensemble.saved_model import assess_members, model_of
from jaxrl_suite.ensemble.synthetic import task_params
from jaxrl_suite.ensemble.units import Clock, check_same_unit
from jaxrl_suite.errors import InputError
from jaxrl_suite.planning.config import ObservingConfig
from jaxrl_suite.planning.episodes import CONTINUOUS, Controller
from jaxrl_suite.planning.task_model import TaskModel
from jaxrl_suite.trainer import Hyper, Latest, Metrics, Score, Trainer, is_for_cpu

_CPU_ROWS, _ACCELERATOR_NUMBERS = 16_384, 2**21
"""Rows are drawn for several updates together, which is faster, up to this many."""

_FINGERPRINTS = 128
"""Training rows of a log whose hashes a run keeps, so that `init_from` can recognise them."""

_APART_WEIGHTS, _APART_NETWORKS = 2**15, 8
"""A CPU trains networks with this many hidden weights in arrays of their own, so that spare cores
take a network each. Smaller networks gain nothing, and more of them compile for too long."""


class EnsembleState(NamedTuple):
    """Everything that the next iteration needs. `key` is fixed: epochs fold their number in."""

    learner: LearnerState
    best: Weights
    best_nll: Float[Array, ""]
    key: PRNGKeyArray


class Ensemble(Trainer):
    """A probabilistic ensemble. Its score is the validation NLL of its best weights."""

    Config = EnsembleConfig
    score = Score("BestValidationNLL", higher_is_better=False)
    no_policy = (
        "An ensemble is a model of dynamics, and has no policy. Use run.model(member), or give a "
        "run of a trainer that acts, such as ppo."
    )
    unit = "updates"
    log_interval = 500

    def __init__(self, config: EnsembleConfig) -> None:
        super().__init__(config)
        self.source = source = open_source(config)
        self.batches = Batches(config, source)
        self.learner = Learner(config, self.batches.per_epoch)
        self.data, self.units_per_step = source.data, config.validation_interval
        self.is_data_derived = config.origin in (COLLECT, EXPERT)
        each = sum(a * b for a, b in itertools.pairwise(config.widths))
        self.is_concurrent = each >= _APART_WEIGHTS and 1 < config.ensemble_size <= _APART_NETWORKS
        self.results = ("total_reward",) if config.control.episodes else ()
        self.notes = source.notes
        self.idle_keys = {
            key: f"{key} has no effect with {config.origin} as the data."
            for key in unread_keys(config)
        }
        self.description = {
            "kind": KIND,
            **dataclasses.asdict(config.network),
            "obs_names": list(source.obs_names),
            "action_names": list(source.action_names),
            "dt": source.dt,
            "time_unit": source.time_unit,
            "precision": config.precision,
        }
        if config.origin == FILES and isinstance(source, Recorded):
            sample = fingerprints(source.trained_on)[:_FINGERPRINTS]
            self.description |= {"trained_on": sample.tolist()}

    @classmethod
    def reopen(cls, config: EnsembleConfig, description: Mapping[str, Any]) -> Self:
        """Read logs by the columns that the weights were trained on."""
        if config.origin != FILES:
            return cls(config)
        names = zip(ROLES, (description["obs_names"], description["action_names"]), strict=True)
        columns = config.columns.model_copy(update={role: tuple(each) for role, each in names})
        return cls(config.model_copy(update={"columns": columns}))

    def init(self, hyper: Hyper, data: Any, key: PRNGKeyArray) -> EnsembleState:
        config, (weights_key, key) = self.config, jax.random.split(key)
        weights = config.network.init(
            weights_key, data["scales"], config.ensemble_size, config.widths, config.initialization
        )
        return EnsembleState(self.learner.init(weights), weights, jnp.float32(jnp.inf), key)

    def step(
        self, hyper: Hyper, data: Any, state: EnsembleState, i: Int[Array, ""]
    ) -> tuple[EnsembleState, Metrics]:
        updates = i * self.units_per_step + jnp.arange(self.units_per_step)
        data_key, control_key = jax.random.split(state.key)
        learner, fit = self._train(hyper, data, state.learner, data_key, updates)
        metrics: dict[str, Any] = {
            "Epoch": Latest((updates[-1] + 1) / self.batches.per_epoch),
            "LearningRate": Latest(self.learner.learning_rate(hyper, updates[-1])),
            "Loss": fit.losses.mean(1),
            "MSE": fit.mse,
            "LastLoss": Latest(fit.losses[-1].mean()),
        }
        nll = fit.losses.mean()
        if self.config.validation_size:
            rows = self.source.validation(hyper, data)
            if self.config.init_from:  # The weights that it starts from may stay the best.
                first = jax.lax.cond(
                    i == 0, lambda: self._errors(state.best, rows)["nll"], lambda: jnp.inf
                )
                state = state._replace(best_nll=jnp.fmin(first, state.best_nll))
            errors = self._errors(learner.weights, rows)
            nll = errors["nll"]
            metrics |= {
                "ValidationNLL": Latest(nll),
                "ValidationMSE": Latest(errors["mse"]),
                "ValidationNLLShort": Latest(errors["nll_short"]),
                "ValidationMSEShort": Latest(errors["mse_short"]),
                "ValidationCoverage": Latest(errors["coverage"]),
            }
        best, best_nll = jax.tree.map(
            lambda new, old: jnp.where(nll < state.best_nll, new, old),
            (learner.weights, nll),
            (state.best, state.best_nll),
        )
        metrics["BestValidationNLL"] = Latest(best_nll)
        if self.config.control.episodes:
            is_last = updates[-1] + 1 >= self.config.total_steps
            metrics["total_reward"] = Latest(
                jax.lax.cond(
                    is_last, lambda: self._control(hyper, best, control_key), lambda: jnp.nan
                )
            )
        return EnsembleState(learner, best, best_nll, state.key), metrics

    def weights(self, state: EnsembleState) -> dict[str, Weights]:
        return {"last": state.learner.weights, "best": state.best}

    def evaluate(
        self, hyper: Hyper, data: Any, weights: Weights, key: PRNGKeyArray
    ) -> dict[str, Array]:
        errors = self._errors(weights, self.source.unseen(hyper, data, key))
        return {"score": errors["nll"], **errors}

    @classmethod
    def evaluate_saved(
        cls, run: Any, members: Sequence[int], which: str, seeds: np.ndarray, data: str | None
    ) -> list[dict[str, Any]]:
        return assess_members(run, members, which, seeds, data)

    @classmethod
    def saved_model(cls, run: Any, member: int, which: str) -> Model:
        return model_of(run, member, which)

    def model(self, weights: Weights) -> Model:
        return Model.of(weights, self.description)

    def learned(self, state: EnsembleState) -> LearnerState:
        return state.learner

    def parameters(self, weights: Weights) -> Params:
        return weights.params

    def check_start(self, weights: Weights, description: Mapping[str, Any]) -> tuple[str, ...]:
        model, source = Model.of(weights, description), f"init_from={self.config.init_from}"
        is_logged = self.config.origin == FILES
        unlisted = [role for role in ROLES if is_logged and not getattr(self.config.columns, role)]
        notes = match_columns(self.source, model, "The data", source, unlisted)
        if is_logged or "trained_on" in description:
            check_same_unit(
                Clock(self.source.dt, self.source.time_unit, "the data"),
                Clock(model.dt, model.time_unit, source),
                "Write the data's clock in the model's unit, or train without init_from.",
            )
        if isinstance(self.source, Recorded):
            held_out = fingerprints(self.source.held_out)
            if np.isin(description.get("trained_on", ()), held_out).any():
                raise InputError(
                    f"{source} was trained on rows that this run would hold out, so their score "
                    "would be too good. Give only new files, or the same files with the same "
                    "data_seed and validation_fraction. Or set validation_size=0, and test the "
                    "model on other files with `jaxrl eval --data`."
                )
        is_new = self.data["scales"].varies & ~weights.scales.varies
        if names := list(itertools.compress(self.source.obs_names, is_new)):
            raise InputError(
                f"{', '.join(names)} varies in this data, but did not for {source}, which "
                "therefore cannot learn it. Train without init_from."
            )
        return notes

    def adopt(self, state: EnsembleState, weights: Weights) -> EnsembleState:
        return state._replace(learner=self.learner.init(weights), best=weights)

    def _train(
        self, hyper: Hyper, data: Any, state: LearnerState, key: PRNGKeyArray, updates: Array
    ) -> tuple[LearnerState, Fit]:
        def update(state: LearnerState, given: tuple[Batch, Array]) -> tuple[LearnerState, Fit]:
            return self.learner.update(hyper, state, *given)

        def draw_and_update(state: LearnerState, updates: Array) -> tuple[LearnerState, Fit]:
            draw = jax.vmap(lambda update: self.batches.draw(hyper, data, key, update))
            return jax.lax.scan(update, state, (splitting.rows(draw, updates), updates))

        def stacked(state: LearnerState) -> tuple[LearnerState, Fit]:
            most = max(self._rows_at_once() // self.config.batch_size, 1)
            together = next(count for count in range(most, 0, -1) if len(updates) % count == 0)
            state, fit = jax.lax.scan(draw_and_update, state, updates.reshape(-1, together))
            return state, jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), fit)

        def apart(state: LearnerState) -> tuple[LearnerState, Fit]:
            after, fit = stacked(jax.tree.map(lambda x: tuple(x) if x.ndim > 1 else x, state))
            return jax.tree.map(lambda x, y: jnp.stack(y) if x.ndim > 1 else y, state, after), fit

        return apart(state) if self.is_concurrent and is_for_cpu() else stacked(state)

    def _rows_at_once(self) -> int:
        if is_for_cpu():
            return _CPU_ROWS
        config, row = self.config, 2 * len(self.source.obs_names) + len(self.source.action_names)
        return _ACCELERATOR_NUMBERS // (
            (row + 1) * (config.ensemble_size if config.bootstrap else 1)
        )

    def _errors(self, weights: Weights, sample: Sample) -> dict[str, Array]:
        batch = sample.batch
        predicted, counted = self.config.network.apply(weights, *batch[:3]), weights.scales.varies
        errors = losses.row_errors(batch.change, predicted, counted)
        return losses.summarize(errors, batch.delta, self.source.dt, counted, sample.weights)

    def _control(self, hyper: Hyper, weights: Weights, key: PRNGKeyArray) -> Float[Array, ""]:
        """Return the mean reward of a simulator step, planning again after every `dt`."""
        control, params = self.config.control, task_params(self.config, hyper)
        model = Model.of(weights, self.description)
        controller = Controller(
            CONTINUOUS,
            TaskModel(self.config.task, model.dt, model, params.friction),
            ObservingConfig(**control.model_dump(exclude={"episodes"})),
            params.observation_noise,
        )
        keys = jax.random.split(key, control.episodes)
        return jax.lax.map(lambda key: controller.play(key).rewards.mean(), keys).mean()
