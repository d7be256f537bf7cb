"""Reading a config file: ours, or one of another program's."""

from pathlib import Path
from typing import Any

from jaxrl_suite.errors import InputError
from jaxrl_suite.evolution import original_config
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.values import read_yaml


def read_config(file: Path, given: Request) -> tuple[Request, list[str]]:
    """Return a file's config, changed by `given`, and what to tell the user about the file.

    With another program's file, `given` may use that program's names too.
    """
    values = read_yaml(file)
    if not original_config.is_original(values):
        return Request.of(values, file.parent).changed_by(given), []

    def renamed(by_key: dict[str, Any]) -> dict[str, Any]:
        return {original_config.our_key(key): value for key, value in by_key.items()}

    keys = [*given.values, *given.sweep]
    if twice := [key for key in keys if key != original_config.our_key(key) in keys]:
        raise InputError(f"{twice[0]} is {original_config.our_key(twice[0])}. Give only one.")
    ours, notes = original_config.translate(values, file.name)
    given = Request(renamed(given.values), renamed(given.sweep), given.folders)
    return Request.of(ours, file.parent).changed_by(given), notes
