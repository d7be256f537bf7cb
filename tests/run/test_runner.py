"""Sweeps, placement, rows and divergence, with a trainer that knows no RL."""

import json
import re
import threading
import time
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxrl_suite import InputError, RunError, load_run, train
from jaxrl_suite.run import memory, part, placement
from jaxrl_suite.run.program import Program
from jaxrl_suite.run.traced import TracedTrainer
from jaxrl_suite.trainer import Latest, Periodic
from tests.support.helpers import TOY, before_each_chunk, outcome, rows
from tests.support.toy import Walk


def position(run, member, which="last"):
    return run.weights(member, which)["position"]


def test_members_are_every_seed_of_every_combination():
    run = train(TOY, seeds=2, seed=5, sweep={"drift": [1, 2], "size": [2, 3]})
    found = [(m.index, m.seed, m.swept["drift"], m.swept["size"]) for m in run.members]
    grid = [(seed, drift, size) for drift in (1, 2) for size in (2, 3) for seed in (5, 6)]
    assert found == [(index, *point) for index, point in enumerate(grid)]
    for member in run.members:
        assert position(run, member.index).shape == (member.swept["size"],)
        assert member.score == pytest.approx(20 * member.swept["drift"], abs=3)
        assert (member.status, member.steps) == ("finished", 200)
    parts = json.loads((run.path / "run.json").read_text())["parts"]
    assert [part["members"] for part in parts] == [[0, 1, 4, 5], [2, 3, 6, 7]]
    items = {path.name for path in (run.path / "checkpoints/1/200").iterdir() if path.is_dir()}
    assert items == {"state", "weights"}


@pytest.mark.parametrize(
    "changes", [{"cpu_cores": 1}, {"cpu_cores": 3}, {"part_size": 4}, {"chunk_length": 1}]
)
def test_a_member_depends_on_its_seed_alone(changes):
    # 19 members fill no number of devices or blocks evenly.
    many, solo = train(TOY, seeds=19, **changes), train(TOY, seed=17)
    np.testing.assert_allclose(position(many, 17), position(solo, 0), rtol=1e-6)
    assert len({member.params_sha256 for member in many.members}) == 19
    assert np.bincount(many.progress()["member"]).tolist() == [7] * 19


@pytest.mark.slow
@pytest.mark.optimized
def test_chunk_length_changes_no_bit():
    runs = [train(TOY, seeds=3, chunk_length=length) for length in (1, 2, 64)]
    assert outcome(runs[0].path) == outcome(runs[1].path) == outcome(runs[2].path)


@pytest.mark.filterwarnings("error:.*donated")
def test_a_gpu_s_way_to_start_and_to_run_a_chunk_gives_the_same_run(monkeypatch):
    values = {"seeds": 5, "sweep": {"breaks_at": [99, 4]}, "log_interval": 70}
    usual, place = train(TOY, **values), placement.Placement.__init__
    begun = train(TOY, stop_after=0, **values)

    def place_as_on_gpus(self, *args):
        place(self, *args)
        self.is_cpu, self.is_gpu = False, True

    monkeypatch.setattr(placement.Placement, "__init__", place_as_on_gpus)
    monkeypatch.setattr(placement, "_WORTH_CUTTING", 0)
    monkeypatch.setattr(memory, "installed", lambda devices: memory.Bytes(1e11, 1e11))
    together = train(TOY, stop_after=0, **values)
    for at in range(10):  # A vmapped start rounds otherwise. From one start, no bit differs.
        np.testing.assert_allclose(position(together, at), position(begun, at), rtol=1e-6)
    (members, log), (wanted_members, wanted_log) = map(
        outcome, (train(TOY, out=begun.path, **values).path, usual.path)
    )
    assert members == wanted_members
    for row, wanted in zip(log, wanted_log, strict=True):
        np.testing.assert_allclose(
            *(np.float64([*x.values()]) for x in (row, wanted)), atol=1e-6, rtol=1e-6
        )


def test_a_gpu_s_host_finds_periodic_work_due_when_an_array_would():
    class Looking(Walk):
        periodic = Periodic(lambda i: ~(i % 3 > 0), lambda *x: (x[2], {"mean": Latest(1.0 * x[3])}))

    config, room = Walk.Config(total_steps=50), placement.Placement(jax.devices()[:1], 1)
    room.is_gpu, hyper = True, config.hypers()
    program = Program(TracedTrainer(Looking, config, hyper), hyper, room, 1)
    program.compile_chunk(lambda: program.compile_start(None))
    members, _ = program.start({key: x[None] for key, x in hyper.items()}, [0], None)
    for i in range(4):
        members, metrics = program.advance(members, i, 1)
        assert (metrics["mean"].value.item() == i) == (i in (0, 3))


