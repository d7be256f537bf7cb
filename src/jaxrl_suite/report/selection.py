"""Keeping only some of the runs."""

import operator
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxrl_suite.errors import InputError, nearest
from jaxrl_suite.io.redaction import secrets_in
from jaxrl_suite.report.results import Group, Trial
from jaxrl_suite.report.text import counted, listed, setting

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Condition(NamedTuple):
    """`key` is, or is not, one of `values`; or it is below or above their only number."""

    key: str
    relation: str
    values: list[Any]

    def __str__(self) -> str:
        return f"{self.key}{self.relation}{','.join(map(setting, self.values))}"

    def holds(self, value: Any) -> bool:
        """Whether a run with this value of the key is kept."""
        if self.relation in _ORDERS:
            return isinstance(value, int | float) and _ORDERS[self.relation](value, self.values[0])
        is_among = value in self.values or setting(value) in map(setting, self.values)
        return is_among == (self.relation == "=")


def select(
    groups: Sequence[Group], conditions: Sequence[Condition]
) -> tuple[list[list[Trial]], list[str]]:
    """Return each group's runs that meet every condition, and what to say about the others.

    A run whose log does not give a key, such as another program's, is not judged by it.
    """
    kept = [group.trials for group in groups]
    for condition in conditions:
        key = condition.key
        if any(secrets_in(condition.values, key)):
            raise InputError(f"--where cannot test {key}: a report hides secrets. Use member.")
        facts = [[_facts(group, trial) for trial in group.trials] for group in groups]
        values = [known[key] for runs in facts for known in runs if key in known]
        if not values:
            keys = {name for runs in facts for known in runs for name in known}
            raise InputError(
                f"--where {condition}: no run has the key {key!r}.{nearest(key, keys)} Filter by "
                "seed, status, member or a config key."
            )
        if not any(map(condition.holds, values)):
            raise InputError(
                f"--where {condition} keeps no run. {key} is {listed(map(setting, values), 8)}."
            )
        kept = [
            [trial for trial in trials if _meets(_facts(group, trial), condition)]
            for group, trials in zip(groups, kept, strict=True)
        ]
    if not conditions:
        return kept, []
    wording = " and ".join(map(str, conditions))
    if not any(kept):
        raise InputError(f"No run has {wording}. Drop one of these conditions.")
    before, after = (
        [t for trials in x for t in trials] for x in ([g.trials for g in groups], kept)
    )
    notes = [f"Only runs with {wording}: {len(after):,} of {counted(len(before), 'run')}."]
    if hidden := _diverged(before) - _diverged(after):
        notes.append(f"The filter leaves out {counted(hidden, 'diverged run')}.")
    return kept, notes


def _meets(facts: Mapping[str, Any], condition: Condition) -> bool:
    return condition.key not in facts or condition.holds(facts[condition.key])


def _facts(group: Group, trial: Trial) -> Mapping[str, Any]:
    own = {
        "member": int(trial.name) if trial.name.isdecimal() else None,
        "seed": trial.seed,
        "status": None if trial.status == "unknown" else trial.status,
    }
    return ChainMap({k: v for k, v in own.items() if v is not None}, group.swept, group.settings)


def _diverged(trials: Sequence[Trial]) -> int:
    return sum(trial.status == "diverged" for trial in trials)
