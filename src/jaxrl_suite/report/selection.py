"""Keeping only some of the runs."""

import dataclasses
import operator
import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxrl_suite.errors import InputError, nearest
from jaxrl_suite.io.redaction import secrets_in
from jaxrl_suite.report.results import Group, Trial
from jaxrl_suite.report.text import counted, listed, setting
from jaxrl_suite.run.values import parse_sweeps

_CONDITION = re.compile(r"\s*([^\s=!<>]+)\s*(!=|<=|>=|==?|<|>)\s*(\S.*)", re.DOTALL)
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


def parse_condition(text: str) -> Condition:
    """Read the value of `--where`."""
    if not (match := _CONDITION.fullmatch(text)):
        raise InputError(
            f"Cannot read --where {text!r}. Write KEY=A,B, KEY!=A,B or a bound such as 'KEY<4', "
            "in quotes."
        )
    key, relation, rest = match.groups()
    try:
        values = parse_sweeps([f"{key}={rest}"])[key]
    except InputError as error:
        raise InputError(f"Cannot read the values of --where {text!r}. Write A,B,C.") from error
    if relation[0] in "<>" and [type(value) for value in values] not in ([int], [float]):
        raise InputError(f"--where {text!r} should have one number after {relation}.")
    return Condition(key, relation.replace("==", "="), values)


def select(groups: list[Group], conditions: Sequence[Condition]) -> tuple[list[Group], list[str]]:
    """Keep the runs that meet every condition. Return their groups, and what to say of the others.

    A run whose log does not give a key, such as another program's, is not judged by it.
    """
    if not conditions:
        return groups, []
    facts = [_facts(group, trial) for group in groups for trial in group.trials]
    for condition in conditions:
        key = condition.key
        if any(secrets_in(condition.values, key)):
            raise InputError(f"--where cannot test {key}: a report hides secrets. Use member.")
        values = [known[key] for known in facts if key in known]
        if not values:
            keys = {name for known in facts for name in known}
            raise InputError(
                f"--where {condition}: no run has the key {key!r}.{nearest(key, keys)} Filter by "
                "seed, status, member or a config key."
            )
        if not any(map(condition.holds, values)):
            raise InputError(
                f"--where {condition} keeps no run. {key} is {listed(map(setting, values), 8)}."
            )
    kept = [
        dataclasses.replace(group, trials=trials)
        for group in groups
        if (trials := [trial for trial in group.trials if _meets(_facts(group, trial), conditions)])
    ]
    wording = " and ".join(map(str, conditions))
    if not kept:
        raise InputError(f"No run has {wording}. Drop one of these conditions.")
    before = [trial for group in groups for trial in group.trials]
    after = [trial for group in kept for trial in group.trials]
    notes = [f"Only runs with {wording}: {len(after):,} of {counted(len(before), 'run')}."]
    if hidden := _diverged(before) - _diverged(after):
        notes.append(f"The filter leaves out {counted(hidden, 'diverged run')}.")
    return kept, notes


def _meets(facts: Mapping[str, Any], conditions: Sequence[Condition]) -> bool:
    return all(each.holds(facts[each.key]) for each in conditions if each.key in facts)


def _facts(group: Group, trial: Trial) -> Mapping[str, Any]:
    own = {
        "member": int(trial.name) if trial.name.isdecimal() else None,
        "seed": trial.seed,
        "status": None if trial.status == "unknown" else trial.status,
    }
    return ChainMap({k: v for k, v in own.items() if v is not None}, group.swept, group.settings)


def _diverged(trials: Sequence[Trial]) -> int:
    return sum(trial.status == "diverged" for trial in trials)
