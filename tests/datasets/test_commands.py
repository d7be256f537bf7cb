import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.datasets import scan_here, vectors_of, write_dataset, write_folder
from tests.support.helpers import call, contents

DATA = Path("data")


@pytest.fixture(autouse=True)
def _dataset(monkeypatch):
    scan_here(monkeypatch)
    write_dataset(DATA, ["000000", "000001_000004"])
    write_folder(DATA, "000002", {"000002": vectors_of(2, 2) * 100})
    write_folder(DATA, "000003", done=False)


def test_inspect(capfd):
    (DATA / "000009").mkdir()
    code, out, _ = call(capfd, "dataset", "inspect", DATA, "--json")
    expected = {
        "task": "cartpole",
        "parameters": 1250,
        "runs": 6,
        "folders": 5,
        "fused_folders": 1,
        "bytes": sum(map(len, contents(DATA).values())),
        "checkpoints": 18,
        "checkpoints_per_run": [2, 4],
        "metrics": {"train_ret": {"min": 0, "max": 4.375}},
        "unfinished_runs": ["000003", "000009"],
        "unreadable_records": {"000009": "runs.json is missing"},
    }
    assert (code, {name: json.loads(out)[name] for name in expected}) == (0, expected)
    assert "cartpole, 1,250 parameters" in call(capfd, "dataset", "inspect", DATA)[1]


def test_curate(capfd):
    flags = ["--test-runs", 1, "--drop-unfinished", "--out", "new/m.json", "--json"]
    code, out, _ = call(capfd, "dataset", "curate", DATA, *flags)
    result = json.loads(out)
    assert (code, result["train_runs"], result["test_runs"]) == (
        0,
        ["000000", "000001"],
        ["000004"],
    )
    first = {"index": 0, "key": "000002/it00000.pt", "reason": "too_large"}
    assert result["bad_runs"]["000002"][0] == first
    assert result["coefficient"] == 0.538 / result["std"]
    assert json.loads(Path("new/m.json").read_text())["prior_kl_bpd"] == result["prior_kl_bpd"]


@pytest.mark.parametrize(
    ("stage", "last"), [("scan", "unfinished"), ("statistics", "coefficient"), ("prior-kl", "KL")]
)
def test_stages(capfd, stage, last):
    code, out, _ = call(capfd, "dataset", "curate", DATA, "--stage", stage)
    assert (code, "000002   too_large  000002/it00000.pt and 1 more" in out) == (0, True)
    assert [word for word in ("unfinished", "coefficient", "KL") if word in out][-1] == last
    assert Path("data.manifest.json").exists() == (stage != "scan")


def test_declared_shapes(capfd):
    write_dataset("own", 2, sizes=(6, 2), metrics=["loss"])
    shapes = '{"fc.weight": [2, 3], "fc.bias": [2]}'
    result = json.loads(call(capfd, "dataset", "curate", "own", "--shapes", shapes, "--json")[1])
    assert (result["task"], result["metric"], result["higher_is_better"]) == (
        "declared",
        "loss",
        False,
    )


def test_the_default_manifest_stays_outside_the_dataset(capfd, monkeypatch, tmp_path):
    before = contents(tmp_path / DATA)
    monkeypatch.chdir(DATA)
    assert call(capfd, "dataset", "curate", ".")[0] == 0
    assert (tmp_path / "data.manifest.json").exists()
    assert contents(tmp_path / DATA) == before


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("absent", "absent does not exist"),
        ("empty", "empty is empty"),
        ("data/000000", "folder of one run"),
        ("data/000000/runs.json", "is not a folder"),
        ("twice", "duplicate run id: 000001 is in both 000000_000001 and 000001"),
        ("constant", "σ is 0"),
        ("constant --drop-unfinished", "No good run has a DONE.txt"),
        ("data --test-runs 5", "Too many test runs"),
        ("data --test-runs 4", "none of the 4 good runs"),
        ("data --test-runs -1", "--test-runs must be at least 0"),
        ("data --samples 0", "--samples must be at least 1"),
        ("data --max-abs nan", "--max-abs must be above 0"),
        ("data --max-abs 0.001", "No good run is left (5 too_large)"),
        ("data --task mnist", "The mnist network has tensors of sizes"),
        ("data --task cartpol", "Did you mean 'cartpole'?"),
        ("data --metric ret", "Did you mean 'train_ret'?"),
        ("data --out data", "Cannot write data"),
        ("data --out data/000000/runs.json", "is part of the dataset"),
    ],
)
def test_bad_input_exits_2_with_its_cause(capfd, args, message):
    Path("empty").mkdir()
    write_dataset("twice", ["000000_000001", "000001"], count=1)
    write_folder("constant", "000000", {"000000": np.full((3, 1250), 0.1)}, done=False)
    code, out, err = call(capfd, "dataset", "curate", *args.split(), "--json")
    assert (code, err.count("Error:")) == (2, 1)
    assert message in json.loads(out)["error"]


def test_a_read_only_dataset_is_curated_without_jax():
    unprivileged = []
    if os.geteuid() == 0:  # Without these two powers, root obeys file modes as others do.
        powers = "-dac_override,-dac_read_search"
        unprivileged = ["setpriv", "--bounding-set", powers, "--inh-caps", powers]
        if not shutil.which("setpriv") or subprocess.run([*unprivileged, "true"]).returncode:
            pytest.skip("Root ignores file modes, and setpriv cannot change that here.")
    code = (
        "import os, sys\n"
        "from jaxrl_suite.cli import main\n"
        "assert not os.access('data/000000', os.W_OK)\n"
        "assert not {'numpy', 'lmdb'} & set(sys.modules)\n"
        "sys.modules['jax'] = None\n"
        "main()"
    )
    before, paths = contents(DATA), [DATA, *DATA.rglob("*")]
    for path in paths:
        path.chmod(0 if path == DATA / "000003/data.mdb" else 0o555)
    command = [*unprivileged, sys.executable, "-c", code, "dataset", "curate", DATA, "--json"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    finally:
        for path in paths:
            path.chmod(0o755)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["train_runs"] == ["000000", "000001"]
    assert "Permission denied" in result["bad_runs"]["000003"][0]["detail"]
    assert contents(DATA) == before
