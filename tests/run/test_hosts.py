"""Two real processes on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from jaxrl_suite import load_run, train
from jaxrl_suite.datasets.reader import list_runs
from jaxrl_suite.run.distributed import HEARTBEAT_SECONDS
from jaxrl_suite.trees import named_leaves
from tests.support.helpers import ROOT, TOY, call, spawn
from tests.support.two_hosts import RUNS

paired = pytest.mark.xdist_group("two hosts")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def assert_alike(one, two):
    for ours, theirs in zip(one.members, two.members, strict=True):
        assert (ours.status, ours.steps) == (theirs.status, theirs.steps)
        found, wanted = (named_leaves(run.weights(ours.index)) for run in (two, one))
        for key in wanted:
            np.testing.assert_allclose(found[key], wanted[key], rtol=1e-4, atol=1e-5, err_msg=key)
        steps = [run.progress(ours.index)["Diagnostics/CumSteps"].tolist() for run in (one, two)]
        assert steps[0] == steps[1]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("hosts"), free_port()
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.support.two_hosts", str(port), str(own)],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'src'}"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for own in range(2)
    ]
    try:
        outputs = [process.communicate(timeout=280)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    first, second = (json.loads(output.splitlines()[-1]) for output in outputs)
    assert first == second
    return folder, first


@pytest.mark.slow
@paired
@pytest.mark.parametrize("name", RUNS)
def test_two_processes_give_one_s_result(trained, name):
    config, values = RUNS[name]
    one = train(config, **values | {"devices_per_member": 1})
    two = load_run(trained[0] / name, trust_code=True)
    assert_alike(one, two)
    assert "4 cpu devices of 2 processes" in (two.path / "log.txt").read_text()


@pytest.mark.slow
@paired
def test_one_process_writes_the_logs_and_each_its_own_shards(trained):
    folder, found = trained
    assert (folder / "even/log.txt").read_text().count("Training in") == 1
    assert [str(path) for path in (folder / "runs").iterdir()] == [found["unnamed"]]
    assert len(list_runs(folder / "data")) == 2
    written = (folder / "even/checkpoints/0/200/state/ocdbt.process_1").rglob("*")
    assert any(path.is_file() and path.parent.name == "d" for path in written)


@pytest.mark.slow
@paired
def test_bad_input_in_one_process_is_an_error_in_both(trained):
    folder, found = trained
    assert "Processes 0 and 1 differ in drift" in found["differ"]
    assert found["one"].startswith("Process 1: ")
    assert found["unread"].startswith("Process 1: ")
    assert "is not the folder that process 0 writes" in found["apart"]
    assert not (folder / "differ").exists()


@pytest.mark.slow
@paired
def test_a_signal_to_one_process_stops_both(trained):
    folder, found = trained
    assert found["signalled"] == "stopped"
    assert "Stopped: received SIGTERM (process 1)." in (folder / "long/log.txt").read_text()


@pytest.mark.slow
def test_a_run_outlives_either_process_and_restores_on_two_or_one():
    # A row every 30 steps ends a chunk, so the run takes long enough to be caught.
    values = {"seeds": 2, "total_steps": 10**9, "checkpoint_every": 300, "cpu_cores": 1}
    started = []

    def pair():
        joining = ["--coordinator", f"127.0.0.1:{free_port()}", "--processes", 2, "--json"]
        command = ["train", TOY, "--out", "run", *(f"{k}={v}" for k, v in values.items())]
        started.extend(spawn(*command, *joining, "--process-id", own) for own in range(2))
        before, deadline = saved_steps(), time.monotonic() + 120
        while saved_steps() <= before:
            assert time.monotonic() < deadline
            assert [process.poll() for process in started[-2:]] == [None, None]
            time.sleep(0.05)
        return started[-2:]

    def saved_steps():
        record = Path("run/run.json")
        return json.loads(record.read_text())["members"][0]["steps"] if record.exists() else 0

    try:
        for victim in (1, 0):
            processes = pair()
            processes[victim].kill()
            survivor = processes[1 - victim]
            error = survivor.communicate(timeout=HEARTBEAT_SECONDS + 15)[1]
            assert "has ended" in error or "another task died" in error
            assert survivor.returncode in (1, -signal.SIGABRT)
    finally:
        for process in started:
            process.kill()
            process.communicate()
    end = saved_steps() + 100
    assert_alike(
        train(TOY, out="run", stop_after=end, **values),
        train(TOY, stop_after=end, **values | {"checkpoint_every": 0}),
    )


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ("--processes 2", "need --coordinator"),
        ("--coordinator 127.0.0.1 --processes 2 --process-id 0", "HOST:PORT on the host"),
        ("--coordinator 127.0.0.1:1 --processes 2 --process-id 2", "from 0 to N - 1"),
        ("--coordinator 127.0.0.1:1", "needs --processes"),
    ],
)
def test_a_bad_way_to_join_is_refused(capfd, given, reason):
    code, _, error = call(capfd, "train", TOY, *given.split())
    assert (code, reason in error) == (2, True), error
