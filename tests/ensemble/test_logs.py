"""Training on a user's logs, through to control."""

import json
import runpy
import shutil
from pathlib import Path
from unittest.mock import Mock

import jax
import numpy as np
import pytest

from jaxrl_suite import InputError, load_run, plan, torch_io, train
from jaxrl_suite.ensemble.assessment import assess
from jaxrl_suite.ensemble.files import Columns, read_log
from jaxrl_suite.interop.active_observing import model_files
from jaxrl_suite.run.program import Program
from tests.support.helpers import ROOT, call, contents, outcome

EXAMPLE = runpy.run_path(str(ROOT / "examples/control_from_logs.py"))
SMALL = ["widths=16", "total_steps=500", "validation_interval=100", "log_interval=200"]
tanks = pytest.mark.xdist_group("tanks")


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tanks")
    EXAMPLE["write_log"](folder / "tanks.csv")
    return EXAMPLE["learn"](folder / "tanks.csv", folder / "run"), folder / "tanks.csv"


@tanks
def test_the_example_controls_within_asymmetric_bounds(learned):
    lower, pump = EXAMPLE["control"](learned[0].model())
    assert np.abs(lower[-15:] - EXAMPLE["TARGET"]).max() < 0.05
    assert EXAMPLE["LOW"] <= pump.min() <= pump.max() <= EXAMPLE["HIGH"]
    assert pump[0] > 1.5, "from empty it should pump nearly flat out"


@pytest.mark.slow
@tanks
def test_a_column_s_unit_changes_nothing(learned):
    unit = 1024  # It scales without rounding, which 3,000 updates would amplify.
    EXAMPLE["write_log"]("scaled.csv", unit)
    runs = learned[0], EXAMPLE["learn"]("scaled.csv", "run")
    assert runs[1].members[0].score - 2 * np.log(unit) == pytest.approx(
        runs[0].members[0].score, abs=1e-3
    )
    obs, action = np.random.default_rng(0).uniform(0, 2, (2, 50, 2))
    plain = runs[0].model().predict(obs, action[:, :1])
    scaled = runs[1].model().predict(obs * [1, unit], action[:, :1])
    np.testing.assert_allclose(scaled.mean / np.array([[1, unit]]), plain.mean, atol=1e-4)
    np.testing.assert_allclose(
        scaled.variance / np.array([[1, unit**2]]), plain.variance, rtol=1e-3
    )
    np.testing.assert_allclose(
        EXAMPLE["control"](runs[1].model(), unit), EXAMPLE["control"](runs[0].model()), atol=1e-3
    )


@tanks
def test_eval_gives_each_column_s_errors_and_coverage(learned, capfd):
    run, log = learned
    rows = [line.split(",") for line in log.read_text().splitlines()]
    Path("other.csv").write_text("\n".join(";".join(row[::-1]) for row in rows))
    code, out, _ = call(capfd, "eval", run.path, "--data", "other.csv", "--json")
    [member] = json.loads(out)["members"]
    assert (code, member["rows"]) == (0, 40 * 49)
    assert [column["name"] for column in member["columns"]] == ["upper", "lower"]
    for column in member["columns"]:
        assert list(column["rmse"]) == ["1", "5", "20"]
        assert 0.005 < min(column["rmse"].values()) <= max(column["rmse"].values()) < 0.03
        assert 0.92 < column["coverage"] < 0.99
    [held] = run.evaluate()
    assert held["rows"] == 4 * 49
    assert held["nll"] == pytest.approx(run.members[0].score, abs=1e-4)
    assert "RMSE at 20" in call(capfd, "eval", run.path)[1]

    Path("short.csv").write_text("\n".join(",".join(row[:-2] + row[-1:]) for row in rows))
    code, _, err = call(capfd, "eval", run.path, "--data", "short.csv")
    assert code == 2
    assert "lower" in err


@tanks
def test_eval_honours_its_overrides(learned):
    run, log = learned
    rows = [line.split(",") for line in log.read_text().splitlines()[:200]]
    Path("untimed.csv").write_text("\n".join(",".join(row[:1] + row[2:]) for row in rows))
    plain, slower = (
        load_run(run.path, **values).evaluate(data="untimed.csv")[0]["mse"]
        for values in ({}, {"dt": 50})
    )
    assert 10 * plain < slower


@tanks
def test_init_from_refuses_columns_in_another_order(learned):
    columns = {"observations": ["lower", "upper"], "actions": ["pump"]}
    with pytest.raises(InputError, match="has lower, upper and pump, but init_from"):
        train(
            "ensemble/logs", data=learned[1], columns=columns, widths=[32] * 2, init_from=learned[0]
        )


