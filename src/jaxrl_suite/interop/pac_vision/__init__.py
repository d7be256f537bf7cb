"""The files of the PAC-Vision-Planning code."""

from pathlib import Path
from typing import Any

from jaxrl_suite.errors import InputError
from jaxrl_suite.evolution import KIND
from jaxrl_suite.interop.format import ForeignFile, Format, Imported, Out
from jaxrl_suite.interop.pac_vision.config import (
    SETTINGS,
    is_ignored,
    is_original,
    our_key,
    translate,
)
from jaxrl_suite.interop.pac_vision.weights import holds_vector
from jaxrl_suite.run.request import Request
from jaxrl_suite.saved.opened import OpenedRun


class PacVision(Format):
    """An evolved distribution's two vectors, and the JSON configs that train one."""

    holds, to, trainer = "distribution", "original", KIND
    summary = "a distribution over {count:,} weights for the {subject}"

    def recognises(self, file: ForeignFile, changes: Request) -> bool:
        return "task" in changes.values or holds_vector(file.contents)

    def read(self, file: ForeignFile, changes: Request) -> Imported:
        from jaxrl_suite.interop.pac_vision.runs import read_distribution

        return read_distribution(file.path, changes, file.tensors())

    def write(
        self, run: OpenedRun, member: int, which: str, out: Out, overwrite: bool
    ) -> list[Path]:
        from jaxrl_suite.interop.pac_vision.runs import export_distribution

        return export_distribution(run, member, which, out, overwrite)

    def translate_config(
        self, values: dict[str, Any], name: str, changes: Request
    ) -> tuple[dict[str, Any], Request, list[str]]:
        if not is_original(values):
            return values, changes, []
        values, notes = translate(values, name)
        task = changes.values.get("example", changes.values.get("task"))
        task = task if task in list(SETTINGS) else values["task"]
        ignored = [key for key in changes.values if is_ignored(key, task)]
        notes += [f"{key} has no effect here." for key in ignored]
        kept = {key: value for key, value in changes.values.items() if key not in ignored}
        return values, Request(kept, changes.sweep, changes.folders), notes

    def rename_keys(self, config: Request, changes: Request) -> Request:
        if config.values.get("trainer") != self.trainer:
            return changes
        keys = [*changes.values, *changes.sweep]
        if twice := [key for key in keys if key != our_key(key) in keys]:
            raise InputError(f"{twice[0]} is {our_key(twice[0])}. Give only one.")
        values = {our_key(key): value for key, value in changes.values.items()}
        sweep = {our_key(key): items for key, items in changes.sweep.items()}
        return Request(values, sweep, changes.folders)
