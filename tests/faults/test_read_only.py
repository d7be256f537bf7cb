"""A read-only run can be read in every way, and training in it is refused before it starts."""

import json
import shutil
from pathlib import Path

import pytest

from jaxrl_suite import train
from tests.faults.causes import make_read_only, obey_file_modes
from tests.support.helpers import TOY, contents, outcome
from tests.support.processes import results_of

pytestmark = pytest.mark.slow


def test_every_trainer_s_run_is_read_but_not_trained(subject):
    for name in ("finished", "unfinished"):
        shutil.copytree(subject.unbroken, name)
    shutil.rmtree(f"unfinished/checkpoints/0/{6 * subject.units}")
    make_read_only("finished"), make_read_only("unfinished")
    before = contents(".")
    finished, unfinished, new = results_of(
        ("train", "finished"),
        ("train", "unfinished"),
        subject.train("finished/inside"),
        before=obey_file_modes,
    )
    assert (finished[0], finished[1]["members"]) == (0, subject.outcome[0])
    assert unfinished[0] == new[0] == 2
    assert "it is read-only. Make the run's folder writable" in unfinished[2]
    assert "Permission denied. Give another --out." in new[2]
    assert contents(".") == before


@pytest.mark.xdist_group("faults-evolution")
@pytest.mark.parametrize("subject", ["evolution"], indirect=True)
def test_results_come_from_a_read_only_run(subject):
    make_read_only(shutil.copytree(subject.unbroken, "run"))
    certify = ("certify", "run", "--environments", 4, "--policies", 2)
    played, reported, refused, certified = results_of(
        ("eval", "run", "--episodes", 8),
        ("report", "run"),
        certify,
        (*certify, "--out", "certificate"),
        before=obey_file_modes,
    )
    assert [found[0] for found in (played, reported, refused, certified)] == [0, 0, 2, 0]
    assert all(0 < member["score"] < 1 for member in played[1]["members"])
    assert reported[1]["groups"][0]["runs"] == 2
    assert "Give another --out." in refused[2]
    saved = json.loads(Path("certificate/certificate.json").read_text())
    assert saved["bound"] == certified[1]["bound"]


@pytest.mark.xdist_group("faults-toy")
def test_whatever_training_must_write_is_checked_first():
    train(TOY, out="stopped", stop_after=100)
    needed = [".", ".lock", "progress.csv", "checkpoints", "checkpoints/0"]
    spared = ["log.txt", "run.json", "checkpoints/0/100"]
    for at, name in enumerate(needed + spared):
        path = shutil.copytree("stopped", Path(str(at))) / name
        path.chmod(path.stat().st_mode & ~0o222)
    before = [contents(str(at)) for at in range(len(needed))]
    commands = [
        ("train", at, "--trust-code", "keep_checkpoints=1") for at in range(len(needed + spared))
    ]
    found = results_of(*commands, before=obey_file_modes)
    for at, name in enumerate(needed):
        assert found[at][0] == 2
        assert f"Cannot write to {Path(str(at), name).absolute()}: it is read-only" in found[at][2]
        assert contents(str(at)) == before[at]
    unbroken = outcome(train(TOY).path)
    assert [outcome(str(len(needed) + at)) for at in range(len(spared))] == [unbroken] * len(spared)


@pytest.mark.xdist_group("faults-toy")
def test_a_finished_run_gives_its_sinks_nothing_to_write():
    make_read_only(train(TOY, out="run", cpu_cores=1).path)
    command = ("train", "run", "--trust-code", "log_to=tensorboard")
    [(code, _, err)] = results_of(command, before=obey_file_modes)
    assert (code, err) == (0, "The run has come this far already.\n")
