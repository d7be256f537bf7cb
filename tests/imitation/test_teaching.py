"""From nothing to a table of variants."""

import shutil
from pathlib import Path

import numpy as np

from jaxrl_suite import load_run
from tests.support.helpers import call, contents

TINY = (
    "teachers.games=Breakout teachers.total_steps=1 teachers.episodes=3 total_steps=10 "
    "eval_n_traj=2 test_n_traj=3 variants=TestAll batch_size=4"
)


def test_teachers_are_trained_once_and_move_with_their_run(capfd):
    code, out, err = call(
        capfd, "train", "imitation/quick", *TINY.split(), "--out", "first", "--stop-after", 0
    )
    assert code == 0, err
    assert load_run("first/teachers/Breakout").members[0].status == "finished"
    shutil.move("first", "second")
    before = contents("second/teachers")

    code, out, err = call(capfd, "train", "second")
    assert code == 0, err
    assert contents("second/teachers") == before
    run = load_run("second")
    assert run.config["demos"] == [str(Path("second/teachers/Breakout.npz").resolve())]
    results = run.members[0].results
    assert list(results) == ["Test/Breakout/Demo", "Test/Breakout/TestAll"]
    row = ["Breakout", *(f"{value:.2f}" for value in results.values())]
    assert row in [line.split() for line in out.splitlines()]
    assert np.isfinite(run.progress()["ScoreBreakoutMax"]).all()
