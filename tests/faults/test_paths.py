"""Runs, and what they started from, may move and may have any name."""

import json
import os
import shlex
import shutil
from pathlib import Path

import pytest
from orbax.checkpoint import v1 as orbax

from jaxrl_suite import RunError, train
from jaxrl_suite.store import checksums
from tests.support.helpers import TOY, before_each_chunk, call, contents, outcome

GO_ON = ("train", "run", "--trust-code")


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return train(TOY, out=tmp_path_factory.mktemp("toy")).path


@pytest.mark.slow
def test_every_trainer_goes_on_after_a_move_in_mid_run(subject, capfd, monkeypatch):
    old, new = Path("mes essais/n° 1 [a]"), Path("Größe * 2?")
    with monkeypatch.context() as patch:
        before_each_chunk(patch, lambda first: first == 3 and old.rename(new))
        code, _, err = call(capfd, *subject.train(old))
    assert (code, "the folder was moved" in err) == (1, True)
    assert not old.exists()
    code, out, err = call(capfd, "train", new, "cpu_cores=1", "--json")
    assert (code, json.loads(out)["run_dir"]) == (0, str(new.absolute()))
    assert outcome(new) == subject.outcome


@pytest.mark.parametrize(
    ("owner", "name"),
    [(orbax, "save_checkpointables"), (checksums, "seal")],
    ids=["a", "b"],
)
def test_a_move_during_a_save_is_named_and_leaves_nothing_behind(owner, name, toy, monkeypatch):
    train(TOY, out="run", stop_after=50)
    usual = getattr(owner, name)
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, lambda *args: (Path("run").rename("moved"), usual(*args)))
        with pytest.raises(RunError, match="the folder was moved"):
            train(TOY, out="run")
    assert not Path("run").exists()
    assert outcome(train(TOY, out="moved").path) == outcome(toy)


@pytest.mark.parametrize("name", ["l'été [1] *", os.fsdecode(b"caf\xe9")], ids=ascii)
def test_every_command_takes_any_name(name, toy, capfd, monkeypatch):
    Path(name).mkdir()
    monkeypatch.chdir(name)
    assert call(capfd, "train", TOY, "--out", name, "--stop-after", 100, "--json")[0] == 0
    assert outcome(train(name, trust_code=True).path) == outcome(toy)
    assert call(capfd, "eval", name, "--trust-code", "--json")[0] == 0
    started = train(TOY, init_from=name, name=name, stop_after=0).path
    assert train(TOY, init_from=name, name=name, restore="always").path == started
    assert train(started / "config.yaml", out=started).members[0].status == "finished"


def test_the_command_to_go_on_can_be_pasted(toy, capfd):
    _, out, _ = call(capfd, "train", TOY, "--out", "l'été [1] *", "--stop-after", 100)
    assert call(capfd, *shlex.split(out.partition("Next: jaxrl ")[2]))[0] == 0
    assert outcome("l'été [1] *") == outcome(toy)


def test_the_source_of_parts_that_have_not_begun_may_move(toy, capfd):
    options = {"init_from": "source", "seeds": 2, "part_size": 1}
    shutil.copytree(toy, "source")
    unbroken = outcome(train(TOY, **options).path)
    train(TOY, out="run", max_seconds=1e-6, **options)
    train(TOY, out="other", stop_after=0)
    code, _, err = call(capfd, *GO_ON, "init_from=other")
    assert (code, "changed config: init_from was" in err) == (2, True)

    Path("source").rename("moved")
    code, _, err = call(capfd, *GO_ON)
    assert (code, "If it has moved, give its new place as init_from=PATH." in err) == (2, True)
    code, _, err = call(capfd, *GO_ON, "init_from=moved:1")
    assert (code, "changed config: init_from was" in err) == (2, True)
    code, _, err = call(capfd, *GO_ON, "init_from=moved")
    assert (code, "init_from is taken to have moved" in err) == (0, True)
    assert outcome("run") == unbroken


def test_swept_sources_may_give_way_to_their_copies(toy, capfd):
    shutil.copytree(toy, "copy")
    train(TOY, out="other", stop_after=0)
    train(TOY, out="run", sweep={"init_from": [str(toy), "other"]}, stop_after=0)
    assert call(capfd, *GO_ON, "--sweep", "init_from=other,copy")[0] == 2
    code, _, err = call(capfd, *GO_ON, "--sweep", "init_from=copy,other", "--stop-after", 10)
    assert (code, "init_from is taken to have moved" in err) == (0, True)


@pytest.mark.slow
@pytest.mark.xdist_group("faults-imitation")
@pytest.mark.parametrize("subject", ["imitation"], indirect=True)
def test_data_may_move(subject, capfd):
    Path("data [1]").mkdir()
    demos = shutil.copy(json.loads(subject.config.read_text())["demos"], "data [1]/a.npz")
    assert call(capfd, *subject.train("run", f"demos={demos}", "--stop-after", 20))[0] == 0
    Path("data [1]").rename("données")
    before = contents("run")
    code, _, err = call(capfd, *GO_ON)
    assert (code, "If it has moved, give its new place as demos=PATH." in err) == (2, True)
    assert contents("run") == before
    assert call(capfd, *GO_ON, "demos=données/*.npz", "cpu_cores=1")[0] == 0
    assert outcome("run") == subject.outcome
