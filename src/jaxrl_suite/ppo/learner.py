"""PPO's update: from a rollout to new weights. It never touches an environment."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrl_suite.ppo import distillation
from jaxrl_suite.ppo.agent import Agent, Weights
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.objectives import Objectives
from jaxrl_suite.ppo.phases import Phase
from jaxrl_suite.ppo.readings import Read, read_samples
from jaxrl_suite.ppo.rewards import init_repeats, squash
from jaxrl_suite.ppo.rollout import Rollout
from jaxrl_suite.ppo.targets import LearnerState, Samples, Targets, distilled_values
from jaxrl_suite.ppo.tvf import TVF
from jaxrl_suite.ppo.warmup import Warmup
from jaxrl_suite.trainer import Hyper, Latest, Metrics, Rate, Total, Window

_FIRST_COLUMNS = ("loss", "gradNorm", "entropy", "perplexity")
_TARGET_STREAM = 16


class Learner:
    """The returns and the optimisation phases of one config."""

    def __init__(self, config: PPOConfig, agent: Agent, time_limit: int | None) -> None:
        self._config, self._agent = config, agent
        self.tvf = TVF(config.tvf, time_limit) if config.tvf.enabled else None
        self.targets = Targets(config, agent, self.tvf)
        self._objectives = Objectives(config, agent, self.tvf)
        trained: dict[str, tuple[str, ...]] = {
            "policy": ("policy_net", "value_net")[: 1 + (config.architecture == "separate")],
            "value": ("value_net",),
            "distil": ("policy_net",),
            "rnd": ("rnd_predictor",),
        }
        self.phases = [Phase(config, name, trained[name]) for name in config.phase_names]
        self._periods = {phase.name: 1 for phase in self.phases} | {"distil": config.distil.period}

    def init(self, hyper: Hyper, weights: Weights) -> LearnerState:
        """Return the state before any update."""
        config = self._config
        optimizers = {phase.name: phase.init(hyper, weights.params) for phase in self.phases}
        state = LearnerState(
            weights,
            optimizers,
            jnp.zeros(config.num_envs),
            jnp.zeros(config.num_envs) if config.rnd.enabled else None,
            self.tvf.init(config.num_envs) if self.tvf else None,
            repeats=init_repeats(config.num_envs) if "repeated_action_penalty" in hyper else None,
        )
        for phase in (phase for phase in self.phases if self._periods[phase.name] > 1):
            names = (*distillation.STATS, "loss", "gradNorm")
            state = state._replace(distil_stats=dict.fromkeys(names, jnp.zeros(phase.updates)))
        return state

    def restart(
        self, hyper: Hyper, state: LearnerState, warmup: Warmup, time: Int[Array, " envs"]
    ) -> LearnerState:
        """Forget the episodes under way. New ones have come through `warmup`, to step `time`."""
        fresh = self.init(hyper, state.weights)
        state = state._replace(
            discounted_returns=fresh.discounted_returns,
            intrinsic_returns=fresh.intrinsic_returns,
            clock=state.clock and state.clock._replace(time=time),
            repeats=fresh.repeats,
        )
        if not (self._config.normalize_rewards and len(warmup.rewards)):
            return state
        rewards = squash(hyper, warmup.rewards, sqrt=self._config.sqrt_rewards)
        return self.targets.normalize(hyper, state, rewards, warmup.ends)[0]

    def update(
        self,
        hyper: Hyper,
        state: LearnerState,
        rollout: Rollout,
        i: Int[Array, ""],
        key: PRNGKeyArray,
        potential: Read | None = None,
    ) -> tuple[LearnerState, Metrics]:
        """Learn from the rollout of iteration `i`, with its rewards shaped by any `potential`."""
        config, size = self._config, rollout.rewards.size
        remaining = jnp.maximum(0, 1 - i * (size / config.total_steps))
        rollout = rollout._replace(rewards=squash(hyper, rollout.rewards, sqrt=config.sqrt_rewards))
        shaped: Metrics = {}
        if potential:
            rollout, shaped = self.targets.shape_rewards(hyper, potential, rollout, i * float(size))
        state, samples, metrics = self.targets.prepare(
            hyper, state, rollout, jax.random.fold_in(key, _TARGET_STREAM)
        )

        first = "distil" if config.distil.order == "before_policy" else None
        found = {}
        for index, phase in sorted(enumerate(self.phases), key=lambda each: each[1].name != first):
            rates = phase.learning_rates(hyper, remaining)
            own_key = jax.random.fold_in(key, index)
            run = functools.partial(self._run, phase, hyper, remaining, rates, samples, own_key)
            period = self._periods[phase.name]
            state, own = run(state) if period == 1 else _run_if_due(run, state, i, period)
            found[phase.name] = {**own, "learningRate": Latest(rates[0])}
        return state, {**self._counts(i), **self._columns(found), **shaped, **metrics}

    def _run(
        self,
        phase: Phase,
        hyper: Hyper,
        remaining: Float[Array, ""],
        rates: Float[Array, " epochs"],
        samples: Samples,
        key: PRNGKeyArray,
        state: LearnerState,
    ) -> tuple[LearnerState, dict[str, Any]]:
        weights, objectives = state.weights, self._objectives
        chosen: Any = phase.choose(samples, key)
        if phase.name == "distil":
            chosen = self._distil_batch(hyper, weights, chosen, is_subset=phase.is_partial)
            loss = functools.partial(objectives.distil, hyper, weights)
        elif phase.name == "rnd":
            loss = functools.partial(objectives.predictor, hyper, weights)
        else:
            loss = functools.partial(objectives.actor_critic, hyper, remaining, weights)
        params, optimizer, stats = phase.run(
            hyper, rates, loss, weights.params, state.optimizers[phase.name], chosen, key
        )
        optimizers = state.optimizers | {phase.name: optimizer}
        return state._replace(weights=weights._replace(params=params), optimizers=optimizers), stats

    def _distil_batch(
        self, hyper: Hyper, weights: Weights, samples: Samples, *, is_subset: bool
    ) -> distillation.DistilBatch:
        config, agent = self._config, self._agent

        def read(function: Any) -> Any:
            return read_samples(config, functools.partial(function, hyper, weights), samples.obs)

        targets: Any = samples.distil_targets
        if is_subset and config.distil.target == "value":
            targets = distilled_values(read(agent.estimates))
        reference = agent.distribution(weights.params, read(agent.policy_head))
        return distillation.DistilBatch(samples.obs, samples.actions, reference, targets)

    def _counts(self, i: Int[Array, ""]) -> Metrics:
        updates: Any = 0
        replay: Any = 0.0
        so_far: Any = 0.0
        for phase in self.phases:
            period = self._periods[phase.name]
            is_due, share = True, 1.0
            if period > 1:
                is_due, share = (i + 1) % period == 0, (i + 1) // period / (i + 1)  # type: ignore[assignment]
            updates += phase.updates * is_due
            replay += phase.replay_ratio / period
            so_far += phase.replay_ratio * share
        return {
            "Diagnostics/CumUpdates": Total(updates),
            "Diagnostics/UpdatesPerSecond": Rate(updates),
            "Diagnostics/ReplayRatio": Latest(replay),
            "Diagnostics/CumReplayRatio": Latest(so_far),
        }

    def _columns(self, found: dict[str, dict[str, Any]]) -> Metrics:
        """Name each phase's diagnostics: a later one's `gradNorm` is `valueGradNorm`, and so on."""
        stats: dict[str, Any] = {}
        for phase in self.phases:
            for name, value in found[phase.name].items():
                is_own = name in stats or phase.name in ("distil", "rnd")
                stats[f"{phase.name}{name[0].upper()}{name[1:]}" if is_own else name] = value
        return {name: stats[name] for name in (*_FIRST_COLUMNS, *stats) if name in stats}


def _run_if_due(
    run: Any, state: LearnerState, i: Int[Array, ""], period: int
) -> tuple[LearnerState, dict[str, Any]]:
    """Distil in the last iteration of each period. The others report the latest phase again."""

    def distil(state: LearnerState) -> LearnerState:
        state, stats = run(state)
        return state._replace(distil_stats=stats)

    state = jax.lax.cond((i + 1) % period == 0, distil, lambda state: state, state)
    return state, {
        name: Window(values, len(values) * (i + 1 >= period))
        for name, values in sorted(state.distil_stats.items())
    }
