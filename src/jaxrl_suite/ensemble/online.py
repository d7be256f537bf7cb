"""`data=online`: an iteration acts by planning, keeps what it saw, and refits the ensemble."""

import itertools
import math
import types
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from jaxrl_suite.diagnostics import episodes as logged
from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.ensemble.base import ModelTrainer
from jaxrl_suite.ensemble.buffer import Buffer, BufferBatches
from jaxrl_suite.ensemble.collect import column_names
from jaxrl_suite.ensemble.config import MAX_UPDATES, EnsembleConfig
from jaxrl_suite.ensemble.data_source import Batch, Sample
from jaxrl_suite.ensemble.learner import Learner, LearnerState
from jaxrl_suite.ensemble.matching import match_columns
from jaxrl_suite.ensemble.network import Scales, Weights
from jaxrl_suite.ensemble.policy import Planning, PlanningPolicy
from jaxrl_suite.ensemble.units import UNSTATED
from jaxrl_suite.envs.episodes import TaskEpisodes
from jaxrl_suite.envs.jax_env import EnvState, Outcome, StepNoise
from jaxrl_suite.envs.task import Task
from jaxrl_suite.envs.task_spaces import TaskSpaces, action_bounds
from jaxrl_suite.errors import InputError
from jaxrl_suite.nets.action_scale import UNBOUNDED
from jaxrl_suite.planning.actions import ActionCoding, Bounds
from jaxrl_suite.planning.objective import Objective
from jaxrl_suite.trainer import (
    Count,
    Evaluation,
    Hyper,
    Latest,
    Metrics,
    SavedMember,
    Score,
    is_for_cpu,
)
from jaxrl_suite.trainer.metrics import joined_metrics

_LONG_EPISODE = 1000
"""The steps after which an evaluation cuts an episode of a task that has no time limit."""


class OnlineState(NamedTuple):
    """Everything that the next iteration needs. Each environment has a plan, with a warm start."""

    learner: LearnerState
    buffer: Buffer
    positions: EnvState
    plans: Float[Array, "envs horizon size"] | None
    episodes: logged.Episodes
    infos: dict[str, Float[Array, " window"]]
    key: PRNGKeyArray


class Steps(NamedTuple):
    """An iteration's steps. A plan has `failed` if none of its rollouts was finite."""

    obs: Shaped[Array, "time envs *obs"]
    actions: Shaped[Array, "time envs *action"]
    outcomes: Outcome
    failed: Bool[Array, "time envs"]


