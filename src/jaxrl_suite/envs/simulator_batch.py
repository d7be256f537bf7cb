"""Copies of a host simulator for several members, stepped as one batch."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Int, UInt32

from jaxrl_suite.envs.entries import Entries, pick
from jaxrl_suite.envs.simulators.pool import Pool


def hashed_seeds(seeds: Iterable[int], stream: int, each: int) -> UInt32[np.ndarray, " copies"]:
    """Derive `each` simulator seeds from every seed. Streams are independent of one another."""
    return np.concatenate([np.random.SeedSequence([s, stream]).generate_state(each) for s in seeds])


class Batch:
    """A pool, with arrays [members, copies of each, ...]. `obs` is where its copies stand."""

    def __init__(self, pool: Pool, members: int, entries: Entries) -> None:
        self._pool, self.members, self._entries = pool, members, entries
        self.obs: Any = None

    def filled(self, value: int) -> Int[np.ndarray, " members"]:
        return np.full(self.members, value, np.int32)

    def reset(self, seeds: UInt32[np.ndarray, " copies"]) -> None:
        self._keep(self._pool.reset(seeds))

    def restart(self, mask: Bool[np.ndarray, "members envs"]) -> None:
        if mask.any():
            self._keep(self._pool.restart(mask.ravel()))

    def step(self, actions: Array | np.ndarray) -> Any:
        """Take actions from the devices. The result holds until the next call."""
        taken = np.asarray(actions)[: self.members]
        step = self._pool.step(taken.reshape(-1, *taken.shape[2:]))
        self._keep(step.obs)
        final = pick(self._entries, step.final_obs)
        return jax.tree.map(self._split, step._replace(obs=None, final_obs=final))

    def _keep(self, obs: Any) -> None:
        # A copy: JAX may read an array after the call that took it, and the pool reuses its own.
        self.obs = tuple(self._split(x).copy() for x in pick(self._entries, obs))

    def _split(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(self.members, -1, *x.shape[1:])
