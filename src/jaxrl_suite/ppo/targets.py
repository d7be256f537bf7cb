"""From a rollout to what the losses read: rewards are shaped, scaled and turned into returns."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped

from jaxrl_suite.nets.distributions import Distribution
from jaxrl_suite.ppo import normalizers, returns, rnd
from jaxrl_suite.ppo.agent import Agent, Estimates, Weights
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.readings import Read, merge, read_rollout, read_steps
from jaxrl_suite.ppo.rewards import Repeats, find_repeats
from jaxrl_suite.ppo.rollout import Rollout
from jaxrl_suite.ppo.trimming import Clock
from jaxrl_suite.ppo.tvf import TVF, own_gamma
from jaxrl_suite.trainer import Hyper, Latest, Metrics


class LearnerState(NamedTuple):
    """What the update carries from one iteration to the next. A part that is off has None."""

    weights: Weights
    optimizers: dict[str, Any]
    discounted_returns: Float[Array, " envs"]
    intrinsic_returns: Float[Array, " envs"] | None = None
    clock: Clock | None = None
    distil_stats: Any = None
    repeats: Repeats | None = None


class Samples(NamedTuple):
    """A rollout as the losses read it."""

    obs: Shaped[Array, "samples *obs"]
    actions: Shaped[Array, "samples ..."]
    acting_policy: Distribution
    advantages: Float[Array, " samples"]
    targets: Float[Array, " samples"]
    tvf_targets: Float[Array, "samples heads"] | None
    intrinsic_targets: Float[Array, " samples"] | None
    distil_targets: Float[Array, "samples outputs"] | None


class Targets:
    """The advantages and the value targets of one config."""

    def __init__(self, config: PPOConfig, agent: Agent, tvf: TVF | None) -> None:
        self._config, self._agent, self._tvf = config, agent, tvf

    def shape_rewards(
        self, hyper: Hyper, potential: Read, rollout: Rollout, steps: Float[Array, ""]
    ) -> tuple[Rollout, Metrics]:
        """Add the shaping term to the rewards of a rollout that began at `steps`."""
        values, finals = read_rollout(self._config, potential, rollout)
        term = returns.shaping_term(rollout.dones, values, finals, hyper["gamma"])
        term = jnp.where(steps >= hyper["shaping.from_step"], hyper["shaping.coef"] * term, 0)
        return rollout._replace(rewards=rollout.rewards + term), {"ShapingShapedReward": term}

    def prepare(
        self, hyper: Hyper, state: LearnerState, rollout: Rollout, key: PRNGKeyArray
    ) -> tuple[LearnerState, Samples, Metrics]:
        """Return the state with its normalisers updated, and the samples."""
        config, weights, dones = self._config, state.weights, rollout.dones
        metrics: dict[str, Any] = {}
        rewards = rollout.rewards
        if config.normalize_rewards:
            state, rewards = self.normalize(hyper, state, rewards, dones)
            metrics["rewardScale"] = Latest(normalizers.reward_scale(state.weights.return_moments))
        if state.repeats is not None:
            repeats, is_stuck = find_repeats(
                state.repeats, rollout.actions, hyper["max_repeated_actions"]
            )
            state = state._replace(repeats=repeats)
            rewards -= hyper["repeated_action_penalty"] * is_stuck
            metrics["penalizedFraction"] = is_stuck.mean(dtype=jnp.float32)

        critic = functools.partial(self._agent.estimates, hyper, weights)
        found, finals = read_rollout(config, critic, rollout)
        values, final_values, tvf_targets = found.value, finals.value, None
        if self._tvf:
            clock, (tvf_targets, values, final_values) = self._tvf.estimate(
                hyper, state.clock, rewards, dones, found.truncated, finals.truncated, key
            )
            state = state._replace(clock=clock)
        gae = functools.partial(
            returns.advantages_and_targets, rewards, values, dones, final_values, hyper["gamma"]
        )
        advantages, targets = gae(hyper["lambda_policy"], hyper["lambda_value"])
        metrics["explainedVariance"] = returns.explained_variance(values[:-1], targets)

        distil_targets = intrinsic_targets = None
        if config.distils and config.distil.target == "value":
            distil_targets = distilled_values(found)[:-1]
        elif config.distils:
            both = gae(hyper["distil.target_lambda"], hyper["distil.target_lambda"])
            distil_targets = both[config.distil.target == "return"][..., None]
        if config.rnd.enabled:
            state, bonus, intrinsic_targets, own = self._explore(
                hyper, state, rollout, found.intrinsic, finals.intrinsic
            )
            advantages, metrics = advantages + hyper["rnd.scale"] * bonus, metrics | own

        samples = Samples(
            rollout.obs,
            rollout.actions,
            self._agent.distribution(weights.params, rollout.policy_heads),
            self._scaled(hyper, advantages),
            targets,
            tvf_targets,
            intrinsic_targets,
            distil_targets,
        )
        return state, jax.tree.map(merge, samples), metrics

    def normalize(
        self,
        hyper: Hyper,
        state: LearnerState,
        rewards: Float[Array, "time envs"],
        dones: Bool[Array, "time envs"],
    ) -> tuple[LearnerState, Float[Array, "time envs"]]:
        """Scale rewards, and update the moments that do so."""
        moments, discounted, rewards = normalizers.normalize_rewards(
            state.weights.return_moments,
            state.discounted_returns,
            rewards,
            dones,
            own_gamma(hyper) if self._tvf else hyper["gamma"],
            hyper.get("reward_clip"),
        )
        weights = state.weights._replace(return_moments=moments)
        return state._replace(weights=weights, discounted_returns=discounted), rewards

    def _explore(
        self,
        hyper: Hyper,
        state: LearnerState,
        rollout: Rollout,
        values: Float[Array, "time+1 envs"],
        final_values: Float[Array, "time envs"],
    ) -> tuple[LearnerState, Array, Array, dict[str, Any]]:
        """Return the state, the intrinsic advantages, their targets, and metrics."""
        config, weights = self._config, state.weights
        novelty = functools.partial(self._agent.rnd_error, hyper, weights)
        errors = read_steps(config, novelty, rollout.obs)
        carried: Any = (weights.intrinsic_moments, state.intrinsic_returns)
        (moments, running), rewards, advantages, targets = rnd.intrinsic_returns(
            config.rnd, hyper, carried, errors, rollout.dones, values, final_values
        )
        weights = weights._replace(intrinsic_moments=moments)
        metrics = {"rndError": errors.mean(), "intrinsicReward": rewards.mean()}
        return (
            state._replace(weights=weights, intrinsic_returns=running),
            advantages,
            targets,
            metrics,
        )

    def _scaled(self, hyper: Hyper, advantages: Array) -> Float[Array, "time envs"]:
        if self._config.normalize_advantages:
            ddof = int(self._config.unbiased_advantage_std and advantages.size > 1)
            advantages = returns.standardize(advantages, hyper["advantage_epsilon"], ddof)
        if "advantage_clip" in hyper:
            advantages = jnp.clip(advantages, -hyper["advantage_clip"], hyper["advantage_clip"])
        return advantages


def distilled_values(estimates: Estimates) -> Float[Array, "*batch outputs"]:
    """What `distil.target=value` teaches: every untrimmed head of TVF, or else the one value."""
    return estimates.value[..., None] if estimates.truncated is None else estimates.truncated