class OnlineEnsemble(ModelTrainer):
    """An ensemble that learns from its own plans (Chua and others, 2018). Its score is a return.

    Args:
        config: Its `data` is `online`.
        saved: The description of saved weights, which any data may have trained, to plan with.
    """

    score = Score("ReturnAverage", higher_is_better=True)
    no_score = (
        "There is no score. If the log counts FailedPlans or NonFiniteSteps, look for NaN or "
        "infinity in the reward and in the task. Otherwise no episode may have ended: train for "
        "longer, or give the task a limit with env_params.max_steps_in_episode=N."
    )

    def __init__(self, config: EnsembleConfig, saved: Mapping[str, Any] | None = None) -> None:
        super().__init__(config)
        if config.env is None:
            raise InputError("Planning needs a task to act in. Set env=NAME.")
        self.task = task = Task(config)
        online, params, actions = config.online, task.params({}), task.actions
        bounds = None if actions.discrete else task.bounds(params)
        if not actions.discrete and (bounds is None or np.abs(bounds).max() >= UNBOUNDED):
            raise InputError(
                f"The actions of env={task.name} have no finite bounds to plan within. Give its "
                "action space some."
            )
        objective = Objective.of(
            config.env, config.reward, config.terminated, task.obs.size, actions
        )
        # A user's log holds a discrete action as its number.
        parts = len(actions.choices)
        is_one_hot = actions.discrete and not (saved and len(saved["action_names"]) == parts)
        inputs = parts if actions.discrete and not is_one_hot else actions.size
        self.obs_names, self.action_names = column_names(config, task.obs.size, inputs)
        delta = float(params.dt) if config.task else saved["dt"] if saved else config.dt or 1.0
        self.description = self._describe(self.obs_names, self.action_names, delta, UNSTATED)
        self.description |= {"subject": task.label}
        for note in self._check_model(saved, "The model") if saved else ():
            warn(note)
        self.coding = ActionCoding(actions, task.first_action, is_one_hot, config.task)
        self._planning = Planning(online, objective, self.coding, self.description)
        self._spaces, self.notes = TaskSpaces(task), task.notes
        if config.task and config.dt:
            self.idle_keys = {
                **self.idle_keys,
                "dt": "dt has no effect here: env_params.dt sets the length of a step.",
            }

        self.log_interval = self.units_per_step = online.num_envs * online.rollout_steps
        self._updates = online.updates * -(-(config.total_steps or 1) // self.units_per_step)
        self.batches, self.learner = BufferBatches(config), Learner(config, 1, self._updates)
        self.cpu_block = 1  # One plan's rollouts fill a core's cache.
        self.episode_block = 1 if is_for_cpu() else self.episode_block
        if config.eval_episodes:
            counts_cut = config.max_eval_steps is not None
            self.evaluation = Evaluation(
                self.make_episodes, config.eval_episodes, config.eval_interval, counts_cut
            )

    @classmethod
    def reopen(cls, config: EnsembleConfig, description: Mapping[str, Any]) -> Self:
        return cls(config, description)

    def _check_model(self, saved: Mapping[str, Any], who: str) -> tuple[str, ...]:
        """Refuse saved weights that cannot be a model of this task's steps, or return notes."""
        model: Any = types.SimpleNamespace(**saved)
        task, dt = f"env={self.task.label}", self.description["dt"]
        notes = match_columns(model, self, who, task)  # type: ignore[arg-type]
        if not math.isclose(dt, model.dt, rel_tol=1e-4):
            raise InputError(
                f"{who} predicts steps of {model.dt:g}, and those of {task} last {dt:g}. Set "
                f"{'env_params.dt' if self.config.task else 'dt'}={model.dt:g}."
            )
        return notes

    def before_training(self, members: Mapping[str, SavedMember]) -> None:
        config, online = self.config, self.config.online
        self.task.check_shows_ends("data=online")
        if config.epochs or config.schedule == "step":
            raise InputError(
                f"{'epochs' if config.epochs else 'schedule=step'} needs epochs of one size, and "
                "the data of data=online grows. Drop it: total_steps counts environment steps, and "
                "online.updates the updates of each refit."
            )
        if online.buffer_size < self.units_per_step:
            raise InputError(
                f"online.buffer_size={online.buffer_size} cannot hold the {self.units_per_step:,} "
                "steps between two refits. Raise it, or lower online.rollout_steps."
            )
        if self._updates >= MAX_UPDATES:
            raise InputError(
                f"This run would take {self._updates:,} updates, and the limit is 2**30. Lower "
                "online.updates or total_steps."
            )

    def init(self, hyper: Hyper, data: Any, key: PRNGKeyArray) -> OnlineState:
        online, (weights_key, env_key, key) = self.config.online, jax.random.split(key, 3)
        n, m, params = len(self.obs_names), len(self.action_names), self.task.params(hyper)
        inputs = jnp.zeros(n), jnp.ones(n), jnp.zeros(m), jnp.ones(m), jnp.float32(1)
        scales = Scales(*inputs, jnp.zeros(n), jnp.ones(n), jnp.ones(n), jnp.ones(n, bool))
        weights = self._first_weights(weights_key, scales)
        keys, plan = (
            jax.random.split(env_key, online.num_envs),
            (online.horizon, self.task.actions.size),
        )
        return OnlineState(
            self.learner.init(weights),
            Buffer.empty(online.buffer_size, n, m),
            jax.vmap(self.task.reset, (0, None))(keys, params),
            jnp.zeros((online.num_envs, *plan)) if online.warm_start else None,
            logged.init_episodes(online.num_envs, online.episode_window),
            logged.init_infos(self.task.info_names, online.episode_window),
            key,
        )

    def step(
        self, hyper: Hyper, data: Any, state: OnlineState, i: Int[Array, ""]
    ) -> tuple[OnlineState, Metrics]:
        act_key, fit_key, key = jax.random.split(state.key, 3)
        positions, plans, steps = self._act(hyper, state, i, act_key)
        outcomes, dones = steps.outcomes, steps.outcomes.terminated | steps.outcomes.truncated
        episodes, of_episodes = logged.record_episodes(
            state.episodes, outcomes.reward, dones, jnp.float32(1)
        )
        infos, of_infos = logged.record_infos(state.infos, outcomes.info, dones)

        new, is_finite, of_steps = self._transitions(steps)
        weights, buffer = state.learner.weights, state.buffer.add(new, is_finite)
        errors = self._errors(weights, Sample(new, jnp.float32(is_finite)))
        if not self.config.init_from:  # Its scales fit all that it has learned, not the buffer.
            weights = weights._replace(scales=buffer.scales())
        updates = i * self.config.online.updates + jnp.arange(self.config.online.updates)
        learner = state.learner._replace(weights=weights)
        learner, fit = self._train(hyper, buffer, learner, fit_key, updates)
        of_model = {
            "BufferSize": Latest(buffer.size),
            "LearningRate": Latest(self.learner.learning_rate(hyper, updates[-1])),
            "Loss": fit.losses.mean(1),
            "MSE": fit.mse,
            "LastLoss": Latest(fit.losses[-1].mean()),
            "ValidationNLL": Latest(errors["nll"]),
            "ValidationMSE": Latest(errors["mse"]),
            "ValidationCoverage": Latest(errors["coverage"]),
        }
        metrics = joined_metrics(of_episodes, of_infos, of_steps, of_model)
        return OnlineState(learner, buffer, positions, plans, episodes, infos, key), metrics

    def _act(
        self, hyper: Hyper, state: OnlineState, i: Int[Array, ""], key: PRNGKeyArray
    ) -> tuple[EnvState, Any, Steps]:
        """Take an iteration's steps. A random action stands in for a plan that has failed."""
        task, online, coding = self.task, self.config.online, self.coding
        policy, params = self.policy(hyper, state.learner.weights), task.params(hyper)
        untrained = 0 if self.config.init_from else self.units_per_step
        random_steps = hyper.get("online.random_steps", untrained)

        def step(now: tuple[EnvState, Any], given: tuple[StepNoise, Array, Array]) -> Any:
            (positions, plans), (noise, key, counts) = now, given
            keys = jax.random.split(key, online.num_envs + 1)
            decision = policy.act(plans, positions.obs, keys[0], positions.mask)
            random = jax.vmap(coding.random, (0, 0, None))(keys[1:], positions.mask, policy.bounds)
            plans_now = counts >= random_steps
            is_planned = plans_now & decision.is_finite
            actions = jax.vmap(jnp.where)(
                is_planned, decision.actions.reshape(random.shape), random
            )
            taken = actions.reshape(decision.actions.shape)
            after, outcome = jax.vmap(task.step, (0, 0, 0, None))(noise, positions, taken, params)
            if plans is not None:
                goes_on = is_planned & ~outcome.terminated & ~outcome.truncated
                plans = jnp.where(goes_on[:, None, None], decision.carry, 0)
            return (after, plans), Steps(positions.obs, actions, outcome, plans_now & ~is_planned)

        shape, (env_key, key) = (online.rollout_steps, online.num_envs), jax.random.split(key)
        counts = i * self.units_per_step + jnp.arange(self.units_per_step).reshape(shape)
        given = task.draw(env_key, shape, params), jax.random.split(key, shape[0]), counts
        (positions, plans), steps = jax.lax.scan(step, (state.positions, state.plans), given)
        return positions, plans, steps

    def _transitions(self, steps: Steps) -> tuple[Batch, Bool[Array, " rows"], Metrics]:
        """Return the steps as rows, which of them are finite, and how the objective fits them."""
        objective = self._planning.objective
        obs, actions, outcomes, failed = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), steps)
        obs, after = (jnp.float32(x.reshape(len(x), -1)) for x in (obs, outcomes.final_obs))
        is_finite = jnp.isfinite(after - obs).all(1)
        rows = Batch(
            jnp.where(is_finite[:, None], obs, 0),
            jax.vmap(self.coding.for_model)(actions),
            jnp.full(len(obs), self.description["dt"]),
            jnp.where(is_finite[:, None], after - obs, 0),
        )
        errors = jnp.abs(jax.vmap(objective.reward)(after, actions) - outcomes.reward)
        ends = jax.vmap(objective.terminated)(after, actions) if objective.terminated else False
        metrics: Metrics = {
            "RewardError": Latest(errors.mean(where=is_finite)),
            "TerminationErrors": Count((outcomes.terminated != ends).sum()),
            "FailedPlans": Count(failed.sum()),
            "NonFiniteSteps": Count((~is_finite).sum()),
        }
        return rows, is_finite, metrics

    def weights(self, state: OnlineState) -> dict[str, Weights]:
        return {"last": state.learner.weights}

    def policy(self, hyper: Hyper, weights: Weights) -> PlanningPolicy:
        names = ("temperature", "sigma", "disagreement_penalty")
        return PlanningPolicy(
            params=weights.params,
            spaces=self._spaces,
            bounds=self.bounds(hyper),
            precision=self.config.precision,
            scales=jax.tree.map(jnp.float32, weights.scales._asdict()),
            options={x: hyper[f"online.{x}"] for x in names if f"online.{x}" in hyper},
            planning=self._planning,
        )

    def bounds(self, hyper: Hyper) -> Bounds:
        """Return a member's least and greatest action, unless actions are discrete."""
        return None if self.task.actions.discrete else action_bounds(self.task, hyper)

    def make_episodes(self, hyper: Hyper) -> TaskEpisodes:
        limit = self.config.max_eval_steps or (None if self.task.time_limit else _LONG_EPISODE)
        return TaskEpisodes(self.task, self.task.params(hyper), limit)

    def check_start(self, weights: Weights, description: Mapping[str, Any]) -> tuple[str, ...]:
        source = f"init_from={self.config.init_from}"
        notes = self._check_model(description, source)
        if names := list(itertools.compress(self.obs_names, ~weights.scales.varies)):
            notes += (f"{', '.join(names)} did not vary for {source}, so it is not learned here.",)
        return notes

    def adopt(self, state: OnlineState, weights: Weights) -> OnlineState:
        return state._replace(learner=self.learner.init(weights))
