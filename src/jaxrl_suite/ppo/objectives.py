"""The loss of each phase, from its own parameters, a minibatch and a key for each sample."""

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from jaxrl_suite.ppo import distillation, losses
from jaxrl_suite.ppo.agent import Agent, Params, Weights
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.masks import apply_masks
from jaxrl_suite.ppo.phases import Stats
from jaxrl_suite.ppo.targets import Samples
from jaxrl_suite.ppo.tvf import TVF
from jaxrl_suite.trainer import Hyper


class Objectives:
    """The losses of one config. `weights` gives what is not trained: normalisers and masks."""

    def __init__(self, config: PPOConfig, agent: Agent, tvf: TVF | None) -> None:
        self._config, self._agent, self._tvf = config, agent, tvf

    def actor_critic(
        self,
        hyper: Hyper,
        remaining: Float[Array, ""],
        weights: Weights,
        params: Params,
        batch: Samples,
        keys: PRNGKeyArray,
    ) -> tuple[Array, Stats]:
        """Add up the losses of the policy and of the value heads, where `params` holds them."""
        config, heads = self._config, self._heads(hyper, weights, params, batch.obs)
        total: Array = jnp.zeros(())
        stats: Stats = {}
        if "policy" in heads:
            total, stats = losses.policy_loss(
                self._agent.distribution(params, heads["policy"]),
                batch.acting_policy,
                batch.actions,
                batch.advantages,
                hyper["clip_epsilon"] * (remaining if config.anneal_clip_epsilon else 1),
                hyper["entropy_bonus"] * (remaining if config.anneal_entropy_bonus else 1),
                per_dimension=config.gaussian_ratio == "per_dimension",
            )
        if "value" in heads:
            error, terms = self._critic(hyper, heads, batch, keys)
            total, stats = total + error, {**stats, **terms, "valueLoss": error}
        return total, stats

    def distil(
        self,
        hyper: Hyper,
        weights: Weights,
        params: Params,
        batch: distillation.DistilBatch,
        keys: PRNGKeyArray,
    ) -> tuple[Array, Stats]:
        """The actor's error on what the critic teaches, and its policy's drift."""
        heads = self._heads(hyper, weights, params, batch.obs)
        return distillation.loss(
            self._config.distil,
            hyper["distil.beta"],
            self._agent.distribution(params, heads["policy"]),
            heads["distil"],
            batch,
            self._tvf.weights if self._tvf else None,
        )

    def predictor(
        self, hyper: Hyper, weights: Weights, params: Params, batch: Samples, keys: PRNGKeyArray
    ) -> tuple[Array, Stats]:
        """The error of RND's predictor."""
        return self._agent.rnd_error(hyper, weights._replace(params=params), batch.obs).mean(), {}

    def _critic(
        self, hyper: Hyper, heads: dict[str, Array], batch: Samples, keys: PRNGKeyArray
    ) -> tuple[Array, Stats]:
        terms, coef = {}, hyper["value_coef"]
        if self._tvf and batch.tvf_targets is not None:
            terms["tvfLoss"] = self._tvf.loss(hyper, heads["tvf"], batch.tvf_targets, keys)
        if batch.intrinsic_targets is not None:
            found = heads["value"][:, 1]
            terms["intrinsicValueLoss"] = losses.value_loss(found, batch.intrinsic_targets, coef)
        errors = list(terms.values())
        if not self._tvf or self._config.tvf.include_ext:
            errors.append(losses.value_loss(heads["value"][:, 0], batch.targets, coef))
        return sum(errors[1:], errors[0]), terms

    def _heads(
        self, hyper: Hyper, weights: Weights, params: Params, obs: Shaped[Array, "batch *obs"]
    ) -> dict[str, Array]:
        inputs = self._agent.inputs(hyper, weights.obs_moments, obs)
        return self._agent.heads(apply_masks(params, weights.tvf_masks), inputs)
