"""Curation's numbers, and the manifest that carries them."""

import concurrent.futures
import dataclasses
import hashlib
import json
import os
import resource
import shutil
from pathlib import Path

import lmdb
import numpy as np
import pytest

from jaxrl_suite.datasets import layouts, manifest, statistics
from jaxrl_suite.datasets.curation import curate
from jaxrl_suite.datasets.manifest import Manifest
from jaxrl_suite.datasets.reader import list_runs
from jaxrl_suite.datasets.scan import saved_scan
from jaxrl_suite.diagnostics.messages import Messages
from jaxrl_suite.errors import InputError
from tests.support.datasets import (
    edit_record,
    key_of,
    read_checkpoint,
    scan_here,
    vectors_of,
    write_dataset,
    write_folder,
)
from tests.support.helpers import ROOT, contents
from tests.support.samples import sample

REFERENCE = Path(os.environ.get("JAXRL_REFERENCE_DIR", ROOT / "tests/reference")) / "curation.json"
DATA = Path("data")


@pytest.fixture(autouse=True)
def _no_workers(monkeypatch):
    scan_here(monkeypatch)


@pytest.fixture
def curated():
    write_dataset(DATA, ["000000", "000001_000007", "000002", "000003"])
    return curate(DATA, test_runs=1, out="m.json")


@pytest.mark.reference
@pytest.mark.parametrize("policy", ["keep_unfinished", "drop_unfinished"])
def test_the_originals_results(policy):
    whole = json.loads(REFERENCE.read_text())
    settings, expected, (dataset,) = whole["settings"], whole[policy], sample(whole["dataset"])
    before = contents(dataset)
    result = curate(
        dataset,
        out="m.json",
        drop_unfinished=policy == "drop_unfinished",
        test_runs=settings["num_test_runs"],
        samples=settings["num_samples"],
        seed=settings["seed"],
        max_abs=settings["max_abs"],
    )
    assert result["task"] == settings["task"]
    assert result["bad_runs"] == whole["bad_runs"]
    assert result["unfinished_runs"] == whole["runs_without_done"]
    for name, tolerance in [("std", 1e-6), ("coefficient", 1e-6), ("prior_kl_bpd", 2e-4)]:
        assert result[name] == pytest.approx(expected[name], rel=tolerance, abs=0)
    for name in ("mean", "std", "coefficient", "prior_kl_bpd"):
        assert result[name] == pytest.approx(expected[f"{name}_f64"], rel=1e-9, abs=0)

    loaded = Manifest.load("m.json")
    exact = ("train_runs", "test_runs", "min_parameter_val", "max_parameter_val", "optimal_metric")
    for name in exact:
        assert result[name] == getattr(loaded, name) == expected[name]
    assert list(loaded.layout.shapes) == whole["parameter_names"]
    assert list(loaded.layout.sizes) == whole["parameter_sizes"]
    counts = loaded.split("train").counts
    assert set(counts) == {settings["checkpoints_per_run"]}
    draws = statistics.draw_checkpoints(counts, settings["num_samples"], settings["seed"])
    for name, drawn in zip(("run", "checkpoint"), draws, strict=True):
        assert drawn[:16].tolist() == expected[f"first_{name}_draws"]
        assert drawn.sum() == expected[f"sum_{name}_draws"]
    assert contents(dataset) == before


@pytest.mark.reference
def test_the_originals_runs_and_constants():
    whole = json.loads(REFERENCE.read_text())
    settings, (dataset,) = whole["settings"], sample(whole["dataset"])
    runs = list_runs(dataset)
    assert [run.id for run in runs] == whole["runs"]
    assert {run.id: run.folder.name for run in runs} == whole["run_folder"]
    with saved_scan(Path("scan.sqlite")) as scan:
        scan.update(runs, 1, Messages(), rescan=False)
    for run, magnitude in whole["max_abs_of_kept_runs"].items():
        assert max(-scan.facts[run].low, scan.facts[run].high) == magnitude
    key = whole["forward"]["key"]
    vector = read_checkpoint(dataset, key.partition("/")[0], key).vector
    assert hashlib.sha256(vector).hexdigest() == whole["forward"]["sha256"]
    assert settings["target_std"] == statistics.TARGET_STD
    assert settings["diffusion_steps"] == statistics.DIFFUSION_STEPS
    left = statistics.last_alpha_bar()
    assert left == pytest.approx(whole["alpha_bar_last"], rel=1e-9, abs=0)


