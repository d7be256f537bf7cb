"""Turning one file's rows into transitions, none of which spans a reset or a gap.

An array that describes links has one entry for each row but the last: entry k is about rows
k and k + 1.
"""

import dataclasses
from collections import Counter

import numpy as np

from jaxrl_suite.ensemble.files import clock, names
from jaxrl_suite.ensemble.files.columns import Roles
from jaxrl_suite.ensemble.files.table import Table
from jaxrl_suite.ensemble.log import EpisodeMarks, Log, jump_unit
from jaxrl_suite.ensemble.units import STEPS, UNSTATED

_ROUNDING = 0.1
"""A row that starts within this share of a typical step from the last one's end follows it."""


@dataclasses.dataclass
class Pairing:
    """The settings for pairing rows, and what was assumed or left out in all files so far.

    Attributes:
        max_gap: The longest step that is no gap, or None to infer it.
        dt: The step of a file that states none.
        trusts_delta: Whether the user named the delta column, so that it overrules the time.
        is_literal: Whether a row follows another only if it starts exactly where that one ended.
        notes: Sentences, each with the count that takes the place of its `{n}`.
        gaps: The limit that each gap went over.
    """

    max_gap: float | None
    dt: float | None
    trusts_delta: bool
    is_literal: bool = False
    notes: Counter[str] = dataclasses.field(default_factory=Counter)
    gaps: list[float] = dataclasses.field(default_factory=list)

    def pair(self, table: Table, roles: Roles) -> Log:
        """Make the transitions of one file. There may be none."""
        rows = self._arrange(table, roles)
        return (self._transitions if roles.next_observations else self._series)(table, roles, rows)

    def _note(self, text: str, count: int | np.integer = 1) -> None:
        if count:
            self.notes[text] += int(count)

    def _arrange(self, table: Table, roles: Roles) -> "_Rows":
        """Put the rows in order, episode by episode, and find where episodes end."""
        ids = np.zeros(len(table), np.int64) if table.part is None else table.part
        for name in roles.episode:
            ids = ids * len(table) + table.labels(name)
            ids = np.unique(ids, return_inverse=True)[1]
        order = _grouped(ids, np.arange(len(table)))
        stamp = roles.time or roles.counter
        ticks, scale = table.ticks(stamp) if stamp else (np.zeros(len(table)), 1.0)
        moves = np.diff(ticks[order])[np.diff(ids[order]) == 0]
        has_clock = roles.time or np.count_nonzero(moves) > len(moves) / 2
        if has_clock and clock.is_newest_first(moves):
            order = _grouped(ids, np.arange(len(table))[::-1])
            self._note("Reversed {n} file(s) in which the newest row comes first.")
        label = ids[order]
        same = np.diff(label) == 0
        for name in roles.done:
            same[same] = ~table.flags(name, order[:-1][same])
        for name in roles.first:
            same &= ~table.flags(name, order[1:])
        steps = np.diff(ticks[order]) / scale
        if not has_clock:
            # With no clock, a header or an id that comes back may start another recording.
            same &= ~np.isin(order[1:], table.restarts)
            if np.count_nonzero(np.diff(ids)) < len(ids) / 2:
                same &= np.diff(order) == 1
            return _Rows(order, label, same, same, None, 0.0)
        if not roles.next_observations:
            _check_order(table, str(stamp), order, same, steps, ticks)
        goes_on = same & ((steps >= 0) | clock.is_slip(ticks[order]))
        self._note("Started a new episode at {n} clock reset(s).", np.sum(same & ~goes_on))
        self._note("Made no pair at {n} step(s) back in time.", np.sum(goes_on & (steps < 0)))
        noise = 4 * float(np.spacing(np.abs(ticks).max())) if ticks.dtype.kind == "f" else 0.0
        return _Rows(order, label, same & (steps >= 0), goes_on, steps, noise)

    def _series(self, table: Table, roles: Roles, rows: "_Rows") -> Log:
        order, steps = rows.order, rows.steps
        obs = _matrix(table, roles.observations, order)
        linked = rows.same.copy()
        if steps is not None:
            self._note("Made no pair at {n} repeated time stamp(s).", np.sum(linked & (steps == 0)))
            linked &= steps > 0
        delta = steps if roles.time else None
        stated, timer = None, roles.time
        if roles.delta and (delta is None or self.trusts_delta or _agrees(table, roles, rows)):
            delta, timer = np.ones(len(linked)), roles.delta
            delta[linked] = _durations(table, roles.delta, order[:-1][linked])
            stated = delta if roles.time and _agrees(table, roles, rows) else None
        elif roles.delta:
            self._note(f"Took each step from {roles.time!r}, as {roles.delta!r} disagrees with it.")
        if steps is not None and not roles.time and linked.any():  # A step number was skipped.
            skips = linked & (steps > clock.REGULAR_LIMIT * clock.median(steps[linked]))
            self._note(f"Made no pair at {{n}} jump(s) in {roles.counter!r}.", skips.sum())
            linked &= ~skips
        if delta is None:
            delta = self._default(len(linked))
        else:
            lengths = steps if roles.time and steps is not None else delta
            linked &= ~self._find_gaps(lengths, linked, rows, stated)
        kept = np.flatnonzero(linked)
        action = _matrix(table, roles.actions, order[kept])
        return Log(
            obs[kept],
            action,
            delta[kept],
            obs[kept + 1],
            _renumber(_number(rows.same)[kept]),
            np.append(False, np.diff(kept) == 1)[: len(kept)],
            tuple(roles.observations),
            tuple(roles.actions),
            time_unit=self._unit(table, timer),
            marks=_marks(rows, rows.goes_on, kept),
        )

    def _transitions(self, table: Table, roles: Roles, rows: "_Rows") -> Log:
        order, steps = rows.order, rows.steps
        obs, action, next_obs = (
            _matrix(table, each, order)
            for each in (roles.observations, roles.actions, roles.next_observations)
        )
        linked = rows.same & self._meets(obs, next_obs)
        is_labelled = roles.episode or roles.done or roles.first or table.part is not None
        episode = _number(rows.same if is_labelled else linked)
        chained = rows.goes_on if is_labelled or not rows.goes_on.all() else linked.copy()
        keep, timer = np.ones(len(order), bool), roles.delta or roles.time
        if roles.delta or roles.next_time:
            delta = _stated(table, roles, order)
            if self.max_gap is not None:
                keep = delta <= self.max_gap * (1 + 1e-6) + rows.noise
                self.gaps += [self.max_gap] * int(np.sum(~keep))
        elif roles.time and steps is not None and np.sum(linked & (steps > 0)) >= len(order) / 2:
            linked &= ~self._find_gaps(steps, linked & (steps > 0), rows)
            known = np.append(linked & (steps > 0), False)
            delta = np.append(steps, np.nan)
            # No later stamp says how long the last transition of a chain took.
            if known.any() and clock.is_regular(delta[known]):
                delta[~known] = clock.median(delta[known])
                self._note("Gave the median step to {n} row(s) with no next time.", np.sum(~known))
            else:
                keep = known
                self._note("Left out {n} row(s) with no next time. Add a dt column.", np.sum(~keep))
        else:
            if roles.time:
                self._note(f"The rows form no chains in time, so {roles.time!r} gives no steps.")
            delta, timer = self._default(len(order)), None
        kept = np.flatnonzero(keep)
        return Log(
            obs[kept],
            action[kept],
            delta[kept],
            next_obs[kept],
            _renumber(episode[kept]),
            np.append(False, (np.diff(kept) == 1) & linked[kept[:-1]])[: len(kept)],
            tuple(roles.observations),
            tuple(roles.actions),
            time_unit=self._unit(table, timer),
            marks=_marks(rows, chained, kept),
        )

    def _meets(self, obs: np.ndarray, next_obs: np.ndarray) -> np.ndarray:
        """Mark the links at which a row starts where the one before ended, but for rounding."""
        if self.is_literal or len(obs) < 2:
            return (obs[1:].astype("f") == next_obs[:-1].astype("f")).all(axis=1)
        jumps = np.abs((obs[1:] - next_obs[:-1]) / jump_unit(obs, next_obs)).max(1)
        usual = np.median(jumps)  # Coarse rounding shows on most links, a dropped row on few.
        return jumps <= (max(_ROUNDING, 3 * usual) if usual < 0.25 else _ROUNDING)

    def _unit(self, table: Table, timer: str | None) -> str:
        """Return the unit of the durations that a column gave."""
        if timer is None:
            return UNSTATED if self.dt else STEPS
        return "s" if table.holds_times(timer) else names.time_unit(timer) or UNSTATED

    def _default(self, count: int) -> np.ndarray:
        if self.dt is None:
            self._note("Nothing says how long a step takes, so it is 1. Set dt to change that.")
        return np.full(count, self.dt or 1.0, np.float64)

    def _find_gaps(
        self, steps: np.ndarray, linked: np.ndarray, rows: "_Rows", stated: np.ndarray | None = None
    ) -> np.ndarray:
        """Mark the links that are gaps. `stated` is how long each was meant to take."""
        limits = np.full(len(steps), np.inf)
        if self.max_gap is not None:
            limits[linked] = self.max_gap
        elif stated is not None:
            limits[linked] = clock.REGULAR_LIMIT * stated[linked]
        else:
            limits[linked] = clock.gap_limits(steps[linked], _number(rows.same)[:-1][linked])
        gaps = steps > limits * (1 + 1e-6) + rows.noise
        self.gaps += limits[gaps].tolist()
        return gaps


