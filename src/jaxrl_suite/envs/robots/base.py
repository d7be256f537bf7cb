"""What a trainer may ask of a robot task."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int, Integer, Shaped

from jaxrl_suite.envs.spaces import Actions, Bounds
from jaxrl_suite.fields import Section
from jaxrl_suite.trainer.policy import Actor

Override = Callable[[Array, Int[Array, ""]], Array]
"""Maps the policy's action, and the number of its decision, to the action that is taken."""


def obey(action: Array, decision: Int[Array, ""]) -> Array:
    """Take the policy's own action."""
    return action


class Decisions(NamedTuple):
    """What a robot saw and did: `made` actions and one more observation, then padding."""

    observations: Any
    actions: Shaped[Array, "decisions *action"]
    made: Int[Array, ""]
    terminated: Bool[Array, ""]


class Robot(Section):
    """A task and its settings."""

    name: ClassVar[str]
    is_stand_in: ClassVar[bool]
    """Whether the dynamics are invented, so that costs cannot be compared with the paper's."""
    cpu_block: ClassVar[int]
    """How many rollouts to `vmap` at once on a CPU core."""

    @property
    def label(self) -> str:
        """The name to show to people."""
        return f"{self.name} (stand-in dynamics)" if self.is_stand_in else self.name

    @property
    @abc.abstractmethod
    def outputs(self) -> int:
        """How many numbers a policy returns."""

    def action_space(self) -> tuple[Actions, Bounds | None]:
        """What the robot makes of those numbers: unless it says otherwise, a choice among them."""
        return Actions(True, self.outputs, ()), None

    @abc.abstractmethod
    def worlds(self, seeds: Integer[np.ndarray, " worlds"]) -> Any:
        """Build each seed's world on the host, as a named tuple of arrays with a row a seed."""

    @abc.abstractmethod
    def observation(self) -> Any:
        """The `jax.ShapeDtypeStruct` of one observation, or a dict of them."""

    @abc.abstractmethod
    def network(self) -> nn.Module:
        """The published policy network, sized for these settings."""

    @abc.abstractmethod
    def rollout(
        self, policy: Actor, world: Any, override: Override = obey
    ) -> tuple[Float[Array, ""], Any]:
        """Play one episode in one world. Return its cost and a trace of what happened.

        The policy gets no key, and its action is the robot's `outputs` numbers.
        The cost lies in [0, 1], or is NaN if the robot acted on an output that is not finite.
        """

    @abc.abstractmethod
    def decisions(self, world: Any, trace: Any) -> Decisions:
        """Return the observations and actions of a rollout, from its trace."""
