"""PPO's fields."""

import math
import operator
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pydantic

from jaxrl_suite.diagnostics.episodes import WINDOW
from jaxrl_suite.envs.config import PREFIX, TIME_LIMIT, RandomizedEnvConfig
from jaxrl_suite.envs.loading import SPACES
from jaxrl_suite.envs.simulator_task import AnyTask, SimulatorTask
from jaxrl_suite.envs.simulators.config import SimulatorConfig
from jaxrl_suite.envs.task import Task
from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import code, hyper, saved_run, setting, static
from jaxrl_suite.nets.encoders import BUILT_IN, EncoderConfig, keys_of
from jaxrl_suite.nets.optimizer_choice import Optimizer, OptimizerName
from jaxrl_suite.ppo.config_checks import check_together
from jaxrl_suite.ppo.part_configs import (
    DistilConfig,
    DistilPhaseConfig,
    PhaseConfig,
    Ramp,
    RNDConfig,
    RNDPhaseConfig,
    ShapingConfig,
    TVFConfig,
    ValuePhaseConfig,
)
from jaxrl_suite.trainer import as_hyper


class PPOConfig(EncoderConfig, RandomizedEnvConfig):
    """The fields of PPO."""

    takes_simulators = True

    simulator: SimulatorConfig = SimulatorConfig()
    total_steps: int = static(500_000, "Environment steps of each member.", ge=1)
    num_envs: int = static(4, "Environments that each member steps together.", ge=1)
    rollout_steps: int = static(128, "Steps of each environment in an iteration.", ge=1)
    warmup_steps: int = static(
        0,
        "Before training, advance each environment by a random number of steps, from 1 to this.",
        ge=0,
        le=10**6,
    )

    architecture: Literal["separate", "single", "dual"] = static(
        "separate",
        "separate: an actor and a critic under one loss and optimiser. single: one encoder with "
        "both heads. dual: an actor and a critic, each with its own phase and optimiser "
        "(policy_opt and value_opt).",
        inference=True,
    )
    actor_obs: tuple[str, ...] = static(
        (), "Entries of a dictionary observation that the actor sees. Empty is all.", inference=True
    )
    critic_obs: tuple[str, ...] = static(
        (), "Entries that the critic sees, such as what only a simulator knows.", inference=True
    )
    memory: Literal["gru", "lstm", "lru"] | None = static(
        None,
        "A recurrent layer after each encoder. lru is a linear recurrent unit.",
        inference=True,
    )
    memory_size: int = static(
        64, "Units of each recurrent layer, with memory.", ge=1, inference=True
    )
    sequence_length: int | None = static(
        None,
        "With memory, the steps that a gradient goes back through. None takes the greatest common "
        "divisor of rollout_steps and the minibatch size.",
        ge=1,
    )
    frame_stack: int = static(
        1, "Observations that the networks see at once, newest first.", ge=1, le=64, inference=True
    )
    policy_head_scale: float = hyper(0.01, "Gain of the policy head's initial weights.", ge=0)
    value_head_scale: float = hyper(1.0, "Gain of the value head's initial weights.", ge=0)
    head_bias: bool = static(True, "Whether the heads have a bias.", inference=True)
    bias_init: Literal["zeros", "uniform"] = static(
        "zeros", "uniform draws each layer's biases from ±1/√fan_in, as torch does."
    )

    gamma: float = hyper(0.99, "Discount.", ge=0, le=1)
    lambda_policy: float = hyper(0.95, "GAE λ of the advantages.", ge=0, le=1)
    lambda_value: float = hyper(0.95, "GAE λ of the value targets.", ge=0, le=1)
    bootstrap_time_limits: bool = static(
        True, "Bootstrap through a time limit; false treats it as the episode's true end."
    )
    normalize_advantages: bool = static(True, "Standardise advantages over the whole rollout.")
    unbiased_advantage_std: bool = static(
        False, "With normalize_advantages, divide by n − 1 in the deviation, as torch does."
    )
    advantage_epsilon: float = hyper(
        1e-8, "Added to the advantages' deviation, with normalize_advantages.", gt=0
    )
    advantage_clip: float | None = hyper(None, "Bound on the advantages' size.", gt=0)

    clip_epsilon: float = hyper(0.2, "PPO's probability ratio is clipped to 1 ± this.", gt=0)
    entropy_bonus: float = hyper(0.01, "Weight of the policy's entropy.", ge=0)
    value_coef: float = hyper(0.5, "Weight of the value head's squared error.", ge=0)
    value_clip: float | None = hyper(
        None,
        "Clip the value loss, so that it does not reward moving a value further than this in one "
        "iteration.",
        gt=0,
    )
    target_kl: float | None = hyper(
        None, "Skip an iteration's remaining policy updates once the KL is 1.5 times this.", gt=0
    )
    desired_kl: float | None = hyper(
        None, "Adapt the policy's learning rate at each update, to keep the KL near this.", gt=0
    )
    anneal_clip_epsilon: bool = static(False, "Lower clip_epsilon linearly to 0 at total_steps.")
    anneal_entropy_bonus: bool = static(False, "Lower entropy_bonus linearly to 0 at total_steps.")

    scale_actions: bool = static(
        True,
        "Learn continuous actions in units in which −1 and 1 are the environment's bounds.",
        inference=True,
        formerly=False,
    )
    log_std_init: float = hyper(
        0.0, "Initial log standard deviation of continuous actions, in the units of scale_actions."
    )
    log_std_scale: float = static(
        1.0,
        "The log standard deviation is this factor times its trained parameter, so it also learns "
        "this many times faster.",
        gt=0,
        inference=True,
    )
    gaussian_ratio: Literal["joint", "per_dimension"] = static(
        "joint",
        "For an action with several dimensions, clip one joint probability ratio, or a ratio for "
        "each dimension.",
    )
    clip_actions: bool = static(
        True, "Clip continuous actions to the environment's bounds.", inference=True
    )

    learning_rate: float = hyper(
        2.5e-4,
        "The learning rate. An optimiser's own key, such as value_opt.learning_rate, overrides it.",
        ge=0,
    )
    anneal_learning_rate: bool = static(False, "Lower the learning rate to 0 at total_steps.")
    learning_rate_shape: Literal["linear", "cosine"] = static(
        "linear", "How the rate falls, with anneal_learning_rate."
    )
    anneal_each_epoch: bool = static(
        False, "With anneal_learning_rate, set the rate at each epoch, not once an iteration."
    )
    optimizer: OptimizerName = code(
        "adam",
        "adam, plain sgd, optax:NAME, optax.contrib:NAME, or FILE.py:NAME for a function from a "
        "learning rate to an Optax transformation.",
        training_only=True,
    )
    optimizer_kwargs: dict[str, Any] = static(
        {}, "Further arguments of the optimiser, such as weight_decay.", training_only=True
    )
    epochs: int = static(4, "Passes over each rollout.", ge=1)
    minibatch_size: int = static(
        128, "Samples in an update. It must divide num_envs × rollout_steps.", ge=1
    )
    shuffle: bool = static(True, "Shuffle each epoch; false takes minibatches in order of time.")
    micro_batch_size: int | None = static(
        None,
        "Maximum number of samples in one forward and backward pass. A larger minibatch "
        "accumulates its gradient over several passes.",
        ge=1,
    )
    max_grad_norm: float | None = hyper(0.5, "Bound on each optimiser's gradient norm.", gt=0)
    adam_beta1: float = hyper(0.9, "Decay of Adam's first moment.", ge=0, lt=1)
    adam_beta2: float = hyper(0.999, "Decay of Adam's second moment.", ge=0, lt=1)
    adam_epsilon: float = hyper(1e-5, "Adam's ε.", gt=0)
    policy_opt: PhaseConfig = PhaseConfig()
    value_opt: ValuePhaseConfig = ValuePhaseConfig()

    observation_scaling: Literal["scaled", "centered", "unit"] = static(
        "scaled", "For uint8 observations: x/255, x/255 − ½, or 6(x/255 − ½).", inference=True
    )
    normalize_observations: bool = static(
        False, "Standardise observations by running moments.", inference=True
    )
    observation_epsilon: float = hyper(
        0.003,
        "Added to the observations' deviation, with normalize_observations.",
        gt=0,
        inference=True,
    )
    freeze_observation_normalization: bool = static(
        False, "Stop updating the moments, with normalize_observations."
    )
    normalize_rewards: bool = static(
        False, "Divide rewards by the running standard deviation of the discounted return."
    )
    reward_clip: float | None = hyper(
        10.0, "Bound on a scaled reward's size, with normalize_rewards.", gt=0
    )
    raw_reward_clip: float | None = hyper(None, "Bound on a reward's size, before scaling.", gt=0)
    sqrt_rewards: bool = static(False, "Learn from sign(r)(√(|r| + 1) − 1) + 0.001r.")
    repeated_action_penalty: float | None = hyper(
        None,
        "Subtracted from the scaled reward once an action is repeated more than "
        "max_repeated_actions times.",
        ge=0,
    )
    max_repeated_actions: int = hyper(100, "Repeats that repeated_action_penalty allows.", ge=0)

    distil: DistilConfig = DistilConfig()
    distil_opt: DistilPhaseConfig = DistilPhaseConfig()
    tvf: TVFConfig = TVFConfig()
    rnd: RNDConfig = RNDConfig()
    rnd_opt: RNDPhaseConfig = RNDPhaseConfig()
    reference_policy: str | None = saved_run(
        "RUN[:MEMBER][@STEP] whose policy acts, frozen, while a new critic learns its values."
    )
    shaping: ShapingConfig = ShapingConfig()
    curriculum: dict[str, Ramp] = static(
        {},
        "Move a field of env_params during training. It holds FIELD.start until FIELD.from_step "
        "(0), and then moves linearly to reach its configured value at FIELD.until_step.",
    )

    log_action_std: bool = static(False, "Log a Gaussian policy's deviation in each dimension.")
    log_final_obs: tuple[pydantic.NonNegativeInt, ...] = static(
        (),
        "Indices into the flattened observation, whose values at the end of each episode are "
        "logged.",
    )
    episode_window: int = static(
        WINDOW,
        "How many of the latest training episodes the log's statistics cover.",
        ge=1,
        le=100_000,
    )

    eval_episodes: int | None = static(
        None,
        "Episodes of an evaluation in training, whose mean return is the score; 0 for no "
        "evaluation. None plays 10 to 100, as many as fit in a twentieth of total_steps.",
        ge=0,
        le=100_000,
        formerly=0,
    )
    eval_interval: int | None = static(
        None,
        "Steps between evaluations. The weights with the best evaluation are kept. None evaluates "
        "only at the end.",
        ge=1,
    )
    greedy: bool = setting(False, "In evaluation, take the likeliest action instead of sampling.")
    max_eval_steps: int | None = setting(
        None,
        "In evaluation, cut an episode that has not ended by then. None follows the task's own "
        "time limit, and is 100,000 for a task that has none.",
        ge=1,
        lt=2**31,
    )

    @property
    def distils(self) -> bool:
        """Whether there is a distillation phase. A frozen policy has none."""
        return self.distil.enabled and self.reference_policy is None

    @property
    def phase_names(self) -> tuple[str, ...]:
        """The optimisation phases of an iteration."""
        is_on = {
            "policy": self.reference_policy is None,
            "value": self.architecture == "dual" or self.reference_policy is not None,
            "distil": self.distils,
            "rnd": self.rnd.enabled,
        }
        return tuple(name for name in is_on if is_on[name])

    @property
    def row_steps(self) -> int:
        """The steps that stay together when a rollout is shuffled: a sequence's, or else 1."""
        if not self.memory:
            return 1
        return self.sequence_length or math.gcd(*self.sizes_in_sequences().values())

    def sizes_in_sequences(self) -> dict[str, int]:
        """Return the counts of steps that have to be whole sequences, by key."""
        keys = [self.phase_key(phase, "minibatch_size") for phase in self.phase_names]
        return {key: operator.attrgetter(key)(self) for key in ("rollout_steps", *keys)}

    def phase_samples(self, phase: str) -> int:
        """Return how many of a rollout's samples a phase trains on."""
        samples = self.num_envs * self.rollout_steps
        if phase == "rnd":
            size = self.flat()[self.phase_key(phase, "minibatch_size")]
            return max(round(samples * self.rnd.experience_proportion) // size, 1) * size
        return min(self.distil.batch_size or samples, samples) if phase == "distil" else samples

    def phase_key(self, phase: str, field: str) -> str:
        """Return the key that sets `field` for a phase: the phase's own, or the top-level one."""
        is_own = getattr(getattr(self, f"{phase}_opt"), field) is not None
        return f"{phase}_opt.{field}" if is_own else field

    def phase_optimizer(self, phase: str) -> Optimizer:
        """Return a phase's optimiser. It imports any code that the config names for that."""
        key = self.phase_key(phase, "optimizer")
        kwargs = self._optimizer_kwargs(phase)
        return Optimizer(key, operator.attrgetter(key)(self), kwargs)

    def _optimizer_kwargs(self, phase: str) -> dict[str, Any]:
        """Return the arguments of a phase's optimiser, by the dotted key that sets each."""
        section = getattr(self, f"{phase}_opt")
        own = section.optimizer_kwargs
        shared = self.optimizer_kwargs if section.optimizer is None else {}
        taken = {f"optimizer_kwargs.{k}": x for k, x in shared.items() if k not in own}
        return taken | {f"{phase}_opt.optimizer_kwargs.{k}": x for k, x in own.items()}

    def unread_optimizer_kwargs(self) -> list[str]:
        """List the arguments that no optimiser takes, as `adam` and `sgd` take none."""
        read = {key for optimizer in self._optimizers_with_kwargs() for key in optimizer.kwargs}
        keys = [f"optimizer_kwargs.{name}" for name in self.optimizer_kwargs]
        keys += [key for phase in self.phase_names for key in self._optimizer_kwargs(phase)]
        return [key for key in dict.fromkeys(keys) if key not in read]

    def _optimizers_with_kwargs(self) -> list[Optimizer]:
        optimizers = (
            self.phase_optimizer(x) for x in self.phase_names if self._optimizer_kwargs(x)
        )
        return [optimizer for optimizer in optimizers if not optimizer.is_built_in]

    def task(self) -> AnyTask:
        """Build the environment's side of training."""
        return SimulatorTask(self, self.simulator) if self.is_hosted else Task(self)

    def hypers(self) -> dict[str, np.ndarray]:
        """Add the optimisers' numbers, TVF's n̄ (0 for the time limit), and each curriculum's."""
        hypers = super().hypers()
        for optimizer in self._optimizers_with_kwargs():
            hypers |= {key: as_hyper(key, value) for key, value in optimizer.numbers.items()}
        if self.tvf.enabled:  # In 32 bits, 1/(1 − λ) would round to other whole numbers.
            typical = round(1 / (1 - self.lambda_value)) if self.lambda_value < 1 else 0
            hypers["tvf.typical_steps"] = np.asarray(typical, np.float32)
        for name, ramp in self.curriculum.items():
            key = f"curriculum.{name}"
            hypers[PREFIX + name] = self.moving_param(name, ramp.start, key)
            for field, value in ramp:
                hypers[f"{key}.{field}"] = as_hyper(f"{key}.{field}", float(value))
        return hypers

    @classmethod
    def inference_values(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Leave out the keys that `values` never read. `dual` has the networks of `separate`."""
        found, read = super().inference_values(values), keys_of(values["network"])
        unread = {key for network in BUILT_IN for key in keys_of(network) if key not in read}
        if not values["normalize_observations"]:
            unread.add("observation_epsilon")
        if not values["memory"]:
            unread.add("memory_size")
        if values["env"] == SPACES:  # Such an agent leaves open how a simulator makes its inputs.
            defaults = {f"simulator.{key}": x for key, x in SimulatorConfig().flat().items()}
            unread |= {key for key in defaults if values[key] == defaults[key]}
        usual = SimulatorConfig.defaults_for(values["env"])
        found |= {key: usual[key] for key in usual.keys() & found.keys() if found[key] is None}
        if found["last_activation"] is None:
            found["last_activation"] = values["activation"] if "activation" in read else "relu"
        if found["architecture"] == "dual":
            found["architecture"] = "separate"
        return {key: value for key, value in found.items() if key not in unread}

    def converted_hypers(self) -> set[str]:
        return {"lambda_value"} if self.tvf.enabled else set()

    def pinned_hypers(self) -> set[str]:
        is_pinned = {
            PREFIX + TIME_LIMIT: self.spans_episode,
            "observation_epsilon": self.reference_policy is not None,
            "tvf.feature_sparsity": self.init_from is not None,
        }
        pinned = {key for key in is_pinned if is_pinned[key]}
        return pinned.union(*(optimizer.pinned for optimizer in self._optimizers_with_kwargs()))

    @property
    def spans_episode(self) -> bool:
        """Whether TVF's longest horizon is the time limit."""
        return self.tvf.enabled and self.tvf.max_horizon is None

    @pydantic.field_validator("curriculum", mode="before")
    @classmethod
    def _check_ramps(cls, ramps: Any) -> Any:
        for name, ramp in ramps.items() if isinstance(ramps, dict) else ():
            if not (isinstance(ramp, dict) and set(ramp) <= set(Ramp.model_fields)):
                raise InputError(
                    f"curriculum.{name} has the keys {', '.join(Ramp.model_fields)}, as in "
                    f"curriculum.{name}.start=0.5. Set {PREFIX}{name} to the value that it ends at."
                )
        return ramps

    @pydantic.field_validator("memory", mode="before")
    @classmethod
    def _read_none(cls, name: Any) -> Any:
        return None if name == "none" else name

    @pydantic.model_validator(mode="after")
    def _check_together(self) -> "PPOConfig":
        check_together(self)
        return self
