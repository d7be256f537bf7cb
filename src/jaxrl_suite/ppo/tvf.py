"""Truncated value functions: head k predicts the discounted sum of the next h_k rewards."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from jaxrl_suite.envs.config import PREFIX, TIME_LIMIT
from jaxrl_suite.errors import InputError
from jaxrl_suite.ppo import horizons, trimming, tvf_returns
from jaxrl_suite.ppo.batch import Loss
from jaxrl_suite.ppo.horizons import Horizons
from jaxrl_suite.ppo.part import Iteration, Part
from jaxrl_suite.ppo.part_configs import TVFConfig
from jaxrl_suite.ppo.phases import LearnerState
from jaxrl_suite.ppo.rollout import Warmup
from jaxrl_suite.ppo.trimming import Clock
from jaxrl_suite.trainer import Hyper

_TARGET_STREAM = 16


class Truncated(NamedTuple):
    """What the heads give the update.

    Attributes:
        targets: Of every head.
        values: The one value of each state that the advantages use.
        final_values: The same for the last state of an episode that a time limit cut, else 0.
    """

    targets: Float[Array, "time envs heads"]
    values: Float[Array, "time+1 envs"]
    final_values: Float[Array, "time envs"]


class TVF(Part):
    """The heads give the update its values, and their loss replaces the ordinary one.

    Args:
        config: Chooses the horizons.
        time_limit: The most steps that an episode lasts.
        term: The heads' term of the critic's loss, which by default calls `loss`.
    """

    def __init__(self, config: TVFConfig, time_limit: int | None, term: Loss) -> None:
        self._config, self._time_limit, self._term = config, time_limit, term
        longest = config.max_horizon or time_limit
        if longest is None or (config.trimming and time_limit is None):
            key = "max_horizon=none" if longest is None else f"trimming={config.trimming}"
            raise InputError(
                f"tvf.{key} needs a time limit, and this environment has none. Declare "
                f"{TIME_LIMIT} in its parameters, or set a host's simulator.time_limit."
            )
        self.horizons, self.weights = horizons.spread(
            config.value_heads, longest, config.head_spacing
        )

    def init(self, hyper: Hyper, state: LearnerState) -> LearnerState:
        method, envs = self._config.trimming, len(state.discounted_returns)
        return state._replace(clock=trimming.init_clock(envs, method) if method else None)

    def restart(self, hyper: Hyper, state: LearnerState, warmup: Warmup) -> LearnerState:
        time = (warmup.ends[::-1].cumsum(0) == 0).sum(0)  # The steps since the last end.
        return state._replace(clock=state.clock and state.clock._replace(time=time))

    def change_values(self, iteration: Iteration) -> None:
        heads: Any = iteration.estimates.truncated
        final_heads: Any = iteration.final_estimates.truncated
        clock, truncated = self.estimate(
            iteration.hyper,
            iteration.state.clock,
            iteration.rewards,
            iteration.rollout.dones,
            heads,
            final_heads,
            jax.random.fold_in(iteration.key, _TARGET_STREAM),
        )
        iteration.state = iteration.state._replace(clock=clock)
        iteration.extras["tvf_targets"], iteration.values, iteration.final_values = truncated

    def critic_losses(self, losses: list[Loss]) -> list[Loss]:
        return [self._term, *losses] if self._config.include_ext else [self._term]

    def estimate(
        self,
        hyper: Hyper,
        clock: Clock | None,
        rewards: Float[Array, "time envs"],
        dones: Bool[Array, "time envs"],
        heads: Float[Array, "time+1 envs heads"],
        final_heads: Float[Array, "time envs heads"],
        key: PRNGKeyArray,
    ) -> tuple[Clock | None, Truncated]:
        """Read a rollout's heads, and those of the states at which a time limit cut an episode."""
        config, (trim_key, draw_key) = self._config, jax.random.split(key)
        trimmed = heads
        if clock is not None:
            clock, left = trimming.run_clock(hyper, clock, dones, self._timeout(hyper))
            mode, clip = config.trimming_mode, hyper.get("tvf.trim_clip")
            trimmed = trimming.trim(self.horizons, heads, left, mode, clip, trim_key)
        if config.trim_advantages == "average":
            values = trimming.average_past(self.horizons, heads, left)
        else:
            values = self._value(hyper, trimmed if config.trim_advantages == "trimmed" else heads)

        steps, typical = len(rewards), self._typical_steps(hyper)
        targets = tvf_returns.targets(
            self.horizons,
            rewards,
            dones,
            jnp.where(dones[..., None], final_heads, trimmed[1:]),
            own_gamma(hyper),
            tvf_returns.draw_steps(config, self.horizons, steps, typical, draw_key),
            log=config.log_interpolation,
        )
        return clock, Truncated(targets, values, self._value(hyper, final_heads))

    def loss(
        self,
        hyper: Hyper,
        heads: Float[Array, "batch heads"],
        targets: Float[Array, "batch heads"],
        keys: PRNGKeyArray,
    ) -> Float[Array, ""]:
        """The heads' loss on a minibatch. With a key for each sample, it can be cut in any way."""
        weights: Any = self.weights
        if self._config.head_weighting == "h_weighted":
            weights = weights * favor_short(self.horizons, self._typical_steps(hyper))
        terms = 0.5 * jnp.square(heads - targets)
        if "tvf.horizon_dropout" in hyper:
            share = 1 - hyper["tvf.horizon_dropout"]
            kept = jax.vmap(lambda key: jax.random.bernoulli(key, share, terms.shape[1:]))(keys)
            terms = jnp.where(kept, terms / share, 0)
        return hyper["tvf.coef"] * over_heads(terms, weights)

    def _value(self, hyper: Hyper, heads: Float[Array, "*batch heads"]) -> Float[Array, "*batch"]:
        if "tvf.gamma" not in hyper:
            return heads[..., -1]
        return horizons.rediscount(self.horizons, heads, hyper["tvf.gamma"], hyper["gamma"])

    def _timeout(self, hyper: Hyper) -> ArrayLike:
        return hyper.get(PREFIX + TIME_LIMIT, self._time_limit or int(self.horizons[-1]))

    def _typical_steps(self, hyper: Hyper) -> Float[Array, ""]:
        typical = hyper["tvf.typical_steps"]
        return jnp.where(typical > 0, typical, self._timeout(hyper))


def own_gamma(hyper: Hyper) -> Float[Array, ""]:
    """The discount of the heads."""
    return hyper.get("tvf.gamma", hyper["gamma"])


def over_heads(
    terms: Float[Array, "batch heads"], weights: Float[ArrayLike, " heads"]
) -> Float[Array, ""]:
    """√K times the mean of the weighted terms, for K heads."""
    return terms.shape[1] ** 0.5 * (terms * jnp.asarray(weights)[None]).mean()


def favor_short(horizons: Horizons, typical: Float[ArrayLike, ""]) -> Float[Array, " heads"]:
    """Weigh each head by how often its errors are copied into longer ones: 1 + (M − h)/n̄."""
    uses = 1 + jnp.asarray(horizons[-1] - horizons) / typical
    return 2 * uses / (uses.min() + uses.max())
