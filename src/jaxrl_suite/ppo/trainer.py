"""PPO on the trainer contract: an iteration is a rollout and an update."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Int, PRNGKeyArray

from jaxrl_suite.diagnostics.episodes import Episodes, init_episodes, recent_return, record_episodes
from jaxrl_suite.envs.task import Position, Task
from jaxrl_suite.ppo import flat
from jaxrl_suite.ppo.agent import Agent, Params, Weights
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.learner import Learner, LearnerState
from jaxrl_suite.ppo.policy import make_policy
from jaxrl_suite.ppo.rollout import collect, first_return, play
from jaxrl_suite.trainer import CPU_BLOCK, Hyper, Metrics, Score, Trainer

_FIRST_RETURN_STREAM = 0x66697273
_CACHED_FEATURES = 2**16
"""How many outputs of one layer, over a block's members, a CPU core's cache should hold."""


class PPOState(NamedTuple):
    """Everything that the next iteration needs."""

    learner: LearnerState
    positions: Position
    episodes: Episodes
    key: PRNGKeyArray


class PPO(Trainer):
    """PPO with a categorical or Gaussian policy. Its score is the mean of its recent returns."""

    Config = PPOConfig
    score = Score("ReturnAverage", higher_is_better=True)
    log_interval = 100_000

    def __init__(self, config: PPOConfig) -> None:
        super().__init__(config)
        self.task = Task(config)
        self.agent = Agent(config, self.task.obs, self.task.actions)
        self.learner = Learner(config, self.agent)
        self.units_per_step = config.num_envs * config.rollout_steps
        rows = max(phase.micro_size for phase in self.learner.phases)
        self.cpu_block = min(
            max(_CACHED_FEATURES // (rows * max([*config.widths, 1])), 1), CPU_BLOCK
        )
        self.notes = self.task.notes
        self.description = {"subject": self.task.label}
        own = config.value_opt.model_dump(exclude_none=True, exclude={"learning_rate"})
        if own and "value" not in config.phase_names:  # The runner finds unread numbers itself.
            self.notes += (f"value_opt.{next(iter(own))} has no effect without architecture=dual.",)

    def init(self, hyper: Hyper, data: Any, key: PRNGKeyArray) -> PPOState:
        weights_key, env_key, key = jax.random.split(key, 3)
        params, num_envs = self.task.params(hyper), self.config.num_envs
        positions = jax.vmap(lambda key: self.task.reset(key, params))(
            jax.random.split(env_key, num_envs)
        )
        learner = self.learner.init(hyper, self.agent.init(hyper, weights_key))
        return PPOState(
            learner, positions, init_episodes(num_envs, self.config.episode_window), key
        )

    def step(
        self, hyper: Hyper, data: Any, state: PPOState, i: Int[Array, ""]
    ) -> tuple[PPOState, Metrics]:
        rollout_key, update_key, key = jax.random.split(state.key, 3)
        weights, positions, rollout = collect(
            self.config,
            self.task,
            self.agent,
            hyper,
            state.learner.weights,
            state.positions,
            rollout_key,
        )
        episodes, episode_metrics = record_episodes(
            state.episodes, rollout.rewards, rollout.terminated | rollout.truncated, hyper["gamma"]
        )
        learner, update_metrics = self.learner.update(
            hyper, state.learner._replace(weights=weights), rollout, i, update_key
        )
        return PPOState(learner, positions, episodes, key), {**episode_metrics, **update_metrics}

    def weights(self, state: PPOState) -> dict[str, Weights]:
        return {"last": state.learner.weights}

    def evaluate(
        self, hyper: Hyper, data: Any, weights: Weights, key: PRNGKeyArray
    ) -> dict[str, Array]:
        return play(self.config, self.task, self.agent, hyper, weights, key)

    def emit(self, hyper: Hyper, data: Any, state: PPOState, is_first: bool) -> dict[str, Array]:
        """Return the policy as a vector, and the recent return, which the first one has to earn."""
        weights, found = state.learner.weights, recent_return(state.episodes)
        if is_first:
            key = jax.random.fold_in(state.key, _FIRST_RETURN_STREAM)
            found = first_return(self.config, self.task, self.agent, hyper, weights, key)
        policy = flat.flatten(weights.params["policy_net"], self.config.log_std_scale)
        return {"policy": policy, "return": found}

    def learned(self, state: PPOState) -> LearnerState:
        return state.learner

    def parameters(self, weights: Weights) -> Params:
        return weights.params

    def adopt(self, state: PPOState, weights: Weights) -> PPOState:
        return state._replace(learner=state.learner._replace(weights=weights))

    def policy(self, hyper: Hyper, weights: Weights) -> Callable[..., Array]:
        return make_policy(self.task, self.agent, hyper, weights, self.config.clip_actions)
