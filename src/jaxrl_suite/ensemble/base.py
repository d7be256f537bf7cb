"""What the ensemble's trainers share: a block of updates, and the model that comes of them."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxrl_suite import splitting
from jaxrl_suite.ensemble import KIND, losses
from jaxrl_suite.ensemble.buffer import BufferBatches
from jaxrl_suite.ensemble.config import ONLINE, EnsembleConfig
from jaxrl_suite.ensemble.data_source import Batch, Batches, Sample
from jaxrl_suite.ensemble.learner import Fit, Learner, LearnerState
from jaxrl_suite.ensemble.model import Model
from jaxrl_suite.ensemble.network import Params, Scales, Weights
from jaxrl_suite.ensemble.origins import idle_notes
from jaxrl_suite.ensemble.saved_model import assess_members, model_of
from jaxrl_suite.errors import InputError
from jaxrl_suite.trainer import Hyper, Trainer, is_for_cpu

_CPU_ROWS, _ACCELERATOR_NUMBERS = 16_384, 2**21
"""Rows are drawn for several updates together, which is faster, up to this many."""

_APART_WEIGHTS, _APART_NETWORKS = 2**15, 8
"""A CPU trains networks with this many hidden weights in arrays of their own, so that spare cores
take a network each. Smaller networks gain nothing, and more of them compile for too long."""

_OF_PLANS = ("reward", "terminated", ONLINE)


class ModelTrainer(Trainer):
    """Trains on the rows that a subclass's `batches` draw. Its state has a `learner`."""

    Config = EnsembleConfig
    batches: Batches | BufferBatches
    learner: Learner

    def __init__(self, config: EnsembleConfig) -> None:
        super().__init__(config)
        each = sum(a * b for a, b in itertools.pairwise(config.widths))
        self.is_concurrent = each >= _APART_WEIGHTS and 1 < config.ensemble_size <= _APART_NETWORKS
        self.idle_keys = idle_notes(config)

    @classmethod
    def evaluate_saved(
        cls, run: Any, members: Sequence[int], which: str, seeds: np.ndarray, data: str | None
    ) -> list[dict[str, Any]] | None:
        if data is None and run.point_of(members[0]).config.origin == ONLINE:
            return None
        unused = [key for key in run.overrides.values if key.split(".")[0] in _OF_PLANS]
        if data is None and unused:
            raise InputError(
                f"{unused[0]} has no effect on a test of the model's predictions. Add data=online "
                "to play episodes by planning."
            )
        return assess_members(run, members, which, seeds, data)

    @classmethod
    def saved_model(cls, run: Any, member: int, which: str) -> Model:
        return model_of(run, member, which)

    def model(self, weights: Weights) -> Model:
        return Model.of(weights, self.description)

    def learned(self, state: Any) -> LearnerState:
        return state.learner

    def parameters(self, weights: Weights) -> Params:
        return weights.params

    def _describe(
        self, obs_names: Sequence[str], action_names: Sequence[str], dt: float, time_unit: str
    ) -> dict[str, Any]:
        """Return what `Model.of` needs."""
        return {
            "kind": KIND,
            **dataclasses.asdict(self.config.network),
            "obs_names": list(obs_names),
            "action_names": list(action_names),
            "dt": dt,
            "time_unit": time_unit,
            "precision": self.config.precision,
        }

    def _first_weights(self, key: PRNGKeyArray, scales: Scales) -> Weights:
        config = self.config
        return config.network.init(
            key, scales, config.ensemble_size, config.widths, config.initialization
        )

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
        config, names = self.config, self.description
        row = 2 * len(names["obs_names"]) + len(names["action_names"])
        return _ACCELERATOR_NUMBERS // (
            (row + 1) * (config.ensemble_size if config.bootstrap else 1)
        )

    def _errors(self, weights: Weights, sample: Sample) -> dict[str, Array]:
        batch = sample.batch
        predicted, counted = self.config.network.apply(weights, *batch[:3]), weights.scales.varies
        errors = losses.row_errors(batch.change, predicted, counted)
        return losses.summarize(
            errors, batch.delta, self.description["dt"], counted, sample.weights
        )
