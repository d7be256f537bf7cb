"""What a new user gets wrong is refused with its remedy, and costs them nothing."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from jaxrl_suite import InputError, load_run, make_report
from tests.formats.values import OBS, SETS
from tests.support.helpers import COMMAND, call, contents


@pytest.fixture
def run():
    return load_run(shutil.copytree(SETS[-1] / "ppo", "run"))


@pytest.mark.parametrize(
    ("to", "out"),
    [
        ("torch", "run/run.json"),
        ("onnx", "run/progress.csv"),
        ("original", "run/config.yaml"),
        ("torch", "policy.onnx"),
        ("safetensors", "policy.PT"),
    ],
)
def test_an_export_takes_no_other_format_s_name(run, to, out, capfd):
    before = contents(".")
    code, _, err = call(capfd, "export", "run", "--to", to, "--out", out, "--overwrite")
    cause = "keeps its" if out.startswith("run/") else f"writes no {Path(out).suffix.lower()} file"
    assert (code, cause in err) == (2, True)
    assert contents(".") == before


def test_an_export_names_the_member_that_was_not_chosen(run, capfd):
    export = ("export", "run", "--to", "safetensors", "--out")
    assert "member 0 of 2" in call(capfd, *export, "a.safetensors")[1]
    assert "member" not in call(capfd, *export, "b.safetensors", "--member", 1)[1]


def test_a_key_written_as_a_flag(capfd):
    code, _, err = call(capfd, "train", "ppo/cartpole", "--learning-rate", 0.1)
    assert (code, "given as learning_rate=VALUE" in err) == (2, True)
    assert "=VALUE" not in call(capfd, "presets", "--learning-rate")[2]


def test_python_s_arguments(run):
    policy = run.policy()
    with pytest.raises(InputError, match="observations alone, not this tuple"):
        policy((OBS[0], {}))
    with pytest.raises(InputError, match=r"jax.random.key\(0\)"):
        policy(OBS, key=0)
    assert np.isfinite(policy(OBS.tolist())).all()
    for given in (run, [run.path]):
        with pytest.raises(InputError, match="paths one by one"):
            make_report(given)


def test_a_result_that_cannot_be_written():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [*COMMAND, "presets", "--json"], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert done.returncode == 1
    assert done.stderr == "Error: Cannot write the result: No space left on device.\n"
