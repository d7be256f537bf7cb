"""However a run is interrupted, it ends as an unbroken one does."""

import json
import shutil
import signal
import socket
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from orbax.checkpoint import v1 as orbax

from jaxrl_suite import InputError, RunError, load_run, train
from jaxrl_suite.io.yaml_text import read_yaml
from jaxrl_suite.run import stopping
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.restoring import check_restorable
from jaxrl_suite.run.trust import build_sweep
from jaxrl_suite.store import table
from jaxrl_suite.store.folder import RunFolder
from tests.support.helpers import SUPPORT, TOY, before_each_chunk, call, contents, outcome
from tests.support.toy import Walk

SWEEP = {"seeds": 2, "sweep": {"size": [2, 3], "breaks_at": [8, 99]}}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return outcome(train(TOY, out=tmp_path_factory.mktemp("unbroken"), **SWEEP).path)


@pytest.fixture
def during_training(monkeypatch):
    """Do something once, when the first part has passed its tenth iteration."""

    def schedule(action):
        due = [action]
        before_each_chunk(monkeypatch, lambda first: first >= 10 and due and due.pop()())

    return schedule


@pytest.mark.slow
def test_the_folder_as_it_is_around_every_write_restores(monkeypatch):
    """A copy of the folder is what SIGKILL would have left at that moment."""
    settings = {"seeds": 2, "part_size": 1, "total_steps": 70, "checkpoint_every": 40}
    settings |= {"keep_checkpoints": 1, "cpu_cores": 1}
    copies = {}

    def copy():
        state = tuple(sorted(contents("run").items()))
        if state not in copies:
            copies[state] = shutil.copytree("run", f"copy{len(copies)}")

    def watch(patch, owner, name):
        original = getattr(owner, name)

        def watched(*args, **kwargs):
            copy()
            result = original(*args, **kwargs)
            copy()
            return result

        patch.setattr(owner, name, watched)

    with monkeypatch.context() as patch:
        watch(patch, Path, "replace")
        watch(patch, table.Table, "append")
        watch(patch, orbax, "save_checkpointables")
        watch(patch, Path, "rename")
        train(TOY, out="run", stop_after=50, **settings)
        train(TOY, out="run", **settings)
    wanted = outcome(train(TOY, **settings).path)
    assert len(copies) > 30
    for folder in ["run", *copies.values()]:
        assert outcome(train(TOY, out=folder, **settings).path) == wanted, folder
        assert (Path(folder) / "config.yaml").exists()


def test_half_written_rows_and_checkpoints_are_dropped(unbroken):
    train(TOY, out="run", stop_after=100, **SWEEP)
    with Path("run/progress.csv").open("a") as file:
        file.write("2,1")
    shutil.copytree("run/checkpoints/0/100", "run/checkpoints/0/200.orbax-checkpoint-tmp")
    assert load_run("run").progress(2)["Diagnostics/CumSteps"].tolist() == [30, 60, 90, 100]
    assert outcome(train(TOY, out="run", **SWEEP).path) == unbroken
    assert {path.name for path in Path("run/checkpoints/0").iterdir()} == {"100", "200"}


def test_stopping_anywhere_and_moving_to_other_devices(unbroken):
    for stop, steps, cores in ((0, 0, 4), (41, 50, 1), (90, 90, 3), (60, 90, 2)):
        run = train(TOY, out="run", stop_after=stop, cpu_cores=cores, **SWEEP)
        assert run.summary()["steps"] == steps
        assert run.members[-1].status == "stopped"
    moved = Path("run").rename("déplacé ailleurs")
    assert outcome(train(moved, trust_code=True).path) == unbroken


def test_raising_total_steps_goes_on(unbroken, capfd):
    train(TOY, out="run", total_steps=70, **SWEEP)
    assert outcome(train(TOY, out="run", **SWEEP).path) == unbroken
    assert "total_steps rises from 70 to 200" in capfd.readouterr().err


def test_a_finished_run_is_left_as_it_is():
    first = train(TOY, out="run", **SWEEP).summary()
    before = contents("run")
    assert train(TOY, out="run", **SWEEP).summary() == first
    assert train("run/config.yaml", out="run", restore="always").summary() == first
    assert contents("run") == before


def test_the_saved_config_repeats_the_run(unbroken):
    config = train(TOY, stop_after=0, name="1e6", **SWEEP).path / "config.yaml"
    run = train(config)
    assert outcome(run.path) == unbroken
    assert run.path.name.startswith("1e6-")


