"""Filling a rollout from host simulators, with all members' copies stepped as one batch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool

from jaxrl_suite.envs.simulator_task import Batch
from jaxrl_suite.ppo.normalizers import Moments
from jaxrl_suite.ppo.rollout import Rollout
from jaxrl_suite.ppo.warmup import Warmup
from jaxrl_suite.trainer import Hyper


class Experience(NamedTuple):
    """What the host loop hands to an iteration.

    Attributes:
        rollout: With observations that are not yet encoded. `final_obs` is None unless it is used.
        life_lost: Steps that end an episode for learning alone.
        obs_moments: After acting.
        is_first: Whether the simulators have just started, so that no episode is under way.
        warmup: What came before the first rollout.
    """

    rollout: Rollout
    life_lost: Bool[Array, "time envs"]
    obs_moments: Moments | None
    is_first: Bool[Array, ""]
    warmup: Warmup


class Collector:
    """Fills one `Experience` after another from an open batch.

    Attributes:
        cuts: Where the warm-up starts a copy again, [members, steps, envs].
    """

    def __init__(self, batch: Batch, act: Callable[..., Any], like: Experience) -> None:
        self._batch, self._act, self._like = batch, act, like
        self._is_first = True
        self.cuts = np.zeros((batch.members, *like.warmup.ends.shape), bool)

    def act(self, hyper: Hyper, state: Any, moments: Any, time: int) -> Any:
        weights, batch = state.learner.weights, self._batch
        actor, scale = weights.params["policy_net"], weights.action_scale
        return self._act(hyper, actor, scale, moments, state.key, batch.filled(time), batch.obs)

    def collect(self, hyper: Hyper, state: Any, check_stop: Callable[[], None]) -> Experience:
        batch, members = self._batch, self._batch.members
        found = jax.tree.map(lambda x: np.zeros((members, *x.shape), x.dtype), self._like)
        rollout, moments = found.rollout, state.learner.weights.obs_moments
        steps = rollout.rewards.shape[1]

        def put(time: int, into: Any, values: Any) -> None:
            for array, value in zip(jax.tree.leaves(into), jax.tree.leaves(values), strict=True):
                array[:, time] = np.asarray(value)[:members]

        for time in range(self.cuts.shape[1] if self._is_first else 0):
            check_stop()
            moments, sent, *_ = self.act(hyper, state, moments, steps + time)
            step, cut = batch.step(sent), self.cuts[:, time]
            put(time, found.warmup, (step.reward, step.terminated | step.truncated | cut))
            batch.restart(cut)

        for time in range(steps):
            check_stop()
            moments, sent, actions, heads = self.act(hyper, state, moments, time)
            put(time, rollout.obs, batch.obs)
            step = batch.step(sent)
            put(time, rollout[1:6], (actions, heads, step.reward, step.terminated, step.truncated))
            put(time, found.life_lost, step.life_lost)
            if rollout.final_obs is not None and (ended := step.terminated | step.truncated).any():
                for array, final in zip(
                    *map(jax.tree.leaves, (rollout.final_obs, step.final_obs)), strict=True
                ):
                    array[:, time][ended] = final[ended]

        is_first, self._is_first = np.full(members, self._is_first), False
        moments = jax.tree.map(lambda x: np.asarray(x)[:members], moments)
        return found._replace(
            rollout=rollout._replace(next_obs=batch.obs), obs_moments=moments, is_first=is_first
        )
