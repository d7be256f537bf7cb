"""A member's own config and its setting's name, for the tools that know no sweeps."""

import re
from typing import Any

from jaxrl_suite.fields import flatten, nest
from jaxrl_suite.io.redaction import redacted
from jaxrl_suite.run.settings import Settings
from jaxrl_suite.store.manifest import RunManifest

_LENGTH = 80


def member_params(record: RunManifest, index: int) -> dict[str, Any]:
    """Return what decides a member's training: its trainer's keys, less secrets, and its seed."""
    member, dropped = record.members[index], {"sweep", *Settings.model_fields}
    shared = flatten({key: value for key, value in record.config.items() if key not in dropped})
    return nest(redacted(shared | member.swept)) | {"seed": member.seed}


def setting_name(record: RunManifest, index: int) -> str:
    """Name a member's setting, as `3_gamma=0.9,widths=64_64`, or return "" if nothing is swept.

    The name is fit for a folder. Its number keeps it unique, however much is replaced or cut.
    """
    if not (swept := redacted(record.members[index].swept)):
        return ""
    seeds = record.config["seeds"]
    digits = len(str(len(record.members) // seeds - 1))
    words = ",".join(f"{_word(key)}={_word(value)}" for key, value in swept.items())
    return f"{index // seeds:0{digits}d}_{words}"[:_LENGTH].rstrip(".")


def _word(value: Any) -> str:
    return re.sub(r"[^A-Za-z0-9_.+-]+", "_", str(value)).strip("_")
