"""What the commands ask of one foreign kind of file.

Every training command reads its config through the formats, before JAX has started. So a format
imports its readers and writers only in the methods that call them.
"""

import dataclasses
import functools
import os
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from jaxrl_suite import torch_io
from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.errors import InputError
from jaxrl_suite.run.plan import Plan
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.sink import Sink
from jaxrl_suite.saved.opened import OpenedRun
from jaxrl_suite.store.folder import RunFolder
from jaxrl_suite.store.manifest import RunManifest

Out = str | os.PathLike[str]


@dataclasses.dataclass
class ForeignFile:
    """A file to import, and the file of its normaliser if the user has named one."""

    path: Path
    vec_normalize: Path | None = None

    @functools.cached_property
    def contents(self) -> Any:
        """What torch would load, with stand-ins for classes. It is read once for all formats."""
        return torch_io.load(self.path, stand_ins=True)

    def tensors(self) -> Any:
        """Return the contents of a file that may hold no classes, or raise an error naming one."""
        state = self.contents
        is_plain = isinstance(state, dict) and all(hasattr(x, "shape") for x in state.values())
        return state if is_plain else torch_io.load(self.path)


class Imported(NamedTuple):
    """A run of one member, its weights, what to add to its description, and where they are from."""

    plan: Plan
    weights: Any
    facts: dict[str, Any]
    source: Path


class Format:
    """One foreign kind of file. A subclass overrides what that kind allows.

    Attributes:
        holds: What one file holds, as a noun for messages.
        summary: Describes an import. It may name the config's keys, `subject` and `count`.
        takes_normalizer: Whether a file can come with a `vec_normalize` file.
        to: The value of `--to` that writes it, if one does.
        trainer: The trainer whose runs it writes, for messages.
        is_log: Whether it holds a run's log, and no weights.
    """

    holds: ClassVar[str] = ""
    summary: ClassVar[str] = "an agent for {subject} with {count:,} parameters"
    takes_normalizer: ClassVar[bool] = False
    to: ClassVar[str | None] = None
    trainer: ClassVar[str] = ""
    is_log: ClassVar[bool] = False

    def recognises(self, file: ForeignFile, changes: Request) -> bool:
        """Whether `read` takes this file."""
        return False

    def read(self, file: ForeignFile, changes: Request) -> Imported:
        """Read a file that it recognises. `changes` override the config that the file implies."""
        raise NotImplementedError

    def can_write(self, run: OpenedRun, member: int) -> bool:
        """Whether `write` takes this member."""
        return run.kind(member) == self.trainer

    def write(
        self, run: OpenedRun, member: Any, which: str, out: Out, overwrite: bool
    ) -> list[Path]:
        """Write the files, and return them, the main one first. A log of no `member` has all."""
        raise NotImplementedError

    def translate_config(
        self, values: dict[str, Any], name: str, changes: Request
    ) -> tuple[dict[str, Any], Request, list[str]]:
        """Put the config file `name`, and a user's changes to it, in our keys. Add any notes."""
        return values, changes, []

    def rename_keys(self, config: Request, changes: Request) -> Request:
        """Put a user's changes to one of our configs in our keys."""
        return changes

    def open_sink(
        self, plan: Plan, folder: RunFolder, saved: RunManifest | None, new_id: str
    ) -> Sink | None:
        """Return what writes this format during training, if the config asks for that."""
        return None


def check_single(changes: Request, holds: str) -> None:
    """Refuse overrides that would make more than the one member."""
    if changes.sweep or changes.settings().seeds > 1 or "trainer" in changes.values:
        raise InputError(f"A file holds one {holds}, so sweep, seeds and trainer cannot be set.")


def warn_untranslated(settings: list[str]) -> None:
    """Name the settings of an agent's training, if any, for which we have no key."""
    if settings:
        warn(
            f"The config leaves out {', '.join(settings)}. That changes how the agent would train "
            "on, not how it acts."
        )
