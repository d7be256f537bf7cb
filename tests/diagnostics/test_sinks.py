"""TensorBoard and W&B, through their own libraries, from a loop and from the runner."""

import json
import math
import os
import shutil
import sys
import threading
from pathlib import Path

import pytest

from jaxrl_suite import InputError, Logger, RunError, load_run, train
from jaxrl_suite.diagnostics.rows import STEPS
from jaxrl_suite.run.program import Program
from tests.support.helpers import BOWL, TOY, call, outcome
from tests.support.sinks import offline_wandb, tensorboard_events, wandb_runs  # noqa: F401

BOTH = "tensorboard,wandb"
SWEEP = {"seeds": 2, "sweep": {"breaks_at": [4, 99]}, "drift": -1, "total_steps": 120}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return outcome(train(TOY, out=tmp_path_factory.mktemp("unbroken"), **SWEEP).path)


def scalars(folder, tag):
    return [(event.step, event.value) for event in tensorboard_events(folder).Scalars(tag)]


def by_name(folder):
    runs = list(wandb_runs(folder).values())
    assert len({run["name"] for run in runs}) == len(runs), "a member has two runs"
    return {run["name"]: run for run in runs}


def steps_of(run):
    return [row["_step"] for row in run["history"]]


def loop(scores, **options):
    options = {"name": "demo", "log_to": BOTH, "step": "steps", "best": {"x": "max"}} | options
    with Logger(".", {"algo": {"rate": 0.5}}, **options) as log:
        for step, x in scores.items():
            log.record("steps", step), log.record("x", x), log.record("other", 1), log.dump()


def test_a_loop_s_sinks_go_on_without_doubled_steps():
    loop({0: 5, 10: math.nan, 20: 1, 30: 2}, log_columns="x", wandb_project="study")
    [events] = Path("run_0/tensorboard").glob("*.rows")
    os.truncate(events, events.stat().st_size - 3)  # As a kill leaves it.
    loop({20: 3, 30: 2, 40: 4}, log_columns="x", wandb_project="study", resume_after=10)

    assert scalars("run_0/tensorboard", "x") == [(0, 5), (20, 3), (30, 2), (40, 4)]
    events = tensorboard_events("run_0/tensorboard")
    assert events.Tags()["scalars"] == ["x"]
    [config] = events.Tensors("config")
    assert json.loads(config.tensor_proto.string_val[0]) == {"algo": {"rate": 0.5}}
    assert b"algo.rate" in events.PluginTagToContent("hparams")["_hparams_/session_start_info"]

    [run] = wandb_runs("run_0").values()
    assert (run["project"], run["run_group"], run["commands"]) == ("study", "demo", 2)
    assert run["config"]["algo"] == {"rate": 0.5}
    sent = [(row["_step"], row["x"]) for row in run["history"] if "x" in row]
    assert sent == [(0, 5), (20, 1), (30, 2), (40, 4)]
    assert (run["summary"]["xBest"], run["summary"]["xFinal"]) == (5, 4)
    assert Path("run_0/progress.csv").read_text().startswith("steps,x,other\n")


def test_a_new_log_in_an_old_folder_is_a_new_run():
    loop({1: 1, 2: 2})
    Path("run_0/progress.csv").unlink()
    loop({1: 7})
    assert scalars("run_0/tensorboard", "x") == [(1, 7)]
    assert sorted(map(steps_of, wandb_runs("run_0").values())) == [[1], [1, 2]]


