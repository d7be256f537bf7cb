"""The picture of an evolved member's weights, which training keeps in the run."""

from pathlib import Path

from jaxrl_suite.diagnostics.console import Console
from jaxrl_suite.errors import InputError
from jaxrl_suite.evolution import KIND as EVOLUTION
from jaxrl_suite.run.request import Request
from jaxrl_suite.store.folder import RunFolder
from jaxrl_suite.store.record import Record
from jaxrl_suite.workflows.figures import save_figure
from jaxrl_suite.workflows.opened import OpenedRun


def draw_latest(folder: RunFolder, record: Record) -> None:
    """Keep parameters.png up to date after training. Failing to is no reason to fail a run."""
    is_evolved = record.parts[0].description.get("kind") == EVOLUTION
    if is_evolved and record.config.get("plot_parameters") and folder.checkpoints(0).steps():
        run = OpenedRun(folder.path, Request({}, {}), trust_code=False)
        try:
            draw_parameters(run, folder.path / "parameters.png", 0, "last")
        except InputError as error:
            Console().warn(str(error))


def draw_parameters(run: OpenedRun, path: Path, member: int, which: str) -> None:
    """Plot each weight's mean and deviation."""
    from jaxrl_suite.evolution.plot import plot_parameters  # Matplotlib is slow to import.

    weights, steps = run.weights.of(member, which), run.record.members[member].steps
    title = f"{run.subject([member])}: member {member}, {which} weights"
    title += f" after {steps:,} generations" if steps else ""
    save_figure(plot_parameters(weights["mu"], weights["logvar"], title), path)
