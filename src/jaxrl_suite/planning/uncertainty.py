"""How unsure a model becomes of the reward while a plan is followed without looking."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxrl_suite.envs.control import TICK
from jaxrl_suite.planning.task_model import TaskModel

Particles = Float[Array, "particles n"]


class _Search(NamedTuple):
    """The particles before step `t`, and a bisection of that step. Until then, `probe` is -1."""

    t: Int[Array, ""]
    particles: Particles
    probe: Int[Array, ""]
    low: Float[Array, ""]
    high: Float[Array, ""]
    middle: Float[Array, ""]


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

    def sure_ticks(
        self, threshold: ArrayLike, most: ArrayLike, least: int | None
    ) -> Int[Array, ""]:
        """Count the ticks, of at most `most` steps, before the threshold is reached.

        Whole steps are taken up to the first that reaches it, which is then bisected if it ends
        after `least` ticks. One loop does both, so that the model is compiled once.
        """
        dt, ticks = self._model.dt, round(self._model.dt / TICK)
        probes = 0 if least is None else math.ceil(math.log2(ticks))

        def advance(now: _Search) -> _Search:
            is_whole, middle = now.probe < 0, (now.low + now.high) / 2
            stream = jnp.where(is_whole, self._step_key, self._probe_key)
            key = jax.random.fold_in(stream, jnp.where(is_whole, now.t, now.probe))
            share = jnp.where(is_whole, 1, middle)
            moved, deviation = self._move(now.particles, now.t, share * dt, key)
            is_sure = deviation < threshold  # NaN is unsure.
            first_probe = jnp.where((now.t + 1) * ticks > (least or 0), 0, probes)
            stepped = now._replace(
                t=now.t + is_sure,
                particles=jnp.where(is_sure, moved, now.particles),
                probe=jnp.where(is_sure, -1, first_probe),
            )
            probed = now._replace(
                probe=now.probe + 1,
                low=jnp.where(is_sure, middle, now.low),
                high=jnp.where(is_sure, now.high, middle),
                middle=middle,
            )
            return jax.tree.map(functools.partial(jnp.where, is_whole), stepped, probed)

        zero, one = jnp.float32(0), jnp.float32(1)
        start = _Search(jnp.int32(0), self._start, jnp.int32(-1), zero, one, zero)
        end = jax.lax.while_loop(lambda now: (now.probe < probes) & (now.t < most), advance, start)
        return end.t * ticks + (ticks * end.middle).astype(jnp.int32)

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
