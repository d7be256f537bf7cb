"""PPO: an iteration collects a rollout, and `learner` minimises this class's losses on it."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxrl_suite import trainer
from jaxrl_suite.diagnostics.episodes import (
    Episodes,
    init_episodes,
    init_infos,
    recent_return,
    record_episodes,
    record_infos,
    restart_episodes,
)
from jaxrl_suite.envs import probing
from jaxrl_suite.envs.episodes import TaskEpisodes
from jaxrl_suite.envs.frame_stack import stacked
from jaxrl_suite.envs.jax_env import EnvState
from jaxrl_suite.envs.simulator_episodes import SimulatorEpisodes
from jaxrl_suite.envs.simulator_task import SimulatorTask
from jaxrl_suite.envs.task_spaces import action_bounds, spaces_of
from jaxrl_suite.errors import InputError
from jaxrl_suite.nets.action_scale import ActionScale
from jaxrl_suite.nets.encoders import unread_keys
from jaxrl_suite.ppo import curriculum, distillation, extra_columns, flat, losses, rewards
from jaxrl_suite.ppo.agent import Params, Weights
from jaxrl_suite.ppo.batch import Batch, LossAndStats, Outputs
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.evaluation import evaluation_of
from jaxrl_suite.ppo.frozen import Frozen
from jaxrl_suite.ppo.learner import Learner
from jaxrl_suite.ppo.memory import RecurrentLearner, build_agent
from jaxrl_suite.ppo.part import Part
from jaxrl_suite.ppo.phases import LearnerState
from jaxrl_suite.ppo.policy import PPOPolicy, StackingPolicy
from jaxrl_suite.ppo.rnd import RND
from jaxrl_suite.ppo.rollout import WARMUP_STREAM, Rollout, Sampler, Warmup
from jaxrl_suite.ppo.simulator_loop import Experience, PPOSimulatorLoop
from jaxrl_suite.ppo.tvf import TVF
from jaxrl_suite.ppo.unread import idle_notes
from jaxrl_suite.trainer import CPU_BLOCK, Hyper, Metrics, Policy, SavedMember, Score, Trainer
from jaxrl_suite.trainer.metrics import joined_metrics

_FIRST_RETURN_STREAM = 0x66697273
_MASK_KEYS = ("feature_sparsity", "feature_window")
_GATES = 4
_CACHED_FEATURES = 2**16
"""How many outputs of one layer, over a block's members, a CPU core's cache should hold."""


class PPOState(NamedTuple):
    """Everything that the next iteration needs. A host simulator keeps its `positions` itself."""

    learner: LearnerState
    positions: EnvState | None
    episodes: Episodes
    key: PRNGKeyArray
    infos: dict[str, Float[Array, " window"]]


class PPO(Trainer):
    """PPO with a categorical or Gaussian policy. Its score is its last evaluation's return.

    To change a loss, override the method whose name ends in `_loss`, and train with
    `trainer=TheSubclass`. A subclass of `PPO.Config` may add fields. See docs/extending.md.

    Args:
        config: A validated `PPO.Config`. `jaxrl_suite.train` builds it, and the trainer.

    >>> class AbsoluteError(PPO):
    ...     def value_loss(self, hyper, batch, new):
    ...         errors = abs(new.values - batch.targets)
    ...         return hyper["value_coef"] * errors.mean(), {"worstError": errors.max()}
    >>> zeros = jnp.zeros(2)
    >>> batch = Batch(None, None, None, old_values=zeros, advantages=zeros, targets=zeros + 3)
    >>> ppo = AbsoluteError(PPO.Config.parse({"env": "CartPole-v1"}))
    >>> float(ppo.value_loss({"value_coef": 0.5}, batch, Outputs({}, values=zeros))[0])
    1.5
    """

    Config = PPOConfig
    score = Score("ReturnAverage", higher_is_better=True)
    no_score = (
        "No episode has ended, so there is no score. Train for longer or, if the task never ends, "
        "give it a limit: simulator.time_limit=N, or in JAX env_params.max_steps_in_episode=N."
    )
    log_interval = 100_000
    optional_state = "infos"

    def __init__(self, config: PPOConfig) -> None:
        super().__init__(config)
        self.task: Any = config.task()
        self._seen = seen = stacked(self.task, config.frame_stack)
        self.agent = build_agent(config, seen.obs, seen.actions, seen.entries, seen.mask_source)
        self.tvf: Any = None
        if config.tvf.enabled:
            self.tvf = TVF(config.tvf, self.task.time_limit, self.tvf_loss)
        spacing = None if isinstance(self.task, SimulatorTask) else self.task.limit_spacing
        self.learner = (RecurrentLearner if config.memory else Learner)(
            config, self.agent, self.policy_loss, self.value_loss, self._parts(), spacing
        )
        if isinstance(self.task, SimulatorTask):
            self.host_loop = PPOSimulatorLoop(config, seen, self.agent)
        else:
            self.sampler = Sampler(config, seen, self.agent)
        self.data: dict[str, Any] = {}
        self._check()
        self.units_per_step = config.num_envs * config.rollout_steps
        rows = max(phase.micro_size for phase in self.learner.phases)
        widest = max(config.widest, config.rnd.features * config.rnd.enabled, 1)
        widest = max(widest, _GATES * config.memory_size) if config.memory else widest
        self.cpu_block = min(max(_CACHED_FEATURES // (rows * widest), 1), CPU_BLOCK)
        self.is_concurrent = config.network in ("nature", "impala", "rtg")
        if self.task.is_playable:  # A model that is imported without an env has spaces only.
            self.evaluation = evaluation_of(config, self.task.time_limit, self.make_episodes)
        self.derived, notes = extra_columns.game_scores(self.task.name, self.task.label)
        self.notes = self.task.notes + notes
        names = {entry.keys[:1] for entry in self.task.entries or ()}
        if {("state",), ("privileged_state",)} <= names and not config.actor_obs:
            self.notes += ("The actor sees privileged_state too. To hide it, set actor_obs=state.",)
        self.idle_keys = idle_notes(config, seen.obs.shape) | {
            key: f"{key} has no effect on this network."
            for key in unread_keys(config, config.network)
        }
        self.description = {"subject": self.task.label}
        if self.tvf:
            self.description |= {
                "horizons": self.tvf.horizons.tolist(),
                "masks": {f"tvf.{key}": getattr(config.tvf, key) for key in _MASK_KEYS},
            }

    def _check(self) -> None:
        config, task = self.config, self.task
        if config.distils:
            distillation.check_actions(config.distil, task.actions)
        for name in config.curriculum:
            if not probing.reads(task, name):
                raise InputError(
                    f"curriculum.{name} would do nothing: env={task.name} never reads that "
                    "parameter. Choose another."
                )
        is_one_choice = task.actions.discrete and not task.actions.nvec
        if config.repeated_action_penalty is not None and not is_one_choice:
            raise InputError(
                "repeated_action_penalty needs discrete actions of one part. Set it to none."
            )
        extra_columns.check(config, task)

    def _check_playable(self) -> None:
        if not self.task.is_playable:
            raise InputError(
                f"{self.task.label} has spaces only, so nothing can act in it. Give env=NAME, an "
                "environment with the same observations and actions."
            )

    def before_training(self, members: Mapping[str, SavedMember]) -> None:
        self._check_playable()
        frozen = {
            key: Frozen(key, saved, self.config, self._seen) for key, saved in members.items()
        }
        if shaper := frozen.get("shaping.agent"):
            self.data["shaping"] = shaper.critic
            self.learner.parts.insert(0, rewards.Shaping(self.config, shaper.potential))
            self.notes += shaper.check_critic()
        if reference := frozen.get("reference_policy"):
            self.data["reference"] = reference.policy_for(self.config)

    def init(self, hyper: Hyper, data: Any, key: PRNGKeyArray) -> PPOState:
        config, (weights_key, env_key, key) = self.config, jax.random.split(key, 3)
        positions = None
        if not self.host_loop:
            positions = self.sampler.start({**hyper, **self._curriculum(hyper, 0)}, env_key)
        weights = self.agent.init(hyper, weights_key)
        if "reference" in data:
            weights.params["policy_net"], moments, scale = data["reference"]
            weights = weights._replace(obs_moments=moments, action_scale=scale)
        elif weights.action_scale is not None:
            weights = weights._replace(action_scale=self._fit_scale(hyper))
        episodes = init_episodes(config.num_envs, config.episode_window)
        infos = {} if self.host_loop else init_infos(self.task.info_names, config.episode_window)
        return PPOState(self.learner.init(hyper, weights), positions, episodes, key, infos)

    def _fit_scale(self, hyper: Any) -> ActionScale:
        return ActionScale.fit(*action_bounds(self.task, hyper))

    def step(
        self,
        hyper: Hyper,
        data: Any,
        state: PPOState,
        i: Int[Array, ""],
        experience: Experience | None = None,
    ) -> tuple[PPOState, Metrics]:
        rollout_key, update_key, key = jax.random.split(state.key, 3)
        moved = self._curriculum(hyper, i)
        hyper = {**hyper, **moved}
        if experience is None:
            state, rollout = self._collect(hyper, state, i, rollout_key)
            lives = rollout
        else:
            state, rollout = self._receive(hyper, state, experience)
            lives = rollout._replace(terminated=rollout.terminated | experience.life_lost)
        episodes, episode_metrics = record_episodes(
            state.episodes, rollout.rewards, rollout.dones, hyper["gamma"]
        )
        infos, info_metrics = record_infos(state.infos, rollout.infos, rollout.dones)
        if not trainer.is_for_cpu():  # Or XLA holds every step's totals all through the updates.
            infos, episodes, update_key = jax.lax.optimization_barrier(
                (infos, episodes, update_key)
            )
        learner, update_metrics = self.learner.update(
            hyper, data, state.learner, lives, i, update_key
        )
        extra = extra_columns.metrics(self.config, moved, learner.weights, rollout)
        metrics = joined_metrics(episode_metrics, info_metrics, update_metrics, extra)
        return PPOState(learner, state.positions, episodes, key, infos), metrics

    def policy_loss(self, hyper: Hyper, batch: Batch, new: Outputs) -> LossAndStats:
        """The clipped surrogate, less the entropy bonus. Every other loss has this signature too.

        Args:
            hyper: The member's numbers, by key. `clip_epsilon` and `entropy_bonus` are already
                annealed, and `fraction_left` falls from 1 to 0 over `total_steps`.
            batch: A minibatch, with what the networks gave when it was collected.
            new: What they give now.

        Returns:
            A mean over the minibatch, to be minimised, and scalar diagnostics for the log.
        """
        return losses.policy_loss(
            new.policy,
            batch.old_policy,
            batch.actions,
            batch.advantages,
            hyper["clip_epsilon"],
            hyper["entropy_bonus"],
            per_dimension=self.config.gaussian_ratio == "per_dimension",
        )

    def value_loss(self, hyper: Hyper, batch: Batch, new: Outputs) -> LossAndStats:
        """The value head's squared error. TVF calls it only with `tvf.include_ext`."""
        coef, clip = hyper["value_coef"], hyper.get("value_clip")
        if clip is None:
            return losses.value_loss(new.values, batch.targets, coef), {}
        return losses.clipped_value_loss(
            new.values, batch.old_values, batch.targets, coef, clip
        ), {}

    def distil_loss(self, hyper: Hyper, batch: Batch, new: Outputs) -> LossAndStats:
        """With distillation: the actor's error on what the critic knows, and its policy's drift."""
        head_weights = self.tvf.weights if self.tvf else None
        config, beta = self.config.distil, hyper["distil.beta"]
        return distillation.loss(config, beta, new.policy, new.distil_values, batch, head_weights)

    def tvf_loss(self, hyper: Hyper, batch: Batch, new: Outputs) -> LossAndStats:
        """With TVF: the weighted squared error of each horizon's head."""
        loss = self.tvf.loss(hyper, new.tvf_values, batch.tvf_targets, batch.keys)
        return loss, {"tvfLoss": loss}

    def intrinsic_value_loss(self, hyper: Hyper, batch: Batch, new: Outputs) -> LossAndStats:
        """With RND: the squared error of the intrinsic value head."""
        loss = losses.value_loss(new.intrinsic_values, batch.intrinsic_targets, hyper["value_coef"])
        return loss, {"intrinsicValueLoss": loss}

    def rnd_loss(self, hyper: Hyper, batch: Batch, new: Outputs) -> LossAndStats:
        """With RND: the predictor's squared error."""
        return new.rnd_errors.mean(), {}

    def _parts(self) -> Iterator[Part]:
        """Yield the parts that are on, in the order in which they change an update."""
        config, agent = self.config, self.agent
        if config.normalize_rewards:
            yield rewards.RewardScaling(config)
        if config.repeated_action_penalty is not None:
            yield rewards.RepeatPenalty()
        if self.tvf:
            yield self.tvf
        if config.distils:
            yield distillation.Distillation(config, agent, self.distil_loss)
        if config.rnd.enabled:
            yield RND(config, agent, self.intrinsic_value_loss, self.rnd_loss)

    def _collect(
        self, hyper: Hyper, state: PPOState, i: Int[Array, ""], key: PRNGKeyArray
    ) -> tuple[PPOState, Rollout]:
        """Act in a JAX environment, after a warm-up in the first iteration."""

        def act(steps: Any, state: PPOState, *args: Any) -> tuple[PPOState, Any]:
            weights, positions, taken = steps(hyper, state.learner.weights, state.positions, *args)
            return self.adopt(state, weights)._replace(positions=positions), taken

        def warm(state: PPOState) -> PPOState:
            warm_key = jax.random.fold_in(key, WARMUP_STREAM)
            return self._restart(hyper, *act(self.sampler.warm_up, state, warm_key))

        if self.config.warmup_steps:
            state = jax.lax.cond(i == 0, warm, lambda state: state, state)
        return act(self.sampler.collect, state, key, self.config.rollout_steps)

    def _receive(
        self, hyper: Hyper, state: PPOState, experience: Experience
    ) -> tuple[PPOState, Rollout]:
        """Take what the host loop has collected."""
        restarted, rollout = self._restart(hyper, state, experience.warmup), experience.rollout
        state = jax.tree.map(
            lambda new, old: old if new is old else jnp.where(experience.is_first, new, old),
            restarted,
            state,
        )
        encode = jax.vmap(self._seen.encode)
        rollout = rollout._replace(
            obs=jax.vmap(encode)(rollout.obs),
            final_obs=None if rollout.final_obs is None else jax.vmap(encode)(rollout.final_obs),
            next_obs=encode(rollout.next_obs),
        )
        weights = state.learner.weights._replace(obs_moments=experience.obs_moments)
        return self.adopt(state, weights), rollout

    def _restart(self, hyper: Hyper, state: PPOState, warmup: Warmup) -> PPOState:
        episodes = restart_episodes(state.episodes, *warmup, hyper["gamma"])
        learner = self.learner.restart(hyper, state.learner, warmup)
        return state._replace(learner=learner, episodes=episodes)

    def _curriculum(self, hyper: Hyper, i: ArrayLike) -> dict[str, Array]:
        steps = jnp.float32(i) * float(self.units_per_step)
        return curriculum.parameters_at(hyper, self.config.curriculum, steps)

    def weights(self, state: PPOState) -> dict[str, Weights]:
        return {"last": state.learner.weights}

    def emit(self, hyper: Hyper, data: Any, state: PPOState, is_first: bool) -> dict[str, Array]:
        """Return the policy as a vector, and the recent return, which the first one has to earn."""
        weights, found = state.learner.weights, recent_return(state.episodes)
        if is_first:
            key = jax.random.fold_in(state.key, _FIRST_RETURN_STREAM)
            found = self.sampler.first_return(hyper, weights, key)
        if weights.action_scale is not None and not self.config.head_bias:
            with jax.ensure_compile_time_eval():
                is_centered = not self._fit_scale(self.config.hypers()).center.any()
            if not is_centered:
                raise InputError(
                    "A dataset holds weights alone, and these need a bias for actions that are not "
                    "centred on 0. Set head_bias=true."
                )
        actor = flat.in_env_units(weights, self.config.log_std_scale)
        return {"policy": flat.flatten(actor, self.config.log_std_scale), "return": found}

    def learned(self, state: PPOState) -> LearnerState:
        # An Optax optimiser may keep an infinity, such as the best loss before there is one.
        finite = [phase.name for phase in self.learner.phases if phase.optimizer.is_built_in]
        optimizers = {name: state.learner.optimizers[name] for name in finite}
        return state.learner._replace(clock=None, optimizers=optimizers)

    def parameters(self, weights: Weights) -> Params:
        return weights.params

    def adopt(self, state: PPOState, weights: Weights) -> PPOState:
        return state._replace(learner=state.learner._replace(weights=weights))

    def check_start(self, weights: Weights, description: Mapping[str, Any]) -> tuple[str, ...]:
        if (scale := weights.action_scale) is not None:
            low, high = map(np.ravel, action_bounds(self.task, self.config.hypers()))
            if np.any((scale.center + scale.unit < low) | (scale.center - scale.unit > high)):
                raise InputError(
                    f"init_from learned actions around {np.asarray(scale.center).tolist()}, "
                    f"outside the bounds of {self.task.label}. Train without init_from, or give "
                    "the environment the same units."
                )
        for key, theirs in description.get("masks", {}).items():
            if theirs != self.description["masks"][key]:
                raise InputError(
                    f"init_from brings its heads' masks, so it needs {key}={theirs or 'none'}."
                )
        if description.get("horizons") == self.description.get("horizons"):
            return ()
        return ("init_from's TVF heads had other horizons, so their values start out wrong.",)

    def policy(self, hyper: Hyper, weights: Weights) -> Policy:
        is_clipped = self.config.clip_actions and not self.task.actions.discrete
        kind = StackingPolicy if self.config.frame_stack > 1 else PPOPolicy
        return kind(
            params=weights.params["policy_net"],
            spaces=spaces_of(self.task, self.config.actor_obs),
            bounds=action_bounds(self.task, hyper) if is_clipped else None,
            precision=self.config.precision,
            obs_moments=weights.obs_moments,
            obs_epsilon=None if weights.obs_moments is None else hyper["observation_epsilon"],
            action_scale=weights.action_scale,
            agent=self.agent,
        )

    def make_episodes(self, hyper: Hyper) -> trainer.Episodes:
        self._check_playable()
        config, task = self.config, self.task
        if self.host_loop:
            return SimulatorEpisodes(task, config.max_eval_steps, config.greedy)
        return TaskEpisodes(task, task.params(hyper), config.max_eval_steps, config.greedy)
