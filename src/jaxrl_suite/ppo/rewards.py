"""Changes to the rewards that are learned from. Logged returns never include them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxrl_suite.ppo import normalizers, returns
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.part import Iteration, Part
from jaxrl_suite.ppo.phases import LearnerState
from jaxrl_suite.ppo.readings import read_rollout
from jaxrl_suite.ppo.rollout import Warmup
from jaxrl_suite.ppo.tvf import own_gamma
from jaxrl_suite.trainer import Hyper, Latest
from jaxrl_suite.trainer.loops import discounted_sums


class Repeats(NamedTuple):
    """Each environment's last action, and how often it has been repeated since it was chosen."""

    action: Int[Array, " envs"]
    times: Int[Array, " envs"]


def squash(hyper: Hyper, rewards: Float[Array, "*shape"], *, sqrt: bool) -> Float[Array, "*shape"]:
    """Clip to ±`raw_reward_clip`, or take sign(r)(√(|r| + 1) − 1) + 0.001r (Pohlen et al. 2018)."""
    if sqrt:
        return jnp.sign(rewards) * (jnp.sqrt(jnp.abs(rewards) + 1) - 1) + 0.001 * rewards
    if "raw_reward_clip" in hyper:
        return jnp.clip(rewards, -hyper["raw_reward_clip"], hyper["raw_reward_clip"])
    return rewards


def init_repeats(num_envs: int) -> Repeats:
    """Return the state before any action."""
    return Repeats(jnp.full(num_envs, -1, jnp.int32), jnp.zeros(num_envs, jnp.int32))


def find_repeats(
    repeats: Repeats, actions: Int[Array, "time envs"], most: ArrayLike
) -> tuple[Repeats, Bool[Array, "time envs"]]:
    """Mark the actions that have been repeated more than `most` times running."""
    is_same = jnp.int32(actions == jnp.concatenate([repeats.action[None], actions[:-1]]))
    times = discounted_sums(is_same, is_same, repeats.times)
    return Repeats(actions[-1], times[-1]), times > most


class Shaping(Part):
    """Potential-based shaping by a frozen critic, whose weights are `data["shaping"]`."""

    def __init__(self, config: PPOConfig, potential: Callable[[Any, Array], Array]) -> None:
        self._config, self._potential = config, potential

    def change_rewards(self, iteration: Iteration) -> None:
        hyper, rollout = iteration.hyper, iteration.rollout
        potential = functools.partial(self._potential, iteration.data["shaping"])
        values, finals = read_rollout(self._config, potential, rollout, iteration.limit_spacing)
        term = returns.shaping_term(rollout.dones, values, finals, hyper["gamma"])
        has_begun = iteration.i * float(rollout.rewards.size) >= hyper["shaping.from_step"]
        term = jnp.where(has_begun, hyper["shaping.coef"] * term, 0)
        iteration.rewards += term
        iteration.metrics["ShapingShapedReward"] = term


class RewardScaling(Part):
    """`normalize_rewards`: rewards are divided by the deviation of their discounted sum."""

    def __init__(self, config: PPOConfig) -> None:
        self._config = config

    def restart(self, hyper: Hyper, state: LearnerState, warmup: Warmup) -> LearnerState:
        state = state._replace(discounted_returns=jnp.zeros(self._config.num_envs))
        if not len(warmup.rewards):
            return state
        rewards = squash(hyper, warmup.rewards, sqrt=self._config.sqrt_rewards)
        return self._scale(hyper, state, rewards, warmup.ends)[0]

    def change_rewards(self, iteration: Iteration) -> None:
        iteration.state, iteration.rewards = self._scale(
            iteration.hyper, iteration.state, iteration.rewards, iteration.rollout.dones
        )
        scale = normalizers.reward_scale(iteration.state.weights.return_moments)
        iteration.metrics["rewardScale"] = Latest(scale)

    def _scale(
        self, hyper: Hyper, state: LearnerState, rewards: Array, dones: Array
    ) -> tuple[LearnerState, Float[Array, "time envs"]]:
        moments, discounted, rewards = normalizers.normalize_rewards(
            state.weights.return_moments,
            state.discounted_returns,
            rewards,
            dones,
            own_gamma(hyper) if self._config.tvf.enabled else hyper["gamma"],
            hyper.get("reward_clip"),
        )
        weights = state.weights._replace(return_moments=moments)
        return state._replace(weights=weights, discounted_returns=discounted), rewards


class RepeatPenalty(Part):
    """`repeated_action_penalty`: taken from the reward of an action that is repeated too often."""

    def init(self, hyper: Hyper, state: LearnerState) -> LearnerState:
        return state._replace(repeats=init_repeats(len(state.discounted_returns)))

    def restart(self, hyper: Hyper, state: LearnerState, warmup: Warmup) -> LearnerState:
        return self.init(hyper, state)

    def change_rewards(self, iteration: Iteration) -> None:
        hyper, state = iteration.hyper, iteration.state
        repeats, is_stuck = find_repeats(
            state.repeats, iteration.rollout.actions, hyper["max_repeated_actions"]
        )
        iteration.state = state._replace(repeats=repeats)
        iteration.rewards -= hyper["repeated_action_penalty"] * is_stuck
        iteration.metrics["penalizedFraction"] = is_stuck.mean(dtype=jnp.float32)
