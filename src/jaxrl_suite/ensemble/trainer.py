"""The ensemble on given data: an iteration is a block of updates and a validation."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrl_suite.ensemble.base import ModelTrainer
from jaxrl_suite.ensemble.config import COLLECT, EXPERT, FILES, ONLINE, EnsembleConfig
from jaxrl_suite.ensemble.data_source import Batches
from jaxrl_suite.ensemble.episodes import fingerprints
from jaxrl_suite.ensemble.learner import Learner, LearnerState
from jaxrl_suite.ensemble.matching import ROLES, match_columns
from jaxrl_suite.ensemble.model import Model
from jaxrl_suite.ensemble.network import Weights
from jaxrl_suite.ensemble.online import OnlineEnsemble
from jaxrl_suite.ensemble.origins import open_source
from jaxrl_suite.ensemble.recorded import Recorded
from jaxrl_suite.ensemble.synthetic import task_params
from jaxrl_suite.ensemble.units import Clock, check_same_unit
from jaxrl_suite.errors import InputError
from jaxrl_suite.planning.config import ObservingConfig
from jaxrl_suite.planning.episodes import CONTINUOUS, Controller
from jaxrl_suite.planning.task_model import TaskModel
from jaxrl_suite.trainer import Hyper, Latest, Metrics, Score

_FINGERPRINTS = 128
"""Training rows of a log whose hashes a run keeps, so that `init_from` can recognise them."""


class EnsembleState(NamedTuple):
    """Everything that the next iteration needs. `key` is fixed: epochs fold their number in."""

    learner: LearnerState
    best: Weights
    best_nll: Float[Array, ""]
    key: PRNGKeyArray


class Ensemble(ModelTrainer):
    """A probabilistic ensemble. Its score is the validation NLL of its best weights.

    With `data=online`, building it gives an `OnlineEnsemble` instead.
    """

    score = Score("BestValidationNLL", higher_is_better=False)
    no_policy = (
        "An ensemble is a model of dynamics, and has no policy. Use run.model(member), or add "
        "data=online and reward=FILE.py:NAME to act by planning with it."
    )
    unit = "updates"
    log_interval = 500
    batches: Batches

    def __new__(cls, config: EnsembleConfig) -> Any:
        if config.origin != ONLINE:
            return super().__new__(cls)
        if cls is not Ensemble:
            raise InputError(
                f"For data=online, derive {cls.__name__} from ensemble.online.OnlineEnsemble."
            )
        return OnlineEnsemble(config)

    def __init__(self, config: EnsembleConfig) -> None:
        super().__init__(config)
        self.source = source = open_source(config)
        self.batches = batches = Batches(config, source)
        self.learner = Learner(config, batches.per_epoch, batches.total)
        self.data, self.units_per_step = source.data, batches.per_iteration
        self.total_units = batches.total
        self.is_data_derived = config.origin in (COLLECT, EXPERT)
        self.results = ("total_reward",) if config.control.episodes else ()
        self.notes = source.notes
        if config.epochs and config.total_steps:
            self.idle_keys = {
                **self.idle_keys,
                "total_steps": "epochs gives the run's length, so total_steps has no effect.",
            }
        self.description = self._describe(
            source.obs_names, source.action_names, source.dt, source.time_unit
        )
        if config.origin == FILES and isinstance(source, Recorded):
            sample = fingerprints(source.trained_on)[:_FINGERPRINTS]
            self.description |= {"trained_on": sample.tolist()}

    @classmethod
    def reopen(cls, config: EnsembleConfig, description: Mapping[str, Any]) -> Any:
        """Read logs by the columns that the weights were trained on."""
        if config.origin == ONLINE:
            return OnlineEnsemble.reopen(config, description)
        if config.origin != FILES:
            return cls(config)
        names = zip(ROLES, (description["obs_names"], description["action_names"]), strict=True)
        columns = config.columns.model_copy(update={role: tuple(each) for role, each in names})
        return cls(config.model_copy(update={"columns": columns}))

    def init(self, hyper: Hyper, data: Any, key: PRNGKeyArray) -> EnsembleState:
        weights_key, key = jax.random.split(key)
        weights = self._first_weights(weights_key, data["scales"])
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
            is_last = updates[-1] + 1 >= self.batches.total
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
