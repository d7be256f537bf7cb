"""The picture of an evolved member's weights, which training keeps in the run."""

from typing import TYPE_CHECKING

from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.errors import InputError
from jaxrl_suite.evolution import KIND as EVOLUTION
from jaxrl_suite.io.figures import save_figure
from jaxrl_suite.run.request import Request
from jaxrl_suite.saved.opened import OpenedRun
from jaxrl_suite.store.folder import RunFolder
from jaxrl_suite.store.manifest import RunManifest

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_latest(folder: RunFolder, record: RunManifest) -> None:
    """Keep parameters.png up to date after training. Failing to is no reason to fail a run."""
    is_evolved = record.parts[0].description.get("kind") == EVOLUTION
    if is_evolved and record.config.get("plot_parameters") and folder.checkpoints(0).steps():
        run = OpenedRun(folder.path, Request({}, {}), trust_code=False)
        try:
            figure = parameter_figure(run, 0, "last")
            save_figure(figure, folder.path / "parameters.png", overwrite=True)
        except InputError as error:
            warn(str(error))


def parameter_figure(run: OpenedRun, member: int, which: str) -> "Figure":
    """Plot each weight's mean and deviation."""
    from jaxrl_suite.evolution.plot import plot_parameters  # Matplotlib is slow to import.

    weights, steps = run.weights.of(member, which), run.record.members[member].steps
    title = f"{run.subject([member])}: member {member}, {which} weights"
    title += f" after {steps:,} generations" if steps else ""
    return plot_parameters(weights["mu"], weights["logvar"], title)
