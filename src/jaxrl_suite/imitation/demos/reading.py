"""Finding demonstrations, and reading each in its format."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from jaxrl_suite.errors import InputError
from jaxrl_suite.files import expanded
from jaxrl_suite.imitation.demos.npz import read_npz
from jaxrl_suite.imitation.demos.source import Source


def read_sources(patterns: Sequence[str], preprocessor: str = "LoRes4E") -> list[Source]:
    """Read demonstrations, in the order given."""
    found = [glob.glob(os.fspath(expanded(pattern))) for pattern in patterns]  # noqa: PTH207
    if not all(found):
        raise InputError(f"Nothing matches {patterns[found.index([])]}. Check the path.")
    return [read_npz(Path(path)) for paths in found for path in sorted(paths)]
