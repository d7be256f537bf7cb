"""A full disk ends a run with a clear message, and never costs its last checkpoint."""

import errno
import io
import os
from pathlib import Path

import pytest
from orbax.checkpoint import v1 as orbax

from jaxrl_suite import Logger, load_run, train
from tests.support.helpers import TOY, before_each_chunk, call, contents, outcome

OPTIONS = {"seeds": 2, "total_steps": 150, "checkpoint_every": 50, "keep_checkpoints": 1}
FULL = (errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return outcome(train(TOY, out=tmp_path_factory.mktemp("unbroken"), **OPTIONS).path)


def fill(patch, names):
    """Let each write to these files get half-way, as it does on a disk that fills."""

    class Filling(io.TextIOWrapper):
        def write(self, text):
            super().write(text[: len(text) // 2])
            raise OSError(*FULL)

    def open_file(path, mode="r", *args, **kwargs):
        if mode in "aw" and any(name in path.name for name in names):
            return Filling(usual_open(path, f"{mode}b"), newline="")
        return usual_open(path, mode, *args, **kwargs)

    def save(path, items):
        usual_save(path, {"weights": items["weights"]})
        path.rename(f"{path}.orbax-checkpoint-tmp")
        raise ValueError(f"RESOURCE_EXHAUSTED: Error writing local file [OS error 28: {FULL[1]}]")

    usual_open, usual_save = Path.open, orbax.save_checkpointables
    patch.setattr(Path, "open", open_file)
    if "checkpoints" in names:
        patch.setattr(orbax, "save_checkpointables", save)


def train_until_full(command, iteration, names, capfd, monkeypatch):
    """The disk fills before this iteration. Return the checkpoints until then too."""
    first = {}
    with monkeypatch.context() as patch:

        def filling(start):
            if start == iteration:
                first.update(contents("run/checkpoints"))
                fill(patch, names)

        before_each_chunk(patch, filling)
        code, _, err = call(capfd, *command)
    return code, err, first


@pytest.mark.slow
def test_every_trainer_stops_and_restores(subject, capfd, monkeypatch):
    names = ["checkpoints", "run.json", "log.txt"]
    code, err, first = train_until_full(subject.train("run"), 3, names, capfd, monkeypatch)
    assert (code, "The disk is full" in err) == (1, True)
    assert contents("run/checkpoints") == first != {}
    assert call(capfd, *subject.train("run"))[0] == 0
    assert outcome("run") == subject.outcome


@pytest.mark.parametrize(
    "names",
    [
        ["progress.csv"],
        ["checkpoints"],
        ["run.json"],
        ["progress.csv", "checkpoints", "run.json", "log.txt"],
    ],
    ids="+".join,
)
def test_the_run_stops_and_restores(names, toy, capfd, monkeypatch):
    command = ["train", TOY, "--out", "run", *(f"{key}={x}" for key, x in OPTIONS.items())]
    code, err, first = train_until_full(command, 5, names, capfd, monkeypatch)
    assert code == 1
    assert "The disk is full" in err
    assert f"go on with: jaxrl train {Path('run').absolute()}" in err
    assert "Traceback" not in err
    if names == ["run.json"]:  # It follows the next checkpoint, which was saved.
        assert [path.name for path in Path("run/checkpoints/0").iterdir()] == ["100"]
    else:
        assert contents("run/checkpoints") == first
    assert load_run("run").weights(1)["position"].shape == (3,)
    assert Path("run/progress.csv").read_bytes().endswith(b"\r\n")
    assert outcome(train("run", trust_code=True).path) == toy


def test_a_restore_on_a_disk_that_is_still_full_changes_nothing(capfd, monkeypatch):
    train(TOY, out="run", stop_after=50, **OPTIONS)
    before = contents("run")
    with monkeypatch.context() as patch:
        fill(patch, ["progress.csv", "run.json", "config.yaml"])
        code, _, err = call(capfd, "train", "run", "--trust-code")
    assert (code, "The disk is full" in err) == (1, True)
    changed = [path.name for path, data in contents("run").items() if before.get(path) != data]
    assert changed == ["log.txt"]


def test_a_disk_that_is_full_from_the_start_leaves_the_folder_free(toy, capfd, monkeypatch):
    with monkeypatch.context() as patch:
        fill(patch, ["run.json"])
        code, _, err = call(capfd, "train", TOY, "--out", "run")
    assert (code, "repeat the command" in err) == (1, True)
    assert outcome(train(TOY, out="run", **OPTIONS).path) == toy


def test_messages_that_cannot_be_kept_do_not_end_a_run(toy, capfd, monkeypatch):
    with monkeypatch.context() as patch:
        fill(patch, ["log.txt"])
        assert outcome(train(TOY, out="run", **OPTIONS).path) == toy
    assert capfd.readouterr().err.count(f"log.txt: {FULL[1]}") == 1


def test_a_user_s_loop_goes_on_and_its_table_stays_whole(capfd, monkeypatch):
    log = Logger(".", log_to=())
    for x in range(4):
        with monkeypatch.context() as patch:
            fill(patch, ["progress.csv"] if x in (1, 2) else [])
            log.record("x", x + 0.25), log.dump()
    assert capfd.readouterr().err.count(f"progress.csv: {FULL[1]}") == 1
    assert Path("run_0/progress.csv").read_text().split() == ["x", "0.25", "3.25"]
