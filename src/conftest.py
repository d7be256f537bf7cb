"""Docstrings' examples run in a folder that holds a few tiny stored runs, so that none trains."""

import shutil
from pathlib import Path

import pytest

STORED = Path(__file__).parents[1] / "tests/formats/v2"


@pytest.fixture(autouse=True)
def _folder_of_examples(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Give `runs/ppo`, `runs/ensemble`, `runs/evolution`, and `runs/manifest.json` of a dataset."""
    shutil.copytree(STORED, tmp_path / "runs")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
