import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from jaxrl_suite import train
from jaxrl_suite.run import machine, provenance
from tests.support.helpers import TOY


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
    ],
)
def test_cores_follow_the_affinity_and_the_quota(files, cores, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    Path("cpu").mkdir()
    for name, text in files.items():
        Path(name).write_text(text + "\n")
    assert machine.usable_cores(Path()) == cores


@pytest.mark.slow
def test_setup_gives_each_core_a_device_and_importing_changes_nothing():
    done = python(
        "import jax, os; before = dict(jax.config.values), dict(os.environ)\n"
        "from jaxrl_suite import *\n"
        "assert before == (jax.config.values, os.environ)\n"
        "setup(); print(len(jax.devices('cpu'))); setup()"
    )
    assert int(done.stdout) == machine.usable_cores()


@pytest.mark.slow
def test_without_setup_training_says_so_once():
    done = python(
        "import jaxrl_suite, jaxrl_suite.run.machine as m; m.usable_cores = lambda: 2\n"
        f"for _ in range(2): jaxrl_suite.train({TOY!r}, seeds=2, device='cpu')"
    )
    assert done.stderr.count("jaxrl_suite.setup()") == 1


def test_the_code_hash_tells_files_of_one_name_apart():
    hashes = []
    for texts in ("12", "21"):
        for folder, text in zip("ab", texts, strict=True):
            Path(folder).mkdir(exist_ok=True)
            Path(folder, "x.py").write_text(text)
        hashes.append(provenance.code_hash(Path()))
    assert hashes[0] != hashes[1]


def test_a_quiet_run_is_silent_and_records_where_it_ran(capfd):
    before = dict(jax.config.values)
    run = train(TOY, quiet=True)
    assert capfd.readouterr() == ("", "")
    assert jax.config.values == before
    record = json.loads((run.path / "run.json").read_text())
    assert record["versions"]["jax"] == jax.__version__
    assert record["members"][0]["parameter_count"] == 3
    log = (run.path / "log.txt").read_text()
    for fact in (provenance.code_hash(), f"jax {jax.__version__}", "3 parameters", "7.8 digits"):
        assert fact in log