def test_a_sweep_is_grouped_and_restored_after_a_stop_and_a_crash(unbroken, monkeypatch):
    train(TOY, out="run", log_to=BOTH, stop_after=40, **SWEEP)
    advance = Program.advance
    with monkeypatch.context() as patch:
        patch.setattr(Program, "advance", lambda *args: advance(*args) if args[2] < 9 else 1 / 0)
        with pytest.raises(RunError, match="ZeroDivisionError"):
            train("run", trust_code=True)
    run = train(Path("run").rename("moved"), trust_code=True)
    assert outcome("moved") == unbroken

    runs = by_name("moved")
    groups = [runs[f"member_{index}"]["run_group"] for index in range(4)]
    assert groups[0] == groups[1] != groups[2] == groups[3]
    for member in run.members:
        table, sent = run.progress(member.index), runs[f"member_{member.index}"]
        [folder] = Path("moved/tensorboard").glob(f"*/member_{member.index}")
        assert folder.parent.name == ["0_breaks_at=4", "1_breaks_at=99"][member.index // 2]
        assert scalars(folder, "mean") == list(zip(table[STEPS], table["mean"], strict=True))
        assert steps_of(sent) == sorted({*table[STEPS], 40})  # The row at the stop stays there.
        assert sent["history"][0]["moveAverage"] == table["moveAverage"][0]
        config, summary = sent["config"], sent["summary"]
        assert (config["seed"], config["breaks_at"]) == (member.seed, member.swept["breaks_at"])
        assert (summary["meanBest"], summary["meanFinal"]) == (table["mean"][0], table["mean"][-1])
        assert summary["status"] == member.status
    assert [member.status for member in run.members[1:3]] == ["diverged", "finished"]


def test_a_sink_that_joins_late_gets_the_earlier_rows():
    train(TOY, out="run", stop_after=100)
    train(TOY, out="run", log_to="wandb")
    wanted = load_run("run").progress()[STEPS].tolist()
    for _ in range(2):  # On a finished run; the second time there is nothing to send.
        train(TOY, out="run", log_to=BOTH, wandb_project="other")
    assert [step for step, _ in scalars("run/tensorboard/member_0", "mean")] == wanted
    found = [(run["project"], run["commands"], steps_of(run)) for run in wandb_runs("run").values()]
    assert found == [("jaxrl-suite", 1, wanted), ("other", 1, wanted)]


def test_evolution_shows_its_weights_at_a_checkpoint_and_at_the_end_of_each_command():
    values = {"log_to": BOTH, "plot_parameters": True, "checkpoint_every": 10, "total_steps": 20}
    train(BOWL, out="run", stop_after=15, **values)
    train(BOWL, out="run", **values)
    events = tensorboard_events("run/tensorboard/member_0")
    assert events.Tags()["images"] == ["Parameters/mu", "Parameters/sigma"]
    first, last = events.Images("Parameters/sigma")  # The restore took back that of step 15.
    assert (first.step, last.step, last.width, last.height) == (10, 20, 700, 350)
    assert first.encoded_image_string != last.encoded_image_string
    assert [step for step, _ in scalars("run/tensorboard/member_0", "Cost")] == [10, 20]
    [run] = wandb_runs("run").values()
    assert any(key.startswith("Parameters/mu") for key in run["summary"])


def test_wandb_runs_have_started_before_the_first_chunk(monkeypatch):
    monkeypatch.setattr(Program, "advance", lambda *args: 1 / 0)
    with pytest.raises(RunError, match="ZeroDivisionError"):
        train(TOY, out="run", log_to="wandb", seeds=2)
    found = [(steps_of(run), run["summary"]["status"]) for run in by_name("run").values()]
    assert found == [([], "stopped")] * 2


def test_a_large_sweep_shows_each_setting_s_first_seeds(capfd):
    options = ["log_to=console,csv", "log_members=3", "log_columns=mean", "total_steps=30"]
    code, _, err = call(capfd, "train", TOY, *options, "--seeds", 4, "--sweep", "drift=1,2")
    assert (code, err.count("Only 3 of the 8 members go to console")) == (0, 1)
    titles = [line for line in err.splitlines() if line.startswith("member_")]
    assert titles == ["member_0 0_drift=1.0", "member_1 0_drift=1.0", "member_4 1_drift=2.0"]
    assert "moveAverage" not in err


@pytest.mark.skipif(sys.platform != "linux", reason="It counts open files through /proc.")
def test_tensorboard_holds_no_thread_or_file_for_a_run():
    def held():
        return threading.active_count() + len(list(Path("/proc/self/fd").iterdir()))

    before = held()
    logs = [Logger(".", run_id=index, log_to="tensorboard") for index in range(20)]
    for log in logs:
        log.record("x", 1), log.dump()
    assert held() < before + len(logs)
    assert scalars("run_19/tensorboard", "x") == [(1, 1)]


@pytest.mark.parametrize("method", ["init", "log", "finish"])
def test_a_failing_sink_gives_one_warning_and_costs_nothing(method, unbroken, monkeypatch, capfd):
    import wandb

    owner = wandb if method == "init" else wandb.Run
    original = getattr(owner, method)

    def failing(*args, **kwargs):
        if method == "finish" or kwargs.get("step", 99) < 60:
            original(*args, **kwargs)
        if kwargs.get("step", 99) >= 60:
            raise wandb.errors.CommError("The server is gone.")

    monkeypatch.setattr(owner, method, failing)
    train(TOY, out="run", log_to=BOTH, part_size=2, **SWEEP)
    assert capfd.readouterr().err.count("Warning: Logging to wandb failed") == 1
    assert [member.status for member in load_run("run").members[2:]] == ["finished"] * 2
    assert outcome("run")[1] == unbroken[1]
    assert len(scalars("run/tensorboard/1_breaks_at=99/member_3", "mean")) == 4


def test_a_failed_sink_catches_up_on_resuming(capfd):
    with Logger(".", log_to="tensorboard") as log:
        for x in (1, 2, 3):
            log.record("x", x), log.dump()
            shutil.rmtree("run_0/tensorboard", ignore_errors=True)
    assert capfd.readouterr().err.count("Logging to tensorboard failed") == 1
    Logger(".", log_to="tensorboard", resume_after=3).close()
    assert scalars("run_0/tensorboard", "x") == [(1, 1), (2, 2), (3, 3)]


@pytest.mark.parametrize("extra", ["tensorboard", "wandb"])
def test_a_missing_extra_is_refused_before_anything_is_written(extra, monkeypatch, capfd):
    monkeypatch.setitem(sys.modules, extra, None)
    code, _, err = call(capfd, "train", TOY, f"log_to={extra}")
    assert code == 2
    assert f"pip install '.[{extra}]'" in err
    with pytest.raises(InputError, match="pip install"):
        Logger("logs", log_to=extra)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("option", "message"),
    [("log_to=wanb", "Did you mean 'wandb'"), ("wandb_project=a/b", "without /")],
)
def test_bad_settings_exit_2(option, message, capfd):
    code, _, err = call(capfd, "train", TOY, option)
    assert (code, message in err, list(Path().iterdir())) == (2, True, [])


def test_a_restore_may_turn_sinks_off(capfd):
    train(TOY, out="run", log_to="tensorboard", stop_after=30)
    assert call(capfd, "train", "run", "--trust-code", "log_to=none")[0] == 0
    assert [step for step, _ in scalars("run/tensorboard/member_0", "mean")] == [30]