@pytest.mark.parametrize("sizes", [(3, 2), (70000, 9)])
def test_statistics_use_each_runs_own_count(sizes):
    counts = np.array([1, 7, 3])
    saved = [vectors_of(run, count, sizes) + np.float32(4) for run, count in enumerate(counts)]
    for run, vectors in enumerate(saved):
        write_folder(DATA, f"{run:06d}", {f"{run:06d}": vectors}, sizes=sizes)
    result = curate(DATA, test_runs=0, samples=20, seed=3)
    words = np.random.RandomState(3).randint(0, 2**32, (2, 20), np.uint32)
    drawn = np.array([saved[r % 3][k % counts[r % 3]] for r, k in words.T], np.float64)
    assert result["std"] == pytest.approx(drawn.std(ddof=1), rel=1e-9, abs=0)
    assert (result["task"], result["test_runs"]) == ("flat", [])


def test_each_fault_has_its_reason_and_the_first_wins():
    saved = vectors_of(1, 10)
    saved[1, :2], saved[2, 5], saved[3, 7], saved[4, 9] = (np.nan, 11), -np.inf, -10.000001, 10
    keys = [key_of("000001", index) for index in range(10)]
    values = {keys[5]: None, keys[6]: bytes(4996), f"{keys[7]}_arch": np.float32(1250).tobytes()}
    values[f"{keys[9]}_arch"] = None
    folder = write_folder(DATA, "000001", {"000001": saved}, values=values)
    edit_record(folder, lambda record: record["checkpoints"][keys[8]].update(train_ret=None))
    write_folder(DATA, "000000")
    write_folder(DATA, "000002", count=1, sizes=(1249, 1))
    bad = curate(DATA)["bad_runs"]
    assert {entry["index"]: entry["reason"] for entry in bad.pop("000001")} == {
        **{1: "non_finite", 2: "non_finite", 3: "too_large", 5: "missing_key"},
        **{6: "wrong_size", 7: "wrong_size", 8: "missing_metric"},
    }
    assert bad == {"000002": [{"index": 0, "key": key_of("000002", 0), "reason": "wrong_size"}]}


def test_the_limit_is_not_rounded_to_float32():
    write_folder(DATA, "000000", {"000000": [[0.1, 0.0]]}, sizes=(2,))
    assert list(curate(DATA, stage="scan", max_abs=0.1)["bad_runs"]) == ["000000"]


def test_the_default_split(monkeypatch, capsys):
    write_dataset(DATA, 50, count=1)
    assert curate(DATA)["test_runs"] == ["000048", "000049"]
    assert "Test runs: 2, 4% of the 50 good ones" in capsys.readouterr().err
    smaller = dataclasses.replace(layouts.LAYOUTS["cartpole"], published_runs=50, test_runs=7)
    monkeypatch.setitem(layouts.LAYOUTS, "cartpole", smaller)
    result = curate(DATA, max_train_runs=2)
    assert (result["train_runs"], len(result["test_runs"])) == (["000000", "000001"], 7)
    assert "as in the published cartpole dataset" in capsys.readouterr().err


def test_metrics_and_their_direction(capsys):
    names = ["avg_test_loss", "avg_test_err", "margin"]
    write_dataset(DATA, 2, sizes=layouts.LAYOUTS["mnist"].sizes, metrics=names)
    edit_record(DATA / "000000", lambda r: r["metadata"].update(optimal_test_loss=-1.5))
    edit_record(
        DATA / "000000", lambda r: r["checkpoints"][key_of("000000", 3)].update(margin=np.nan)
    )

    def best(**options):
        result = curate(DATA, **options)
        return result["metric"], result["higher_is_better"], result["optimal_metric"]

    assert best() == ("avg_test_loss", False, -1.5)
    assert best(metric="avg_test_err") == ("avg_test_err", False, 100)
    assert best(metric="margin", higher_is_better=True) == ("margin", True, 200.25)
    assert "margin is NaN or infinite in 1 of the good runs" in capsys.readouterr().err
    with pytest.raises(InputError, match="--higher-is-better"):
        best(metric="margin")


