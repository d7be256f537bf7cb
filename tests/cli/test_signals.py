"""Real processes and real signals."""

import json
import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest

from jaxrl_suite.workflows import preparing, training
from tests.support.helpers import ROOT, TOY, call, outcome, result_of, spawn


def wait_for(process, condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.005)


def newest_checkpoint():
    names = [path.name for path in Path("run/checkpoints/0").glob("*")]
    return max((int(name) for name in names if name.isdecimal()), default=0)


@pytest.mark.timeout(600)
def test_a_user_s_environment_is_swept_killed_restored_and_evaluated(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    shutil.copy(ROOT / "examples/env.py", "my env.py")
    train = ["train", "ppo/pendulum", "env=my env.py:Puck", "--sweep", "env_params.wind=0,0.5"]
    train += ["--seeds", 2, "num_envs=8", "rollout_steps=32", "epochs=4", "widths=32", "--json"]
    train += [
        "learning_rate=5e-3",
        "total_steps=30_000",
        "log_interval=768",
        "checkpoint_every=1024",
    ]
    unbroken = result_of(spawn(*train, "--out", "unbroken"))
    cached = set(Path("cache/jaxrl-suite").iterdir())

    moments = random.Random(0)
    for _ in range(4):
        reached, process = newest_checkpoint(), spawn(*train, "--out", "run")
        try:
            wait_for(process, lambda reached=reached: newest_checkpoint() > reached)
            time.sleep(moments.uniform(0, 0.3))
        finally:
            process.kill()
            process.communicate()
        assert process.returncode == -signal.SIGKILL
    restored = result_of(spawn("train", "run", "--trust-code", "--json"))
    assert restored["members"] == unbroken["members"]
    assert outcome("run") == outcome("unbroken")
    assert cached
    assert set(Path("cache/jaxrl-suite").iterdir()) == cached, "later commands compile nothing"

    played = result_of(spawn("eval", "run", "--trust-code", "--episodes", 50, "--json"))
    assert [member["index"] for member in played["members"]] == [0, 1, 2, 3]
    assert all(member["score"] > -15 for member in played["members"]), "standing still gets -38"


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_saves_and_prints_the_result(number, code, capfd):
    args = ("train", TOY, "total_steps=1e9", "log_interval=1000", "--out", "run", "--json")
    process = spawn(*args)
    try:
        wait_for(process, Path("run/progress.csv").exists)
        locked, _, err = call(capfd, *args)
        os.kill(process.pid, number)
        result = result_of(process, code)
    finally:
        process.kill()
    assert locked == 2
    assert f"locked: process {process.pid}" in err
    assert result["members"][0]["status"] == "stopped"
    assert newest_checkpoint() == result["steps"] > 0
    _, out, _ = call(capfd, *args, "--stop-after", result["steps"] + 10)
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
