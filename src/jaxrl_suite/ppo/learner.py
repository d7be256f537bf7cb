"""PPO's update: from a rollout to new weights. It never touches an environment."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from jaxrl_suite.ppo import losses, normalizers, returns
from jaxrl_suite.ppo.agent import Agent, Params, Weights
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.distributions import Distribution
from jaxrl_suite.ppo.phases import Phase, Stats
from jaxrl_suite.ppo.rollout import Rollout
from jaxrl_suite.trainer import Hyper, Latest, Metrics, Rate, Total

_FIRST_COLUMNS = ("loss", "gradNorm", "entropy", "perplexity")


class LearnerState(NamedTuple):
    """What the update carries from one iteration to the next."""

    weights: Weights
    optimizers: dict[str, Any]
    discounted_returns: Float[Array, " envs"]


class Samples(NamedTuple):
    """A rollout as the losses read it."""

    obs: Shaped[Array, "samples *obs"]
    actions: Shaped[Array, "samples ..."]
    acting_policy: Distribution
    advantages: Float[Array, " samples"]
    targets: Float[Array, " samples"]


class Learner:
    """The returns and the optimisation phases of one config."""

    def __init__(self, config: PPOConfig, agent: Agent) -> None:
        self._config, self._agent = config, agent
        trained: dict[str, list[tuple[str, ...]]] = {
            "single": [("policy_net",)],
            "separate": [("policy_net", "value_net")],
            "dual": [("policy_net",), ("value_net",)],
        }
        self.phases = [
            Phase(config, name, networks)
            for name, networks in zip(config.phase_names, trained[config.architecture], strict=True)
        ]

    def init(self, hyper: Hyper, weights: Weights) -> LearnerState:
        """Return the state before any update."""
        optimizers = {phase.name: phase.init(hyper, weights.params) for phase in self.phases}
        return LearnerState(weights, optimizers, jnp.zeros(self._config.num_envs))

    def update(
        self,
        hyper: Hyper,
        state: LearnerState,
        rollout: Rollout,
        i: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[LearnerState, Metrics]:
        """Learn from the rollout of iteration `i`."""
        config = self._config
        remaining = jnp.maximum(0, 1 - i * (rollout.rewards.size / config.total_steps))
        state, samples, metrics = self._prepare(hyper, state, rollout)
        params, optimizers = state.weights.params, {}
        stats: dict[str, Any] = {}
        for index, phase in enumerate(self.phases):
            rates = phase.learning_rates(hyper, remaining)
            loss = functools.partial(self._loss, hyper, remaining, state.weights)
            params, optimizers[phase.name], own = phase.run(
                hyper,
                rates,
                loss,
                params,
                state.optimizers[phase.name],
                samples,
                jax.random.fold_in(key, index),
            )
            for name, value in {**own, "learningRate": Latest(rates[0])}.items():
                # A later phase's `gradNorm` is logged as `valueGradNorm`, and so on.
                stats[f"{phase.name}{name[0].upper()}{name[1:]}" if name in stats else name] = value

        updates = sum(phase.updates for phase in self.phases)
        replay = Latest(float(sum(phase.epochs for phase in self.phases)))
        return state._replace(
            weights=state.weights._replace(params=params), optimizers=optimizers
        ), {
            "Diagnostics/CumUpdates": Total(updates),
            "Diagnostics/UpdatesPerSecond": Rate(updates),
            "Diagnostics/ReplayRatio": replay,
            "Diagnostics/CumReplayRatio": replay,
            **{name: stats[name] for name in (*_FIRST_COLUMNS, *stats)},
            **metrics,
        }

    def _prepare(
        self, hyper: Hyper, state: LearnerState, rollout: Rollout
    ) -> tuple[LearnerState, Samples, Metrics]:
        config, weights = self._config, state.weights
        dones = rollout.terminated | rollout.truncated
        rewards = rollout.rewards
        metrics: dict[str, Any] = {}
        if config.normalize_rewards:
            moments, discounted, rewards = normalizers.normalize_rewards(
                weights.return_moments,
                state.discounted_returns,
                rewards,
                dones,
                hyper["gamma"],
                hyper.get("reward_clip"),
            )
            state = state._replace(
                weights=weights._replace(return_moments=moments), discounted_returns=discounted
            )
            metrics["rewardScale"] = Latest(normalizers.reward_scale(moments))

        obs = jnp.concatenate([rollout.obs, rollout.next_obs[None]])
        values = self._values(hyper, weights, _merge(obs)).reshape(obs.shape[:2])
        final_values = jnp.zeros_like(rewards)
        if config.bootstrap_time_limits:
            cut = rollout.truncated & ~rollout.terminated
            final_values = self._values_where(hyper, weights, rollout.final_obs, cut)
        advantages, targets = returns.advantages_and_targets(
            rewards,
            values,
            dones,
            final_values,
            hyper["gamma"],
            hyper["lambda_policy"],
            hyper["lambda_value"],
        )
        if config.normalize_advantages:
            ddof = int(config.unbiased_advantage_std and advantages.size > 1)
            advantages = returns.standardize(advantages, hyper["advantage_epsilon"], ddof)
        if "advantage_clip" in hyper:
            advantages = jnp.clip(advantages, -hyper["advantage_clip"], hyper["advantage_clip"])
        metrics["explainedVariance"] = returns.explained_variance(values[:-1], targets)

        acting = self._agent.distribution(weights.params, rollout.policy_heads)
        samples = Samples(rollout.obs, rollout.actions, acting, advantages, targets)
        return state, jax.tree.map(_merge, samples), metrics

    def _values(
        self, hyper: Hyper, weights: Weights, obs: Shaped[Array, "batch *obs"]
    ) -> Float[Array, " batch"]:
        most = self._config.micro_batch_size
        if most is None or most >= self._config.num_envs * self._config.rollout_steps:
            return self._agent.values(hyper, weights, obs)
        return jax.lax.map(
            lambda one: self._agent.values(hyper, weights, one[None])[0], obs, batch_size=most
        )

    def _values_where(
        self,
        hyper: Hyper,
        weights: Weights,
        obs: Shaped[Array, "time envs *obs"],
        wanted: Bool[Array, "time envs"],
    ) -> Float[Array, "time envs"]:
        """Return V where `wanted` and 0 elsewhere.

        Time limits are rare, so each pass takes just the first wanted step of every environment.
        """
        times, envs = (jnp.arange(size) for size in wanted.shape)

        def fill(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            left, values = carry
            first = left.argmax(0)
            now = left & (times[:, None] == first[None])
            found = self._agent.values(hyper, weights, obs[first, envs])
            return left & ~now, jnp.where(now, found[None], values)

        start = (wanted, jnp.zeros(wanted.shape))
        return jax.lax.while_loop(lambda carry: carry[0].any(), fill, start)[1]

    def _loss(
        self, hyper: Hyper, remaining: Array, weights: Weights, params: Params, batch: Samples
    ) -> tuple[Array, Stats]:
        """Add up the losses of the heads that `params` holds."""
        config, agent = self._config, self._agent
        heads = agent.heads(params, agent.inputs(hyper, weights.obs_moments, batch.obs))
        total: Array = jnp.zeros(())
        stats: Stats = {}
        if "policy" in heads:
            total, stats = losses.policy_loss(
                agent.distribution(params, heads["policy"]),
                batch.acting_policy,
                batch.actions,
                batch.advantages,
                hyper["clip_epsilon"] * (remaining if config.anneal_clip_epsilon else 1),
                hyper["entropy_bonus"] * (remaining if config.anneal_entropy_bonus else 1),
                per_dimension=config.gaussian_ratio == "per_dimension",
            )
        if "value" in heads:
            error = losses.value_loss(heads["value"][:, 0], batch.targets, hyper["value_coef"])
            total, stats = total + error, {**stats, "valueLoss": error}
        return total, stats


def _merge(x: Shaped[Array, "time envs ..."]) -> Shaped[Array, "samples ..."]:
    return x.reshape(-1, *x.shape[2:])
