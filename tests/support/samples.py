"""Other people's files, which are kept beside the repository and never in it."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT.parent / "shared/samples"


def sample(relative_glob: str) -> list[Path]:
    """Return the matching samples, sorted. If there are none, skip the test, or fail it in CI."""
    paths = sorted(SAMPLES.glob(relative_glob))
    if not paths:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"No sample matches {SAMPLES / relative_glob}")
    return paths
