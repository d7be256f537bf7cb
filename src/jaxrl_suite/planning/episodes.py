"""Episodes of a control task under a policy that observes, plans, and acts blind for a while."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxrl_suite.envs.control import EPISODE_TICKS, TICK, ControlTask
from jaxrl_suite.errors import InputError
from jaxrl_suite.planning.config import ObservingConfig, PlannerConfig
from jaxrl_suite.planning.mppi import Plan, shifted
from jaxrl_suite.planning.task_model import TaskModel
from jaxrl_suite.planning.uncertainty import Forecast

RANDOM = "random"
DISCRETE, MONITORING = "discrete_planning", "discrete_monitoring"
CONTINUOUS, ACTIVE = "continuous_planning", "active_observing_control"
POLICIES = (RANDOM, DISCRETE, MONITORING, CONTINUOUS, ACTIVE)
FIXED_PERIOD = {MONITORING: DISCRETE, ACTIVE: CONTINUOUS}
"""The policies that take a threshold, and the policy that tunes it for each."""


class Episode(NamedTuple):
    """An episode between two observations, with its record so far.

    Attributes:
        plan: What is left of the last plan, for a warm start.
        summed_deviations: The sum of each plan's median deviation, if that is being measured.
        observed: Whether the controller observed before each tick.
        obs: The clean observation after each tick.
    """

    key: PRNGKeyArray
    state: Float[Array, " d"]
    tick: Int[Array, ""]
    plan: Plan
    summed_deviations: Float[Array, ""]
    observed: Bool[Array, " ticks"]
    obs: Float[Array, "ticks n"]
    actions: Float[Array, "ticks m"]
    rewards: Float[Array, " ticks"]


def ticks_in(dt: float) -> int:
    """Count the simulator steps in one step of a plan."""
    ticks = round(dt / TICK)
    if not (1 <= ticks <= EPISODE_TICKS and math.isclose(ticks * TICK, dt, rel_tol=1e-4)):
        raise InputError(
            f"A plan's step of {dt:g} is not 1 to {EPISODE_TICKS} whole simulator steps of {TICK}. "
            "Set dt to such a multiple."
        )
    return ticks


@dataclasses.dataclass(frozen=True)
class Controller:
    """One of `POLICIES` with its model. Its methods describe a single episode.

    Attributes:
        noise: The deviation of each entry of an observation.
        threshold: The deviation of the predicted reward at which to observe again.
        measures: Whether to add up the plans' median deviations, to tune a threshold.
    """

    policy: str
    model: TaskModel
    config: ObservingConfig
    noise: ArrayLike
    threshold: ArrayLike = math.inf
    measures: bool = False

    def tuner(self) -> "Controller":
        """Return the policy that tunes this one's threshold: it observes after every `dt`."""
        config = self.config.model_copy(update={"rows": 1, "observations": None, "min_interval": 1})
        return Controller(FIXED_PERIOD[self.policy], self.model, config, self.noise, measures=True)

    def start(self, key: PRNGKeyArray) -> Episode:
        """Reset the task. The first state depends on the key alone, not on the policy."""
        return first_episode(self.model.task, self.config, key)

    def play(self, key: PRNGKeyArray) -> Episode:
        """Play a whole episode."""
        return jax.lax.while_loop(is_running, self.advance, self.start(key))

    def advance(self, episode: Episode) -> Episode:
        """Observe, plan, and follow the plan until the next observation is due."""
        task, config, hold = self.model.task, self.config, ticks_in(self.model.dt)
        keys = jax.random.split(jax.random.fold_in(episode.key, episode.tick), 3)
        if self.policy == RANDOM:
            limit = 0 if task.name == "cartpole" else task.limit  # The paper's baseline.
            action = limit * jax.random.uniform(keys[0], (1, len(task.action_names)), minval=-1)
            return self._follow(episode, action, hold)

        obs = task.observe(episode.state)
        if config.noisy_observations:
            obs += self.noise * jax.random.normal(keys[0], obs.shape)
        planner = self.model.planner(config)
        before = episode.plan if config.warm_start else None
        plan = planner.update(obs, before, planner.noise(keys[1])).plan
        actions = planner.actions(plan)
        forecast = Forecast(
            self.model,
            obs,
            actions if config.scale_particle_actions else plan,
            config.particles or 10 * config.rollouts,
            keys[2],
        )
        if self.measures:
            median = jnp.sort(forecast.deviations())[(config.horizon - 1) // 2]
            episode = episode._replace(summed_deviations=episode.summed_deviations + median)
        actions, ticks = self._queue(actions, forecast, EPISODE_TICKS - episode.tick)
        return self._follow(episode._replace(plan=shifted(plan, ticks // hold)), actions, ticks)

    def _queue(self, actions: Plan, forecast: Forecast, left: Array) -> tuple[Plan, Array | int]:
        """Return the rows to follow, and for how many ticks."""
        config, hold = self.config, ticks_in(self.model.dt)
        least = max(math.floor(config.min_interval * hold + 1e-9), 1)
        if self.policy == DISCRETE:
            return actions, min(config.rows, config.horizon) * hold
        if self.policy == CONTINUOUS:
            wanted = EPISODE_TICKS // config.observations + 1 if config.observations else least
            return actions, min(wanted, config.horizon * hold)
        if self.policy == MONITORING and not config.stop_at_threshold:
            is_sure = forecast.deviations() < self.threshold
            return actions[jnp.argsort(~is_sure, stable=True)], jnp.maximum(is_sure.sum(), 1) * hold

        most = jnp.minimum(config.horizon, -(-left // hold))
        if self.policy == MONITORING:
            return actions, jnp.maximum(forecast.sure_ticks(self.threshold, most, None), hold)
        return actions, jnp.maximum(forecast.sure_ticks(self.threshold, most, least), least)

    def _follow(self, episode: Episode, actions: Plan, ticks: Array | int) -> Episode:
        task, hold = self.model.task, ticks_in(self.model.dt)

        def simulate(k: Array, episode: Episode) -> Episode:
            action, tick = actions[k // hold], episode.tick
            state = task.euler(episode.state, action, TICK, self.model.friction)
            obs = task.observe(state)
            return episode._replace(
                state=state,
                tick=tick + 1,
                observed=episode.observed.at[tick].set(k == 0),
                obs=episode.obs.at[tick].set(obs),
                actions=episode.actions.at[tick].set(action),
                rewards=episode.rewards.at[tick].set(task.reward(obs, action)),
            )

        count = jnp.minimum(ticks, EPISODE_TICKS - episode.tick)
        return jax.lax.fori_loop(0, count, simulate, episode)


def first_episode(task: ControlTask, config: PlannerConfig, key: PRNGKeyArray) -> Episode:
    """Return an episode before its first observation, which is the same for every policy."""
    reset_key, plan_key, key = jax.random.split(key, 3)
    plan = jnp.zeros((config.horizon, len(task.action_names)))
    if config.warm_start:
        plan = TaskModel(task, task.dt).planner(config).noise(plan_key)[0]
    return Episode(
        key,
        task.reset(reset_key),
        jnp.int32(0),
        plan,
        jnp.float32(0),
        jnp.zeros(EPISODE_TICKS, bool),
        jnp.zeros((EPISODE_TICKS, len(task.obs_names))),
        jnp.zeros((EPISODE_TICKS, len(task.action_names))),
        jnp.zeros(EPISODE_TICKS),
    )


def is_running(episode: Episode) -> Bool[Array, "*episodes"]:
    """Whether an episode has ticks left."""
    return episode.tick < EPISODE_TICKS
