import argparse
import csv
import json
import math
import re
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_suite import InputError, Logger
from jaxrl_suite.diagnostics.stats import STATISTICS
from tests.support.helpers import reference_cases

PROGRESS = Path("run_0/progress.csv")


def columns():
    with PROGRESS.open(newline="") as file:
        return {name: cells for name, *cells in zip(*csv.reader(file), strict=True)}


def assert_same_cells(found, wanted):
    """Numbers agree to 1e-9, and integers are written as integers."""
    np.testing.assert_allclose(np.array(found, float), np.array(wanted, float), atol=1e-9, rtol=0)
    assert [x.lstrip("-").isdecimal() for x in found] == [x.lstrip("-").isdecimal() for x in wanted]


def replay(rows, params=None):
    with Logger(".", params, name="demo") as log:
        for calls in rows:
            for call in calls:
                with log.prefix(call.get("prefix", "")):
                    if "value" in call:
                        log.record(call["key"], call["value"])
                    else:
                        log.stats(call["key"], call["values"], call.get("placement", "back"))
            log.dump()


@pytest.mark.reference
@pytest.mark.parametrize("case", reference_cases("diagnostics.json", "misc_stat"))
def test_statistics_have_rlpyt_s_names_and_values(case):
    replay([[case]])
    assert list(columns()) == [name for name, _ in case["row"]]
    assert_same_cells([cell for [cell] in columns().values()], [text for _, text in case["row"]])


@pytest.mark.reference
@pytest.mark.parametrize("case", reference_cases("diagnostics.json", "csv_fixed_keys"))
def test_the_files_are_rlpyt_s(case):
    replay(case["rows"], case["params"])
    texts = PROGRESS.read_bytes().decode(), case["progress_csv"]
    found, wanted = (text.split("\r\n") for text in texts)
    assert (found[0], found[-1]) == (wanted[0], wanted[-1])
    for ours, theirs in zip(found[1:-1], wanted[1:-1], strict=True):
        assert_same_cells(ours.split(","), theirs.split(","))
    assert Path("run_0/params.json").read_text() == case["params_json"]


@pytest.mark.reference
@pytest.mark.parametrize("case", reference_cases("diagnostics.json", "csv_late_key"))
def test_late_keys_go_last(case):
    replay(case["rows"])
    order = [
        call.get("prefix", "") + call["key"] + suffix
        for calls in case["rows"]
        for call in calls
        for suffix in ([""] if "value" in call else STATISTICS)
    ]
    assert list(columns()) == list(dict.fromkeys(order))
    assert columns().keys() == case["columns"].keys()
    for name, cells in columns().items():
        assert_same_cells(cells, case["columns"][name])


def save(folder, state):
    (folder / "state").write_text(str(state))


def saved(log):
    return {path.parent.name: int(path.read_text()) for path in log.path.glob("*/state")}


@pytest.mark.reference
@pytest.mark.parametrize("case", reference_cases("diagnostics.json", "snapshots"))
def test_snapshots_follow_rlpyt_s_schedule_and_keep_the_last(case):
    last = case["itrs"][-1]
    for mode, files in case["files"].items():
        with Logger(mode) as log:
            offer = log.snapshots(save, mode, case["gap"])
            for i in case["itrs"]:
                offer(i, i)
            names = [Path(file).stem for file in files]
            wanted = {name: last if name == "params" else int(name[4:]) for name in names}
            assert saved(log) == wanted
        assert saved(log) == wanted | ({f"itr_{last}": last} if mode == "gap" else {})


def test_a_failed_snapshot_leaves_the_one_before():
    def failing(folder, state):
        save(folder, state)
        if state == 1:
            raise OSError("No space left on device")

    log = Logger(".")
    offer = log.snapshots(failing)
    offer(0, 0)
    with pytest.raises(OSError, match="No space"):
        offer(1, 1)
    assert saved(log) == {"params": 0}


def test_an_error_saves_no_state_that_may_be_half_changed():
    log = Logger(".")
    offer = log.snapshots(save, "gap", 5)
    offer(0, 0), offer(1, 1)
    with pytest.raises(KeyError), log:
        raise KeyError
    assert saved(log) == {"itr_0": 0}