def test_the_saved_config_keeps_text_as_text():
    folder = RunFolder(train(TOY, stop_after=0).path)
    config = {"words": ["oN", "nO", "tRUE", "nULL", "None", "nan", "1e6", "010", "tanh"]}
    folder.write_config(folder.read_record().model_copy(update={"config": config}))
    assert read_yaml(folder.path / "config.yaml") == config


def test_a_damaged_newest_checkpoint_falls_back(unbroken, capfd):
    train(TOY, out="run", stop_after=150, checkpoint_every=100, **SWEEP)
    for path in contents("run/checkpoints/1/150/state"):
        path.write_bytes(b"damaged")
    assert outcome(train(TOY, out="run", **SWEEP).path) == unbroken
    assert "150 is damaged. Using the checkpoint at 100" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"drift": 2}, "drift was 1.0 and is now 2.0"),
        ({"seeds": 3}, "seeds was 1 and is now 3"),
        ({"total_steps": 100}, "total_steps was 200 and is now 100"),
        ({"sweep": {"drift": [1, 2]}}, "sweep.drift was not set"),
        ({"restore": "never"}, "--restore is never"),
    ],
)
def test_a_changed_config_is_refused_and_nothing_is_touched(changes, message):
    train(TOY, out="run", stop_after=0)
    before = contents("run")
    with pytest.raises(InputError, match=message):
        train(TOY, out="run", **changes)
    assert contents("run") == before


def test_other_data_is_refused(monkeypatch, capfd):
    train(TOY, out="run", stop_after=0)
    monkeypatch.setenv("WALK_NOISE", "0.2")
    with pytest.raises(InputError, match="training data"):
        train(TOY, out="run")
    assert "training data" in call(capfd, "train", TOY, "--out", "run", "--dry-run")[2]


def test_data_that_the_config_decides_may_round_otherwise(monkeypatch, capfd):
    derived = type("Derived", (Walk,), {"is_data_derived": True})
    train(derived, out="run", total_steps=20, stop_after=10)
    monkeypatch.setenv("WALK_NOISE", "0.1000001")
    assert train(derived, out="run", total_steps=20).members[0].status == "finished"
    assert "collected again" in capfd.readouterr().err


def test_code_may_move_but_may_change_only_on_request():
    train(TOY, out="run", stop_after=10)
    shutil.copy(SUPPORT / "toy.py", "moved.py")
    train("run", trainer="moved.py:Walk", stop_after=20)
    Path("moved.py").write_text(Path("moved.py").read_text() + "# edited\n")
    with pytest.raises(InputError, match=r"source of trainer=.*has changed"):
        train("run", trust_code=True)
    assert train("run", trust_code=True, allow_code_change=True).members[0].status == "finished"


def test_swept_code_may_not_change_places():
    for folder in "ab":
        Path(folder).mkdir()
        Path(folder, "env.py").write_text(f"from tests.support.envs import Probe as Env # {folder}")
    sweeps = [
        Request.of({"trainer": "ppo", "sweep": {"env": [f"{x}/env.py:Env" for x in order]}})
        for order in ("ab", "ba")
    ]
    first, swapped = map(build_sweep, sweeps)
    record = SimpleNamespace(config=first.saved_config(), inputs=first.inputs, format_version=2)
    assert check_restorable(record, first) == []
    with pytest.raises(InputError, match="has changed"):
        check_restorable(record, swapped)


def test_a_run_without_its_checkpoints_is_never_started_over():
    finished = train(TOY, out="run").summary()
    shutil.rmtree("run/checkpoints")
    before = contents("run")
    assert train(TOY, out="run", stop_after=10).summary() == finished
    with pytest.raises(InputError, match="are gone"):
        train(TOY, out="run", total_steps=300)
    assert contents("run") == before


