"""Deciding what each column of a log is."""

import dataclasses
import fnmatch
import re
import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np

from jaxrl_suite.ensemble.files import names
from jaxrl_suite.errors import InputError, nearest
from jaxrl_suite.fields import Section, static
from jaxrl_suite.io.cells import is_numeric


class Columns(Section):
    """The columns of a log. Those that are not set are found by their conventional names."""

    observations: tuple[str, ...] = static((), "Observation columns, or patterns such as q*.")
    actions: tuple[str, ...] = static((), "Action columns, or patterns such as torque*.")
    next_observations: tuple[str, ...] = static(
        (), "Columns of the observation after the action, where each row is a transition."
    )
    time: str | None = static(None, "The column of time stamps: numbers or ISO date-times.")
    delta: str | None = static(None, "The column that says how long each row's action was held.")
    episode: str | None = static(None, "The column that names each row's episode.")
    done: tuple[str, ...] = static((), "Columns that are true on an episode's last row.")


@dataclasses.dataclass(frozen=True)
class Roles:
    """The columns that one file has for each purpose.

    Attributes:
        first: Flags that are true on an episode's first row.
        counter: A step number, which shows resets and gaps in a file with no time.
        unused: The columns with no role.
    """

    observations: list[str]
    actions: list[str]
    next_observations: list[str]
    time: str | None
    next_time: str | None
    delta: str | None
    episode: list[str]
    done: list[str]
    first: list[str]
    counter: str | None
    unused: list[str]

    def describe(self) -> str:
        """Tell the user which columns were taken for what."""
        found = ((role.replace("_", " "), value) for role, value in vars(self).items() if value)
        parts = (f"{role}: {_listing([v] if isinstance(v, str) else v)}" for role, v in found)
        return f"Columns taken as {'; '.join(parts)}."


def is_wanted(name: str, columns: Columns, roles: Iterable[str] = Columns.model_fields) -> bool:
    """Whether a name is set for one of the roles, or is conventional for one that is not set."""
    for role in roles:
        if items := _items(columns, role):
            if any(name == item or fnmatch.fnmatchcase(name, item) for item in items):
                return True
        elif role != "next_observations" and names.having_role(role, [name]):
            return True
    return False


def choose(
    path: str,
    cells: Mapping[str, np.ndarray],
    arrays: Mapping[str, list[str]],
    columns: Columns,
    is_literal: bool,
) -> Roles:
    """Give the columns of a file their roles. `arrays` lists the columns of each .npz array.

    Unless `is_literal`, an index is no observation, and a choice that is not clear is refused.
    """

    def is_index(name: str) -> bool:
        return not is_literal and bool(
            names.having_role("index", [name]) or _counts_rows(name, cells)
        )

    chosen = _named(path, list(cells), arrays, columns)
    if "*" in columns.observations:
        named = chosen["observations"]
        chosen["observations"] = [x for x in named if x in columns.observations or not is_index(x)]
    taken = {name for found in chosen.values() for name in found}

    def free() -> list[str]:
        return [name for name in cells if name not in taken]

    def find(role: str, among: list[str] | None = None) -> list[str]:
        found = chosen.get(role) or names.having_role(role, free() if among is None else among)
        if role in ("time", "delta", "counter"):  # Beside t, T is more likely a temperature.
            found = sorted(found, key=str.isupper)[:1]
        taken.update(found)
        return found

    def missing(role: str, usual: str) -> InputError:
        return InputError(
            f"{path} has no column of {role} ({usual}). Set columns.{role}=NAME,NAME. "
            f"Its columns are {_listing(list(cells), 30)}."
        )

    if not (actions := find("actions")):
        raise missing("actions", "named action*, act* or u")
    others = names.having_role("actions", free())
    if others and not (is_literal or chosen["actions"] or any(map(names.is_numbered, actions))):
        raise _ambiguous(path, "actions", actions, others)
    time, delta, episode, done, first = map(find, ("time", "delta", "episode", "done", "first"))
    if time == ["T"] and not chosen.get("time"):
        raise InputError(
            f"{path} has a column T, which may be the time or a temperature. Set columns.time=T, "
            "or list it in columns.observations."
        )
    numeric = [name for name in free() if is_numeric(cells[name])]
    counter = [] if time else find("counter", numeric)
    # An obs_1 that holds no numbers is a fault to report. A state that holds words is a remark.
    signals = [name for name in free() if name in numeric or re.search(r"\d\]?$", name)]
    observations = find("observations", signals)
    if not chosen["observations"]:
        rest = [n for n in numeric if n not in taken and not _is_bookkeeping(n, list(cells))]
        measured = [name for name in rest if not is_index(name)]
        is_clear = is_literal or not (observations and measured)
        if not (is_clear or _is_whole_state(observations, measured, list(cells))):
            raise _ambiguous(path, "observations", observations, measured)
        observations = (
            observations or measured or [x for x in rest if not names.having_role("index", [x])]
        )
    if not observations:
        raise missing("observations", "named obs* or state*, or any other numbers")
    taken.update(observations)
    following = _following(path, observations, chosen["next_observations"], free())
    next_time = names.next_of(time[0], free()) if time and following else None
    taken.update(following, [next_time] if next_time else [])
    return Roles(
        observations=observations,
        actions=actions,
        next_observations=following,
        time=next(iter(time), None),
        next_time=next_time,
        delta=next(iter(delta), None),
        episode=episode,
        done=done,
        first=first,
        counter=next(iter(counter), None),
        unused=free(),
    )


