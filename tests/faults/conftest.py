import json
from pathlib import Path
from typing import NamedTuple

import pytest

from jaxrl_suite import train
from tests.faults import tiny
from tests.support.helpers import outcome


class Subject(NamedTuple):
    """A trainer's tiny config, the steps in one of its iterations, and its unbroken run."""

    name: str
    config: Path
    units: int
    unbroken: Path
    outcome: tuple

    def train(self, out, *args):
        return "train", self.config, "--out", out, *args


@pytest.fixture(
    scope="session",
    params=[pytest.param(n, marks=pytest.mark.xdist_group(f"faults-{n}")) for n in tiny.UNITS],
)
def subject(request, tmp_path_factory):
    name, folder = request.param, tmp_path_factory.mktemp("données [1]")
    config = folder / "config.json"
    config.write_text(json.dumps(tiny.config(name, folder)))
    path = train(config, out=folder / "unbroken").path
    return Subject(name, config, tiny.UNITS[name], path, outcome(path))
