import lmdb
import numpy as np
import pytest

from jaxrl_suite.datasets.database import Database
from jaxrl_suite.datasets.reader import list_runs, read_record
from jaxrl_suite.errors import InputError
from tests.support.datasets import (
    CARTPOLE,
    edit_record,
    key_of,
    read_checkpoint,
    vectors_of,
    write_dataset,
    write_folder,
)
from tests.support.helpers import contents


def test_runs_are_ordered_by_folder_and_strays_are_skipped(tmp_path):
    write_dataset(tmp_path, ["000003", "000002_000013"])
    write_folder(tmp_path, "000001", done=False)
    write_folder(tmp_path, "000000").rename(tmp_path / ".000000")
    (tmp_path / "logs").mkdir()
    (tmp_path / "000009").write_text("a file")
    assert [(run.id, run.folder.name, run.is_done) for run in list_runs(tmp_path)] == [
        ("000001", "000001", False),
        ("000002", "000002_000013", True),
        ("000013", "000002_000013", True),
        ("000003", "000003", True),
    ]


def test_checkpoints_are_found_by_index_or_key_and_nothing_is_written(tmp_path):
    before = contents(write_dataset(tmp_path, ["000002_000013"]))
    for run, which in [("000013", 3), (13, -1), ("13", "000013/it00003.pt"), (13, "it00003.pt")]:
        vector, key, metrics, sizes = read_checkpoint(tmp_path, run, which)
        np.testing.assert_array_equal(vector, vectors_of(13)[3], strict=True)
        assert (key, metrics, sizes) == (key_of("000013", 3), {"train_ret": 13.375}, CARTPOLE)
    assert contents(tmp_path) == before


def test_the_index_follows_the_file_and_not_the_alphabet(tmp_path):
    folder = write_folder(tmp_path, "000000")
    edit_record(folder, lambda r: r.update(checkpoints=dict(reversed(r["checkpoints"].items()))))
    assert read_checkpoint(tmp_path, 0, 0).key == key_of("000000", 3)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_record_may_hold_bare_nan_and_be_saved_by_windows(tmp_path, encoding):
    text = '{"checkpoints": {"k": {"loss": NaN}},\r\n"metadata": {"optimal_loss": Infinity}}'
    (write_folder(tmp_path, "000000") / "runs.json").write_text(text, encoding)
    record = read_record(list_runs(tmp_path)[0])
    assert np.isnan(record.checkpoints["k"]["loss"])
    assert record.metadata == {"optimal_loss": np.inf}


@pytest.mark.parametrize(
    ("run", "which", "message"),
    [
        (7, 0, "has no run 7"),
        (0, 4, "index from -4 to 3"),
        (0, -5, "index from -4 to 3"),
        (0, "000000/it3.pt", "has no checkpoint"),
        (0, 1, "missing from data.mdb"),
        (0, 2, "8 bytes, which are not the 1,250 numbers"),
    ],
)
def test_a_checkpoint_that_is_not_there_is_named(tmp_path, run, which, message):
    values = {key_of("000000", 1): None, key_of("000000", 2): bytes(8)}
    write_folder(tmp_path, "000000", values=values)
    with pytest.raises(InputError, match=message):
        read_checkpoint(tmp_path, run, which)


@pytest.mark.parametrize("version", [0, 1])
@pytest.mark.parametrize("count", [0, 1, 1500])
def test_values_are_where_lmdb_finds_them(tmp_path, version, count):
    """Long keys make the tree deep, and many commits leave free and stale pages in the file."""
    rng = np.random.default_rng(count)
    with lmdb.open(str(tmp_path), map_size=2**30, sync=False, lib_version=version) as store:
        keys = [f"{n}é".ljust(rng.integers(1, 400), "k") for n in range(count)]
        for start in range(0, count, 100):
            with store.begin(write=True) as transaction:
                for key in keys[start : start + 100]:
                    size = rng.choice([0, 3, 28, 1500, 5000, 70000], p=[0.24] * 4 + [0.03, 0.01])
                    transaction.put(key.encode(), rng.bytes(size))
                if start:
                    transaction.delete(keys[start - 50].encode())
        with store.begin() as transaction:
            expected = [transaction.get(key.encode()) for key in [*keys, "absent"]]
        assert count < 1500 or store.stat()["depth"] >= 3

    whole = (tmp_path / "data.mdb").read_bytes()
    with Database(tmp_path) as database:
        slots = database.slots([*keys, "absent"])
        assert (slots < 0).tolist() == [value is None for value in expected]
        places = zip(database.offsets[slots], database.lengths[slots], strict=True)
        in_file = [whole[offset : offset + length] for offset, length in places]
        assert database.values(slots) == in_file == [value or b"" for value in expected]
