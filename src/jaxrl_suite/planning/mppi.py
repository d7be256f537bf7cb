"""Model predictive path integral control (Williams and others, 2017)."""

import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxrl_suite.errors import InputError, RunError, as_input_error

Plan = Float[Array, "horizon m"]
"""A row of actions for each step ahead, scaled so that the bounds are −1 and 1."""


class Prediction(NamedTuple):
    """A model's Gaussian over the next observation, and how far its members are apart."""

    mean: Float[Array, "*batch n"]
    variance: Float[Array, "*batch n"]
    disagreement: Float[Array, "*batch"]


@runtime_checkable
class Predictor(Protocol):
    """A model that takes batches. Without `delta` it predicts one step of its own length."""

    def predict(
        self, obs: ArrayLike, action: ArrayLike, delta: ArrayLike | None = None
    ) -> Prediction: ...


class Update(NamedTuple):
    """An improved plan, and the rollouts' costs and weights that gave it."""

    plan: Plan
    costs: Float[Array, " rollouts"]
    weights: Float[Array, " rollouts"]


class MPPI:
    """A planner for any dynamics, reward and bounds.

    An update perturbs a plan P by ε ~ N(0, Σ), Σ = σ²(I + 11ᵀ)/2, clipped to the bounds, and rolls
    the model's mean forward. With the costs C = −Σₜ rₜ + λ Σₜ PₜᵀΣ⁻¹εₜ, it moves P by the mean of
    ε under softmax(−C/λ). A rollout whose cost is not finite has no weight.

    Args:
        dynamics: A `run.model(member)`, or a function `(obs, action) -> next_obs` of one
            observation [n] and one action [m]. A function may return an ensemble's predictions
            [members, n]; their mean is followed.
        reward: `(next_obs, action) -> scalar`, for one step.
        low: Each action's lower bound; a number, for one action.
        high: Each action's upper bound.
        terminated: `(next_obs, action) -> bool`: whether that step ends the episode. The step's
            own reward counts, and the rollout earns nothing after it. By default no step does.
        horizon: Steps in a plan.
        rollouts: Plans tried in an update.
        temperature: λ, in units of summed reward. Lower is greedier.
        sigma: σ, as a share of half the distance between the bounds.
        disagreement_penalty: Each step's reward falls by this times the members' disagreement:
            the root mean square, over the columns, of the deviation of their predictions. A run's
            model measures it in each column's output scale, a function in its own units.

    Examples:
        >>> import jax, jax.numpy as jnp, jaxrl_suite
        >>> move, reward = lambda x, a: x + a, lambda x, a: -jnp.abs(x).sum()
        >>> planner = jaxrl_suite.MPPI(move, reward, low=-1, high=1, horizon=3, rollouts=256)
        >>> action, plan = planner.act(jax.random.key(0), jnp.array([5.0]))
        >>> bool(action[0] < 0)
        True
    """

    def __init__(
        self,
        dynamics: Predictor | Callable[[Array, Array], ArrayLike],
        reward: Callable[[Array, Array], ArrayLike],
        low: Any,
        high: Any,
        *,
        terminated: Callable[[Array, Array], ArrayLike] | None = None,
        horizon: int = 20,
        rollouts: int = 1000,
        temperature: float | Array = 1.0,
        sigma: float | Array = 1.0,
        disagreement_penalty: float | Array = 0.0,
    ) -> None:
        for name, count in (("horizon", horizon), ("rollouts", rollouts)):
            if not isinstance(count, numbers.Integral) or count < 1:
                raise InputError(f"{name} should be a whole number of at least 1, not {count!r}.")
        if not all(_is_traced(x) or 0 < float(x) < math.inf for x in (temperature, sigma)):
            raise InputError(
                f"temperature and sigma should be above 0, not {temperature}, {sigma}."
            )
        penalty = 1.0 if _is_traced(disagreement_penalty) else float(disagreement_penalty)
        if not 0 <= penalty < math.inf:
            raise InputError(f"disagreement_penalty should be 0 or more: {disagreement_penalty}.")
        self._low, self._high = _bounds(low, high)
        self._dynamics, self._reward, self._terminated = dynamics, reward, terminated
        self._shape = (int(rollouts), int(horizon), len(self._low))
        self._temperature, self._sigma, self._penalty = temperature, sigma, disagreement_penalty
        self._is_wary = penalty > 0
        self._act = jax.jit(self._plan_and_act)

    def act(
        self, key: PRNGKeyArray, obs: Any, plan: Plan | None = None
    ) -> tuple[Float[Array, " m"], Plan]:
        """Return the action to take now, and the plan that it begins. This is compiled.

        Planning starts from the middle of the bounds. For a warm start, pass the plan that the
        call before returned.

        Raises:
            RunError: If the observation is not finite, or no rollout is. Under your own `jit` or
                `vmap`, which cannot raise, the action is NaN instead.
        """
        obs = jnp.asarray(obs, float)
        action, plan = self._act(key, obs, plan)
        if not _is_traced(action) and np.isnan(action).any():
            raise RunError(
                f"No plan from the observation {np.asarray(obs)} has a finite reward. Look for NaN "
                "or infinity in it, in the dynamics and in the reward."
            )
        return action, plan

    def actions(self, plan: Float[Array, "*steps m"]) -> Float[Array, "*steps m"]:
        """Return a plan's actions in the system's units."""
        low, high = (np.broadcast_to(bound, plan.shape) for bound in (self._low, self._high))
        return jnp.clip((low + high) / 2 + (high - low) / 2 * plan, low, high)

    def noise(self, key: PRNGKeyArray) -> Float[Array, "rollouts horizon m"]:
        """Draw an update's perturbations."""
        rollouts, horizon, size = self._shape
        if size == 1:
            return self._sigma * jax.random.normal(key, self._shape)
        draws = jax.random.normal(key, (rollouts, horizon, size + 1))
        return self._sigma * math.sqrt(0.5) * (draws[..., 1:] + draws[..., :1])

    def update(
        self, obs: Float[Array, " n"], plan: Plan | None, noise: Float[Array, "rollouts horizon m"]
    ) -> Update:
        """Improve a plan, or the middle of the bounds, with the given perturbations."""
        plan = jnp.zeros(noise.shape[1:]) if plan is None else plan
        tried = jnp.clip(plan[None] + noise, -1, 1)
        noise = tried - plan[None]

        def advance(now: tuple[Array, Any], action: Array) -> tuple[tuple[Array, Any], Array]:
            obs, is_over = now
            after, disagreement = self._predict(obs, action)
            rewards = _of_each("The reward", self._reward, after, action)
            rewards -= self._penalty * disagreement if self._is_wary else 0
            if self._terminated is None:
                return (after, None), rewards
            ends = _of_each("terminated", self._terminated, after, action).astype(bool)
            return (after, is_over | ends), jnp.where(is_over, 0, rewards)

        is_over = None if self._terminated is None else jnp.zeros(len(noise), bool)
        start = jnp.broadcast_to(obs, (len(noise), len(obs))), is_over
        _, rewards = jax.lax.scan(advance, start, self.actions(tried).swapaxes(0, 1))
        # Σ⁻¹ = 2(I − 11ᵀ/(m + 1))/σ².
        pull = 2 * (plan - plan.sum(-1, keepdims=True) / (plan.shape[-1] + 1)) / self._sigma**2
        costs = self._temperature * (pull[None] * noise).sum((1, 2)) - rewards.sum(0)
        is_sound = jnp.isfinite(costs)
        excess = costs - costs.min(where=is_sound, initial=jnp.inf)
        weights = jnp.where(is_sound, jnp.exp(-excess / self._temperature), 0)
        weights /= jnp.maximum(weights.sum(), 1)  # The best has weight 1, unless none is finite.
        return Update(plan + (weights[:, None, None] * noise).sum(0), costs, weights)

    def _plan_and_act(self, key: Array, obs: Array, plan: Plan | None) -> tuple[Array, Plan]:
        if obs.ndim != 1:
            raise InputError(f"act takes one observation [n], not {list(obs.shape)}. Use jax.vmap.")
        if plan is not None and plan.shape != self._shape[1:]:
            raise InputError(f"The plan should be {list(self._shape[1:])}, not {list(plan.shape)}.")
        found = self.update(obs, plan if plan is None else shifted(plan, 1), self.noise(key))
        is_sound = jnp.isfinite(obs).all() & jnp.isfinite(found.costs).any()
        return jnp.where(is_sound, self.actions(found.plan[0]), jnp.nan), found.plan

    def _predict(self, obs: Array, action: Array) -> tuple[Array, Array]:
        if isinstance(self._dynamics, Predictor):
            prediction = self._dynamics.predict(obs, action)
            return prediction.mean, prediction.disagreement
        function = self._dynamics
        with as_input_error("The dynamics"):
            after = jax.vmap(lambda *pair: jnp.asarray(function(*pair), obs.dtype))(obs, action)
        if after.ndim not in (2, 3) or after.shape[-1] != obs.shape[-1]:
            raise InputError(
                f"The dynamics should return [{obs.shape[-1]}], as the observation, or "
                f"[members, {obs.shape[-1]}], not {list(after.shape[1:])}."
            )
        if after.ndim == 2 and self._is_wary:
            raise InputError(
                "disagreement_penalty needs an ensemble: a run's model, or dynamics that return "
                "[members, n]."
            )
        after = after.reshape(len(obs), -1, obs.shape[-1])
        return after.mean(1), jnp.sqrt(after.var(1).mean(-1))


def shifted(plan: Plan, steps: ArrayLike) -> Plan:
    """Drop the first `steps` rows of a plan, and fill up with the middle of the bounds."""
    return plan.at[jnp.arange(len(plan)) + steps].get(mode="fill", fill_value=0)


def _of_each(name: str, function: Callable[..., ArrayLike], obs: Array, action: Array) -> Array:
    """Apply a user's function of one step to every rollout."""
    with as_input_error(name):
        values = jnp.asarray(jax.vmap(function)(obs, action))
    if values.size != len(obs):
        raise InputError(f"{name} should be one number, not {list(values.shape[1:])}.")
    return values.ravel()


def _is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def _bounds(low: Any, high: Any) -> tuple[np.ndarray, np.ndarray]:
    with as_input_error(f"Reading the bounds {low} and {high}"):
        lows, highs = np.broadcast_arrays(*(np.atleast_1d(np.float32(x)) for x in (low, high)))
    if lows.ndim != 1 or not lows.size or not np.all(np.isfinite(highs - lows) & (lows <= highs)):
        raise InputError(
            f"low and high should be finite numbers or vectors with low ≤ high, not {low}, {high}."
        )
    return lows, highs
