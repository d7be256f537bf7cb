"""The fields of PPO's optimisers, and of the parts that can be turned on."""

from typing import Any, Literal

import pydantic

from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import Section, code, hyper, saved_run, static
from jaxrl_suite.nets.encoders import Sizes
from jaxrl_suite.nets.optimizer_choice import OptimizerName

_OWN = "This optimiser's own {}; none takes the top-level one."


class PhaseConfig(Section):
    """What one optimiser may set for itself. Each field has a top-level namesake."""

    learning_rate: float | None = hyper(None, _OWN.format("learning rate"), ge=0)
    anneal_learning_rate: bool | None = static(None, _OWN.format("choice of annealing"))
    optimizer: OptimizerName = code(None, _OWN.format("algorithm"), training_only=True)
    optimizer_kwargs: dict[str, Any] = static(
        {},
        "This optimiser's own arguments. It takes the top-level optimizer_kwargs too, unless its "
        "own optimizer key is set.",
        training_only=True,
    )
    epochs: int | None = static(None, _OWN.format("number of epochs"), ge=1)
    minibatch_size: int | None = static(None, _OWN.format("minibatch size"), ge=1)


class ValuePhaseConfig(PhaseConfig):
    """The critic's optimiser."""

    learning_rate: float | None = hyper(
        None, f"{_OWN.format('learning rate')} It needs architecture=dual.", ge=0
    )


class DistilPhaseConfig(PhaseConfig):
    """The optimiser of distillation."""

    epochs: int | None = static(2, _OWN.format("number of epochs"), ge=1)


class RNDPhaseConfig(PhaseConfig):
    """The optimiser of RND's predictor."""

    epochs: int | None = static(1, _OWN.format("number of epochs"), ge=1)


class DistilConfig(Section):
    """Distillation of the critic into the actor's encoder."""

    enabled: bool = static(
        False, "Distil the critic into the actor. With architecture=dual, this is DNA."
    )
    beta: float = hyper(
        1.0, "Weight of the penalty on changing the policy during distillation.", ge=0
    )
    loss: Literal["kl_policy", "mse_logit", "mse_policy"] = static(
        "kl_policy",
        "The penalty on changing the policy: a KL, or the squared change in logits or in "
        "log-probabilities.",
    )
    value_loss: Literal["mse", "clipped_mse", "l1", "huber"] = static(
        "mse", "The loss on the distilled head's error."
    )
    target: Literal["value", "return", "advantage"] = static(
        "value",
        "What the actor learns to predict: the critic's value, or the return or advantage of the "
        "action taken.",
    )
    target_lambda: float = hyper(0.6, "GAE λ of distil.target=return or advantage.", ge=0, le=1)
    period: int = static(
        1, "Distil once in this many iterations, in the last of them.", ge=1, lt=2**31
    )
    order: Literal["after_policy", "before_policy"] = static(
        "after_policy", "Whether to distil after the other phases or before them."
    )
    batch_size: int | None = static(
        None, "Distil on a random subset of this size, with the critic's newest estimates.", ge=1
    )
    max_heads: int | None = static(None, "With TVF, distil only this many of its heads.", ge=1)


