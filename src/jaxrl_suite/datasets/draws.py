"""The numbers that torch's CPU generator draws, without torch."""

import numpy as np
from jaxtyping import Int, UInt
from numpy.typing import ArrayLike

from jaxrl_suite.errors import InputError

TWO_WORDS_FROM = 2**28
"""From this range on, torch spends 64 bits on a draw."""


class TorchDraws:
    """The stream that follows `torch.manual_seed(seed)`. Each call continues it."""

    def __init__(self, seed: int) -> None:
        if not -(2**63) <= seed < 2**64:
            raise InputError(f"The seed {seed} does not fit in 64 bits. Give a smaller one.")
        # RandomState seeds its Mersenne Twister as torch does, which reads the low 32 bits.
        self._twister = np.random.RandomState(seed % 2**32)

    def integers(self, count: int, ranges: ArrayLike) -> Int[np.ndarray, " count"]:
        """Draw as `torch.randint(range)` does, with one range for all draws or one for each."""
        limits = np.broadcast_to(np.asarray(ranges, np.int64), (count,))
        if (limits < 1).any():
            raise ValueError("Cannot draw from an empty range.")
        is_wide = limits >= TWO_WORDS_FROM
        last = np.cumsum(1 + is_wide) - 1
        words = self.words(count + int(is_wide.sum()))
        values = words[last]
        values[is_wide] |= words[last[is_wide] - 1] << np.uint64(32)
        return (values % limits.astype(np.uint64)).astype(np.int64)

    def permutation(self, n: int) -> Int[np.ndarray, " n"]:
        """Draw as `torch.randperm(n)` does."""
        order = list(range(n))
        for at, word in enumerate(self.words(max(n - 1, 0)).tolist()):
            other = at + word % (n - at)
            order[at], order[other] = order[other], order[at]
        return np.array(order, np.int64)

    def words(self, count: int) -> UInt[np.ndarray, " count"]:
        """Draw raw 32-bit words. An integer in a small range is one of them modulo the range."""
        return self._twister.randint(0, 2**32, count, dtype=np.uint32).astype(np.uint64)
