"""The ensemble as a trainer."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxrl_suite import import_run, load_run, train
from jaxrl_suite.api.plan_models import open_subject
from jaxrl_suite.ensemble.config import EnsembleConfig
from jaxrl_suite.ensemble.learner import Learner
from jaxrl_suite.ensemble.synthetic import task_scales
from jaxrl_suite.ensemble.trainer import Ensemble
from jaxrl_suite.envs.control import TASKS
from jaxrl_suite.run.program import Program
from tests.support.helpers import call, outcome, rows

SMALL = {
    "activation": "silu",
    "widths": [24] * 3,
    "ensemble_size": 3,
    "total_steps": 3000,
    "validation_size": 256,
}
SWEEP = {"learning_rate": [0.01, 1e30], "env_params.observation_noise": [0.01, 0.3]}
swept = pytest.mark.xdist_group("ensemble sweep")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train("ensemble/pendulum", sweep=SWEEP, out=tmp_path_factory.mktemp("sweep"), **SMALL)


@pytest.mark.slow
@swept
def test_it_learns_the_dynamics_and_the_noise(run):
    assert [member.status for member in run.members] == ["finished"] * 2 + ["diverged"] * 2
    quiet, noisy, *_ = run.evaluate(10)
    assert quiet["mse_short"] < 0.02, "predicting no change gives 0.4"
    assert 0.93 < noisy["coverage"] < 0.97
    deviation = np.sqrt(run.model(1).predict([0.0, 1.0, 1.0], [0.5]).variance)
    np.testing.assert_allclose(deviation, 0.3, rtol=0.15)


@pytest.mark.slow
@swept
def test_a_stopped_sweep_restores_to_the_same_bits(run):
    train(run.path / "config.yaml", out="cut", stop_after=1000)
    train("cut")
    assert outcome("cut") == outcome(run.path)


@pytest.mark.slow
@swept
def test_an_exported_model_comes_back_as_itself_under_any_name(run):
    file = run.export("out/", to="original", member=1)
    assert file.name.startswith("pe_oderl-pendulum_ts-grid-exp-0.1_0_")
    assert file.name.endswith("observation-noise-0.3_friction-False_model-3-24-log-var-True.pt")
    back = import_run(file.rename("mine.pt"), "back")
    assert back.evaluate(2)[0]["nll"] == pytest.approx(
        run.evaluate(2, member=1)[0]["nll"], abs=1e-5
    )
    assert open_subject(back, 0, "best", {}).published_threshold is None


@pytest.mark.slow
@swept
def test_best_and_last_are_kept_apart_and_training_can_end_with_control(run, capfd):
    options = {"schedule": "step", "decay_epochs": 1, "decay_factor": 30}
    options |= {"learning_rate": 3e-3, "max_samples": 3200, "validation_interval": 50}
    control = {"episodes": 2, "rollouts": 200, "horizon": 15}
    values = SMALL | options | {"total_steps": 150, "log_interval": 50}
    after = train("ensemble/pendulum", init_from=run.path, control=control, **values)
    log, [member] = after.progress(), after.members
    np.testing.assert_allclose(log["LearningRate"], [3e-3, 0.09, 2.7], rtol=1e-5)
    nlls = [run.members[0].score, *log["ValidationNLL"]]
    np.testing.assert_allclose(log["BestValidationNLL"], np.minimum.accumulate(nlls)[1:], 1e-5)
    assert member.score < nlls[-1] - 1
    best, last = (after.evaluate(2, weights=which)[0]["nll"] for which in ("best", "last"))
    assert best < last - 1
    assert np.isnan(log["total_reward"][:-1]).all()
    assert member.results["total_reward"] == log["total_reward"][-1] > -3.2, "random gets -3.9"


@pytest.mark.slow
def test_a_discrete_model_of_any_gymnax_task_stops_at_its_time_budget(capfd):
    args = "env=MountainCar-v0 model=pe-discrete collect_rows=3000 widths=16 total_steps=1e8"
    code, out, _ = call(capfd, "train", "ensemble/logs", *args.split(), "max_seconds=0.5", "--json")
    result = json.loads(out)
    assert (code, result["members"][0]["status"]) == (0, "stopped")
    model = load_run(result["run_dir"]).model()
    left, right = (
        model([-0.5, 0], action, delta) for action, delta in (([1, 0, 0], 1), ([0, 0, 1], 9))
    )
    assert right[1] - left[1] == pytest.approx(0.002, rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("bootstrap", [False, True])
def test_networks_train_alike_in_arrays_of_their_own(bootstrap):
    values = {"env": "oderl-cancer", "widths": 8, "ensemble_size": 2, "bootstrap": bootstrap}
    values |= {"total_steps": 3, "validation_interval": 3, "validation_size": 0, "substeps": False}
    config = EnsembleConfig.parse(values | {"max_grad_norm": 0.1, "learning_rate": 0.01})
    trainer, hyper, found = Ensemble(config), config.hypers(), []
    start = jax.jit(trainer.init)(hyper, trainer.data, jax.random.key(0))
    for is_concurrent in (False, True):
        trainer.is_concurrent = is_concurrent
        found.append(jax.jit(lambda: trainer.step(hyper, trainer.data, start, 0)[0].learner)())
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-6), *found)


def test_the_cosine_schedule_ends_at_zero():
    config = EnsembleConfig.parse({"env": "oderl-cancer", "total_steps": 60, "schedule": "cosine"})
    rates = [
        Learner(config, 1, 60).learning_rate(config.hypers(), at) for at in (0, 20, 30, 60, 99)
    ]
    np.testing.assert_allclose(rates, [1e-4, 7.5e-5, 5e-5, 0, 0], atol=1e-10)


@pytest.mark.parametrize(("kind", "deviation"), [("xavier", 1 / 16), ("normal", 0.5)])
def test_initial_weights(kind, deviation):
    network = EnsembleConfig.parse({"env": "oderl-pendulum", "total_steps": 1}).network
    scales = task_scales(TASKS["oderl-pendulum"])
    params = network.init(jax.random.key(0), scales, 5, [256] * 3, kind).params
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == 673_316
    assert params["layer1"]["kernel"].std() == pytest.approx(deviation, rel=0.01)
    assert np.abs(params["layer1"]["bias"]).max() == pytest.approx(1 / 16, rel=0.01)


@pytest.mark.parametrize(
    ("values", "inputs"),
    [
        ({}, [1, 1, 2, -1, 0.5]),
        ({"normalize_time": False}, [1, 1, 2, -1, 0.2]),
        ({"normalize": False}, [916.7379, 7.9212, 2 / 3, -1 / 3, 0.2]),
        ({"model": "pe-discrete"}, [1, 1, 2, -1]),
    ],
)
def test_the_networks_inputs(values, inputs):
    network = EnsembleConfig.parse({"env": "oderl-cancer", "total_steps": 1, **values}).network
    rows = np.float32([[916.7379, 7.9212]]), np.float32([[2, -1]]), np.float32([0.2])
    np.testing.assert_allclose(
        network._inputs(task_scales(TASKS["oderl-cancer"]), *rows), [inputs], 1e-5
    )


@pytest.mark.slow
def test_epochs_give_the_length_and_a_restore_may_raise_them(capfd):
    values = np.random.default_rng(0).random((3, 45, 1))
    np.savez("log.npz", **dict(zip(("obs", "action", "next_obs"), values, strict=True)))
    config = {"trainer": "ensemble", "data": "log.npz", "widths": [2], "batch_size": 4}
    config |= {"validation_size": 0, "log_interval": 1}
    whole = train(config, epochs=3, out="whole")
    assert whole.members[0].steps == 3 * 11
    assert [float(row["Epoch"]) for row in rows("whole")] == pytest.approx([1, 2, 3])
    train(config, epochs=2, out="cut")
    train("cut", epochs=3)
    assert "epochs rises from 2 to 3" in capfd.readouterr().err
    assert outcome("cut") == outcome("whole")


BAD = {
    "logs": "data=FILE",
    "logs data=nowhere/*.csv": "nowhere",
    "logs data=log.csv env_params.friction=true": "need an env",
    "logs env=CartPole-v1 data=synthetic": "needs one of oderl-pendulum",
    "logs env=CartPole-v1 control.episodes=1": "control.episodes needs",
    "pendulum env=oderl-pendulm": "Did you mean 'oderl-pendulum'",
    "pendulum data=collect collect_rows=99 dt=0.1": "steps are of about 0.01",
    "pendulum model=gp": "'pe' or 'pe-discrete'",
    "pendulum activation=sillu": "Did you mean 'silu'",
    "pendulum total_steps=none": "total_steps=VALUE, or else epochs",
    "pendulum epochs=1e7": "Give at most",
    "pendulum max_samples=10": "more than the 10 training rows",
    "pendulum dt=0.015 control.episodes=1": "whole simulator steps",
    "pendulum training_batch_size=8": "Did you mean 'batch_size'",
    "pendulum --sweep decay_factor=0.1,0.5": "no effect",
}


@pytest.mark.parametrize("line", BAD)
def test_bad_input_exits_2(line, capfd, monkeypatch):
    monkeypatch.delattr(Program, "compile_start")
    code, _, err = call(capfd, "train", *f"ensemble/{line}".split())
    assert (code, len(err.splitlines())) == (2, 1)
    assert BAD[line] in err
    assert not list(Path().iterdir())
