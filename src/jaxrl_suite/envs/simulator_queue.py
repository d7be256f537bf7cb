"""A list of seeded episodes, played by the copies of a host simulator."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Shaped, UInt32

from jaxrl_suite.envs.simulator_task import Batch


class EpisodeQueue:
    """Each member's copies take its episodes in order, and each episode starts from its own seed.

    A copy that ends an episode takes the next. Once there is none left, it is no longer stepped.

    Args:
        batch: The copies.
        seeds: What the simulator is reset with, for each episode.
        cap: The steps after which an episode is cut.

    Attributes:
        numbers: The episode that each copy plays, or played last, [members, copies].
        times: The steps that it has taken in that episode.
        is_playing: Whether that episode goes on.
        results: Each ended episode's `score`, `length`, `cut` and metrics, [members, episodes].
    """

    def __init__(
        self, batch: Batch, seeds: UInt32[np.ndarray, "members episodes"], cap: int
    ) -> None:
        self.batch, self._seeds, self._cap = batch, seeds, cap
        self.numbers, self.times = np.zeros((2, *batch.shape), np.int32)
        self.is_playing = np.zeros(batch.shape, bool)
        self.results: dict[str, np.ndarray] = {}
        self._totals = np.zeros(batch.shape)
        self._begun = np.zeros((batch.members, 1), np.int32)
        self._refill()

    def step(
        self,
        actions: Shaped[np.ndarray, "members copies ..."],
        is_sound: Bool[np.ndarray, "members copies"] | bool = True,
    ) -> Any:
        """Step the copies that play, and return that step. An unsound action's reward is NaN."""
        batch, played = self.batch, self.is_playing
        step = batch.step(actions, only=played)
        step = step._replace(reward=np.where(is_sound, step.reward, np.nan))
        self._totals += np.where(played, step.reward, 0)
        self.times = self.times + played
        has_ended = step.terminated | step.truncated
        is_over = played & (has_ended | (self.times >= self._cap))
        if is_over.any():
            is_cut = is_over & ~has_ended
            self._keep(is_over, {"score": self._totals, "length": self.times, "cut": is_cut})
            self._keep(is_over & has_ended, batch.infos())
            if is_cut.any():
                self._keep(is_cut, batch.infos(going_on=is_cut))
            self.is_playing = played & ~is_over
            self._refill()
        return step

    def _keep(self, mask: Bool[np.ndarray, "members copies"], found: dict[str, np.ndarray]) -> None:
        places = mask.nonzero()[0], self.numbers[mask]
        for name, values in found.items():
            if name not in self.results:
                self.results[name] = np.full(self._seeds.shape, np.nan)
            self.results[name][places] = values[mask]

    def _refill(self) -> None:
        following = self._begun + np.cumsum(~self.is_playing, 1, np.int32) - 1
        starts = ~self.is_playing & (following < self._seeds.shape[1])
        self._begun += starts.sum(1, keepdims=True)
        self.numbers = np.where(starts, following, self.numbers)
        self.times = np.where(starts, 0, self.times)
        self._totals[starts] = 0
        self.is_playing = self.is_playing | starts
        self.batch.reseed(starts, np.take_along_axis(self._seeds, self.numbers, 1))
