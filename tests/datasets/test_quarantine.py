import collections
import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from jaxrl_suite.datasets import quarantine
from jaxrl_suite.datasets.curation import curate
from jaxrl_suite.datasets.manifest import Manifest
from jaxrl_suite.datasets.reader import list_runs
from jaxrl_suite.errors import InputError
from tests.support.datasets import scan_here, vectors_of, write_dataset, write_folder
from tests.support.helpers import contents

DATA = Path("data")
FOLDERS = ["000000", "000001", "000002_000013", "000003", "000004_000005", "000006_000007"]
BAD = ["000001", "000002", "000005", "000006", "000007"]
GOOD = ["000000", "000013", "000003", "000004"]
SPOILT = {run: np.full((4, 1250), np.nan) for run in BAD}


@pytest.fixture(autouse=True)
def _dataset(monkeypatch):
    scan_here(monkeypatch)
    write_dataset(DATA, FOLDERS, vectors=SPOILT)


def test_siblings_order_and_bytes_are_kept():
    before, plain = collections.Counter(contents(DATA).values()), curate(DATA)
    result = curate(DATA, quarantine=True, out="m.json")
    assert result["quarantined"] == BAD
    assert [run.id for run in list_runs(DATA)] == GOOD
    # As 000013, the first fused folder would sort last. So it keeps its name.
    names = [".quarantine", "000000", "000002_000013", "000003", "000004"]
    assert sorted(path.name for path in DATA.iterdir()) == names
    assert before <= collections.Counter(contents(DATA).values())
    note = json.loads((DATA / ".quarantine/000005.json").read_text())
    assert note == {"folder": "000004_000005", "bad_checkpoints": plain["bad_runs"]["000005"]}

    again = curate(DATA)
    assert (again["bad_runs"], again["scanned_folders"]) == ({}, 0)
    for name in ("train_runs", "test_runs", "std"):
        assert plain[name] == result[name] == again[name]
    loaded = Manifest.load("m.json")
    np.testing.assert_array_equal(loaded.split("train").read(1, range(4)), vectors_of(13))
    np.testing.assert_array_equal(loaded.split("test").read(0, range(4)), vectors_of(4))


def test_a_kill_before_any_step_is_made_good_by_a_restart(monkeypatch):
    """A kill runs no clean-up, so the dataset is copied as it is before each rename."""
    stages = (Path(f"killed{number}") for number in itertools.count())

    def after_a_copy(rename):
        return lambda *args: shutil.copytree(DATA, next(stages)) and rename(*args)

    bad = curate(DATA)["bad_runs"]
    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", after_a_copy(os.rename))
        patch.setattr(os, "replace", after_a_copy(os.replace))
        quarantine.quarantine(list_runs(DATA), bad)

    def tree(root):
        return {path.relative_to(root): data for path, data in contents(root).items()}

    killed = list(Path().glob("killed*"))
    assert len(killed) > len(BAD)
    for root in killed:
        assert [run.id for run in list_runs(root) if run.id not in BAD] == GOOD
        curate(root, quarantine=True, stage="scan")
        assert tree(root) == tree(DATA)


def test_an_id_that_returns_overwrites_nothing():
    curate(DATA, quarantine=True)
    write_folder(DATA, "000001", SPOILT)
    curate(DATA, quarantine=True)
    assert len(list(DATA.glob(".quarantine/000001*/data.mdb"))) == 2
    assert len(list(DATA.glob(".quarantine/000001*.json"))) == 2


@pytest.mark.parametrize("options", [{"test_runs": 4}, {"max_abs": 1e-3, "stage": "scan"}])
def test_a_refused_curation_moves_nothing(options):
    before = contents(DATA)
    with pytest.raises(InputError):
        curate(DATA, quarantine=True, **options)
    assert contents(DATA) == before
