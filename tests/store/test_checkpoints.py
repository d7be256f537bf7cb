import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jaxrl_suite import InputError, RunError
from jaxrl_suite.store import checkpoints, checksums
from jaxrl_suite.store.checkpoints import ITEMS, Checkpoints
from tests.formats.values import SETS
from tests.support.helpers import COMMAND


def items(step):
    values = np.random.default_rng(step).random((2, 200))  # Too many to be kept in an index.
    return {"state": {"a/b": values}, "weights": {"c": -values}}


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    saved = Checkpoints(tmp_path_factory.mktemp("run") / "checkpoints/0")
    for step in (9, 10):
        saved.save(step, items(step), keep=2)
    return saved.path


@pytest.fixture
def saved(two):
    return Checkpoints(shutil.copytree(two, Path("run/checkpoints/0").absolute()))


def newest(saved):
    """Return the step that is read, and the warnings."""
    warnings = []
    step, found = saved.newest(ITEMS, warnings.append)
    np.testing.assert_equal(found, items(step))
    return step, warnings


def flipped(data):
    return data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]


@pytest.mark.parametrize("change", [flipped, lambda data: data[:-1], lambda _: b"", None])
def test_harm_to_any_file_never_gives_other_numbers(change, saved):
    folder, steps = saved.path / "10", {}
    for path in [path for path in folder.rglob("*") if path.is_file() and path.stat().st_size]:
        data = path.read_bytes()
        path.write_bytes(change(data)) if change else path.unlink()
        steps[path], warnings = newest(saved)
        assert len(warnings) == 10 - steps[path]
        path.write_bytes(data)
    assert {step for path, step in steps.items() if path.parent != folder} == {9}
    assert steps[folder / checksums.FILE] == (9 if change else 10)


@pytest.mark.parametrize("lost", ["ocdbt.*/d/*", "d/*", "manifest.ocdbt", "_METADATA"])
def test_without_its_seal_a_checkpoint_still_needs_its_files(lost, saved, capfd):
    for path in (*saved.path.glob(f"10/state/{lost}"), saved.path / "10" / checksums.FILE):
        path.unlink()
    assert newest(saved) == (9, [f"{saved.path / '10'} is damaged. Using the checkpoint at 9."])
    assert capfd.readouterr().err == ""


def test_a_checkpoint_under_another_s_name_is_damaged(saved):
    shutil.rmtree(saved.path / "10")
    (saved.path / "9").rename(saved.path / "11")
    with pytest.raises(InputError, match="in 11, it was saved at step 9"):
        newest(saved)


@pytest.mark.parametrize("place", ["checksums._crc32", "checkpoints._load"])
def test_a_failure_that_may_pass_is_not_called_damage(place, saved, monkeypatch):
    def fail(*_):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    monkeypatch.setattr(f"jaxrl_suite.store.{place}", fail)
    with pytest.raises((InputError, RunError), match=r"Too many open files.*ry again"):
        newest(saved)


@pytest.mark.slow
def test_weights_are_read_and_exported_while_the_accelerator_cannot_start():
    shutil.copytree(SETS[0] / "ppo", "ppo")
    busy = {"env": os.environ | {"JAX_PLATFORMS": "cuda"}, "capture_output": True, "text": True}
    reading = [sys.executable, "-c", "import jaxrl_suite as j; j.load_run('ppo').weights(1)"]
    for command in (reading, [*COMMAND, "export", "ppo", "--to", "onnx", "--out", "policy.onnx"]):
        done = subprocess.run(command, **busy)
        assert done.returncode == 0, done.stderr
    for line in ("eval ppo", "train ppo"):
        done = subprocess.run([*COMMAND, *line.split()], **busy)
        assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
        assert "JAX cannot start its devices" in done.stderr


def test_a_save_clears_what_a_kill_left_and_nothing_else(saved):
    for name in ("11.draft", "8.discarded", "11.draft.orbax-checkpoint-tmp", "007", "7.damaged"):
        shutil.copytree(saved.path / "9", saved.path / name)
    assert saved.steps() == [9, 10]
    saved.save(11, items(11), keep=2)
    assert {path.name for path in saved.path.iterdir()} == {"10", "11", "007", "7.damaged"}


def test_a_linked_checkpoint_is_dropped_without_its_target(saved):
    (saved.path / "9").symlink_to((saved.path / "9").rename(Path("archive").absolute()))
    saved.save(11, items(11), keep=2)
    assert {path.name for path in saved.path.iterdir()} == {"10", "11"}
    assert checksums.flaw(Path("archive"), 9, ITEMS) is None
    assert Path("archive", checksums.FILE).exists()


def test_a_reader_follows_a_process_that_trains_on(saved, monkeypatch):
    read = checkpoints._read

    def overtaken(*args):
        monkeypatch.setattr(checkpoints, "_read", read)
        saved.save(11, items(11), keep=1)
        return read(*args)

    monkeypatch.setattr(checkpoints, "_read", overtaken)
    assert newest(saved) == (11, [])


NAMES = [
    "a b",
    "été 学",
    "[0]",
    "*?",
    "a\\b",
    "gs:",
    "a.__lock",
    "50%20#&'\"",
    "{a}|b",
    " a ",
    "a\nb",
]


@pytest.mark.parametrize("name", [*NAMES, os.fsdecode(b"caf\xe9")], ids=ascii)
def test_any_folder_name_will_do(name):
    Path(name).mkdir()
    saved = Checkpoints(Path(name, "checkpoints/0").absolute())
    saved.save(2**33, items(2**33), keep=1)
    assert newest(saved) == (2**33, [])
    assert [path.name for path in Path().iterdir()] == [name]
