"""The files of the Active Observing code."""

from pathlib import Path

from jaxrl_suite.ensemble import KIND
from jaxrl_suite.interop.format import ForeignFile, Format, Imported, Out
from jaxrl_suite.run.request import Request
from jaxrl_suite.saved.opened import OpenedRun


class ActiveObserving(Format):
    """An ensemble's state dict. It takes any file, and says what is wrong with one that is not."""

    holds, to, trainer = "ensemble", "original", KIND
    summary = "a {model} model of {env} with {count:,} parameters"

    def recognises(self, file: ForeignFile, changes: Request) -> bool:
        return True

    def read(self, file: ForeignFile, changes: Request) -> Imported:
        from jaxrl_suite.interop.active_observing.runs import read_ensemble

        return read_ensemble(file.path, changes, file.tensors())

    def write(
        self, run: OpenedRun, member: int, which: str, out: Out, overwrite: bool
    ) -> list[Path]:
        from jaxrl_suite.interop.active_observing.runs import export_ensemble

        return export_ensemble(run, member, which, out, overwrite)
