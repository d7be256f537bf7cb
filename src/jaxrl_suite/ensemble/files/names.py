"""The conventional names of columns."""

import re

_SECOND = r"(?:s|sec(?:ond)?s?)"
_UNITS = {
    "ns": rf"(?:n|nano){_SECOND}",
    "us": rf"(?:[uµμ]|micro){_SECOND}",
    "ms": rf"(?:m|milli){_SECOND}",
    "s": _SECOND,
    "min": r"min(?:ute)?s?",
    "h": r"h|hrs?|hours?",
    "d": r"d|days?",
}
_TIME_UNIT = rf"(?:_(?:in_)?(?:{'|'.join(_UNITS.values())}))?"
_REST = r"(?:[_\d].*)?"
_ID = r"(?:_?(?:ids?|idx|index|no|nr|num|number|name))?"
_OBSERVATION = r"(?:observations?|obs|states?)"

# For each role, patterns in order of preference.
_CONVENTIONS = {
    "observations": [rf"(?:obs|observations?){_REST}", rf"states?{_REST}"],
    "actions": [
        rf"(?!.*(?:log_?p|mask))(?:acts?|actions?){_REST}",
        r"(?:u|ctrl|controls?)(?:_?\d+)?",
    ],
    "time": [
        rf"times?{_TIME_UNIT}",
        rf"(?:time_?stamps?|date_?time)(?:_utc)?{_TIME_UNIT}",
        rf"t{_TIME_UNIT}",
        rf"(?:elapsed(?:_time)?|seconds|date){_TIME_UNIT}",
    ],
    "delta": [rf"(?:dts?|delta_?t(?:ime)?){_TIME_UNIT}", rf"deltas?{_TIME_UNIT}"],
    "episode": [
        rf"(?:episodes?|ep|trajectory|traj|rollout|trial|run){_ID}|(?:env|system|device|robot)_?id"
    ],
    "done": [
        r"(?:is_)?(?:dones?|terminated|truncated|terminals?|terminations?|truncations?|timeouts?)"
        r"|is_last"
    ],
    "first": [r"episode_starts?|is_first"],
    "counter": [rf"(?:time_?)?steps?{_ID}"],
    "other": [
        r"(?:episode_)?(?:rewards?|rew|returns?|costs?|discounts?)|infos?(?:_.*)?|seed|unnamed_\d+"
        r"|(?:row_?)?(?:id|idx|index)|row|sample|frame|level_0|.*log_?probs?"
    ],
    # As pandas, Arrow, R and spreadsheets name one, also after a file was saved several times.
    "index": [
        r"(?:(?:row_?)?(?:id|idx|index)|row|sample|frame|level_0)|index_(?:level_\d+|[xy])"
        r"|unnamed(?:_.*)?|(?:row|line|sample|record|frame)_?(?:id|idx|index|no|nr|num|number)"
    ],
}


def words(name: str) -> list[str]:
    """Split `nextObs[0]` into next, obs and 0."""
    return re.findall(r"[^\W_]+|'", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def having_role(role: str, names: list[str]) -> list[str]:
    """Return the names that fit the role's most preferred convention that any fits."""
    for pattern in _CONVENTIONS[role]:
        if found := [name for name in names if _match(role, pattern, name)]:
            return found
    return []


def time_unit(name: str) -> str | None:
    """Return the unit that a name such as `time (ms)` states, as a key of `units.SECONDS`."""
    last = "".join(words(name)[-1:])
    return next((unit for unit, form in _UNITS.items() if re.fullmatch(form, last)), None)


def is_numbered(name: str) -> bool:
    """Whether a name is like `obs_0`, `state[1]` or `action2`: an entry of a vector."""
    pattern = rf"(?:{_OBSERVATION}|acts?|actions?)(?:_?\d+)+"
    return re.fullmatch(pattern, "_".join(words(name))) is not None


def is_next(name: str) -> bool:
    """Whether a name is like `next_x` or `x_next`."""
    return "next" in (parts := words(name)) and len(parts) > 1


def next_of(name: str, names: list[str]) -> str | None:
    """Find the column that holds the next value of this one."""
    for exact in (f"next_{name}", f"{name}_next"):
        if exact in names:
            return exact
    found = [other for other in names if is_next(other) and _stem(other) == _stem(name)]
    return found[0] if len(found) == 1 else None


def is_next_observation(name: str) -> bool:
    """Whether a name is like `next_obs_0`."""
    return is_next(name) and re.fullmatch(r"obs\d*", _stem(name)) is not None


def _stem(name: str) -> str:
    return re.sub(f"^{_OBSERVATION}", "obs", "".join(w for w in words(name) if w != "next"))


def _match(role: str, pattern: str, name: str) -> bool:
    if role not in ("time", "delta"):  # Their units matter: `T (K)` is no time.
        name = re.sub(r"\s*[\[(](?!\d+[\])]).*[\])]$", "", name)
    return not is_next(name) and re.fullmatch(pattern, "_".join(words(name))) is not None
