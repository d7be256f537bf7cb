"""Whether a host simulator's seed fixes its episode, as evolution and certificates assume."""

import hashlib

import numpy as np
from jaxtyping import Bool, Float, UInt32

from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.envs.simulator_queue import EpisodeQueue
from jaxrl_suite.envs.simulator_task import Batch, SimulatorTask
from jaxrl_suite.envs.simulators.pool import Pool
from jaxrl_suite.nets.action_scale import UNBOUNDED

_SEEDS, _STEPS = 8, 200
_DRAW_FROM = "call super().reset(seed=seed), and draw everything from self.np_random"


class SeedCheck:
    """Plays the start of a few seeds' episodes with random actions, to compare them later.

    Build it on a new pool, so that it knows the episodes of copies that have played nothing else.
    """

    def __init__(
        self, task: SimulatorTask, pool: Pool, seeds: UInt32[np.ndarray, " episodes"], cap: int
    ) -> None:
        self._task, self._batch = task, Batch(pool, 1, task.entries)
        self._seeds, self._cap = seeds[:_SEEDS], min(cap, _STEPS)
        self._noise = np.random.default_rng(0).random((self._cap + 1, task.actions.size))
        self._first = self._digests(self._seeds)
        if len(self._first) == _SEEDS and len(set(self._first)) == 1:
            warn(
                f"{task.label} gave the same episode for {_SEEDS} different seeds, so new seeds "
                f"test nothing new. If its world should vary, {_DRAW_FROM}."
            )

    def fault(self) -> str | None:
        """Play the seeds again, in the opposite order. Describe a difference, if there is one."""
        again = self._digests(self._seeds[::-1])[::-1]
        for seed, first, second in zip(self._seeds, self._first, again, strict=True):
            if first != second:
                return (
                    f"{self._task.label} is not fixed by its seed: after reset(seed={seed}), the "
                    "same actions gave two different episodes. In its reset, "
                    f"{_DRAW_FROM}. Keep nothing from one episode to the next."
                )
        return None

    def _digests(self, seeds: UInt32[np.ndarray, " episodes"]) -> list[bytes]:
        """Hash each episode's observations and rewards."""
        batch, hashes = self._batch, [hashlib.sha256() for _ in seeds]
        queue = EpisodeQueue(batch, seeds[None], self._cap)
        while queue.is_playing.any():
            rows, numbers, seen = queue.is_playing[0].nonzero()[0], queue.numbers[0], batch.obs
            reward = queue.step(self._actions(self._noise[queue.times], batch.mask)).reward
            for row in rows:
                hashes[numbers[row]].update(b"".join(x[0, row].tobytes() for x in (*seen, reward)))
        return [each.digest() for each in hashes]

    def _actions(
        self,
        noise: Float[np.ndarray, "1 copies size"],
        mask: Bool[np.ndarray, "1 copies size"] | None,
    ) -> np.ndarray:
        """Turn numbers from 0 to 1 into actions that the simulator allows."""
        actions = self._task.actions
        if actions.discrete:
            scores = noise if mask is None else np.where(mask, noise, -1)
            parts = np.split(scores, np.cumsum(actions.choices)[:-1], -1)
            flat = np.stack([part.argmax(-1) for part in parts], -1)
        else:
            low, high = (side.astype(np.float64).ravel() for side in self._task.action_limits)
            middle = np.clip(0, low, high)
            is_bounded = high - low < UNBOUNDED
            start, width = (
                np.where(is_bounded, low, middle - 1),
                np.where(is_bounded, high - low, 2),
            )
            flat = np.clip(start + width * noise, low, high)
        return flat.reshape(*noise.shape[:2], *actions.shape)
