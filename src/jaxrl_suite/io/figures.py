"""Writing a figure to the file that a user named."""

import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxrl_suite.errors import InputError
from jaxrl_suite.io.outputs import check_outputs, write_output

if TYPE_CHECKING:  # Matplotlib is slow to import.
    from matplotlib.figure import Figure


def check_figure(path: Path, option: str, overwrite: bool = False, inputs: Any = None) -> None:
    """Refuse, before any work is done, a file that `save_figure` could not write."""
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"{option} should name a .png, .pdf or .svg file, not {path}.")
    check_outputs([path], overwrite, inputs)


def save_figure(figure: "Figure", path: Path, overwrite: bool = False, inputs: Any = None) -> None:
    """Write a figure in the format of the file's suffix. `write_outputs` explains the rest."""
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=120)
    write_output(path, image.getvalue(), overwrite, inputs)
