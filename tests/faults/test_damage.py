"""A checkpoint that is not as it was saved gives way to the one before, and is kept."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from jaxrl_suite import load_run, train
from jaxrl_suite.store import checksums
from tests.faults.causes import flip_a_bit
from tests.support.helpers import TOY, call, contents, outcome

OPTIONS = {"seeds": 2, "checkpoint_every": 100, "cpu_cores": 1}
SAVED = Path("run/checkpoints/0")
GO_ON = ("train", "run", "--trust-code", "cpu_cores=1")


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    """Runs that stopped at 100 and at 150, and one that finished at 200."""
    folder = tmp_path_factory.mktemp("toy")
    for step in (100, 150, 200):
        train(TOY, out=folder / str(step), stop_after=step, **OPTIONS)
    return folder


@pytest.mark.slow
def test_every_trainer_falls_back_from_a_flipped_bit(subject, capfd):
    folder = shutil.copytree(subject.unbroken, Path("déjà vu [*]"))
    before, last = 4 * subject.units, 6 * subject.units
    flip_a_bit(folder / f"checkpoints/0/{last}", "state")
    code, _, err = call(capfd, "train", folder, "cpu_cores=1")
    assert code == 0
    assert f"{last} is damaged. Using the checkpoint at {before}." in err
    assert outcome(folder) == subject.outcome
    names = {path.name for path in (folder / "checkpoints/0").iterdir()}
    assert names == {str(before), str(last), f"{last}.damaged"}


def test_an_unfinished_run_falls_back_as_often_as_it_must(toy, capfd):
    shutil.copytree(toy / "150", "run")
    for item in ("weights", "state"):
        flip_a_bit(SAVED / "150", item)
        code, _, err = call(capfd, *GO_ON, "--stop-after", 150)
        assert (code, err.count("150 is damaged. Using the checkpoint at 100.")) == (0, 1)
    assert "Warning" not in call(capfd, *GO_ON)[2]
    assert outcome("run") == outcome(toy / "200")
    assert {path.name for path in SAVED.iterdir()} == {"150", "200", "150.damaged", "150.damaged1"}


def test_a_finished_run_makes_its_deleted_last_checkpoint_again(toy, capfd):
    shutil.copytree(toy / "200", "run")
    shutil.rmtree(SAVED / "200")
    assert "200 is gone. Using the checkpoint at 100." in call(capfd, *GO_ON)[2]
    assert outcome("run") == outcome(toy / "200")
    assert (SAVED / "200" / checksums.FILE).exists()


@pytest.mark.parametrize("step", ["150", "200"])
def test_a_run_without_a_sound_checkpoint_is_refused_and_left_as_it_is(step, toy, capfd):
    shutil.copytree(toy / step, "run")
    for checkpoint in SAVED.iterdir():
        flip_a_bit(checkpoint, "weights")
    before = contents("run")
    for command in (GO_ON, ("eval", "run", "--trust-code"), ("train", TOY, "init_from=run")):
        code, _, err = call(capfd, *command)
        assert (code, err.count("\n")) == (2, 1)
        assert f"can be read (in {step}, weights/" in err
        assert "Put back a copy" in err
    assert contents("run") == before


def test_readers_fall_back_and_change_nothing(toy, capfd):
    def scores(folder):
        _, out, err = call(capfd, "eval", folder, "--trust-code", "--weights", "last", "--json")
        return [member["score"] for member in json.loads(out)["members"]], err

    shutil.copytree(toy / "200", "run")
    flip_a_bit(SAVED / "200", "state")
    assert scores("run") == scores(toy / "200"), "only the weights are read"
    flip_a_bit(SAVED / "200", "weights")
    before, (found, err) = contents("run"), scores("run")
    assert err.count("200 is damaged. Using the checkpoint at 100.") == 1
    assert found == scores(toy / "100")[0]
    np.testing.assert_equal(*(load_run(run).weights(1, "last") for run in ("run", toy / "100")))
    assert contents("run") == before


@pytest.mark.slow
@pytest.mark.xdist_group("faults-ppo")
@pytest.mark.parametrize("subject", ["ppo"], indirect=True)
def test_an_export_falls_back(subject, capfd):
    def export(name):
        code, _, err = call(capfd, "export", "run", "--to", "safetensors", "--out", name)
        assert code == 0
        return Path(name).read_bytes(), err

    shutil.copytree(subject.unbroken, "run")
    newest, _ = export("newest.safetensors")
    flip_a_bit(SAVED / "48", "weights")
    fallen, err = export("fallen.safetensors")
    assert "48 is damaged. Using the checkpoint at 32." in err
    shutil.rmtree(SAVED / "48")
    assert newest != fallen == export("older.safetensors")[0]


def test_checkpoints_without_their_record_are_never_written_over(toy, capfd):
    shutil.copytree(toy / "150", "run")
    Path("run/run.json").unlink()
    before = contents("run")
    for command in (GO_ON, ("train", TOY, "--out", "run"), ("eval", "run")):
        code, _, err = call(capfd, *command)
        assert (code, "has checkpoints, but no run.json. Put back a copy" in err) == (2, True)
    assert contents("run") == before


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_record_that_is_cut_short_is_refused(kept, toy, capfd):
    shutil.copytree(toy / "150", "run")
    whole = Path("run/run.json").read_bytes()
    Path("run/run.json").write_bytes(whole[: int(kept * len(whole))])
    code, _, err = call(capfd, "train", TOY, "--out", "run")
    assert (code, "run.json cannot be read" in err) == (2, True)


def test_a_lost_table_costs_only_its_rows(toy, capfd):
    shutil.copytree(toy / "150", "run")
    Path("run/progress.csv").unlink()
    assert "lacks rows from before step 150" in call(capfd, *GO_ON)[2]
    members, rows = outcome(toy / "200")
    later = [row for row in rows if int(row["Diagnostics/CumSteps"]) > 150]
    assert outcome("run") == (members, later)