def test_members_are_spread_over_the_devices():
    room = placement.Placement(jax.devices(), 70)
    shards = room.scatter(np.arange(70)).addressable_shards
    assert [len(shard.data) for shard in shards] == [18] * 4
    assert len(placement.Placement(jax.devices(), 2).devices) == 2


def test_a_numeric_sweep_is_traced_and_compiled_once(monkeypatch):
    traces, compiled = [], []

    class Counted(Walk):
        def step(self, *args):
            traces.append(self.config.size)
            return super().step(*args)

    trace_chunk = Program.trace_chunk
    monkeypatch.setattr(
        Program, "trace_chunk", lambda self: compiled.append(1) or trace_chunk(self)
    )
    settings = {"total_steps": 230, "log_interval": 70, "checkpoint_every": 110, "part_size": 4}
    train(Counted, seeds=3, sweep={"drift": [1, 2, 3]}, **settings)
    assert (traces, len(compiled)) == ([3], 1)
    train(Counted, sweep={"drift": [1, 2, 3], "size": [4, 5]}, **settings)
    assert (traces, len(compiled)) == ([3, 4, 5], 3)


def test_rows_reduce_each_kind_of_metric():
    run = train(TOY, total_steps=71, size=2)
    log = run.progress(0)
    assert run.summary()["steps"] == 80, "rounded up to an iteration, not to a log interval"
    assert log["Diagnostics/CumSteps"].tolist() == [30, 60, 80]
    assert log["Diagnostics/Iteration"].tolist() == [2, 5, 7]
    assert log["indexAverage"].tolist() == [1, 4, 6.5]
    assert log["ticks"].tolist() == [3, 3, 2]
    assert log["large"].tolist() == [3 * 2**30, 6 * 2**30, 8 * 2**30]
    assert log["tailMax"][-1] == position(run, 0).max()
    assert log["mean"][-1] == run.members[0].score
    assert rows(run.path)[0]["undefinedMin"] == "nan"


def test_step_counts_pass_32_bits():
    run = train(TOY, stride=2**30, total_steps=5 * 2**30, log_interval=2**32)
    assert run.progress(0)["Diagnostics/CumSteps"].tolist() == [2**32, 5 * 2**30]
    assert run.members[0].steps == 5 * 2**30


def test_a_diverged_member_keeps_its_last_finite_state_and_the_others_go_on(capfd):
    run = train(TOY, sweep={"breaks_at": [7, 99]})
    assert "Member 0 diverged" in capfd.readouterr().err
    broken, sound = run.members
    assert (broken.status, broken.score, broken.steps) == ("diverged", None, 70)
    assert (sound.status, sound.steps) == ("finished", 200)
    np.testing.assert_allclose(position(run, 0), position(train(TOY, stop_after=70), 0), rtol=1e-6)
    assert run.progress(0)["Diagnostics/CumSteps"].tolist() == [30, 60]
    assert [member["score"] is None for member in run.evaluate(2)] == [True, False]


@pytest.mark.parametrize("sweep", [{"unused_number": [1, 2]}, {"unused_switch": [True, False]}])
def test_a_sweep_that_changes_nothing_is_refused_for_any_trainer(sweep):
    with pytest.raises(InputError, match=r"unused_\w+ has no effect.*Never read"):
        train(TOY, sweep={**sweep, "drift": [1, 2]})
    assert not Path("runs").exists()


def test_a_trainer_that_changes_its_state_s_type_is_told_which_field():
    class Drifting(Walk):
        def init(self, *args):
            return super().init(*args)._replace(momentum=0)

    with pytest.raises(InputError, match=r"'momentum' goes from int32\[\] to float32\[\]"):
        train(Drifting, total_steps=10)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"__init__": lambda self, config: vars(self).update(units_per_step=0)}, "units_per_step"),
        ({"weights": lambda _, state: {"last": state.position, "best": state.momentum}}, "best"),
        ({"step": lambda _, hyper, data, state, i: (state, {"member": Latest(i)})}, "taken"),
        ({"step": lambda _, hyper, data, state, i: (state, {"mean": i})}, "not a column"),
        ({"periodic": Periodic(bool, lambda *x: (x[2], {"index": x[3]}))}, "Latest or a Window"),
        ({"learned": lambda _, state: state.missing}, "line .*AttributeError"),
        ({"parameters": lambda _, weights: weights["missing"]}, "line .*KeyError"),
    ],
)
def test_a_trainer_that_breaks_the_contract_is_refused_up_front(attributes, message):
    with pytest.raises(InputError, match=message):
        train(type("Faulty", (Walk,), attributes), total_steps=10)
    assert not Path("runs").exists()


