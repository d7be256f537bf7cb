"""The policy that plans with an ensemble at every step."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxrl_suite.ensemble.config import OnlineConfig
from jaxrl_suite.ensemble.model import Model
from jaxrl_suite.errors import InputError
from jaxrl_suite.nets.distributions import Gaussian, choice_among
from jaxrl_suite.planning.actions import ActionCoding, Bounds
from jaxrl_suite.planning.mppi import MPPI, Plan, Prediction, shifted
from jaxrl_suite.planning.objective import Objective
from jaxrl_suite.trainer.policy import STATIC, Decision, Policy
from jaxrl_suite.trainer.spaces import Mask
from jaxrl_suite.trees import vmap_unless_alone


@dataclasses.dataclass(frozen=True, eq=False)
class Planning:
    """What the policies of one trainer share. It compares by identity.

    Attributes:
        description: That of the model's weights. Its `dt` is one of the task's steps.
    """

    config: OnlineConfig
    objective: Objective
    coding: ActionCoding
    description: Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class _OfRows:
    """A model that takes rows of plans in place of actions."""

    model: Model
    coding: ActionCoding
    bounds: Bounds

    def predict(
        self, obs: ArrayLike, action: ArrayLike, delta: ArrayLike | None = None
    ) -> Prediction:
        coding = self.coding
        inputs = jax.vmap(lambda row: coding.for_model(coding.of_row(row, self.bounds)))(action)
        return self.model.predict(obs, inputs, delta)


class PlanningPolicy(Policy):
    """Improves a plan by one MPPI update, and takes its first action. The plan is the carry.

    A key draws the perturbations that the update tries. Without a key they are the same at every
    step. The distribution has no spread, or its logits are the plan's scores of the choices.

    Attributes:
        scales: The fields of the model's `Scales`, all as floats.
        options: MPPI's `temperature`, `sigma` and, if it has one, `disagreement_penalty`.
    """

    scales: dict[str, Float[Array, "..."]]
    options: dict[str, Float[Array, ""]]
    planning: Planning = dataclasses.field(metadata=STATIC)

    def initial_carry(self) -> Plan | None:
        return self._empty_plan() if self.planning.config.warm_start else None

    def forward(self, carry: Any, inputs: Any) -> tuple[Any, Any]:
        carry, _, distribution = self.sample(carry, (inputs, None), None)
        return carry, distribution

    def act(self, carry: Any, inputs: Any, key: PRNGKeyArray | None, mask: Mask = None) -> Decision:
        return super().act(carry, (inputs, mask), key, mask)

    def sample(self, carry: Any, inputs: Any, key: PRNGKeyArray | None) -> tuple[Any, Array, Any]:
        """`inputs` are the observations and their masks, which a plan's first action obeys."""
        planner, coding, config = self._planner(), self.planning.coding, self.planning.config
        stream = jax.random.key(0) if key is None else key

        def improve(before: Plan | None, obs: Array, mask: Mask) -> tuple[Plan, Array]:
            obs = obs.ravel().astype(jnp.float32)
            plan = self._empty_plan() if before is None else shifted(before, 1)
            if coding.actions.discrete:
                logits = plan / self.options["sigma"]
                noise = coding.draw_rows(stream, logits, mask, config.rollouts) - plan[None]
            else:
                noise = planner.noise(stream)
            found = planner.update(obs, plan, noise)
            is_sound = jnp.isfinite(obs).all() & jnp.isfinite(found.costs).any()
            return found.plan, jnp.where(is_sound, found.plan[0], jnp.nan)

        plans, rows = vmap_unless_alone(improve, carry, *inputs)
        distribution: Any = choice_among(coding.actions, rows)
        if not coding.actions.discrete:
            actions = jax.vmap(coding.of_row, (0, None))(rows, self.bounds)
            distribution = Gaussian(actions, jnp.full_like(actions, -jnp.inf))
        return None if carry is None else plans, self.draw(distribution, None), distribution

    def draw(self, distribution: Any, key: PRNGKeyArray | None) -> Array:
        return super().draw(distribution, None)

    def to_graph(self) -> Any:
        raise InputError(
            "This policy plans at every step with your reward, so there is no network to export. "
            "Export the model with --to original, or serialise run.policy(member) with jax.export, "
            "which needs the flatbuffers package."
        )

    def _empty_plan(self) -> Plan:
        return jnp.zeros((self.planning.config.horizon, self.spaces.actions.size))

    def _planner(self) -> MPPI:
        planning, ones = self.planning, [1] * self.spaces.actions.size
        scales = self.scales | {"varies": self.scales["varies"] > 0}
        model = Model.of({"params": self.params, "scales": scales}, planning.description)

        def of_rows(function: Any) -> Any:
            return lambda obs, row: function(obs, planning.coding.of_row(row, self.bounds))

        objective, options = planning.objective, dict(self.options)
        if self.spaces.actions.discrete:
            # MPPI's control cost is then the log-ratio of softmax(plan / σ) to uniform choices.
            options["sigma"] = 2 * jnp.sqrt(options["sigma"])
        return MPPI(
            _OfRows(model, planning.coding, self.bounds),
            of_rows(objective.reward),
            -1,
            ones,
            terminated=objective.terminated and of_rows(objective.terminated),
            horizon=planning.config.horizon,
            rollouts=planning.config.rollouts,
            **options,
        )
