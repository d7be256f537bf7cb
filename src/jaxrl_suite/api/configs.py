"""Reading a config: our file, another program's, or a saved member's."""

from pathlib import Path
from typing import Any

from jaxrl_suite.errors import InputError
from jaxrl_suite.interop.pac_vision import config as original_config
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.values import read_yaml
from jaxrl_suite.store.manifest import RunManifest


def read_config(file: Path, given: Request) -> tuple[Request, list[str]]:
    """Return a file's config, changed by `given`, and what to tell the user about them."""
    values = read_yaml(file)
    notes: list[str] = []
    if original_config.is_original(values):
        values, notes = original_config.translate(values, file.name)
        task = given.values.get("example", given.values.get("task"))
        task = task if task in list(original_config.SETTINGS) else values["task"]
        ignored = [key for key in given.values if original_config.is_ignored(key, task)]
        notes += [f"{key} has no effect here." for key in ignored]
        kept = {key: value for key, value in given.values.items() if key not in ignored}
        given = Request(kept, given.sweep, given.folders)
    return changed(Request.of(values, file.parent), given), notes


def changed(config: Request, given: Request) -> Request:
    """Apply a user's changes. For evolution they may use the original's names."""
    if config.values.get("trainer") != "evolution":
        return config.changed_by(given)

    def renamed(by_key: dict[str, Any]) -> dict[str, Any]:
        return {original_config.our_key(key): value for key, value in by_key.items()}

    keys = [*given.values, *given.sweep]
    if twice := [key for key in keys if key != original_config.our_key(key) in keys]:
        raise InputError(f"{twice[0]} is {original_config.our_key(twice[0])}. Give only one.")
    return config.changed_by(Request(renamed(given.values), renamed(given.sweep), given.folders))


def member_values(record: RunManifest, index: int) -> dict[str, Any]:
    """Return a member's saved config by dotted key, with its own value of each swept key."""
    return Request.of(record.config).values | record.members[index].swept
