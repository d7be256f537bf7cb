"""How DNA, TVF, RND and the changes to rewards join the plain algorithm."""

import dataclasses
from typing import Any

from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrl_suite.ppo import returns
from jaxrl_suite.ppo.agent import Estimates
from jaxrl_suite.ppo.batch import Loss
from jaxrl_suite.ppo.phases import LearnerState, Phase
from jaxrl_suite.ppo.rollout import Rollout, Warmup
from jaxrl_suite.trainer import Hyper


@dataclasses.dataclass
class Iteration:
    """One update while it is traced. The learner fills it in, and the parts change it in place.

    Attributes:
        limit_spacing: The fewest steps between two time limits, if that is known.
        rewards: Those that are learned from.
        estimates: The critic's, of each step and of the state after the last.
        final_estimates: The critic's, of the last state of an episode that a time limit cut.
        values: The value in `estimates` that the advantages use.
        final_values: The same for `final_estimates`.
        extras: Further fields of the `Batch`, as arrays [time, envs, ...].
        metrics: For the log.
    """

    hyper: Hyper
    data: Any
    state: LearnerState
    rollout: Rollout
    i: Int[Array, ""]
    key: PRNGKeyArray
    limit_spacing: int | None = None
    rewards: Float[Array, "time envs"] = dataclasses.field(init=False)
    estimates: Estimates = dataclasses.field(init=False)
    final_estimates: Estimates = dataclasses.field(init=False)
    values: Float[Array, "time+1 envs"] = dataclasses.field(init=False)
    final_values: Float[Array, "time envs"] = dataclasses.field(init=False)
    advantages: Float[Array, "time envs"] = dataclasses.field(init=False)
    extras: dict[str, Any] = dataclasses.field(default_factory=dict)
    metrics: dict[str, Any] = dataclasses.field(default_factory=dict)

    def gae(
        self, lambda_policy: Float[Array, ""], lambda_value: Float[Array, ""]
    ) -> tuple[Float[Array, "time envs"], Float[Array, "time envs"]]:
        """Return the advantages of `rewards` and `values`, and the value targets."""
        return returns.advantages_and_targets(
            self.rewards,
            self.values,
            self.rollout.dones,
            self.final_values,
            self.hyper["gamma"],
            lambda_policy,
            lambda_value,
        )


class Part:
    """An addition to PPO. Each method does nothing until a subclass overrides it.

    Attributes:
        phases: Its own optimisation phases, which follow those of the actor and the critic.
    """

    phases: tuple[Phase, ...] = ()

    def init(self, hyper: Hyper, state: LearnerState) -> LearnerState:
        """Add what the part carries to the first state."""
        return state

    def restart(self, hyper: Hyper, state: LearnerState, warmup: Warmup) -> LearnerState:
        """Forget the episodes under way. New ones have come through `warmup`."""
        return state

    def change_rewards(self, iteration: Iteration) -> None:
        """Change `rewards`."""

    def change_values(self, iteration: Iteration) -> None:
        """Change `values` and `final_values`, once the critic has read the rollout."""

    def change_advantages(self, iteration: Iteration) -> None:
        """Change `advantages`, before they are standardised."""

    def critic_losses(self, losses: list[Loss]) -> list[Loss]:
        """Return the terms of the critic's loss, given those so far."""
        return losses
