"""Which rows of a user's log belong to one episode, although they do not lie in one chain.

Validation holds out whole episodes. Taking two episodes for one does no harm there, but taking the
pieces of one for several would score the model on an episode that it has trained on.
"""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from jaxrl_suite.ensemble.log import EpisodeMarks, Log, jump_unit, select
from jaxrl_suite.errors import InputError

_COPY_ROWS = 16
"""This many different transitions, repeated in the same order, are a copy and no coincidence."""

_COPY_RESOLUTION = 1e-3
"""In a column's deviation. A copy may have been saved with fewer digits."""

_NEAR = (1.5, 3, 6)
"""Jumps, in typical steps, that a few dropped rows may explain."""

_FEW_PIECES = 5
"""Files with fewer pieces, unlike in length and start, are more likely one episode with gaps."""

_SAMPLE = 256

Rows = Int[np.ndarray, " rows"]


def join_episodes(log: Log) -> Log:
    """Give the pieces of an episode one number, and leave out the rows that are copies.

    Raises:
        InputError: If the rows are out of order, and nothing else shows their episodes.
    """
    marks = log.marks
    assert marks is not None
    unit = jump_unit(log.obs, log.next_obs)
    obs, next_obs = log.obs / unit, log.next_obs / unit
    hashes = _row_hashes(np.floor(_standardised(log) / _COPY_RESOLUTION + 0.5) + 0.0)
    original = _originals(hashes, marks.file)
    is_copy = original != np.arange(len(obs))
    successor = _distant_successors(obs, next_obs, hashes)
    is_mixed = (np.bincount(marks.file, successor >= 0) > 0.1 * np.bincount(marks.file))[marks.file]

    in_order = np.cumsum(_starts(obs, next_obs, marks))
    labelled = np.unique(marks.file * len(obs) + marks.label, return_inverse=True)[1]
    piece = np.where(is_mixed, in_order[-1] + 1 + labelled, in_order)
    episode = _connected(piece, original, np.where(is_mixed, successor, -1))
    if is_mixed.any() and np.ptp(episode) == 0:
        row = int(np.argmax(is_mixed & (successor >= 0)))
        raise InputError(
            f"The data's rows are shuffled or interleaved: transition {successor[row]:,} continues "
            f"transition {row:,}. So no whole episode can be held out. Save the rows in order, or "
            "name their episodes in columns.episode. Or set validation_size=0, and test the model "
            "on other files with `jaxrl eval --data`."
        )
    notes = log.notes
    if is_copy.any():
        notes += (f"Left out {is_copy.sum():,} row(s) that are copies of earlier ones.",)
    return select(dataclasses.replace(log, episode=episode, notes=notes), ~is_copy)


def fingerprints(log: Log) -> Int[np.ndarray, " distinct"]:
    """Return sorted hashes of the transitions that another log would not repeat by chance."""
    rows = np.hstack([log.obs, log.action, log.next_obs]).astype(np.float32)
    hashes, counts = np.unique(_row_hashes(rows) >> 12, return_counts=True)  # JSON has 53 bits.
    is_coarse = len(np.unique(_row_hashes(log.obs))) < 0.9 * len(rows)
    return hashes[(counts == 1) & (not is_coarse)].astype(np.int64)


def _row_hashes(rows: Float[np.ndarray, "rows k"]) -> UInt64[np.ndarray, " rows"]:
    """Hash the bits of each row."""
    hashes = np.zeros(len(rows), np.uint64)
    for column in rows.astype(np.float64).view(np.uint64).T:
        hashes = (hashes ^ column ^ (column >> 32)) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> 29
    return hashes


def _standardised(log: Log) -> Float[np.ndarray, "rows k"]:
    rows = np.hstack([log.obs, log.action, log.next_obs])
    return (rows - rows.mean(0)) / np.where(rows.std(0) > 0, rows.std(0), 1)


def _originals(hashes: UInt64[np.ndarray, " rows"], file: Rows) -> Rows:
    """Return, for each row, the earlier row that it is a copy of, or else its own number."""
    original = np.arange(len(hashes))
    size = int(np.clip(np.unique(file, return_counts=True)[1].min(), 4, _COPY_ROWS))
    if len(hashes) < 2 * size:
        return original
    windows = sliding_window_view(hashes, size)
    keys = windows @ (np.uint64(0x9E3779B97F4A7C15) ** np.arange(size, dtype=np.uint64))
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    repeats = np.flatnonzero(first[group] != np.arange(len(keys)))
    # A system at rest, or in a short cycle, repeats itself without having been copied.
    repeats = repeats[np.diff(np.sort(windows[repeats])).astype(bool).sum(1) >= 0.75 * (size - 1)]
    for offset in range(size):
        original[repeats + offset] = first[group[repeats]] + offset
    return original