def _items(columns: Columns, role: str) -> tuple[str, ...]:
    value = getattr(columns, role) or ()
    return (value,) if isinstance(value, str) else value


def _named(
    path: str, present: list[str], arrays: Mapping[str, list[str]], columns: Columns
) -> dict[str, list[str]]:
    """Find the columns that the config names. A pattern leaves alone what is named exactly."""
    items = {role: _items(columns, role) for role in Columns.model_fields}
    exact = {item: _lookup(item, present, arrays) for role in items for item in items[role]}
    reserved = {name for found in exact.values() for name in found}
    chosen: dict[str, list[str]] = {role: [] for role in items}
    owner: dict[str, str] = {}
    for role in reversed(items):  # Observations are last, so that * means all the rest.
        for item in items[role]:
            found = exact[item] or [
                name
                for name in present
                if fnmatch.fnmatchcase(name, item)
                and not (name in reserved or name in owner)
                and (role == "next_observations" or not names.is_next(name))
            ]
            if not found:
                raise InputError(
                    f"{path} has no column {item!r} for columns.{role}."
                    f"{nearest(item, set(present) - reserved)} "
                    f"Its columns are {_listing(present, 30)}."
                )
            if len(found) > 1 and role in ("time", "delta", "episode"):
                raise InputError(f"{path}: columns.{role} fits {_listing(found)}. Name one.")
            for name in found:
                if name in owner:
                    raise InputError(
                        f"{path}: {name!r} is in columns.{role} and again in "
                        f"columns.{owner[name]}. Name it once."
                    )
                owner[name] = role
            chosen[role] += found
    return chosen


def _lookup(item: str, present: list[str], arrays: Mapping[str, list[str]]) -> list[str]:
    """Find a column or an array by its name, or by another spelling such as Obs[0] for obs_0."""
    if item in present:
        return [item]
    if item in arrays:
        return arrays[item]
    if len(item) == 1 or "*" in item or "?" in item:  # T and t are different quantities.
        return []
    for spelling in (item, item.removesuffix("_0")):
        found = [name for name in present if _squeeze(name) == _squeeze(spelling)]
        if len(found) == 1:
            return found
    return []


def _squeeze(name: str) -> str:
    return re.sub(r"[\s_.\[\]()]", "", unicodedata.normalize("NFKC", name).casefold())


def _is_bookkeeping(name: str, present: list[str]) -> bool:
    """Whether a numeric column that has no role is still no observation."""
    if names.is_next(name) or names.having_role("other", [name]):
        return True
    roles = ("time", "episode", "done", "counter")
    if name == "T" or names.next_of(name, present):
        return False
    return any(names.having_role(role, [name]) for role in roles) or name.lower() == "dt"


def _counts_rows(name: str, cells: Mapping[str, np.ndarray]) -> bool:
    """Whether a column is an index by its values: whole numbers, of which most count on by 1."""
    try:
        values = cells[name][:10_000].astype(np.float64)
    except (ValueError, TypeError):
        return False
    if len(values) < 8 or (values != values.round()).any() or names.next_of(name, list(cells)):
        return False
    steps = np.diff(values) * np.sign(np.median(np.diff(values)))
    is_restart = np.isin(values[1:], (values.min(), values.max()))
    return bool(np.mean(steps == 1) >= 0.75 and ((steps > 0) | is_restart).all())


def _is_whole_state(found: list[str], others: list[str], present: list[str]) -> bool:
    """Whether the columns named like observations are all of them, although there are `others`.

    A lone `state` may be a controller's mode, and `state_of_charge` one signal among several.
    """
    if any(names.next_of(name, present) for name in others):
        return False
    is_prefix = len(found) > 1 and all(names.words(name)[0].startswith("obs") for name in found)
    return is_prefix or all(names.is_numbered(x) or names.next_of(x, present) for x in found)


def _ambiguous(path: str, role: str, found: list[str], others: list[str]) -> InputError:
    return InputError(
        f"{path} has {_listing(found)}, but also {_listing(others)}, so its {role} are not clear. "
        f"Name them as columns.{role}=NAME,NAME."
    )


def _following(path: str, observations: list[str], given: list[str], free: list[str]) -> list[str]:
    """Find the next observation's columns, in the order of the observation's."""
    matches = [names.next_of(name, given or free) for name in observations]
    found = [name for name in matches if name]
    if len(set(found)) == len(observations):
        return found
    if given and len(given) != len(observations):
        raise InputError(
            f"{path}: columns.next_observations has {len(given)} column(s), but there are "
            f"{len(observations)} observations ({_listing(observations)}). Name one for each."
        )
    if not given and (stray := found or list(filter(names.is_next_observation, free))):
        lacking = observations[matches.index(None)] if None in matches else observations[-1]
        raise InputError(
            f"{path} has {stray[0]!r} but no column 'next_{lacking}'. Add it, or set "
            "columns.observations and columns.next_observations."
        )
    return given


def _listing(items: list[str], most: int = 12) -> str:
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(" ".join(item.split()) for item in items[:most]) + rest
