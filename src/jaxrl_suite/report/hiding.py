"""Taking the secrets out of groups, since a report is made to be shared."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxrl_suite.io.redaction import redacted, scrubbed, secrets_in
from jaxrl_suite.report.results import Group
from jaxrl_suite.report.text import setting_name


def without_secrets(groups: Sequence[Group]) -> list[Group]:
    """Hide each secret. Swept ones are numbered, as `*** #2`, so that their groups stay apart."""
    numbers: dict[str, dict[str, int]] = {}

    def numbered(key: str, value: Any) -> Any:
        if not any(secrets_in(value, key)):
            return value
        seen = numbers.setdefault(key, {})
        return f"{redacted(value, key)} #{seen.setdefault(repr(value), len(seen) + 1)}"

    def hide(group: Group) -> Group:
        known = {"settings": group.settings, "swept": group.swept}
        swept = {key: numbered(key, value) for key, value in group.swept.items()}
        return dataclasses.replace(
            group,
            name=setting_name(swept) or group.name,
            subject=redacted(group.subject),
            settings=redacted(group.settings) | {k: swept[k] for k in swept if k in group.settings},
            swept=swept,
            notes=tuple(scrubbed(note, known) for note in group.notes),
        )

    return [hide(group) for group in groups]
