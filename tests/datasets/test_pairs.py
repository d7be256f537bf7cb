import re
import runpy
import shutil
import subprocess
import sys
import threading

import jax
import numpy as np
import pytest

from jaxrl_suite import InputError, load_dataset
from jaxrl_suite.datasets import choice
from jaxrl_suite.datasets.curation import curate
from jaxrl_suite.datasets.layouts import LAYOUTS
from jaxrl_suite.datasets.manifest import Manifest
from jaxrl_suite.datasets.prefetch import prefetched
from jaxrl_suite.datasets.reader import read_record
from jaxrl_suite.datasets.split import Split
from tests.support.datasets import edit_record, vectors_of, write_dataset, write_folder
from tests.support.helpers import ROOT, reference_cases
from tests.support.samples import sample

COUNTS = {"000000": 8, "000001_000002": 5, "000003": 3, "000004": 2, "000005": 4}
"""Run 5 is the test split. A checkpoint's metric is its run plus an eighth of its index."""


def curated(root, **options):
    curate(root, out=root.with_suffix(".json"), workers=1, **options)
    return root.with_suffix(".json")


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    root = tmp_path_factory.mktemp("pairs") / "data"
    for name, count in COUNTS.items():
        write_folder(root, name, count=count)
    return curated(root, test_runs=1)


def places(metrics):
    return np.divmod((8 * metrics).astype(int), 8)


def stored(metrics):
    return np.stack([vectors_of(run, 8)[at] for run, at in zip(*places(metrics), strict=True)])


def assert_same(one, other):
    for left, right in zip(one, other, strict=True):
        np.testing.assert_array_equal(left, right, strict=True)


def assert_threads_end():
    for thread in threading.enumerate():
        if thread.name.startswith("jaxrl-prefetch"):
            thread.join(30)
            assert not thread.is_alive()


@pytest.mark.reference
def test_the_pairs_and_the_facts_are_the_originals(tmp_path):
    [name], [settings], [kept] = (
        reference_cases("curation.json", key) for key in ("dataset", "settings", "keep_unfinished")
    )
    path = tmp_path / "sample.json"
    curate(sample(name)[0], out=path, test_runs=settings["num_test_runs"], workers=1)
    split = Manifest.load(path).split("train")
    for case in reference_cases("curation.json", "pairs"):
        runs = choice.choose_runs(range(len(case["items"])), len(split.ids), seed=None)
        words = np.random.RandomState(case["seed"]).randint(0, 2**32, (len(runs), 2), np.uint32)
        indices = choice.choose_checkpoints(split.counts[runs], 1, None, words)
        names = [list(read_record(run).checkpoints) for run in split.runs]
        keys = [[names[run][at] for at in indices[:, row]] for row, run in enumerate(runs)]
        assert keys == case["items"]
    scaled = [kept[f"{end}_parameter_val"] * kept["coefficient_f64"] for end in ("min", "max")]
    for data in (load_dataset(path), load_dataset(path, split="test")):
        assert data.parameter_range == pytest.approx(scaled, rel=1e-9)
        assert data.best_metric == kept["optimal_metric"]


def test_a_pair_is_two_scaled_checkpoints_of_one_run_with_their_metrics(manifest):
    data = load_dataset(manifest, batch_size=12, permute=False, shuffle=False)
    pairs, coefficient = data.batch(1), Manifest.load(manifest).coefficient
    assert {array.dtype for array in pairs} == {np.dtype("float32")}
    for vectors, metrics in zip(pairs[:2], pairs[2:], strict=True):
        assert places(metrics)[0].tolist() == [item % 5 for item in range(12, 24)]
        assert_same([vectors] * 2, [stored(metrics) * coefficient, data.normalize(stored(metrics))])
        np.testing.assert_allclose(data.denormalize(vectors), stored(metrics), rtol=2e-7)
    assert (pairs.earlier_metric < pairs.later_metric).all()
    assert (data.shapes, data.size) == (LAYOUTS["cartpole"].shapes, 1250)
    assert (data.metric, data.higher_is_better, data.best_metric) == ("train_ret", True, 4.125)
    assert [data.epoch_length(target) for target in (1, 10, 14)] == [5, 10, 10]