def test_prefixes_nest_and_any_number_is_taken():
    log = Logger(".")
    assert log.dump() == {}
    assert not PROGRESS.exists()
    with log.prefix("a/"), log.prefix("b"):
        log.record("c", 1)
    given = {"flag": np.True_, "none": None, "jax": jnp.bfloat16(0.5), "big": np.array([2**60 + 1])}
    for key, value in {**given, 'x,"y"': -1.5, "a/bc": 2}.items():
        log.record(key, value)
    log.dump()
    wanted = {"a/bc": "2", "flag": "1", "none": "nan", "jax": "0.5", "big": str(2**60 + 1)}
    assert list(columns().items()) == [(k, [v]) for k, v in {**wanted, 'x,"y"': "-1.5"}.items()]


def test_collected_numbers_cover_the_time_since_the_last_row():
    log, buffer = Logger("."), np.array([1, 2])
    log.collect({"n": buffer})
    buffer[:] = 9  # It was copied.
    log.collect(namedtuple("Info", "n empty")([[3], [], np.array([[4, 10]])], []))
    row = log.dump()
    assert (row["nAverage"], row["nMedian"], repr(row["nMax"])) == (4, 3, "10")
    assert math.isnan(row["emptyMax"])
    assert log.dump() == {}
    log.record("i", 1)
    assert math.isnan(log.dump()["nAverage"])
    assert log.latest["nAverage"] == 4


def test_the_window_slides_and_a_supplied_list_replaces_it_for_one_row():
    log = Logger(".")
    log.episodes([], window=3)
    log.record("i", 0)
    assert log.dump() == {"i": 0}
    log.episodes(({"Return": x} for x in range(5)), window=3)
    assert log.dump()["ReturnMin"] == 2
    log.episodes([{"Return": 50}], window=None)
    assert log.dump()["ReturnAverage"] == 50
    log.record("i", 3)
    assert log.dump()["ReturnAverage"] == 3


def test_episodes_may_be_ragged_and_keep_only_their_last_info():
    log, Info = Logger("."), namedtuple("Info", "distance total_steps")
    first = {"Return": 1, "_discount": 0.5, "Map": "text", "env_infos": [Info(9, 1), Info(3, 2)]}
    second = {"Bonus": 7, "Return": 3, "env_infos": [{"distance": 5, "won": True}]}
    log.episodes([first, second, {"env_infos": []}], skip=["Map", "total_steps"])
    means = [(k.removesuffix("Average"), v) for k, v in log.dump().items() if "Average" in k]
    assert means == [("Return", 2), ("info_final_distance", 4), ("Bonus", 7), ("info_final_won", 1)]


def test_two_learners_give_episodes_first():
    log = Logger(".")
    for role in ("Player", "Observer"):
        with log.prefix(role):
            log.collect({"loss": 1.0})
            log.episodes([{"Return": 1.0}])
    names = [name.removesuffix("Max") for name in log.dump() if name.endswith("Max")]
    assert names == ["PlayerReturn", "ObserverReturn", "Playerloss", "Observerloss"]


def test_nan_never_erases_a_best_value():
    log = Logger(".", best={"x": "max", "cost": "min", "never": "max"})
    for x in (math.nan, 3, math.nan, 5, 4, math.nan):
        log.record("x", x), log.record("cost", x), log.dump()
    assert log.summary == {"xBest": 5, "xFinal": 4, "costBest": 3, "costFinal": 4}


def test_the_console_and_debug_log_have_the_same_lines(capfd):
    with Logger(".", name="demo") as log, log.text_prefix("itr #3 "):
        log.message("saving")
        log.record("Iteration", 3), log.record("x", 1 / 3), log.dump()
    text = Path("run_0/debug.log").read_text()
    assert capfd.readouterr() == ("", text)
    stamp = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{6}  \| "
    assert [re.fullmatch(stamp + "(.*)", line)[1] for line in text.splitlines()] == [
        "demo_0 itr #3 saving",
        "---------  --------",
        "Iteration         3",
        "x          0.333333",
        "---------  --------",
    ]
    with Logger("quiet", log_to=()) as log:
        log.record("x", 1), log.dump()
    assert capfd.readouterr() == ("", "")
    assert "x  1" in (log.path / "debug.log").read_text()


