"""SIGKILL at seeded random moments, and a second process on the folder of the first."""

import functools
import json
import os
import random
import signal
from pathlib import Path

import pytest

from jaxrl_suite import load_run, train
from jaxrl_suite.store.folder import RunFolder
from tests.faults import tiny
from tests.faults.causes import FROZEN, freeze_at
from tests.support.helpers import TOY, call, outcome
from tests.support.processes import Process, results_of

pytestmark = pytest.mark.slow

ONE_SAVED, CHANGES = 50, 100
"""After so many changes to files, a command has saved one checkpoint, and about three."""


def frozen(command, moment, **options):
    FROZEN.unlink(missing_ok=True)
    return Process(command, before=functools.partial(freeze_at, moment), **options)


def newest_whole(folder):
    """Return the newest checkpoint's step, after checking that it is as it was saved."""
    saved = RunFolder(folder).checkpoints(0)
    newest = max(saved.steps(), default=None)
    if newest is not None:
        assert saved.ends_at(newest)
        run = load_run(folder)
        assert run.weights(1)
        assert run.members[0].steps <= newest
    return newest or 0


def test_every_trainer_survives_kills_and_keeps_a_rival_out(subject, capfd):
    folder, moments, reached = Path("où est l'été"), random.Random(subject.name), 0
    for least in (ONE_SAVED, 1):  # The first has something to lose.
        command = subject.train(folder, "checkpoint_every=1")
        with frozen(command, moments.randint(least, CHANGES)) as process:
            process.wait_for(FROZEN.exists)
            if not reached:
                code, _, err = call(capfd, *subject.train(folder))
                assert (code, f"is locked: process {process.pid}" in err) == (2, True)
            process.kill()
        before, reached = reached, newest_whole(folder)
        assert 6 * subject.units > reached >= max(before, 1)
    assert call(capfd, *subject.train(folder))[0] == 0
    assert outcome(folder) == subject.outcome


@pytest.mark.parametrize("name", tiny.UNITS)
def test_a_killed_run_restores_bit_for_bit_under_the_compiler_that_users_run(name):
    """The layers are wide enough to be vectorised, and each command's chunks end elsewhere."""
    config = tiny.config(name, Path()) | tiny.WIDE[name] | {"seeds": 3}
    del config["cpu_cores"]
    Path("config.json").write_text(json.dumps(config))
    train_into = ("train", "config.json", "--out")
    with frozen((*train_into, "killed", "checkpoint_every=1"), ONE_SAVED, as_user=True) as process:
        process.wait_for(FROZEN.exists)
        process.kill()
    assert 0 < newest_whole(Path("killed")) < config["total_steps"]
    # The restore loads its programs from the cache, and the unbroken run compiles its own.
    unbroken = (*train_into, "unbroken", "checkpoint_every=0", "compilation_cache=false")
    for command in ((*train_into, "killed"), unbroken):
        [(code, _, err)] = results_of(command, as_user=True)
        assert code == 0, err
    assert outcome("killed") == outcome("unbroken")
    assert len({member["params_sha256"] for member in outcome("killed")[0]}) == 3


@pytest.mark.xdist_group("faults-toy")
def test_a_long_run_is_killed_again_and_again(capfd):
    options = {"seeds": 2, "total_steps": 400, "cpu_cores": 1}
    command = ["train", TOY, *(f"{key}={x}" for key, x in options.items()), "--out", "run"]
    moments, moment, reached = random.Random(0), 5, [0]
    # Dropping a checkpoint takes as many changes as Orbax happened to write files.
    while len(reached) < 8 or len(set(reached)) < 4:
        assert len(reached) < 30, "it gets no further"
        with frozen([*command, "checkpoint_every=20", "keep_checkpoints=1"], moment) as process:
            process.wait_for(FROZEN.exists)
            process.kill()
        reached.append(newest_whole(Path("run")))
        moment = moments.randint(1, CHANGES)
    assert reached == sorted(reached)
    assert call(capfd, *command)[0] == 0
    assert outcome("run") == outcome(train(TOY, **options).path)
    assert all(path.name.isdecimal() for path in Path("run/checkpoints/0").iterdir())


@pytest.mark.xdist_group("faults-toy")
def test_the_first_of_two_processes_is_not_disturbed(capfd):
    command = ("train", TOY, "checkpoint_every=50", "--out", "run")
    with frozen(command, ONE_SAVED) as first:
        first.wait_for(FROZEN.exists)
        assert call(capfd, *command)[0] == 2
        code, out, _ = call(capfd, "eval", "run", "--trust-code", "--json")
        assert (code, json.loads(out)["members"][0]["status"]) == (0, "running")
        os.kill(first.pid, signal.SIGCONT)
        [(code, _, err)] = first.results()
    assert (code, "Warning" in err) == (0, False)
    assert outcome("run") == outcome(train(TOY).path)


def test_a_rival_trains_no_teacher(capfd):
    with RunFolder(Path("run")).locked():
        code, _, err = call(
            capfd, "train", "imitation/quick", "eval_n_traj=0", "aug_mode=none", "--out", "run"
        )
    assert (code, "is locked" in err) == (2, True)
    assert not Path("run/teachers").exists()