class TVFConfig(Section):
    """Truncated value functions."""

    enabled: bool = static(
        False, "Truncated value functions: learn a value for each of many horizons."
    )
    gamma: float | None = hyper(None, "The heads' discount; none takes gamma.", gt=0, le=1)
    value_heads: int = static(128, "Number of horizons, the first of which is 0.", ge=2, le=4096)
    max_horizon: int | None = static(
        30_000, "The longest horizon; none takes the environment's time limit.", ge=1, le=2**24
    )
    head_spacing: Literal["geometric", "linear"] = static("geometric", "How horizons are spread.")

    return_mode: Literal["advanced", "standard", "full", "clipped", "adaptive", "mcx"] = static(
        "advanced", "How each head's n-step returns are chosen."
    )
    return_distribution: Literal["exponential", "uniform", "hyperbolic", "quadratic", "fixed"] = (
        static("exponential", "The distribution of n in the n-step returns.")
    )
    return_samples: int = static(
        8, "Number of n-step returns that a target averages.", ge=1, le=65_536
    )
    log_interpolation: bool = static(False, "Interpolate between heads in log(10 + h), not in h.")

    coef: float = hyper(1.0, "Weight of the heads' loss.", ge=0)
    include_ext: bool = static(False, "Train the ordinary value head too.")
    head_weighting: Literal["uniform", "h_weighted"] = static(
        "uniform", "h_weighted gives short horizons more of the loss."
    )
    horizon_dropout: float | None = hyper(None, "Share of the loss's terms to drop.", ge=0, lt=1)

    trimming: Literal["timelimit", "est_term"] | None = static(
        None,
        "Replace the values of heads whose horizon reaches past the time limit (timelimit), or "
        "past the episode's estimated end (est_term).",
    )
    trimming_mode: Literal["average", "substitute", "interpolate", "random"] = static(
        "average", "What replaces a trimmed head."
    )
    trim_clip: float | None = hyper(None, "Bound on the change that trimming makes.", ge=0)
    trim_advantages: Literal["trimmed", "untrimmed", "average"] = static(
        "trimmed",
        "The value that advantages use: the last head, trimmed or untrimmed, or the average of "
        "the heads that reach past the episode's end.",
    )
    eta_minh: int = hyper(
        128, "With est_term, assume that an episode has at least this many steps left.", ge=0
    )
    eta_buffer: int = hyper(
        32, "With est_term, steps added to the estimated length of an episode.", ge=0
    )
    eta_percentile: float = hyper(
        90.0,
        "With est_term, the percentile of recent episodes' lengths that serves as the estimate.",
        ge=0,
        le=100,
    )

    feature_sparsity: float | None = hyper(
        None, "Share of the features that each head is blind to.", ge=0, lt=1
    )
    feature_window: int | None = static(
        None,
        "Number of features that each head sees, in a window that slides with the horizon.",
        ge=1,
    )

    @pydantic.model_validator(mode="after")
    def _check(self) -> "TVFConfig":
        if self.enabled and self.trim_advantages == "average" and self.trimming is None:
            raise InputError(
                "tvf.trim_advantages=average takes the mean of the heads that trimming replaces, "
                "and trimming is off. Set tvf.trimming=timelimit or est_term."
            )
        if self.enabled and self.feature_sparsity and self.feature_window:
            raise InputError(
                "tvf.feature_sparsity and tvf.feature_window both mask the heads. Keep one of them."
            )
        return self


class RNDConfig(Section):
    """Random network distillation."""

    enabled: bool = static(
        False,
        "Random network distillation: reward novel observations. It needs normalize_observations.",
    )
    scale: float = hyper(0.3, "Weight of the intrinsic advantage.", ge=0)
    gamma: float = hyper(0.99, "Discount of intrinsic rewards.", ge=0, le=1)
    propagation: bool = static(True, "Let intrinsic returns run on past the end of an episode.")
    center: bool = static(False, "Subtract each rollout's mean intrinsic reward.")
    experience_proportion: float = static(
        0.25,
        "Share of each rollout that the predictor trains on, in whole minibatches.",
        gt=0,
        le=1,
    )
    features: int = static(512, "Outputs of both networks, and the predictor's widths.", ge=1)
    widths: Sizes = static(
        (64,), "Widths of both networks' first layers, for vectors and for images under 36×36."
    )
    channel: int = static(
        0, "The channel that RND sees of an image of 36×36 or more. 0 is the newest frame."
    )


class ShapingConfig(Section):
    """Potential-based reward shaping."""

    agent: str | None = saved_run(
        "RUN[:MEMBER][@STEP] of PPO whose frozen critic shapes the rewards."
    )
    coef: float = hyper(1.0, "Weight of the shaping term.", ge=0)
    from_step: float = hyper(0.0, "The step before which the shaping term is 0.", ge=0)


class Ramp(Section):
    """How one environment parameter moves to its own value."""

    start: float
    from_step: float = pydantic.Field(0.0, ge=0)
    until_step: float = pydantic.Field(ge=0)
