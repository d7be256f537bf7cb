"""Real processes and real signals."""

import json
import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest

from jaxrl_suite.api import preparing, training
from jaxrl_suite.store.folder import RunFolder
from tests.support.helpers import ROOT, TOY, call, outcome
from tests.support.processes import Process, results_of


def newest_checkpoint():
    return max(RunFolder(Path("run")).checkpoints(0).steps(), default=0)


@pytest.mark.slow
def test_a_user_s_environment_is_swept_killed_restored_and_evaluated(capfd, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    shutil.copy(ROOT / "examples/env.py", "my env.py")
    train = ["train", "ppo/pendulum", "env=my env.py:Puck", "--sweep", "env_params.wind=0,0.5"]
    train += ["--seeds", 2, "num_envs=8", "rollout_steps=32", "epochs=4", "widths=32"]
    train += ["learning_rate=5e-3", "total_steps=30_000", "log_interval=768"]
    [(_, unbroken, _)] = results_of([*train, "--out", "unbroken"], shares_programs=False)
    cached = set(Path("cache/jaxrl-suite").iterdir())

    command = [*train, "checkpoint_every=1024", "--out", "run"]
    with Process(command, shares_programs=False) as process:
        process.wait_for(newest_checkpoint)
        time.sleep(random.Random(0).uniform(0, 0.3))
        process.kill()
    command = ["train", "run", "--trust-code", "checkpoint_every=0"]
    [(_, restored, _)] = results_of(command, shares_programs=False)
    assert restored["members"] == unbroken["members"]
    assert outcome("run") == outcome("unbroken")
    assert cached
    assert set(Path("cache/jaxrl-suite").iterdir()) == cached, "later commands compile nothing"

    played = json.loads(call(capfd, "eval", "run", "--trust-code", "--episodes", 50, "--json")[1])
    assert [member["index"] for member in played["members"]] == [0, 1, 2, 3]
    assert all(member["score"] > -15 for member in played["members"]), "standing still gets -38"


@pytest.mark.slow
@pytest.mark.xdist_group("faults-toy")
@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_saves_and_prints_the_result(number, code, capfd):
    args = ("train", TOY, "total_steps=1e9", "log_interval=1000", "--out", "run")
    with Process(args) as process:
        process.wait_for(Path("run/progress.csv").exists)
        locked, _, err = call(capfd, *args)
        os.kill(process.pid, number)
        [(found, result, _)] = process.results()
    assert (locked, found) == (2, code)
    assert f"locked: process {process.pid}" in err
    assert result["members"][0]["status"] == "stopped"
    assert newest_checkpoint() == result["steps"] > 0
    _, out, _ = call(capfd, *args, "--stop-after", result["steps"] + 10, "--json")
    assert json.loads(out)["steps"] == result["steps"] + 10


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_before_training_exits_in_order(number, code, capfd, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(preparing, "Plan", lambda *_: signal.raise_signal(number))
        assert call(capfd, "train", TOY, "--json")[:2] == (code, '{"error": "Interrupted."}\n')
    assert not Path("runs").exists()
    monkeypatch.setattr(training, "announce", lambda *_: signal.raise_signal(number))
    found, out, _ = call(capfd, "train", TOY, "--json")
    assert (found, json.loads(out)["members"][0]["status"]) == (code, "stopped")
