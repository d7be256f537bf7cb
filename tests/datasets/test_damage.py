"""No damage to a run's files ends a curation or spoils another run."""

import os
import shutil
from pathlib import Path

import lmdb
import numpy as np
import pytest

from jaxrl_suite.datasets.curation import curate
from jaxrl_suite.datasets.manifest import Manifest
from jaxrl_suite.errors import InputError
from tests.support.datasets import key_of, read_checkpoint, scan_here, vectors_of, write_folder

DATA = Path("data")
PAGE = os.sysconf("SC_PAGESIZE")


def damaged_copies(whole, rng, count):
    """Yield cuts, changed bytes in the pages that hold structure, and overwritten pages."""
    starts = range(0, len(whole), PAGE)
    headed = [at for at in starts if int.from_bytes(whole[at : at + 8], "little") == at // PAGE]
    tree = [at for at in headed if not whole[at + 10] & 4]
    used = [at + i for at in tree for i in range(PAGE) if whole[at + i]]
    for _ in range(count):
        yield "cut", whole[: rng.choice([rng.choice(starts), rng.integers(len(whole))])]
        for place in (
            rng.choice(used),
            rng.choice(tree) + rng.integers(160),
            rng.choice(headed) + rng.integers(16),
        ):
            copy = bytearray(whole)
            copy[place] ^= int(rng.integers(1, 256))
            yield "byte", copy
        at = rng.choice(starts)
        yield "page", whole[:at] + rng.bytes(PAGE) + whole[at + PAGE :]


def test_cuts_and_changed_bytes(monkeypatch):
    monkeypatch.setattr("jaxrl_suite.datasets.curation._find_copies", lambda *_: {})  # All are.
    sizes, count = (600, 5), 30
    source = write_folder(DATA, "000000", count=count, sizes=sizes)
    whole, kinds = (source / "data.mdb").read_bytes(), {}
    for run, (kind, data) in enumerate(damaged_copies(whole, np.random.default_rng(0), 50), 1):
        folder = DATA / f"{run:06d}"
        folder.mkdir()
        os.link(source / "runs.json", folder / "runs.json")
        (folder / "data.mdb").write_bytes(data)
        kinds[folder.name] = kind

    result = curate(DATA, test_runs=0, out="m.json", workers=2)
    bad = result["bad_runs"]
    assert "000000" not in bad
    assert sorted([*bad, *result["train_runs"]]) == ["000000", *kinds]
    assert all(bad[run][0]["reason"] == "unreadable" for run in kinds if kinds[run] == "cut")
    details = [found[0]["detail"] for found in bad.values() if "detail" in found[0]]
    assert all(detail.startswith("data.mdb") for detail in details), "A worker had to step in."
    for run in [run for run in bad if bad[run][0]["reason"] == "unreadable"][:20]:
        with pytest.raises(InputError, match=f"Cannot read run {run}"):
            read_checkpoint(DATA, run, 0)

    # LMDB has no checksums, so a good run may hold other numbers. They are the ones stored.
    split, intact = Manifest.load("m.json").split("train"), vectors_of(0, count, sizes)
    assert 1 < len(split.ids) < len(kinds)
    for position, run in enumerate(split.ids):
        found = split.read(position, np.arange(count))
        stored = (DATA / run / "data.mdb").read_bytes()
        assert all(vector.tobytes() in stored for vector in found[(found != intact).any(axis=1)])
        assert np.abs(found).max() <= 10
    with lmdb.open(str(source), readonly=True, lock=False) as store, store.begin() as transaction:
        assert transaction.get(key_of("000000", 7).encode()) == split.read(0, 7).tobytes()


def replace(path, make):
    path.unlink()
    make(path)


FAULTS = {
    "data.mdb is missing": lambda folder: (folder / "data.mdb").unlink(),
    "data.mdb is empty": lambda folder: (folder / "data.mdb").write_bytes(b""),
    "data.mdb is not an LMDB file": lambda folder: (folder / "data.mdb").write_text("text" * 99),
    "data.mdb is not a file": lambda folder: replace(folder / "data.mdb", os.mkfifo),
    "runs.json is not a file": lambda folder: replace(folder / "runs.json", Path.mkdir),
    "runs.json is missing": lambda folder: shutil.rmtree(folder) or folder.symlink_to("nowhere"),
    "runs.json is not valid JSON": lambda folder: os.truncate(folder / "runs.json", 50),
    "runs.json holds no JSON object": lambda folder: (folder / "runs.json").write_text("[]"),
    "runs.json lists no checkpoints": lambda folder: (folder / "runs.json").write_text("{}"),
    "runs.json has a checkpoint": lambda f: (f / "runs.json").write_text('{"checkpoints":{"a":1}}'),
}


def test_files_that_are_absent_or_something_else(monkeypatch):
    scan_here(monkeypatch)
    write_folder(DATA, "000099")
    for run, spoil in enumerate(FAULTS.values()):
        spoil(write_folder(DATA, f"{run:06d}"))
    result = curate(DATA, out="m.json")
    assert Manifest.load("m.json").train_runs == ["000099"]
    for (entry,), detail in zip(result["bad_runs"].values(), FAULTS, strict=True):
        assert entry.pop("detail").startswith(detail)
        assert entry == {"index": None, "key": None, "reason": "unreadable"}
