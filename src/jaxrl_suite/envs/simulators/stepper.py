"""A worker's copies of a simulator: their time limit, their resets and their shared rows."""

import random
from collections.abc import Sequence

import numpy as np

from jaxrl_suite.envs.simulators.buffers import Buffers
from jaxrl_suite.envs.simulators.frames import Composer
from jaxrl_suite.envs.simulators.recipe import Recipe
from jaxrl_suite.envs.simulators.simulator import Simulator


class Stepper:
    """Reads actions from `buffers` and writes results there, resetting in the same step."""

    def __init__(self, recipe: Recipe, simulator: Simulator, buffers: Buffers) -> None:
        self._simulator, self._buffers = simulator, buffers
        self._composer = Composer(recipe, simulator)
        self._time = np.zeros(len(buffers.actions), np.int64)

    def reset(self, seeds: Sequence[int]) -> None:
        """Seed every copy and start its first episode."""
        # For simulators that draw from the global generators, against Gymnasium's advice.
        random.seed(seeds[0])
        np.random.seed(seeds[0])
        self._time[:] = 0
        self._composer.write(self._buffers.obs, self._simulator.reset(seeds), self._time, None)

    def restart(self, rows: Sequence[int]) -> None:
        """Start new episodes in `rows`."""
        for row in rows:
            self._time[row] = 0
            one = slice(row, row + 1)
            out = [leaf[one] for leaf in self._buffers.obs]
            self._composer.write(out, [self._simulator.restart(row)], self._time[one], None)

    def step(self) -> None:
        """Step every copy."""
        shared, limit = self._buffers, self._simulator.time_limit
        outcome = self._simulator.step(shared.actions)
        self._time += 1
        self._composer.write(shared.obs, outcome.frames, self._time, shared.actions)
        shared.reward[:] = np.ravel(outcome.reward)  # Some tasks pay arrays of one number.
        shared.terminated[:] = outcome.terminated
        shared.truncated[:] = outcome.truncated
        shared.life_lost[:] = outcome.life_lost
        if limit is not None:
            np.logical_or(shared.truncated, self._time >= limit, out=shared.truncated)
        if ended := (shared.terminated | shared.truncated).nonzero()[0].tolist():
            for final, obs in zip(shared.final_obs, shared.obs, strict=True):
                final[ended] = obs[ended]
            self.restart(ended)
