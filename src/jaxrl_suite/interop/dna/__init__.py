"""The files of the DNA code (maitchison/PPO): params.txt and checkpoint-NNNM-params.pt.gz."""

from collections.abc import Mapping
from pathlib import Path

from jaxrl_suite.interop.format import ForeignFile, Format, Imported, Out
from jaxrl_suite.run.request import Request
from jaxrl_suite.saved.opened import OpenedRun


class DNA(Format):
    """An agent of PPO, or of a subclass."""

    holds, to, trainer = "agent", "original", "ppo"

    def recognises(self, file: ForeignFile, changes: Request) -> bool:
        checkpoint = file.contents
        state = checkpoint.get("model_state_dict") if isinstance(checkpoint, Mapping) else None
        return isinstance(state, Mapping) and any(str(k).startswith("policy_net.") for k in state)

    def read(self, file: ForeignFile, changes: Request) -> Imported:
        from jaxrl_suite.interop.dna.importing import read_agent

        return read_agent(file.path, changes, file.contents)

    def can_write(self, run: OpenedRun, member: int) -> bool:
        from jaxrl_suite.ppo.trainer import PPO

        # Weights of another kind are told apart without importing the run's code.
        is_possible = run.kind(member) in (None, self.trainer)
        return is_possible and issubclass(run.sweep_of(member).trainer, PPO)

    def write(
        self, run: OpenedRun, member: int, which: str, out: Out, overwrite: bool
    ) -> list[Path]:
        from jaxrl_suite.interop.dna.exporting import export_agent

        return export_agent(run, member, which, out, overwrite)