def retimed(log, path, name, factor, start=0, rows=None):
    """Write the tanks' log with another clock."""
    table = np.loadtxt(log, delimiter=",", skiprows=1)[:rows]
    table[:, 1] = start + factor * table[:, 1]
    np.savetxt(path, table, delimiter=",", header=f"trial,{name},upper,lower,pump")
    return path


@tanks
def test_eval_converts_another_unit_of_time_or_refuses_it(learned):
    run, log = learned

    def nll(*clock, **values):
        data = retimed(log, "other.csv", *clock, rows=200)
        return load_run(run.path, **values).evaluate(data=data)[0]["nll"]

    right = pytest.approx(nll("time", 1), abs=1e-3)
    assert nll("time_ms", 1000) == nll("time_ms", 1000, max_gap=0.6) == right
    assert nll("date", 1 / 86_400, 45_000, time_unit="d") == right
    for clock in (("time", 1000), ("date", 1 / 86_400, 45_000), ("time_ms", 1)):
        with pytest.raises(InputError, match=r"units of time seem to differ.*time_unit="):
            nll(*clock)


@pytest.mark.slow
@tanks
def test_init_from_refuses_another_unit_and_rows_that_it_trained_on(learned):
    run, log = learned
    values = {"columns": {"actions": ["pump"]}, "widths": [32] * 2, "init_from": run}
    with pytest.raises(InputError, match=r"500 ms in the data, but 0\.5 in init_from"):
        train("ensemble/logs", data=retimed(log, "ms.csv", "time_ms", 1000), **values)
    with pytest.raises(InputError, match="trained on rows that this run would hold out"):
        train("ensemble/logs", data=log, data_seed=1, **values)
    assert train("ensemble/logs", data=log, total_steps=1, **values).members[0].score < 0


@tanks
@pytest.mark.parametrize("values", [{"data_seed": 1}, {"validation_fraction": 0.5}])
def test_eval_never_passes_training_rows_as_held_out(learned, values):
    with pytest.raises(InputError, match="not what the run trained on"):
        load_run(learned[0].path, **values).evaluate()


@pytest.mark.slow
@pytest.mark.parametrize("clock", [{"time_ms": np.arange(40) * 100}, {}])
def test_plan_refuses_a_model_of_another_unit_of_time(clock):
    obs, action = np.split(np.random.default_rng(0).normal(size=(40, 4)), [3], axis=1)
    np.savez("log.npz", obs=obs, action=action, **clock)
    sizes = {"widths": [4], "batch_size": 4, "total_steps": 1, "validation_interval": 1}
    run = train("ensemble/logs", data="log.npz", **sizes)
    with pytest.raises(InputError, match=r"in the model, but 0\.1 in env=oderl-pendulum"):
        plan(run, "continuous_planning", env="oderl-pendulum")


@tanks
def test_longer_predictions_follow_the_model_and_stop_at_gaps(learned):
    model, lines = learned[0].model(), learned[1].read_text().splitlines()
    Path("gap.csv").write_text("\n".join(lines[:7] + lines[9:14]))  # Five steps, then four.
    log = read_log("gap.csv", Columns(actions="pump"))
    obs = log.obs[0]
    for action in log.action[:5]:
        obs = model(obs, action)
    errors = [column["rmse"] for column in assess(model, log)["columns"]]
    np.testing.assert_allclose(
        [each["5"] for each in errors], abs(obs - log.next_obs[4]), atol=1e-5
    )
    assert np.isnan(errors[0]["20"])


@tanks
def test_a_model_needs_no_data_and_checks_its_inputs(learned):
    shutil.copytree(learned[0].path, "copy")
    record = Path("copy/run.json")
    record.write_text(record.read_text().replace("tanks.csv", "gone.csv"))
    model = load_run("copy").model()
    assert (model.obs_names, model.action_names, model.dt) == (("upper", "lower"), ("pump",), 0.5)
    obs, action = np.random.default_rng(0).uniform(0, 2, (2, 1300, 2))
    together = model(obs, action[:, :1])  # In blocks, with padding.
    np.testing.assert_allclose(jax.vmap(model)(obs, action[:, 0]), together, atol=1e-5)
    assert jax.jacfwd(model, 1)(obs[0], action[0, :1])[0, 0] > 0, "pumping fills the upper tank"
    with pytest.raises(InputError, match=r"upper, lower\), not \[3\]"):
        model([1, 2, 3], [0])
    with pytest.raises(InputError, match=r"gone\.csv"):
        load_run("copy").evaluate()


def write_awkward(path, seed=0):
    """Two actions of different sizes, a stuck sensor, a steady drift, and a large offset."""
    random = np.random.default_rng(seed)
    action = random.uniform(-1, 1, (30, 20, 2)) * [1, 50]
    moving = 1e6 + np.cumsum(np.roll(action[..., 0], 1, 1), 1)
    drift = np.broadcast_to(0.1 * np.arange(20), moving.shape)
    np.savez(path, obs=np.stack([moving, np.full_like(moving, 7.3), drift], -1), action=action)