def test_keys_out_of_order_earn_a_warning(capsys):
    write_dataset(DATA, 2)
    curate(DATA)
    assert "Warning" not in capsys.readouterr().err
    edit_record(
        DATA / "000001", lambda r: r.update(checkpoints=dict(reversed(r["checkpoints"].items())))
    )
    assert curate(DATA)["bad_runs"] == {}
    assert "out of order in the runs.json of 1 of the good runs" in capsys.readouterr().err


def test_a_split_reads_what_was_written_with_one_handle_from_many_threads():
    write_dataset(DATA, 40, count=3, sizes=(5, 2))
    curate(DATA, test_runs=0, out="m.json")
    split = Manifest.load("m.json").split("train")
    runs, indices = np.random.default_rng(0).integers([[40], [3]], size=(2, 500))
    expected = np.array([vectors_of(run, 3, (5, 2)) for run in range(40)])[runs, indices]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for found in pool.map(split.read, [runs] * 4, [indices] * 4):
            np.testing.assert_array_equal(found, expected, strict=True)
    np.testing.assert_array_equal(split.metrics(runs, indices), runs + indices / 8)
    assert split.read([], []).shape == (0, 7)
    for run, index in [(40, 0), (-1, 0), (0, 3)]:
        with pytest.raises(IndexError):
            split.read([run], [index])

    os.close(lowest_free := os.open(os.devnull, os.O_RDONLY))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free + 1, limits[1]))
    try:
        out = split.read(runs, indices)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    np.testing.assert_array_equal(out, expected)


def change_value(run="000002", index=1):
    path = DATA / run / "data.mdb"
    value = vectors_of(run)[index].tobytes()
    path.write_bytes(path.read_bytes().replace(value, value[:100] + bytes(4) + value[104:]))
    os.utime(path, (1, 1))


def change_metric():
    path = DATA / "000002/runs.json"
    path.write_text(path.read_text().replace("2.125", "2.126"))
    os.utime(path, (1, 1))


def edit_manifest(**changes):
    Path("m.json").write_text(json.dumps(json.loads(Path("m.json").read_text()) | changes))


def index_file():
    (path,) = Path().glob("m.json.index*")
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: shutil.rmtree(DATA / "000002"), "folder 000002 is missing"),
        (lambda: write_folder(DATA, "000009"), "folder 000009 is new"),
        (lambda: os.truncate(DATA / "000003/data.mdb", 8192), "000003/data.mdb has changed"),
        (lambda: (DATA / "000003/runs.json").unlink(), "000003/runs.json is missing"),
        (change_value, "checkpoint 1 of run 000002 holds other numbers"),
        (change_metric, "000002/runs.json has changed"),
        (lambda: DATA.rename("elsewhere"), "no longer at"),
        (lambda: index_file().unlink(), "Cannot read the manifest's index"),
        (lambda: os.truncate(index_file(), 200), "is damaged"),
        (lambda: index_file().write_bytes(index_file().read_bytes()[:-8] + bytes(8)), "not match"),
        (lambda: edit_manifest(test_runs=["000000"]), "was edited"),
        (lambda: edit_manifest(format_version=2), "format version 2"),
        (lambda: edit_manifest(coefficient="2"), "no valid 'coefficient'"),
    ],
)
def test_a_manifest_that_does_not_match_is_refused(curated, change, message):
    change()
    with pytest.raises(InputError, match=message):
        Manifest.load("m.json")


def test_a_run_that_finishes_changes_only_a_split_that_left_it_out():
    write_dataset(DATA, 2)
    folder = write_folder(DATA, "000002", done=False)
    curate(DATA, out="kept.json")
    curate(DATA, out="dropped.json", drop_unfinished=True)
    (folder / "DONE.txt").touch()
    Manifest.load("kept.json")
    with pytest.raises(InputError, match="000002 has gained or lost its DONE"):
        Manifest.load("dropped.json")


