"""Random network distillation (Burda et al. 2019).

A predictor is trained to copy a frozen random network. Its error is large where the agent has
seldom been, and is paid as an intrinsic reward.
"""

import functools
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxrl_suite.ppo import normalizers, returns
from jaxrl_suite.ppo.agent import Agent
from jaxrl_suite.ppo.batch import Loss
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.normalizers import Moments
from jaxrl_suite.ppo.part import Iteration, Part
from jaxrl_suite.ppo.part_configs import RNDConfig
from jaxrl_suite.ppo.phases import LearnerState, Phase
from jaxrl_suite.ppo.readings import read_steps
from jaxrl_suite.ppo.rollout import Warmup
from jaxrl_suite.trainer import Hyper

Carried = tuple[Moments, Float[Array, " envs"]]
"""The moments of the errors' discounted sum, and each environment's sum so far."""

_ERROR_CLIP = 5


class RND(Part):
    """The intrinsic advantages, the loss of their value head, and the predictor's phase."""

    def __init__(self, config: PPOConfig, agent: Agent, value_loss: Loss, loss: Loss) -> None:
        self._config, self._agent, self._value_loss = config, agent, value_loss
        self.phases = (Phase(config, "rnd", ("rnd_predictor",), loss),)

    def init(self, hyper: Hyper, state: LearnerState) -> LearnerState:
        return state._replace(intrinsic_returns=jnp.zeros(self._config.num_envs))

    def restart(self, hyper: Hyper, state: LearnerState, warmup: Warmup) -> LearnerState:
        return self.init(hyper, state)

    def change_advantages(self, iteration: Iteration) -> None:
        hyper, state, rollout = iteration.hyper, iteration.state, iteration.rollout
        novelty = functools.partial(self._agent.rnd_error, hyper, state.weights)
        errors = read_steps(self._config, novelty, rollout.obs)
        carried: Any = state.weights.intrinsic_moments, state.intrinsic_returns
        values: Any = iteration.estimates.intrinsic, iteration.final_estimates.intrinsic
        (moments, running), rewards, advantages, targets = intrinsic_returns(
            self._config.rnd, hyper, carried, errors, rollout.dones, *values
        )
        weights = state.weights._replace(intrinsic_moments=moments)
        iteration.state = state._replace(weights=weights, intrinsic_returns=running)
        iteration.advantages += hyper["rnd.scale"] * advantages
        iteration.extras["intrinsic_targets"] = targets
        iteration.metrics |= {"rndError": errors.mean(), "intrinsicReward": rewards.mean()}

    def critic_losses(self, losses: list[Loss]) -> list[Loss]:
        return [self._value_loss, *losses]


def intrinsic_returns(
    config: RNDConfig,
    hyper: Hyper,
    carried: Carried,
    errors: Float[Array, "time envs"],
    dones: Bool[Array, "time envs"],
    values: Float[Array, "time+1 envs"],
    final_values: Float[Array, "time envs"],
) -> tuple[
    Carried, Float[Array, "time envs"], Float[Array, "time envs"], Float[Array, "time envs"]
]:
    """Turn a rollout's errors into intrinsic rewards, and those into GAE at `lambda_policy`.

    An error is clipped to 5, and divided by the deviation of the errors' discounted sum.

    Returns:
        What to carry on, the rewards, their advantages, and the targets of the intrinsic value.
    """
    gamma, lambda_ = hyper["rnd.gamma"], hyper["lambda_policy"]
    errors, dones = jnp.minimum(errors, _ERROR_CLIP), dones & (not config.propagation)
    moments, running, _ = normalizers.normalize_rewards(*carried, errors, dones, gamma, None)
    rewards = errors / (jnp.sqrt(moments.var) + 1e-5)
    if config.center:
        rewards -= rewards.mean()
    advantages, targets = returns.advantages_and_targets(
        rewards, values, dones, final_values, gamma, lambda_, lambda_
    )
    return (moments, running), rewards, advantages, targets
