"""What scripts/check_accelerator.py does that a run on the CPU cannot show."""

import importlib
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.helpers import ROOT


@pytest.mark.parametrize(("shown", "card"), [("", "1"), ("2,5", "5")])
def test_rejax_is_timed_on_the_same_card(shown, card, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", shown)
    commands = SimpleNamespace(device="cuda:1", python=lambda *_, program, env: env)
    speeds = importlib.import_module("accelerator.speeds").Speeds(commands, {"rejax": None})
    variables = speeds._rejax({"deterministic": False, "precision": "low", "seeds": 1}, [0, 10])
    assert variables["CUDA_VISIBLE_DEVICES"] == card


def test_ending_the_check_ends_its_command():
    Path("jax.py").write_text(
        "import os, time\nos.symlink(str(os.getpid()), 'pid')\ntime.sleep(30)"
    )
    command, pid = [sys.executable, ROOT / "scripts/check_accelerator.py"], "runs/accelerator/pid"
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": "."}) as check:
        while check.poll() is None and not Path(pid).is_symlink():
            time.sleep(0.02)
        check.terminate()
    assert check.returncode == 143
    assert not Path("/proc", Path(pid).readlink()).exists()