def _distant_successors(
    obs: Float[np.ndarray, "rows n"],
    next_obs: Float[np.ndarray, "rows n"],
    hashes: UInt64[np.ndarray, " rows"],
) -> Rows:
    """Find the row that starts where each ended, if that is not the next one. Elsewhere give -1."""
    from scipy.spatial import KDTree  # SciPy is slow to import.

    successor = np.full(len(obs), -1)
    loose = np.flatnonzero(_jumps(obs, next_obs)[1:] > 0.1)
    if len(loose) < 0.01 * len(obs):
        return successor
    # A state that several transitions start from, as in a grid world, shows no order.
    distinct = np.unique(hashes, return_index=True)[1]
    _, first, counts = np.unique(_row_hashes(obs[distinct]), return_index=True, return_counts=True)
    starts = distinct[first]
    distance, nearest = KDTree(obs[starts]).query(
        next_obs[loose], k=2, p=np.inf, distance_upper_bound=1
    )
    is_clear = distance[:, 0] < 0.03 * np.minimum(distance[:, 1], 1)
    loose, nearest = loose[is_clear], nearest[is_clear, 0]
    found = starts[nearest]
    is_distant = (counts[nearest] == 1) & (found != loose) & (hashes[found] != hashes[loose + 1])
    successor[loose[is_distant]] = found[is_distant]
    return successor


def _jumps(
    obs: Float[np.ndarray, "rows n"], next_obs: Float[np.ndarray, "rows n"], unit: ArrayLike = 1
) -> Float[np.ndarray, " rows"]:
    """Measure how far each row starts from where the one before it ended."""
    return np.append(np.inf, (np.abs(obs[1:] - next_obs[:-1]) / unit).max(1))


def _starts(
    obs: Float[np.ndarray, "rows n"], next_obs: Float[np.ndarray, "rows n"], marks: EpisodeMarks
) -> Bool[np.ndarray, " rows"]:
    """Mark each episode's first row: judge which unexplained breaks are resets, and not gaps."""
    if not marks.is_break.any():
        return marks.is_start
    # Where the system moves faster than is typical, a dropped row leaves a longer jump.
    speed = np.maximum(np.abs(next_obs - obs), 1)
    jumps, is_open = _jumps(obs, next_obs, speed[:-1]), marks.is_break.copy()

    def has_one_length(tolerance: float) -> bool:
        lengths = np.diff(np.flatnonzero(marks.is_start | is_open), append=len(obs))
        usual = np.quantile(lengths, 0.5, method="higher")
        return bool(np.mean(np.abs(lengths - usual) <= tolerance * usual) > 0.75)

    def start_alike() -> bool:
        spread = np.ptp(obs[marks.is_start | is_open], 0)
        return bool(np.mean(spread < 0.25 * np.ptp(obs, 0)) >= 0.5)

    if start_alike() and jumps[is_open].min() > _NEAR[0]:
        return marks.is_start | is_open
    if has_one_length(0) and np.median(jumps[is_open]) > _NEAR[1]:  # A time limit.
        is_open &= ~_in_short_pieces(marks.is_start | is_open)
        return marks.is_start | is_open
    for radius in _NEAR:
        # After a reset, any other piece's start would lie as near to the end as its own does.
        breaks, starts = np.flatnonzero(is_open), np.flatnonzero(marks.is_start | is_open)
        tried, others = (rows[:: len(rows) // _SAMPLE + 1] for rows in (breaks, starts))
        chance = 0.0
        for row in tried:
            distances = np.abs(obs[others[others != row]] - next_obs[row - 1])
            chance += (distances <= radius * speed[row - 1]).all(1).mean()
        if len(breaks) and np.mean(jumps[breaks] <= radius) > 1.5 * chance / len(tried):
            is_open &= jumps > radius
    files = len(np.unique(marks.file))
    are_many = files == 1 or is_open.sum() >= (_FEW_PIECES - 1) * files
    return marks.is_start | (is_open & (are_many or start_alike() or has_one_length(0.05)))


def _in_short_pieces(is_start: Bool[np.ndarray, " rows"]) -> Bool[np.ndarray, " rows"]:
    """Mark the breaks between two pieces that together fit within the usual episode's length."""
    starts = np.flatnonzero(is_start)
    lengths = np.diff(starts, append=len(is_start))
    usual = np.quantile(lengths, 0.5, method="higher")
    return np.isin(np.arange(len(is_start)), starts[1:][lengths[:-1] + lengths[1:] <= usual])


def _connected(piece: Rows, *links: Rows) -> Rows:
    """Renumber pieces, so that linked rows share a number. A link of -1 is none."""
    from scipy.sparse import coo_array, csgraph

    piece = np.unique(piece, return_inverse=True)[1]
    ends = np.hstack([(piece[link >= 0], piece[link[link >= 0]]) for link in links])
    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(piece.max() + 1,) * 2)
    return csgraph.connected_components(graph, directed=False)[1][piece]