def test_settings_are_converted_and_left_unchanged():
    params = {"scale": np.arange(2), "rate": jnp.float32(0.5), "net": {"act": math.tanh}}
    params |= {"args": argparse.Namespace(data=Path("a")), "key": jax.random.key(0), "z": 1j}
    before = dict(params)
    found = json.loads((Logger(".", params, run_id=np.int64(3)).path / "params.json").read_text())
    assert found.pop("key").startswith("Array")
    wanted = {"scale": [0, 1], "rate": 0.5, "net": {"act": "math.tanh"}, "args": {"data": "a"}}
    assert found == wanted | {"z": "1j", "name": "run", "run_ID": 3}
    assert params.keys() == before.keys()
    assert all(params[key] is value for key, value in before.items())


@pytest.mark.parametrize(("step", "after"), [("steps", 25), (None, 2)])
def test_resuming_drops_later_rows_and_remembers_the_earlier(step, after, capfd):
    def run(log, scores, first):
        for i, x in enumerate(scores, first):
            log.record("steps", 10.0 * i if step else 10 * i), log.record("x", x), log.dump()

    options = {"step": step, "best": {"x": "max"}}
    run(Logger(".", **options), [5, 1, 99], 1)
    with PROGRESS.open("a") as file:
        file.write("40,")
    capfd.readouterr()
    log = Logger(".", resume_after=after, **options)
    assert (log.summary, capfd.readouterr().err) == ({"xBest": 5, "xFinal": 1}, "")
    run(log, [2], 3)
    assert columns() == {"steps": ["10", "20", "30"], "x": ["5", "1", "2"]}


def test_a_log_is_never_overwritten_or_misread():
    with Logger(".") as log:
        log.record("steps", 1), log.record("x", 0.5), log.dump()
    with pytest.raises(InputError, match="is closed"):
        log.dump()
    with pytest.raises(InputError, match=r"holds a log.*resume_after"):
        Logger(".")
    with pytest.raises(InputError, match=r"no column 'step'\. Did you mean 'steps'"):
        Logger(".", step="step", resume_after=1)
    PROGRESS.write_text("steps;x\n1;0,5\n")
    with pytest.raises(InputError, match="Line 2 of"):
        Logger(".", resume_after=1)
    assert PROGRESS.read_text() == "steps;x\n1;0,5\n"


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda log: log.record("x", "text"), "should hold numbers.*use message"),
        (lambda log: log.record("x", [1, 2]), "2 elements.*Use stats"),
        (lambda log: log.record("=1+1", 1), "as a formula"),
        (lambda log: log.record("a\nb", 1), "one line of text"),
        (lambda log: jax.jit(lambda x: log.record("x", x))(1.0), "outside jit"),
        (lambda log: log.stats("x", [1], "left"), "back or front"),
        (lambda log: log.collect([1.0]), "fields by name"),
        (lambda log: log.episodes([{"map": {"a": 1}}]), r"skip=\['map'\]"),
        (lambda log: log.episodes({"Return": 1}), r"as \[episode\]"),
        (lambda log: log.episodes([], window=0), "window should be"),
        (lambda log: log.snapshots(save, "best"), "none, all, last"),
        (lambda log: log.snapshots(save, "gap", 0), "gap should be"),
        (lambda log: (log.record("Steps", 1), log.dump()), "lacks its step.*Did you mean 'Steps'"),
        (lambda log: [(log.record("steps", 1), log.dump()) for _ in "ab"], "number from 2"),
        (lambda _: Logger("new", log_to="tensorbord"), "Did you mean 'tensorboard'"),
        (lambda _: Logger("new", best=["x"]), "'max' or 'min'"),
        (lambda _: Logger("new", resume_after=True), "step of your checkpoint"),
        (lambda _: Logger("new", run_id="../x"), "names a folder"),
        (lambda _: Logger("run_0/params.json"), "Cannot write to"),
    ],
)
def test_bad_input_is_named(action, message):
    with pytest.raises(InputError, match=message):
        action(Logger(".", step="steps"))
    assert not Path("new").exists()


def test_it_needs_no_jax():
    script = (
        "import sys, jaxrl_suite, jaxrl_suite.diagnostics.scores\n"
        "log = jaxrl_suite.Logger('.'); log.stats('x', [1]); log.dump()\n"
        "assert not {'jax', 'wandb', 'tensorboard'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert columns()["xMax"] == ["1"]
