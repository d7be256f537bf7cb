"""Telling tasks apart: by their names, and by the settings that change what a score means."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxrl_suite.env_keys import OPEN_SECTIONS, TASK_KEYS
from jaxrl_suite.io.redaction import HIDDEN
from jaxrl_suite.references import SIMULATORS
from jaxrl_suite.report.results import grouped
from jaxrl_suite.report.text import setting_name

SOURCE = "source"
"""The setting that tells apart tasks of one name: their simulator, or a hash of their code."""

_NAMING = [
    re.compile(pattern)
    for pattern in (
        r"(.+\.)?(game|env_id|env_name|gym_id)",
        r"env|environment|(env|environment|env_kwargs|env_args)\.(id|name)",
        r"(.+\.)?(domain|domain_name|scenario|map_name)",
        r"(.+\.)?task_name|(env\.)?(task|level)",
    )
]
"""The keys under which programs name a task, the preferred first."""
_OVERRIDES = re.compile(
    rf"({'|'.join(OPEN_SECTIONS)}|env_args|env_config|baselines)\..+"
    r"|simulator\.time_limit"
)
"""Keys that change a task from its default. A run whose log lacks one has the default."""
_DEFINING = re.compile(
    rf"{SOURCE}|{'|'.join(map(re.escape, TASK_KEYS))}|num_params|evaluator"
    r"|data|columns\..+|dt|dt_multiple|time_grid"
    r"|env_(type|timeout|procgen_difficulty|repeat_action_probability)"
    r"|env\.(?!(episodic_lives|clip_reward|num_img_obs|frame_skip|frame_stack)$).+"
)
"""Keys that define a task where a log gives them. One that lacks them says nothing."""
_INCIDENTAL = re.compile(
    r"(?!env_params\.).+\.(seed|render_mode|port|device|verbose"
    r"|(log|out|output|save|video|render|monitor|cache|tmp)_?dir)"
)
"""Arguments of an environment that leave its task as it is."""


class Task(NamedTuple):
    """A task's name, without its simulator, and the settings that set it apart from namesakes."""

    subject: str
    settings: dict[str, Any]

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.subject, setting_name(self.settings)]))


def subject_in(settings: Mapping[str, Any]) -> str | None:
    """Return the task that another program's settings name."""
    values = (v for naming in _NAMING for key, v in settings.items() if naming.fullmatch(key))
    return next((value for value in values if value and isinstance(value, str)), None)


@functools.lru_cache(4096)
def is_task_key(key: str) -> bool:
    """Whether runs that differ in this setting are on different tasks."""
    patterns = (*_NAMING, _OVERRIDES, _DEFINING)
    return any(x.fullmatch(key) for x in patterns) and not _INCIDENTAL.fullmatch(key)


def identify(runs: Sequence[tuple[str | None, Mapping[str, Any]]]) -> list[Task]:
    """Give each run's task from its subject and settings. Runs on one task get equal tasks.

    >>> runs = [("A", {"env_params.g": 5, "lr": 1}), ("gymnasium:A", {}), ("B", {"dt": 2})]
    >>> [str(task) for task in identify(runs)]
    ['A, env_params.g=5', 'A', 'B']
    """
    namesakes = grouped(range(len(runs)), lambda at: _bare(runs[at][0]).casefold())
    tasks = {}
    for places in namesakes.values():
        subject = _bare(runs[places[0]][0])
        given = [_task_settings(runs[at][1], subject) for at in places]
        keys = [key for key in sorted(set().union(*given)) if _differs(key, given)]
        firsts: dict[str, Task] = {}
        for at, values in zip(places, given, strict=True):
            own = {key: values[key] for key in keys if values.get(key) is not None}
            tasks[at] = firsts.setdefault(fingerprint(own), Task(subject, own))
    return [tasks[at] for at in range(len(runs))]


def fingerprint(settings: Mapping[str, Any]) -> str:
    """Write settings so that equal ones, such as 5 and 5.0, give equal text."""
    return repr({k: int(v) if type(v) is float and v % 1 == 0 else v for k, v in settings.items()})


def _bare(subject: str | None) -> str:
    family, _, rest = (subject or "").partition(":")
    return rest if family in SIMULATORS and rest else subject or ""


def _task_settings(settings: Mapping[str, Any], subject: str) -> dict[str, Any]:
    """Pick a run's task keys, but not a secret, nor one that only repeats the task's name."""
    return {
        key: value
        for key, value in settings.items()
        if is_task_key(key) and not str(value).startswith(HIDDEN)
        if str(value).rpartition(":")[2].casefold() != subject.casefold()
    }


def _differs(key: str, given: Sequence[Mapping[str, Any]]) -> bool:
    values = [each.get(key) for each in given if key in each or _OVERRIDES.fullmatch(key)]
    return any(value != values[0] for value in values)
