import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from jaxrl_suite.datasets import arrays
from jaxrl_suite.datasets.arrays import write_array
from jaxrl_suite.datasets.curation import curate
from jaxrl_suite.datasets.manifest import Manifest
from jaxrl_suite.datasets.split import Split
from jaxrl_suite.errors import InputError, RunError
from tests.support.datasets import vectors_of, write_folder

COUNTS = {0: 5, 1: 3, 7: 3, 3: 4}
"""In run order. Run 3 is the test split, and run 2 is bad."""


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    root = tmp_path_factory.mktemp("arrays") / "data"
    for name, count in {"000000": 5, "000001_000007": 3, "000003": 4}.items():
        write_folder(root, name, count=count)
    write_folder(root, "000002", {"000002": np.full((2, 1250), np.nan)})
    curate(root, out=root.with_suffix(".json"), test_runs=1, workers=1)
    return Manifest.load(root.with_suffix(".json"))


def everything(*runs):
    return [(run, at) for run in runs for at in range(COUNTS[run])]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, everything(0, 1, 7)),
        ({"split": "test"}, everything(3)),
        ({"split": "all", "checkpoints": [-1]}, [(0, 4), (1, 2), (7, 2), (3, 3)]),
        ({"split": "all", "checkpoints": slice(3, None)}, [(0, 3), (0, 4), (3, 3)]),
        ({"runs": ["7"], "checkpoints": slice(None, None, -2)}, [(7, 2), (7, 0)]),
        ({"split": "all", "runs": ["000003", "7"]}, everything(3, 7)),
        ({"runs": ["1"], "checkpoints": range(2)}, [(1, 0), (1, 1)]),
    ],
)
def test_rows_are_the_chosen_checkpoints(manifest, options, expected):
    result = write_array(manifest, Path("new/w.npy"), announce=print, **options)
    weights, rows = np.load(result["out"], mmap_mode="r"), np.load(result["rows_file"])
    assert rows.tolist() == [(f"{run:06d}", at, run + at / 8) for run, at in expected]
    stored = np.stack([vectors_of(run, 5)[at] for run, at in expected])
    np.testing.assert_array_equal(weights, stored, strict=True)
    assert result["shape"] == list(stored.shape)
    assert result["bytes"] == Path("new/w.npy").stat().st_size
    assert sorted(path.name for path in Path("new").iterdir()) == ["w.npy", "w.rows.npy"]


def test_the_size_comes_first_and_the_name_last_and_reads_are_bounded(manifest, monkeypatch):
    read, events = Split.read, []

    def watched(split, runs, indices):
        assert not Path("w.npy").exists()
        events.append(len(indices))
        return read(split, runs, indices)

    def announce(message):
        assert not any(Path().iterdir())
        events.append(message)

    monkeypatch.setattr(arrays, "CHUNK_BYTES", 3 * 5000)
    monkeypatch.setattr(Split, "read", watched)
    write_array(manifest, Path("w.npy"), announce=announce)
    assert events == ["Writing 11 × 1,250 float32 from 3 runs to w.npy: 55.1 kB.", 3, 2, 3, 3]


def test_a_failure_leaves_nothing(manifest, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RunError, match="No space"):
        write_array(manifest, Path("w.npy"), announce=print)
    assert not any(Path().iterdir())


def test_nothing_is_overwritten_or_begun_without_room(manifest, monkeypatch):
    for name in ("w.npy", "w.rows.npy"):
        Path(name).write_text("mine")
        with pytest.raises(InputError, match=f"{name} exists"):
            write_array(manifest, Path("w.npy"), announce=pytest.fail)
        assert Path(name).read_text() == "mine"
        write_array(manifest, Path("w.npy"), announce=print, overwrite=True)
        assert len(np.load("w.npy")) == len(np.load("w.rows.npy")) > 0
        for written in Path().glob("w.*"):
            written.unlink()
    usage = shutil.disk_usage(".")._replace(free=50_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match=r"needs 55\.\d kB, and its disk has 50\.0 kB free"):
        write_array(manifest, Path("w.npy"), announce=pytest.fail)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"runs": ["000002"]}, "no run '000002' in the train split"),
        ({"checkpoints": [-4]}, "no checkpoint -4 in run 000001, which has 3"),
        ({"checkpoints": slice(9, None)}, "leaves no checkpoint"),
        ({"checkpoints": slice(None, None, 0)}, "cannot be zero"),
    ],
)
def test_bad_choices_are_refused(manifest, options, cause):
    with pytest.raises(InputError, match=cause):
        write_array(manifest, Path("w.npy"), announce=pytest.fail, **options)
    assert not any(Path().iterdir())
