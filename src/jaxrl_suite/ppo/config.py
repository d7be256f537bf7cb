"""PPO's fields."""

from typing import Literal

import pydantic

from jaxrl_suite.diagnostics.episodes import WINDOW
from jaxrl_suite.envs.config import EnvConfig
from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import Section, hyper, setting, static
from jaxrl_suite.nets.encoders import EncoderConfig

Optimizer = Literal["adam", "sgd"]
_OWN = "This optimiser's own {}; none takes the top-level one. value_opt needs architecture=dual."


class PhaseConfig(Section):
    """What one optimiser may set for itself. Each field has a top-level namesake."""

    learning_rate: float | None = hyper(None, _OWN.format("learning rate"), ge=0)
    anneal_learning_rate: bool | None = static(None, _OWN.format("choice of annealing"))
    optimizer: Optimizer | None = static(None, _OWN.format("kind"))
    epochs: int | None = static(None, _OWN.format("number of epochs"), ge=1)
    minibatch_size: int | None = static(None, _OWN.format("minibatch size"), ge=1)


class PPOConfig(EncoderConfig, EnvConfig):
    """The fields of PPO."""

    total_steps: int = static(500_000, "Environment steps of each member.", ge=1)
    num_envs: int = static(4, "Environments that each member steps together.", ge=1)
    rollout_steps: int = static(128, "Steps of each environment in an iteration.", ge=1)

    architecture: Literal["separate", "single", "dual"] = static(
        "separate",
        "separate: an actor and a critic under one loss and optimiser. single: one encoder with "
        "both heads. dual: an actor and a critic, each with its own phase and optimiser.",
    )
    policy_head_scale: float = hyper(0.01, "Gain of the policy head's initial weights.", ge=0)
    value_head_scale: float = hyper(1.0, "Gain of the value head's initial weights.", ge=0)
    head_bias: bool = static(True, "Whether the heads have a bias.")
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

    clip_epsilon: float = hyper(0.2, "The ratio is clipped to 1 ± this.", gt=0)
    entropy_bonus: float = hyper(0.01, "Weight of the policy's entropy.", ge=0)
    value_coef: float = hyper(0.5, "Weight of the value head's squared error.", ge=0)
    anneal_clip_epsilon: bool = static(False, "Lower clip_epsilon linearly to 0 at total_steps.")
    anneal_entropy_bonus: bool = static(False, "Lower entropy_bonus linearly to 0 at total_steps.")

    log_std_init: float = hyper(0.0, "Initial log deviation, for continuous actions.")
    log_std_scale: float = static(
        1.0,
        "The log deviation is this times its parameter, so it also learns as much faster.",
        gt=0,
    )
    gaussian_ratio: Literal["joint", "per_dimension"] = static(
        "joint", "Clip one ratio, or one for each dimension, for continuous actions."
    )
    clip_actions: bool = static(True, "Clip continuous actions to the environment's bounds.")

    learning_rate: float = hyper(2.5e-4, "Rate of every optimiser that has none of its own.", ge=0)
    anneal_learning_rate: bool = static(False, "Lower the rate to 0 at total_steps.")
    learning_rate_shape: Literal["linear", "cosine"] = static(
        "linear", "How the rate falls, with anneal_learning_rate."
    )
    anneal_each_epoch: bool = static(
        False, "With anneal_learning_rate, set the rate at each epoch, not once an iteration."
    )
    optimizer: Optimizer = static("adam", "adam, or plain sgd.")
    epochs: int = static(4, "Passes over each rollout.", ge=1)
    minibatch_size: int = static(
        128, "Samples in an update. It must divide num_envs × rollout_steps.", ge=1
    )
    shuffle: bool = static(True, "Shuffle each epoch; false takes minibatches in order of time.")
    micro_batch_size: int | None = static(
        None, "Most samples in one pass. A larger minibatch accumulates its gradient.", ge=1
    )
    max_grad_norm: float | None = hyper(0.5, "Bound on each optimiser's gradient norm.", gt=0)
    adam_beta1: float = hyper(0.9, "Decay of Adam's first moment.", ge=0, lt=1)
    adam_beta2: float = hyper(0.999, "Decay of Adam's second moment.", ge=0, lt=1)
    adam_epsilon: float = hyper(1e-5, "Adam's ε.", gt=0)
    policy_opt: PhaseConfig = PhaseConfig()
    value_opt: PhaseConfig = PhaseConfig()

    observation_scaling: Literal["scaled", "centered", "unit"] = static(
        "scaled", "For uint8 observations: x/255, x/255 − ½, or 6(x/255 − ½)."
    )
    normalize_observations: bool = static(False, "Standardise observations by running moments.")
    observation_epsilon: float = hyper(
        0.003, "Added to the observations' deviation, with normalize_observations.", gt=0
    )
    freeze_observation_normalization: bool = static(
        False, "Stop updating the moments, with normalize_observations."
    )
    normalize_rewards: bool = static(False, "Divide rewards by the deviation of the return.")
    reward_clip: float | None = hyper(
        10.0, "Bound on a scaled reward's size, with normalize_rewards.", gt=0
    )

    episode_window: int = static(
        WINDOW, "Finished training episodes that the score and the log cover.", ge=1, le=100_000
    )

    greedy: bool = setting(False, "In evaluation, take the likeliest action instead of sampling.")
    max_eval_steps: int = setting(
        100_000, "In evaluation, cut an episode that has not ended by then.", ge=1, lt=2**31
    )

    @property
    def phase_names(self) -> tuple[str, ...]:
        """The optimisation phases of an iteration, in order."""
        return ("policy", "value") if self.architecture == "dual" else ("policy",)

    def phase_key(self, phase: str, field: str) -> str:
        """Return the key that sets `field` for a phase: the phase's own, or the top-level one."""
        is_own = getattr(getattr(self, f"{phase}_opt"), field) is not None
        return f"{phase}_opt.{field}" if is_own else field

    @pydantic.model_validator(mode="after")
    def _check_batches(self) -> "PPOConfig":
        samples = self.num_envs * self.rollout_steps
        if samples >= 2**31:
            raise InputError(f"num_envs × rollout_steps = {samples} is too large for one rollout.")
        for phase in self.phase_names:
            key = self.phase_key(phase, "minibatch_size")
            size = self.flat()[key]
            if samples % size:
                small = [d for d in range(1, int(samples**0.5) + 1) if samples % d == 0]
                divisors = [*small, *(samples // d for d in small)]
                raise InputError(
                    f"{key}={size} does not divide the rollout of {samples} samples (num_envs="
                    f"{self.num_envs} × rollout_steps={self.rollout_steps}). The nearest size "
                    f"that does is {min(divisors, key=lambda d: abs(d - size))}."
                )
        return self
