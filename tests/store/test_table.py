import gzip
from pathlib import Path

import numpy as np
import pytest

from jaxrl_suite import InputError
from jaxrl_suite.diagnostics.rows import ITERATION
from jaxrl_suite.store.table import Table


@pytest.fixture
def table():
    table = Table(Path("progress.csv"))
    table.append([0, 1], {ITERATION: np.array([0, 0]), "a": np.array([0.1, np.nan])})
    table.append([0, 1], {"b": np.array([2, 3]), ITERATION: np.array([1, 1])})
    return table


def test_a_late_column_goes_last_and_gaps_are_nan(table):
    lines = [f"member,{ITERATION},a,b", "0,0,0.1,nan", "1,0,nan,nan", "0,1,nan,2", "1,1,nan,3"]
    assert table.path.read_bytes().decode() == "\r\n".join([*lines, ""])


def test_trimming_is_member_by_member(table):
    table.trim({1: 1})
    assert table.read()["member"].tolist() == [0, 1, 0]


def test_a_cut_at_any_byte_leaves_whole_rows(table):
    whole = table.path.read_bytes()
    for size in range(whole.index(b"\n") + 1, len(whole)):
        table.path.write_bytes(whole[:size])
        table.trim({})
        assert table.path.read_bytes() == whole[: whole.rindex(b"\r", 0, size) + 2]


def test_a_table_in_another_form_is_named_and_left_alone(table):
    changed = table.path.read_text().replace(",", ";")
    table.path.write_text(changed)
    with pytest.raises(InputError, match="Line 1 of"):
        table.trim({0: 0})
    assert table.path.read_text() == changed


def test_the_table_is_scanned_once_however_many_parts_start(table, monkeypatch):
    table.trim({0: 2})
    table.append([0], {ITERATION: np.array([2])})
    lines, counted = table.file.lines, []
    monkeypatch.setattr(table.file, "lines", lambda: (counted.append(x) or x for x in lines()))
    table.trim({1: 2})
    table.trim({2: 0})
    assert counted == [["member", ITERATION, "a", "b"]] * 2
    table.trim({0: 2})
    assert table.read(0)[ITERATION].tolist() == [0, 1]


def test_a_compressed_table_is_read_in_place_and_unpacked_to_go_on(table):
    whole, packed = table.path.read_bytes(), Path("progress.csv.gz")
    table.file.compress()
    assert gzip.decompress(packed.read_bytes()) == whole
    assert table.read()["member"].tolist() == [0, 1, 0, 1]
    assert not table.path.exists()
    table.append([1], {ITERATION: np.array([2])})
    assert table.path.read_bytes() == whole + b"1,2,nan,nan\r\n"
    assert not packed.exists()


def test_a_table_that_was_cut_and_then_compressed_by_hand_goes_on_from_its_whole_rows(table):
    Path("progress.csv.gz").write_bytes(gzip.compress(table.path.read_bytes()[:-4]))
    table.path.unlink()
    table.append([1], {ITERATION: np.array([1]), "b": np.array([5])})
    assert table.read()["b"][2:].tolist() == [2, 5]


def test_beside_a_compressed_copy_the_plain_table_counts(table):
    Path("progress.csv.gz").write_bytes(gzip.compress(b"member\r\n"))
    table.trim({1: 1})
    assert len(table.read()["member"]) == 3
    assert Path("progress.csv.gz").exists()


def test_a_cut_compressed_table_is_named_and_left_alone(table):
    table.file.compress()
    cut = table.file.stored.read_bytes()[:-12]
    table.file.stored.write_bytes(cut)
    with pytest.raises(InputError, match=r"progress\.csv\.gz is not as the run wrote it"):
        table.append([0], {ITERATION: np.array([2])})
    assert table.file.stored.read_bytes() == cut
