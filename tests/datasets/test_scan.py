"""The saved scan, and the processes that make it."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from jaxrl_suite.datasets import measure, scan
from jaxrl_suite.datasets.curation import curate
from jaxrl_suite.errors import RunError
from jaxrl_suite.io import workers
from jaxrl_suite.io.workers import Failure, Task, run_tasks
from tests.support.datasets import scan_here, vectors_of, write_dataset, write_folder

DATA = Path("data")


def test_other_settings_need_no_new_scan_but_a_changed_folder_does(monkeypatch):
    read = scan_here(monkeypatch)
    write_dataset(DATA, ["000000", "000001_000005", "000002"])
    assert curate(DATA)["scanned_folders"] == len(read) == 3
    read.clear()
    limit = sorted(float(abs(vectors_of(run)).max()) for run in (0, 1, 2, 5))[-2]
    result = curate(DATA, test_runs=2, max_abs=limit, samples=9, seed=1, out="elsewhere/m.json")
    assert (read, len(result["bad_runs"])) == ([], 1)

    shutil.rmtree(DATA / "000002")
    write_folder(DATA, "000002", {"000002": vectors_of(2) * 100})
    write_folder(DATA, "000003")
    assert list(curate(DATA)["bad_runs"]) == ["000002"]
    assert read == ["000002", "000003"]
    assert curate(DATA, rescan=True)["scanned_folders"] == 4


def test_an_interrupted_scan_resumes(monkeypatch):
    read, measure_folder = scan_here(monkeypatch), measure.measure_folder
    write_dataset(DATA, 5)

    def interrupted(folder, ids):
        if ids == ["000003"]:
            raise KeyboardInterrupt
        return measure_folder(folder, ids)

    with monkeypatch.context() as patch:
        patch.setattr(measure, "measure_folder", interrupted)
        with pytest.raises(KeyboardInterrupt):
            curate(DATA)
    read.clear()
    resumed = curate(DATA)
    assert read == ["000003", "000004"]
    assert resumed | {"scanned_folders": 5} == curate(DATA, rescan=True)


def test_a_killed_scan_resumes_even_from_a_script_without_a_main_guard(monkeypatch):
    write_dataset(DATA, 5)
    Path("script.py").write_text(
        "import os\n"
        "from jaxrl_suite.datasets import curation, scan\n"
        "scan._SAVE_SECONDS = 0\n"
        "scan.Messages.progress = lambda _, share, text: share > 0.5 and os.kill(os.getpid(), 9)\n"
        "curation.curate('data')\n"
    )
    assert subprocess.run([sys.executable, "script.py"], timeout=60).returncode == -signal.SIGKILL
    scan_here(monkeypatch)
    assert curate(DATA)["scanned_folders"] == 2


def test_a_spoilt_or_impossible_cache_only_costs_time(monkeypatch):
    scan_here(monkeypatch)
    first = curate(write_dataset(DATA, 2))
    scan.saved_scan_path(DATA, Path()).write_bytes(b"no database" * 100)
    assert curate(DATA) == first
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    assert [curate(DATA)["scanned_folders"] for _ in range(2)] == [2, 0]


def test_a_folder_that_beat_its_worker_is_unreadable_and_is_tried_again(monkeypatch):
    def failing(function, tasks, count):
        yield 0, Failure("its worker died")
        yield 1, measure.measure_folder(*tasks[1].args)

    monkeypatch.setattr(workers, "run_tasks", failing)
    result = curate(write_dataset(DATA, 2), quarantine=True)
    assert (result["bad_runs"]["000000"][0]["reason"], result["quarantined"]) == ("unreadable", [])
    read = scan_here(monkeypatch)
    assert (curate(DATA)["bad_runs"], read) == ({}, ["000000"])


def test_no_task_ends_the_others():
    no_core = "__import__('resource').setrlimit(4, (0, 0)) or "
    calls = [
        (no_core + f"__import__('signal').raise_signal({signal.SIGBUS:d})", 60),
        ("1", 60),
        (no_core + "__import__('ctypes').string_at(0)", 60),
        ("__import__('time').sleep(600)", 0.1),
        ("bytes(2**60)", 60),
        ("2", 60),
    ]
    tasks = [Task((code,), seconds) for code, seconds in calls]
    results = dict(run_tasks("builtins:eval", tasks, 2))
    assert (results[1], results[5]) == (1, 2)
    causes = {0: f"signal {signal.SIGBUS:d}", 2: "signal 11", 3: "no answer", 4: "MemoryError"}
    for position, cause in causes.items():
        assert cause in results[position].cause


def test_a_worker_that_cannot_start_blames_no_task():
    with pytest.raises(RunError, match="as it started"):
        list(run_tasks("builtins:absent", [Task((), 60)], 1))


def test_a_busy_worker_ends_with_its_killed_parent():
    busy = "__import__('os').write(2, b'busy') and __import__('time').sleep(20)"
    code = (
        "from jaxrl_suite.io.workers import Task, run_tasks\n"
        f"list(run_tasks('builtins:eval', [Task(({busy!r},), 60)], 1))"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE) as parent:
        assert parent.stderr.read(4) == b"busy"
        parent.kill()
        killed = time.monotonic()
        parent.stderr.read()  # The worker holds the pipe open for as long as it lives.
    assert time.monotonic() - killed < 10