def test_the_test_split_is_not_permuted_and_none_does_not_scale(manifest):
    data = load_dataset(manifest, split="test", normalizer="none", batch_size=4)
    pairs = data.batch(0)
    assert set(places(pairs.later_metric)[0]) == {5}
    assert_same(pairs[:2], map(stored, pairs[2:]))
    assert data.parameter_range[1] == Manifest.load(manifest).max_parameter_val


def test_both_vectors_of_a_pair_share_a_permutation_that_keeps_the_function(manifest):
    data = load_dataset(manifest, batch_size=20)
    pairs, plain = data.batch(2), load_dataset(manifest, batch_size=20, permute=False).batch(2)
    assert_same(pairs[2:], plain[2:])
    assert_same(np.sort(pairs.later - pairs.earlier), np.sort(plain.later - plain.earlier))
    after, before = (data.to_flax(x.later)["params"]["actor_0"]["bias"] for x in (pairs, plain))
    orders = (after[:, :, None] == before[:, None, :]).argmax(-1)
    assert len(np.unique(orders, axis=0)) == 20

    @jax.jit
    @jax.vmap
    def act(vector):
        return data.module().apply(data.to_flax(data.denormalize(vector)), np.eye(4))

    np.testing.assert_allclose(act(pairs.later), act(plain.later), atol=1e-5)
    assert_same(data.from_flax(data.to_flax(pairs.later)), pairs.later)


def test_gaps_are_uniform_and_then_starts_are():
    count = 60_000
    words = choice.random_words(0, choice.GAPS, range(count), 2)
    earlier, later = choice.choose_checkpoints(np.full(count, 6), 2, 4, words)
    found, expected = np.zeros((2, 6, 6))
    np.add.at(found, (earlier, later), 1)
    for gap in (2, 3, 4):
        expected += np.eye(6, k=gap) * count / 3 / (6 - gap)
    assert (abs(found - expected) <= 5 * np.sqrt(expected)).all()


def test_each_pass_visits_every_run_in_a_new_order():
    passes = choice.choose_runs(range(200), 20, seed=0).reshape(10, 20)
    assert (np.sort(passes) == np.arange(20)).all()
    assert len(np.unique(passes, axis=0)) == 10


def test_runs_that_are_too_short_for_the_gap_are_left_out(manifest, capsys):
    data = load_dataset(manifest, batch_size=300, min_gap=3, max_gap=5)
    assert "2 of the 5 train runs have too few" in capsys.readouterr().err
    (runs, earlier), (_, later) = map(places, data.batch(0)[2:])
    found = set(zip(runs.tolist(), (later - earlier).tolist(), strict=True))
    assert found == {(0, 3), (0, 4), (0, 5), (1, 3), (1, 4), (2, 3), (2, 4)}
    assert data.epoch_length(10) == 9


@pytest.mark.parametrize("prefetch", [0, 3])
def test_a_batch_depends_only_on_the_seed_and_its_number(manifest, prefetch):
    data = load_dataset(manifest, batch_size=6, seed=7, prefetch=prefetch)
    kept = list(data.batches(stop=8))  # All are compared after the last was made.
    again = load_dataset(manifest, batch_size=6, seed=7)
    for number in reversed(range(8)):
        assert_same(kept[number], again.batch(np.int32(number)))
    for resumed, before in zip(data.batches(5, 8), kept[5:], strict=True):
        assert_same(resumed, before)
    assert_same(next(iter(data)), kept[0])
    whole = load_dataset(manifest, batch_size=48, seed=7).batch(0)
    assert_same(whole, map(np.concatenate, zip(*kept, strict=True)))
    assert (load_dataset(manifest, batch_size=6, seed=8).batch(0).later != kept[0].later).any()
    assert data.batch(2**70).later.shape == (6, 1250)


def test_shards_make_up_the_batch_and_read_only_their_own(manifest, monkeypatch):
    whole = load_dataset(manifest, batch_size=12).batch(3)
    read, asked = Split.read, []
    monkeypatch.setattr(Split, "read", lambda *args: asked.append(len(args[1])) or read(*args))
    shards = [load_dataset(manifest, batch_size=12, shard=(at, 3)).batch(3) for at in range(3)]
    assert_same(whole, map(np.concatenate, zip(*shards, strict=True)))
    assert asked == [8, 8, 8]


