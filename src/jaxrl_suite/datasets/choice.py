"""Which run, checkpoints and permutations make up each pair of an endless, seeded sequence.

Every pair owns a fixed stretch of a few random streams. So any part of the sequence can be drawn
alone, and it does not depend on the batch size or the number of hosts. Only the raw output of PCG64
is used, which NumPy keeps the same from release to release.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int, UInt

RUNS, GAPS, UNITS = range(3)
"""The streams. They are separate so that turning one choice off leaves the others as they were."""


def random_words(seed: int, stream: int, rows: range, width: int) -> UInt[np.ndarray, "n width"]:
    """Return some rows of an endless table of random 64-bit words."""
    bits = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(stream,)))
    bits.advance(rows.start * width)
    return bits.random_raw((len(rows), width))


def choose_runs(pairs: range, runs: int, seed: int | None) -> Int[np.ndarray, " n"]:
    """Visit every run once before any again: in order, or with a seed in a new order each time."""
    first, skipped = divmod(pairs.start, runs)
    places = skipped + np.arange(len(pairs))
    if seed is None:
        return places % runs
    passes = range(first, -(-pairs.stop // runs))
    return random_words(seed, RUNS, passes, runs).argsort().ravel()[places]


def choose_checkpoints(
    counts: Int[np.ndarray, " n"], min_gap: int, max_gap: int | None, words: UInt[np.ndarray, "n 2"]
) -> Int[np.ndarray, "2 n"]:
    """Draw a gap that fits in each run, then a start. Return the earlier and the later indices."""
    longest = counts - 1 if max_gap is None else np.minimum(counts - 1, max_gap)
    gaps = min_gap + _below(longest - min_gap + 1, words[:, 0])
    starts = _below(counts - gaps, words[:, 1])
    return np.stack([starts, starts + gaps])


def choose_orders(pairs: range, widths: Sequence[int], seed: int) -> list[Int[np.ndarray, "n _"]]:
    """Draw a uniform permutation of each hidden layer for each pair."""
    words = random_words(seed, UNITS, pairs, sum(widths))
    edges = itertools.pairwise(itertools.accumulate(widths, initial=0))
    return [words[:, start:stop].argsort() for start, stop in edges]


def _below(limits: Int[np.ndarray, " n"], words: UInt[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    return (words % limits.astype(np.uint64)).astype(np.int64)