@dataclasses.dataclass(frozen=True)
class _Rows:
    order: np.ndarray  # The table's rows, as they happened.
    label: np.ndarray  # The number of each one's name in the episode columns.
    same: np.ndarray  # Whether a link lies within one episode, and leads forward in time.
    goes_on: np.ndarray  # Whether it lies within one episode, although the clock may slip back.
    steps: np.ndarray | None  # How far the time or the step number moves along each link.
    noise: float  # The rounding error of a step.


def _grouped(ids: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Bring the rows of each id together, with the ids in order of appearance."""
    _, first, group = np.unique(ids[order], return_index=True, return_inverse=True)
    return order[np.argsort(first[group], kind="stable")]


def _check_order(
    table: Table,
    name: str,
    order: np.ndarray,
    same: np.ndarray,
    steps: np.ndarray,
    ticks: np.ndarray,
) -> None:
    """Refuse a series whose stamps so often stall or fall that the others cannot be trusted."""
    if clock.is_common(stalls := same & (steps == 0), same):
        raise table.error(
            name,
            order[1:][stalls][0],
            f"the time repeats, here and on {stalls.sum() - 1} more rows. If several systems share "
            "the file, set columns.episode. If the clock is coarse, remove it and set dt.",
        )
    if clock.is_common(falls := same & (steps < 0) & (ticks[order[1:]] > ticks.min()), same):
        raise table.error(
            name,
            order[1:][falls][0],
            f"the time goes back, here and on {falls.sum() - 1} more rows. Sort the rows by time, "
            "or set columns.time or columns.episode.",
        )


def _agrees(table: Table, roles: Roles, rows: _Rows) -> bool:
    """Whether the delta column mostly holds the time until the next row."""
    if rows.steps is None or not roles.delta or not rows.same.any():
        return False
    delta = table.numbers(roles.delta, rows.order[:-1][rows.same], strict=False)
    steps = rows.steps[rows.same]
    # The time since the row before is no match, even where it is the same on most rows.
    since = np.isclose(delta[1:], steps[:-1], rtol=0.01, atol=0).sum()
    until = np.isclose(delta, steps, rtol=0.01, atol=0)
    return bool(until[0] and until.mean() > 0.6 and until[1:].sum() >= since)


def _stated(table: Table, roles: Roles, order: np.ndarray) -> np.ndarray:
    """Read each transition's duration from its own row."""
    if roles.delta:
        return _durations(table, roles.delta, order)
    (start, scale), (end, end_scale) = map(table.ticks, map(str, (roles.time, roles.next_time)))
    if scale != end_scale:
        raise table.error(str(roles.next_time), 0, f"write it in the same way as {roles.time!r}.")
    return _positive(table, str(roles.next_time), order, (end - start)[order] / scale)


def _durations(table: Table, name: str, rows: np.ndarray) -> np.ndarray:
    if table.columns[name].dtype.kind == "m":
        ticks, scale = table.ticks(name)
        return _positive(table, name, rows, ticks[rows] / scale)
    return _positive(table, name, rows, table.numbers(name, rows))


def _positive(table: Table, name: str, rows: np.ndarray, delta: np.ndarray) -> np.ndarray:
    if (bad := delta <= 0).any():
        raise table.error(
            name,
            rows[bad][0],
            f"the step is {delta[bad][0]:g}, but should be positive: how long this row's action "
            "was held. If the column means something else, rename it or name it in columns.*.",
        )
    return delta


def _matrix(table: Table, columns: list[str], rows: np.ndarray) -> np.ndarray:
    return np.stack([table.numbers(name, rows) for name in columns], axis=1)


def _number(linked: np.ndarray) -> np.ndarray:
    """Give each row the number of its run of linked rows."""
    return np.append(0, np.cumsum(~linked))


def _renumber(numbers: np.ndarray) -> np.ndarray:
    return np.unique(numbers, return_inverse=True)[1]


def _marks(rows: _Rows, chained: np.ndarray, kept: np.ndarray) -> EpisodeMarks:
    """Describe the rows `kept`. A link within an episode that is not `chained` is a break."""
    is_start, is_cut = (np.diff(_number(x)[kept], prepend=-1) > 0 for x in (rows.goes_on, chained))
    return EpisodeMarks(
        np.zeros(len(kept), np.int64), rows.label[kept], is_start, is_cut & ~is_start
    )
