"""Step counts past 2**31. A run gets there by a checkpoint whose counters are moved on."""

import json
from pathlib import Path

import numpy as np
import pytest

from jaxrl_suite import load_run, train, trees
from jaxrl_suite.store.checkpoints import ITEMS
from jaxrl_suite.store.folder import RunFolder
from tests.faults import tiny
from tests.support.helpers import TOY, call, outcome, rows


def start_at(iteration, name, out, **changes):
    """Save a new run as if it had done so many iterations."""
    folder = RunFolder(train(tiny.config(name, ".") | changes, out=out, stop_after=0).path)
    saved, record = folder.checkpoints(0), folder.read_record()
    _, items = saved.newest(ITEMS, pytest.fail)
    for counter in ("iterations", "pending/iterations"):
        items["state"][counter] = np.full_like(items["state"][counter], iteration)
    saved.save(iteration * tiny.UNITS[name], items, keep=1)
    record.parts[0].iteration = iteration
    folder.write_record(record)


def go_on(capfd, folder, *args):
    code, out, err = call(capfd, "train", folder, "cpu_cores=1", *args, "--json")
    assert code == 0, err
    return json.loads(out)


def check_counts(result, name, iterations):
    """Compare every place that holds a count with the iterations that should have a row."""
    steps, folder = [count * tiny.UNITS[name] for count in iterations], Path(result["run_dir"])
    own = [row for row in rows(folder) if row["member"] == "1"]
    assert [row["Diagnostics/CumSteps"] for row in own] == list(map(str, steps))
    assert [row["Diagnostics/Iteration"] for row in own] == [str(n - 1) for n in iterations]
    assert [member["steps"] for member in outcome(folder)[0]] == [result["steps"]] * 2
    assert result["steps"] == RunFolder(folder).checkpoints(0).steps()[-1] == steps[-1]


@pytest.mark.slow
def test_ppo_goes_on_past_the_mark_on_its_schedule(capfd):
    first = 2**31 // 8
    start_at(first, "ppo", "run", total_steps=2**33, log_interval=8, checkpoint_every=0)
    result = go_on(capfd, "run", "--stop-after", 2**31 + 16)
    check_counts(result, "ppo", [first + 1, first + 2])
    assert load_run("run").progress(1)["learningRate"] == pytest.approx([0.05 * 3 / 4] * 2)


@pytest.mark.slow
def test_cloning_goes_on_past_the_mark_on_its_schedule(capfd):
    """Updates are linear in a small rate, so how far the weights move shows the rate."""
    first, moves = 3 * 2**31 // 10 + 1, []
    plain = {"optimizer": "sgd", "learning_rate": 1e-5, "log_interval": 10, "checkpoint_every": 0}
    for is_annealed in (False, True):
        out = str(is_annealed)
        start_at(
            first, "imitation", out, total_steps=2**33, anneal_learning_rate=is_annealed, **plain
        )
        before = trees.named_leaves(load_run(out).weights(1))
        result = go_on(capfd, out, "--stop-after", 10 * first + 20)
        after = trees.named_leaves(load_run(out).weights(1))
        moves.append(np.linalg.norm([np.linalg.norm(after[k] - before[k]) for k in after]))
        check_counts(result, "imitation", [first + 1, first + 2])
    assert moves[1] / moves[0] == pytest.approx(1 / 4, rel=0.01)
    assert load_run(out).progress(1)["Round"].tolist() == [n // 3 + 1 for n in (first, first + 1)]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "most"), [("ensemble", 2**30 - 1), ("evolution", 2**31 - 1)])
def test_the_others_finish_their_longest_run_and_refuse_a_longer_one(name, most, capfd):
    last = -(-most // tiny.UNITS[name])
    start_at(last - 2, name, "run", total_steps=most, log_interval=1, checkpoint_every=0)
    result = go_on(capfd, "run")
    check_counts(result, name, [last - 1, last])
    assert [member["status"] for member in result["members"]] == ["finished"] * 2
    code, _, err = call(capfd, "train", "run", f"total_steps={most + 1}")
    assert (code, err.count("\n")) == (2, 1)
    assert f"total_steps={most + 1}" in err
    assert {"ensemble": "less than 1073741824", "evolution": "the limit is 2**31"}[name] in err


def test_intervals_and_stops_may_be_as_long():
    options = {"stride": 2**30, "total_steps": 2**34, "log_interval": 2**32}
    options |= {"checkpoint_every": 2**33, "keep_checkpoints": 0}
    assert train(TOY, out="run", stop_after=2**31 + 1, **options).summary()["steps"] == 3 * 2**30
    run = train(TOY, out="run", **options)
    assert RunFolder(run.path).checkpoints(0).steps() == [3 * 2**30, 2**33, 2**34]
    assert outcome("run") == outcome(train(TOY, **options).path)
