"""Reading logs, ours and other programs', as groups of runs."""

from pathlib import Path

from jaxrl_suite.report.readers.own import read_run
from jaxrl_suite.report.results import Group

__all__ = ["read_groups"]


def read_groups(path: Path, column: str | None = None) -> list[Group]:
    """Read the runs at `path`. `column` takes the place of their score."""
    return read_run(path, column)