def test_a_sweep_reads_its_logs_once(capfd, monkeypatch):
    write_awkward("log.npz")
    monkeypatch.setattr("jaxrl_suite.ensemble.files.read_log", read := Mock(wraps=read_log))
    args = ["data=log.npz", "widths=8", "--sweep", "batch_size=4,8", "--dry-run", "--json"]
    code, out, err = call(capfd, "train", "ensemble/logs", *args)
    assert code == 0, err
    assert (len(json.loads(out)["groups"]), read.call_count) == (2, 1)


@pytest.mark.slow
def test_constant_columns_train_and_export(capfd):
    write_awkward("log.npz")
    run = train(
        "ensemble/logs", data="log.npz", widths=[8] * 3, total_steps=1000, learning_rate=0.01
    )
    assert "The change of obs_1, obs_2 is the same" in capfd.readouterr().err
    assert all(np.isfinite(column).all() for column in run.progress().values())
    model, obs, action = run.model(), [[1e6, 7.3, 0.5], [1e6 + 2, 7.3, 1]], [[0.5, 10], [-0.5, -40]]
    np.testing.assert_allclose(
        model(obs, action) - np.float32(obs), [[0.5, 0, 0.1], [-0.5, 0, 0.1]], atol=0.07
    )
    assert model(obs, action)[0, 1] == np.float32(7.3)

    with np.load("log.npz") as saved:
        np.savez(
            "unstuck.npz",
            obs=saved["obs"] + saved["action"][..., :1] * [0, 1, 0],
            action=saved["action"],
        )
    run.evaluate(data="unstuck.npz")
    assert "Warning: obs_1 varies here" in capfd.readouterr().err
    with pytest.raises(InputError, match="obs_1 varies in this data"):
        train("ensemble/logs", data="unstuck.npz", widths=[8] * 3, init_from=run)

    state = torch_io.load(run.export("model.pt", to="original"))
    folded = model.replace(weights=model_files.from_state_dict(state, model.weights, "model.pt"))
    for ours, theirs in zip(model.members(obs, action), folded.members(obs, action), strict=True):
        np.testing.assert_allclose(theirs, ours, atol=1e-4)


@pytest.mark.slow
def test_a_restore_follows_the_data_s_content_not_its_path(capfd):
    Path("job [1]").mkdir()
    write_awkward("job [1]/a.npz")
    Path("job [1]/job.yaml").write_text("trainer: ensemble\ndata: '*.npz'\nbootstrap: true\n")
    assert call(capfd, "train", "job [1]/job.yaml", *SMALL, "--out", "whole")[0] == 0
    call(capfd, "train", "job [1]/job.yaml", *SMALL, "--out", "cut", "--stop-after", 300)
    Path("job [1]/a.npz").rename("moved.npz")
    write_awkward("job [1]/a.npz", seed=1)
    before = contents("cut")
    code, _, err = call(capfd, "train", "cut")
    assert (code, contents("cut")) == (2, before)
    assert "not what the run started with" in err
    assert call(capfd, "train", "cut", "data=moved.npz")[0] == 0
    assert outcome("cut") == outcome("whole")


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("x,u\n1,0\n2,1\nnan,0\n4,1\n", "", "line 4"),
        ("x,u\n1,0\n2,1\n3,0\n", "columns.observations=speed", "speed"),
        ("x,y\n1,0\n2,1\n3,0\n", "", "columns.actions"),
        ("x,u\n1,0\n2,1\n", "", "one transition"),
        ("x,u\n1,0\n1,1\n1,0\n1,1\n", "", "nothing to learn"),
        ("x,u\n1,0\n2,1\n5,0\n3,1\n", "", "more than the 2 training rows"),
        ("x,u\n1,0\n2,1\n5,0\n3,1\n", "env=oderl-cancer", "volume, drug"),
        ("drug,volume,u0,u1\n1,0,1,1\n2,1,0,0\n", "env=oderl-cancer", "in that order"),
        ("t,x,u\n0,1,0\n1,2,1\n2,5,0\n3,3,1\n", "dt=10", "Drop dt"),
    ],
)
def test_bad_logs_exit_2(text, options, cause, capfd, monkeypatch):
    monkeypatch.delattr(Program, "compile_start")
    Path("log.csv").write_text(text)
    code, _, err = call(capfd, "train", "ensemble/logs", "data=log.csv", *options.split())
    assert (code, len(err.splitlines())) == (2, 1)
    assert cause in err
    assert not Path("runs").exists()
