"""Our own runs, at any point of their lives."""

import json
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from jaxrl_suite import train
from jaxrl_suite.errors import InputError
from jaxrl_suite.io import table
from jaxrl_suite.io.text import log_lines
from jaxrl_suite.report.readers import read_groups
from jaxrl_suite.report.readers.csv_log import CsvLog
from jaxrl_suite.run.settings import Settings
from jaxrl_suite.store.folder import RunFolder
from tests.support import logs
from tests.support.helpers import TOY, call


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Six members in two parts. Members 2 and 3 diverge."""
    out = tmp_path_factory.mktemp("own") / "walk"
    return train(
        TOY, seeds=2, seed=5, sweep={"breaks_at": [99, 7, 98]}, part_size=3, out=out, quiet=True
    )


@pytest.fixture
def run(trained):
    return Path(shutil.copytree(trained.path, "all/walk"))


def trials(path, column=None):
    return [trial for group in read_groups(path, column) for trial in group.trials]


def as_at_the_start(run):
    """Leave run.json as it is before the first checkpoint."""
    record = json.loads((run / "run.json").read_text())
    for member in record["members"]:
        member |= {"status": "running", "steps": 0, "score": None}
    (run / "run.json").write_text(json.dumps(record))


def test_a_sweep_has_a_group_for_each_setting(trained):
    groups = read_groups(trained.path)
    assert [group.name for group in groups] == ["breaks_at=99", "breaks_at=7", "breaks_at=98"]
    assert (groups[1].swept, groups[1].score_name, groups[1].notes) == (
        {"breaks_at": 7},
        "mean",
        (),
    )
    config = trained.member_config(2)
    assert groups[1].settings == {k: v for k, v in config.items() if k not in Settings.model_fields}
    for trial, member in zip(trials(trained.path), trained.members, strict=True):
        assert (trial.seed, trial.status, trial.score) == (member.seed, member.status, member.score)
        rows = trained.progress(member.index)
        np.testing.assert_array_equal(
            trial.curve, [rows[name] for name in (*logs.RLPYT[:2], "mean")]
        )
    assert [trial.status for trial in groups[1].trials] == ["diverged"] * 2


@pytest.mark.parametrize(
    ("values", "task"),
    [
        ({"env": "oderl-pendulum", "data": "expert"}, "oderl-pendulum"),
        ({"env": None, "data": "/plant/pump/*.csv"}, "pump/*.csv"),
    ],
)
def test_a_trainer_that_names_no_task_is_known_by_its_data_or_env(run, values, task):
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"config": values | record["config"]}))
    assert {group.subject for group in read_groups(run)} == {task}


def test_a_column_takes_the_place_of_the_score(trained):
    last = trained.progress(4)["travelled"][-1]
    assert [trial.score for trial in trials(trained.path, "travelled")][2:5] == [None, None, last]
    assert trials(trained.path, "undefinedAverage")[0].score is None
    with pytest.raises(InputError, match=r"no column 'traveled'\. Did you mean 'travelled'"):
        trials(trained.path, "traveled")


def test_rows_count_where_the_record_lags_and_no_lock_is_taken(run):
    clean = trials(run)
    as_at_the_start(run)
    with RunFolder(run).locked():
        found = trials(run)
    assert [trial.score for trial in found] == [trial.score for trial in clean]
    assert [trial.status[0] for trial in found] == list("rrddrr")


def test_a_half_written_row_is_dropped_at_any_byte(run):
    as_at_the_start(run)
    table = run / "progress.csv"
    data = table.read_bytes()
    column = data.splitlines()[0].decode().split(",")[-1]
    *_, whole = trials(run, column)
    start = data.rindex(b"\n", 0, -1) + 1
    for length in (*range(start + 1, len(data) - 1, 29), len(data) - 3, len(data) - 2):
        table.write_bytes(data[:length])
        *_, last = trials(run, column)
        assert (last.status, last.score) == ("running", whole.curve.values[-2])


def test_a_table_that_a_spreadsheet_has_sorted_and_saved_reads_the_same(run):
    clean, table = logs.numbers(read_groups(run)), run / "progress.csv"
    header, *lines = table.read_bytes().splitlines(keepends=True)
    data = b"".join([header, *sorted(lines, reverse=True)])
    table.write_bytes(logs.saved_again(data, ";", ",", "utf-8-sig", empty="separators"))
    assert logs.numbers(read_groups(run)) == clean


def test_scores_outlive_the_table(run):
    scores = [trial.score for trial in trials(run)]
    table = run / "progress.csv"
    table.write_bytes(table.read_bytes()[:-900])
    assert "end early" in read_groups(run)[0].notes[-1]
    assert [trial.score for trial in trials(run)] == scores
    table.unlink()
    assert "no curves" in read_groups(run)[0].notes[0]
    assert [(t.score, len(t.curve.steps)) for t in trials(run)] == [(x, 0) for x in scores]


def test_a_table_and_a_record_that_do_not_belong_together_are_refused(run):
    shutil.copy(run / "progress.csv", "progress.csv")
    with pytest.raises(InputError, match="several members of a sweep"):
        read_groups(Path("progress.csv"))
    table = run / "progress.csv"
    table.write_bytes(table.read_bytes().replace(b"\n5,", b"\n6,"))
    with pytest.raises(InputError, match="lists only 6 member"):
        read_groups(run)
    (run / "run.json").write_text("{")
    with pytest.raises(InputError, match=r"run\.json cannot be read"):
        read_groups(run)


def test_a_folder_gives_our_runs_and_the_baselines_beside_them(run):
    shutil.copytree(run, "all/deeper/again")
    logs.monitor("all/sb3/0/monitor.csv", [(1, 1, 1)])
    logs.monitor("all/sb3/1/monitor.csv", [(1, 1, 1)])
    folders = [group.path.name for group in read_groups(Path("all"))]
    assert folders == ["again"] * 3 + ["sb3"] + ["walk"] * 3
    assert logs.numbers(read_groups(run / "progress.csv")) == logs.numbers(read_groups(run))


def test_an_export_to_viskit_has_the_same_curves(run, capfd):
    assert call(capfd, "export", run, "--to", "viskit", "--out", "viskit")[0] == 0
    exported = read_groups(Path("viskit"), "mean")
    assert [group.settings["breaks_at"] for group in exported] == [99, 7, 98]
    for theirs, ours in zip(trials(Path("viskit"), "mean"), trials(run), strict=True):
        np.testing.assert_array_equal(theirs.curve, ours.curve)
        assert theirs.seed == ours.seed


def test_reading_imports_no_code_of_the_run_and_starts_no_backend(run):
    Path("trap.py").write_text("raise SystemExit('imported')")
    record = json.loads((run / "run.json").read_text())
    record["config"]["trainer"] = f"{Path('trap.py').absolute()}:Walk"
    (run / "run.json").write_text(json.dumps(record))
    code = (
        "from pathlib import Path; from jaxrl_suite.report.readers import read_groups;"
        f"groups = read_groups(Path({str(run)!r})); from jax._src import xla_bridge;"
        "print(len(groups), xla_bridge.backends_are_initialized())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        "3",
        "False",
    ]


def test_a_compressed_log_is_reported_and_trained_on_as_a_plain_one():
    runs = {"plain": {}, "packed": {"compress_log": True}}
    for steps in (40, 80):
        plain, packed = (
            train(TOY, total_steps=steps, log_interval=20, out=out, quiet=True, **keys)
            for out, keys in runs.items()
        )
        assert [path.name for path in packed.path.glob("progress*")] == ["progress.csv.gz"]
        [expected], [found] = trials(plain.path), trials(packed.path / "progress.csv.gz")
        assert found.curve.steps.tolist() == list(range(20, steps + 1, 20))
        np.testing.assert_array_equal(found.curve.values, expected.curve.values)
        assert packed.progress(0)["Diagnostics/CumSteps"].tolist() == found.curve.steps.tolist()


def test_a_wide_log_is_never_held_whole(monkeypatch):
    monkeypatch.setattr(table, "_CHUNK_CELLS", 10_000)
    rest, path = ",0.123456789012345" * 99, Path("progress.csv")
    header = ",".join(f"c{at}" for at in range(100))
    path.write_text("\n".join([header, *(f"{row}{rest}" for row in range(30_000)), ""]))
    log = CsvLog(path, ["c0"], [])
    log.read(["c0"], tries_numbers=True)  # Imports pandas.
    tracemalloc.start()
    cells = log.read(["c0"], tries_numbers=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert cells.columns["c0"].tolist() == list(range(30_000))
    assert cells.place(29_999) == "line 30001"
    assert peak < path.stat().st_size / 4


def test_a_log_that_grows_while_it_is_read_ends_at_its_open_line():
    path = Path("progress.csv")
    path.write_text("a,b\n1,2")
    with path.open("rb") as file:
        lines = log_lines(file, path)
        assert [next(lines), next(lines)] == ["a,b\n", "1,2"]
        path.write_text("a,b\n1,25\n3,4\n")
        assert list(lines) == []