def test_items_are_made_ahead_and_the_threads_end_with_the_iterator(manifest):
    made = [threading.Event() for _ in range(9)]
    items = prefetched(lambda number: made[number].set(), range(9), 2)
    next(items)
    assert made[2].wait(30)
    assert not made[3].is_set()
    batches = iter(load_dataset(manifest, batch_size=2))
    next(batches)
    del items, batches
    assert_threads_end()


def test_a_moved_dataset_loads_and_a_failed_read_reaches_the_caller(manifest, tmp_path):
    moved = shutil.copytree(manifest.with_suffix(""), tmp_path / "moved")
    data = load_dataset(manifest, dataset=moved, batch_size=1, shuffle=False)
    (moved / "000003/data.mdb").unlink()
    batches = iter(data)
    assert [int(next(batches).later_metric[0]) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(InputError, match="000003"):
        next(batches)
    assert_threads_end()
    with pytest.raises(InputError, match="does not match"):
        load_dataset(manifest, dataset=moved)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"split": "all"}, "split must be 'train' or 'test'"),
        ({"normalizer": None}, "normalizer must be 'openai' or 'none'"),
        *(({"batch_size": size}, "batch_size must be") for size in (0, 2.0, True, "8")),
        ({"seed": -1}, "seed must be"),
        ({"prefetch": -1}, "prefetch must be"),
        ({"permute": "no"}, "permute must be"),
        ({"min_gap": 3, "max_gap": 2}, "max_gap must be a whole number of at least 3"),
        ({"min_gap": 8}, "longest in the train split has 8"),
        ({"shard": 1}, "shard must be"),
        ({"shard": (2, 2)}, "shard must be"),
        ({"shard": (0, 3)}, "multiple of 3, such as 258"),
    ],
)
def test_bad_options_are_refused(manifest, options, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(manifest, **options)


def test_an_unknown_network_needs_shapes_to_be_permuted(tmp_path):
    root = write_dataset(tmp_path / "own", 2, sizes=(6, 3, 3))
    path = curated(root, test_runs=0)
    with pytest.raises(InputError, match=r"--shapes.*permute=False"):
        load_dataset(path)
    with pytest.raises(InputError, match="test split has no runs"):
        load_dataset(path, split="test")
    assert load_dataset(path, permute=False).batch(0).later.shape == (256, 12)
    curated(root, test_runs=0, shapes={"w1": [3, 2], "b1": [3], "w2": [1, 3]})
    script = "import sys; from jaxrl_suite.datasets.pairs import load_dataset\n"
    script += "next(iter(load_dataset(sys.argv[1]))); assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, path], check=True, timeout=100)


def score_by_index(record):
    for index, metrics in enumerate(record["checkpoints"].values()):
        metrics["train_ret"] = index


def test_the_example_learns(tmp_path, capsys):
    """Each run drifts from its own start towards one optimum, as its metric rises."""
    random = np.random.default_rng(0)
    optimum, progress = random.normal(0, 0.2, 40), np.linspace(0, 1, 8)[:, None]
    for run in (f"{run:06d}" for run in range(12)):
        path = (1 - progress) * random.normal(0, 0.2, 40) + progress * optimum
        folder = write_folder(tmp_path / "data", run, {run: path}, sizes=(30, 10))
        edit_record(folder, score_by_index)
    manifest = curated(tmp_path / "data", test_runs=3, shapes={"weight": [10, 3], "bias": [10]})
    example = runpy.run_path(str(ROOT / "examples/learn_from_checkpoints.py"))
    example["main"]([str(manifest), "--steps", "200", "--batch-size", "32"])
    unchanged, learned = map(float, re.findall(r"\S+e[-+]\d+", capsys.readouterr().out))
    assert learned < unchanged / 2


def test_a_network_that_may_have_a_skip_is_permuted_only_on_request(tmp_path):
    write_folder(tmp_path / "data", "000000")
    shapes = {name.replace("actor", "net"): x for name, x in LAYOUTS["cartpole"].shapes.items()}
    manifest = curated(tmp_path / "data", test_runs=0, shapes=shapes)
    with pytest.raises(InputError, match=r"skip connection.*permute=True.*permute=False"):
        load_dataset(manifest)
    moved, plain = (load_dataset(manifest, permute=x).batch(0).later for x in (True, False))
    assert (moved != plain).any()
    np.testing.assert_array_equal(np.sort(moved), np.sort(plain))
