"""Reading members' weights from a run's checkpoints. This runs none of the run's code."""

import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

from jaxrl_suite import trees
from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.errors import InputError
from jaxrl_suite.run.request import Request, split_source
from jaxrl_suite.store.folder import RunFolder
from jaxrl_suite.store.manifest import RunManifest
from jaxrl_suite.trainer import SavedMember


class SavedWeights:
    """The `weights` items of a run. The part last read stays in memory."""

    def __init__(self, folder: RunFolder, record: RunManifest) -> None:
        self._folder, self._parts, self._members = folder, record.parts, record.members
        self._config = record.config
        self._places = {
            member: (number, at)
            for number, part in enumerate(record.parts)
            for at, member in enumerate(part.members)
        }
        self._held: dict[int, dict[str, np.ndarray]] = {}

    def check(self, member: int) -> int:
        """Return `member` if the run has it."""
        if not isinstance(member, numbers.Integral) or member not in self._places:
            raise InputError(
                f"{self._folder.path} has no member {member!r}. Its members are 0 to "
                f"{len(self._places) - 1}."
            )
        return member

    def description_of(self, member: int) -> dict[str, Any]:
        """Return what a member's trainer recorded about its weights."""
        number, _ = self._places[self.check(member)]
        return self._parts[number].description

    def values_of(self, member: int) -> dict[str, Any]:
        """Return a member's saved config by dotted key, with its own value of each swept key."""
        return Request.of(self._config).values | self._members[self.check(member)].swept

    def readable(self, members: Collection[int]) -> list[list[int]]:
        """Gather, part by part, those of `members` that have a checkpoint."""
        found = [
            [member for member in part.members if member in members]
            for number, part in enumerate(self._parts)
            if self._folder.checkpoints(number).steps()
        ]
        if not any(found):
            raise self._unsaved()
        return [members for members in found if members]

    def of(self, member: int, which: str = "best") -> dict[str, np.ndarray]:
        """Return a member's `best` weights, where the trainer keeps them, or its `last`."""
        if which not in ("best", "last"):
            raise InputError(f"weights should be best or last, not {which!r}.")
        number, at = self._places[self.check(member)]
        if number not in self._held:
            steps = max(self._members[index].steps for index in self._parts[number].members)
            found = self._folder.checkpoints(number).newest(("weights",), warn, steps)
            if found is None:
                raise self._unsaved()
            self._held = {number: found[1]["weights"]}
        arrays = trees.under(which, self._held[number]) or trees.under("last", self._held[number])
        return {name: np.array(array[at]) for name, array in arrays.items()}

    def _unsaved(self) -> InputError:
        return InputError(
            f"{self._folder.path} has no checkpoint of that member: it has not trained that far, "
            "or its checkpoints folder is gone."
        )


def read_member(source: str) -> SavedMember:
    """Read what RUN[:MEMBER] names, member 0 by default."""
    path, suffix = split_source(source)
    folder = RunFolder(path)
    record = folder.read_record()
    saved, member = SavedWeights(folder, record), int(suffix[1:] or 0)
    arrays = saved.of(member)
    if record.members[member].status == "diverged":
        warn(f"{source} diverged. Its weights are from before that.")
    return SavedMember(saved.values_of(member), arrays, saved.description_of(member), record.inputs)