def test_a_state_that_cannot_fit_is_refused():
    with pytest.raises(InputError, match=r"do not fit.*part_size"):
        train(TOY, size=10**8, seeds=10**5, part_size=10**5)


def test_a_number_that_is_set_but_never_read_gives_a_warning(capfd):
    run = train(TOY, unused_number=1, drift=2)
    load_run(run.path, trust_code=True, drift=3).evaluate(1)
    warnings = [line for line in capfd.readouterr().err.splitlines() if "no effect" in line]
    assert [line.split()[1] for line in warnings] == ["unused_number", "drift"]


def test_a_key_is_called_idle_only_if_every_group_ignores_it(capfd):
    class Noting(Walk):
        def __init__(self, config):
            super().__init__(config)
            self.idle_keys = {"stride": "stride has no effect here."}
            if config.size == 1:
                self.idle_keys |= {"unused_switch": "unused_switch has no effect on a line."}
                self.notes = ("This is a line.",)

    train(TOY, trainer=Noting, sweep={"size": [1, 2]}, stop_after=0)
    warnings = re.findall("Warning: (.*)", capfd.readouterr().err)
    assert warnings == ["This is a line.", "stride has no effect here."]


def test_no_empty_array_enters_a_shard_map():
    """JAX 0.11.2 crashes on one."""
    own = {"full": np.zeros(2, np.float32), "empty": np.zeros((0, 3), np.int32)}
    traced = placement.Placement(jax.devices(), 8).trace(
        lambda own, shared: own | {"full": own["full"] + shared.sum()}, own, np.zeros(0, np.float32)
    )
    [spread] = (eqn for eqn in traced.jaxpr.eqns if eqn.primitive.name == "shard_map")
    assert [var.aval.shape for var in spread.invars] == [(8, 2)]
    assert [(x.shape, x.dtype) for x in traced.out_info.values()] == [
        ((8, 0, 3), np.int32),
        ((8, 2), np.float32),
    ]


def test_memory_does_not_grow_with_the_run_s_length(monkeypatch):
    held = []

    def measure(iteration):
        if iteration in (1000, 4000):
            arrays = tracemalloc.take_snapshot().filter_traces(
                [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
            )
            held.append((sum(trace.size for trace in arrays.traces), len(jax.live_arrays())))
        tracemalloc.start()

    before_each_chunk(monkeypatch, measure)
    try:
        train(TOY, seeds=4, size=100, total_steps=40_500, log_interval=1000)
    finally:
        tracemalloc.stop()
    (early_bytes, early_arrays), (late_bytes, late_arrays) = held
    assert late_bytes <= early_bytes
    assert late_arrays <= early_arrays


def test_a_failure_leaves_its_traceback_in_the_log_and_the_run_restorable(monkeypatch):
    advance = Program.advance

    def fail(self, members, first, count):
        return advance(self, members, first, count) if first < 12 else 1 / 0

    with monkeypatch.context() as patch:
        patch.setattr(Program, "advance", fail)
        with pytest.raises(RunError, match=r"(?s)ZeroDivisionError.*log\.txt"):
            train(TOY, out="run", checkpoint_every=50)
    log = Path("run/log.txt").read_text()
    assert "[ERROR]   " in log
    assert "in fail" in log
    assert outcome(train(TOY, out="run").path) == outcome(train(TOY).path)


def test_rows_and_checkpoints_are_written_while_the_next_chunk_runs(monkeypatch):
    advance, seen = Program.advance, []

    def wait_for_them(self, members, first, count):
        if first == 6:  # Were they written after this chunk, or by its thread, they would not come.
            deadline = time.monotonic() + 60
            while not Path("run/checkpoints/0/60").exists() and time.monotonic() < deadline:
                time.sleep(0.01)
            seen.append((len(rows("run")), Path("run/checkpoints/0/60").exists()))
        return advance(self, members, first, count)

    def write_row(self, writers, usual=part.ActivePart.write_row):
        assert self.pending.iteration != 6 or begun.wait(60), "the chunk waited for the row"
        usual(self, writers)

    begun = threading.Event()
    monkeypatch.setattr(part.ActivePart, "write_row", write_row)
    monkeypatch.setattr(
        Program, "advance", lambda *args: (args[2] == 6 and begun.set()) or wait_for_them(*args)
    )
    train(TOY, out="run", checkpoint_every=60)
    assert seen == [(2, True)]


def test_a_profile_is_saved_and_changes_no_result(capfd):
    run = train(TOY, profile=True, seeds=2, part_size=1)
    [trace] = (run.path / "profile").rglob("perfetto_trace.json.gz")
    told = capfd.readouterr().err
    assert str(trace) in told
    assert re.search(r"\d%  \w+", told)
    assert outcome(run.path) == outcome(train(TOY, seeds=2, part_size=1).path)