def test_a_copy_is_accepted(curated, tmp_path):
    shutil.copytree(DATA, "new/data", copy_function=shutil.copy)
    assert Manifest.load("m.json", "new/data").dataset == tmp_path / "new/data"
    for path in list(Path().glob("m.json*")):
        path.rename("new" / path)
    assert Manifest.load("new/m.json").dataset == tmp_path / "new/data"
    shutil.rmtree("new/data")
    assert Manifest.load("new/m.json").dataset == tmp_path / "data"


def test_a_change_after_loading_is_an_error_at_the_read(curated):
    split = Manifest.load("m.json").split("train")
    change_value()
    os.truncate(DATA / "000000/data.mdb", 8192)
    (DATA / "000001_000007/data.mdb").unlink()
    for run, message in [(0, "cut short"), (1, "Cannot read"), (3, "other numbers")]:
        with pytest.raises(InputError, match=message):
            split.read([run], [1])


def test_a_manifest_keeps_its_index_until_it_is_replaced(curated, monkeypatch):
    def stop(path):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(manifest, "replacing", stop)
        with pytest.raises(KeyboardInterrupt):
            curate(DATA, test_runs=1, max_train_runs=1, out="m.json")
    assert Manifest.load("m.json").train_runs == curated["train_runs"]
    curate(DATA, test_runs=1, max_train_runs=2, out="m.json")
    assert np.load(index_file()).nbytes == 3 * 4 * 16


def test_only_a_dataset_s_own_manifest_is_replaced():
    for root in ("a/data", "b/data"):
        write_folder(root, "000000")
    Path("notes.json").write_text('{"format_version": 1}')
    with pytest.raises(InputError, match=r"notes\.json exists.*--overwrite"):
        curate("a/data", out="notes.json")
    assert curate("a/data")["manifest"] == curate("a/data")["manifest"]
    for out in (None, "data.manifest.json"):
        with pytest.raises(InputError, match=r"data\.manifest\.json exists"):
            curate("b/data", out=out)
    Path("data.manifest.json.index").write_text("mine")
    curate("b/data", overwrite=True)
    assert Manifest.load("data.manifest.json").dataset == Path("b/data").resolve()
    assert Path("data.manifest.json.index").read_text() == "mine"
    Path("run.json").write_text("{}")
    with pytest.raises(InputError, match="keeps its checkpoints there"):
        curate("b/data", out="checkpoints/m.json", overwrite=True)


def test_keys_that_were_sorted_as_text_are_refused():
    write_folder(DATA, "000000")
    folder = DATA / "000000"
    keys = list(json.loads((folder / "runs.json").read_text())["checkpoints"])
    renamed = dict(zip(keys, sorted(f"it{5 * at}" for at in range(len(keys))), strict=True))
    with lmdb.open(str(folder), lock=False) as env, env.begin(write=True) as txn:
        for old, new in renamed.items():
            for suffix in ("", "_arch"):
                txn.put((new + suffix).encode(), txn.pop((old + suffix).encode()))
    edit_record(
        folder, lambda r: r.update(checkpoints={renamed[k]: x for k, x in r["checkpoints"].items()})
    )
    with pytest.raises(InputError, match="sorted as text"):
        curate(DATA)


def test_a_copy_is_left_out_an_unfinished_run_is_kept_and_a_dated_folder_is_no_run(capfd):
    write_folder(DATA, "000000_000001")
    write_folder(DATA, "000002", done=False)
    shutil.copytree(DATA / "000002", DATA / "000003")
    (DATA / "2024_01_05").mkdir()
    result = curate(DATA)
    assert (result["runs"], result["copied_runs"]) == (4, {"000003": "000002"})
    assert (result["train_runs"], result["test_runs"]) == (["000000", "000001"], ["000002"])
    assert "Keeping 1 runs without DONE.txt" in capfd.readouterr().err


@pytest.mark.parametrize(("shape", "task"), [([2, 3], "declared"), ([2, 4], "flat"), ("x", "flat")])
def test_shapes_in_the_metadata_are_used_if_they_fit(shape, task):
    write_folder(DATA, "000000", sizes=(6, 2))
    file = DATA / "000000/runs.json"
    record = json.loads(file.read_text())
    record["metadata"]["shapes"] = [["fc.weight", shape], ["fc.bias", [2]]]
    file.write_text(json.dumps(record))
    assert curate(DATA)["task"] == task