def test_a_second_signal_does_not_wait(during_training, monkeypatch):
    monkeypatch.setattr(stopping, "_PATIENCE", 0)
    during_training(lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    with pytest.raises(KeyboardInterrupt):
        train(TOY, out="run", checkpoint_every=50)
    assert load_run("run").members[0].steps == 100
    assert outcome(train(TOY, out="run").path) == outcome(train(TOY).path)


def test_a_name_finds_its_newest_run_only_when_a_restore_is_demanded():
    with pytest.raises(InputError, match="no run named study/a"):
        train(TOY, name="study/a", restore="always")
    first, second = (train(TOY, name="study/a", stop_after=0).path for _ in range(2))
    assert first != second
    assert first.parent == Path("runs/study").absolute()
    assert train(TOY, name="study/a", restore="always").path == second


def test_ctrl_c_saves_and_still_interrupts_python(unbroken, during_training):
    during_training(lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(TOY, out="run", **SWEEP)
    members = load_run("run").members
    assert (members[2].status, members[-1].status, members[-1].steps) == ("stopped", "stopped", 0)
    assert 100 < members[2].steps < 200
    assert outcome(train(TOY, out="run", **SWEEP).path) == unbroken


def test_a_time_budget_stops_after_some_progress():
    [member] = train(TOY, max_seconds=1e-6).members
    assert member.status == "stopped"
    assert 0 < member.steps < 200


def test_a_disallowed_device_ends_the_run_without_an_error(during_training, capfd):
    def disallow(*names):
        Path("disallowed_devices.txt").write_text(json.dumps({socket.gethostname(): names}))

    during_training(lambda: disallow("cpu:1"))
    assert train(TOY, out="run", seeds=4).members[0].status == "stopped"
    assert "cpu:1 is listed in disallowed_devices.txt" in capfd.readouterr().err
    assert train(TOY, out="run", seeds=4).members[0].status == "finished", "on the other three"
    disallow("cpu")
    assert train(TOY).summary()["steps"] == 0


def test_a_list_of_devices_that_stays_broken_gives_one_warning(during_training, capfd):
    during_training(lambda: Path("disallowed_devices.txt").write_text('{"box": ["cpu:0"'))
    assert train(TOY).members[0].status == "finished"
    assert capfd.readouterr().err.count("disallowed_devices.txt, line 1: broken YAML") == 1


@pytest.mark.parametrize("end", [b"\n", b"\r", b"\r\r\n"])
def test_a_table_keeps_its_rows_whatever_its_line_ends(end, unbroken):
    file = train(TOY, out="run", stop_after=100, **SWEEP).path / "progress.csv"
    file.write_bytes(file.read_bytes().replace(b"\r\n", end))
    assert outcome(train(TOY, out="run", **SWEEP).path) == unbroken


def test_a_table_that_is_refused_leaves_the_run_as_it_was():
    file = train(TOY, out="run", total_steps=50).path / "progress.csv"
    file.write_bytes(file.read_bytes().replace(b",", b";"))
    before = contents("run")
    with pytest.raises(InputError, match="is not as the run wrote it"):
        train(TOY, out="run", total_steps=100)
    assert contents("run") == before


def test_an_edit_to_the_folder_s_config_is_not_passed_over_in_silence(capfd):
    file = train(TOY, out="run", total_steps=50, sweep={"drift": [1e-7, 2]}).path / "config.yaml"
    train("run", trust_code=True)
    assert "Warning" not in capfd.readouterr().err
    file.write_text(file.read_text().replace("total_steps: 50", "total_steps: 70"))
    assert train("run", trust_code=True).members[0].steps == 50
    assert "config.yaml has total_steps=70, but a run goes on with" in capfd.readouterr().err
    assert train(file, out="run").members[0].steps == 70


def test_a_folder_has_one_writer(during_training):
    with RunFolder(Path("run")).locked(), pytest.raises(InputError, match="is locked"):
        train(TOY, out="run")
    during_training(Path("run/.lock").unlink)
    with pytest.raises(RunError, match=r"lock on .* was lost"):
        train(TOY, out="run")


def test_init_from_takes_the_best_weights_of_a_member():
    source = train(TOY, out="source", seeds=2)
    best = source.weights(1)["position"]
    assert abs(best.mean() - 5) < 1 < abs(source.weights(1, "last")["position"].mean() - 5)
    run = train(TOY, out="run", init_from="source:1", seeds=2, stop_after=0)
    for member in (0, 1):
        np.testing.assert_array_equal(run.weights(member, "last")["position"], best)
    with pytest.raises(InputError, match=r"position as float32\[3\].*needs float32\[4\]"):
        train(TOY, init_from="source", size=4)
    with pytest.raises(InputError, match="no member 2"):
        train(TOY, init_from="source:2")
    shutil.rmtree("source")
    assert train("run", trust_code=True).members[0].status == "finished"


def test_a_newer_format_is_refused():
    record = train(TOY, stop_after=0).path / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
        load_run(record.parent)
