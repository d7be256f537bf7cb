"""How unsure a model becomes of the reward while a plan is followed without looking."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxrl_suite.envs.control import TICK
from jaxrl_suite.planning.task_model import TaskModel

Particles = Float[Array, "particles n"]


class Forecast:
    """Particles that start at `obs` and follow `actions`, each drawing from the model at each step.

    A step's deviation is that of the reward over the particles, with the divisor N − 1.
    """

    def __init__(
        self,
        model: TaskModel,
        obs: Float[Array, " n"],
        actions: Float[Array, "horizon m"],
        particles: int,
        key: PRNGKeyArray,
    ) -> None:
        self._model, self._actions = model, actions
        self._start = jnp.broadcast_to(obs, (particles, len(obs)))
        self._step_key, self._probe_key = jax.random.split(key)

    def deviations(self) -> Float[Array, " horizon"]:
        """Return every step's deviation."""
        steps = jnp.arange(len(self._actions))
        return jax.lax.scan(self._step, self._start, steps)[1]

    def sure_steps(self, threshold: ArrayLike, most: ArrayLike) -> tuple[Int[Array, ""], Particles]:
        """Count the steps, up to `most`, before the first that reaches the threshold.

        Returns:
            The count, and the particles after that many steps. Later steps are not computed.
        """

        def advance(carry: tuple[Array, Particles, Array]) -> tuple[Array, Particles, Array]:
            t, particles, _ = carry
            moved, deviation = self._step(particles, t)
            is_sure = deviation < threshold  # NaN is unsure.
            return t + is_sure, jnp.where(is_sure, moved, particles), is_sure

        def goes_on(carry: tuple[Array, Particles, Array]) -> Bool[Array, ""]:
            return carry[2] & (carry[0] < most)

        start = (jnp.int32(0), self._start, jnp.array(True))
        return jax.lax.while_loop(goes_on, advance, start)[:2]

    def sure_ticks(self, threshold: ArrayLike, t: Array, particles: Particles) -> Int[Array, ""]:
        """Bisect step `t`, from the particles before it, for when the threshold is reached."""
        ticks = round(self._model.dt / TICK)

        def probe(k: Array, shares: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            low, high, _ = shares
            middle, key = (low + high) / 2, jax.random.fold_in(self._probe_key, k)
            is_sure = self._move(particles, t, middle * self._model.dt, key)[1] < threshold
            return jnp.where(is_sure, middle, low), jnp.where(is_sure, high, middle), middle

        shares = (jnp.float32(0), jnp.float32(1), jnp.float32(0))
        _, _, middle = jax.lax.fori_loop(0, math.ceil(math.log2(ticks)), probe, shares)
        return (ticks * middle).astype(jnp.int32)

    def _step(self, particles: Particles, t: Array) -> tuple[Particles, Array]:
        return self._move(particles, t, self._model.dt, jax.random.fold_in(self._step_key, t))

    def _move(
        self, particles: Particles, t: Array, delta: ArrayLike, key: PRNGKeyArray
    ) -> tuple[Particles, Array]:
        model = self._model
        actions = jnp.broadcast_to(self._actions[t], (len(particles), self._actions.shape[1]))

        def gaussians(count: int) -> list[Array]:
            found = model.predict_freely(particles[:count], actions[:count], delta)
            return [jnp.broadcast_to(x, particles.shape) for x in (found.mean, found.variance)]

        # Before the first step all the particles are one point, which one prediction covers.
        mean, variance = jax.lax.cond(
            t == 0, lambda: gaussians(1), lambda: gaussians(len(particles))
        )
        drawn = mean + jnp.sqrt(variance) * jax.random.normal(key, particles.shape)
        moved = model.task.feasible_obs(drawn)
        return moved, model.reward(moved, actions).std(ddof=1)
