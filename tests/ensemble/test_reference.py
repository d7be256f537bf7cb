"""Values computed by the Active Observing code, through the functions that training calls."""

import functools
import hashlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_suite.api.plan_models import open_subject
from jaxrl_suite.ensemble import losses
from jaxrl_suite.ensemble.config import EnsembleConfig
from jaxrl_suite.ensemble.data_source import Batch
from jaxrl_suite.ensemble.network import Gaussians
from jaxrl_suite.ensemble.trainer import Ensemble
from jaxrl_suite.envs.control import TASKS, TICK
from jaxrl_suite.interop.active_observing import model_files
from jaxrl_suite.planning.config import PlannerConfig
from jaxrl_suite.planning.mppi import shifted
from jaxrl_suite.planning.task_model import TaskModel
from tests.support.helpers import reference_cases
from tests.support.samples import sample

pytestmark = pytest.mark.reference
cases = functools.partial(reference_cases, "ensemble.json")
[ENVS], [TRAINING], [THRESHOLDS] = cases("envs"), cases("training"), cases("thresholds")


def assert_close(ours, theirs, tolerance=1e-4):
    assert np.shape(ours) == np.shape(theirs)
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


@functools.cache
def published(name):
    [file] = sample(f"ensemble/{name}")
    return file, open_subject(file, 0, "best", {}).model


@pytest.mark.parametrize("name", ENVS)
def test_tasks(name):
    case, task, friction = ENVS[name], TASKS[f"oderl-{name.split('_')[0]}"], "friction" in name
    with jax.enable_x64():
        state, action, delta = (jnp.array(case[key]) for key in ("state", "action", "delta"))
        observe, reward = jax.jit(task.observe), jax.jit(task.reward)
        rate, euler, integrate = (
            jax.jit(lambda *args, method=method: method(*args, friction))
            for method in (task.rate, task.euler, task.integrate)
        )
        obs = observe(state)
        assert_close(obs, case["obs"], 1e-6)
        assert_close(rate(state, action), case["rhs"], 1e-6)
        assert_close(reward(obs, action), case["reward"], 1e-6)
        assert_close(observe(euler(state, action, delta)), case["next_obs"], 1e-6)

        rollout = case["rollout"]
        state = jnp.array(rollout["state0"])
        for at, action in enumerate(jnp.array(rollout["actions"])):
            whole, rewards = integrate(state, action, 10 * TICK), 0
            for _ in range(10):
                state = euler(state, action, TICK)
                rewards += reward(observe(state), action)
            assert_close(state, rollout["states"][at], 1e-6)
            assert_close(whole, rollout["states"][at], 1e-6)
            assert_close(rewards, rollout["reward_sums"][at], 1e-6)


@pytest.mark.parametrize("case", cases("nll"))
def test_nll(case):
    change, means, logs = (jnp.array(case[key]) for key in ("y", "means", "log_variances"))
    assert_close(losses.nll(change, Gaussians(means, logs)).mean(1), case["from_log_variance"])
    assert_close(losses.nll(change, Gaussians(means, logs)).mean(1), case["from_variance"])
    assert_close(losses.nll(change, Gaussians(means[0], logs[0])).mean(), case["single"])


@pytest.mark.parametrize("case", cases("models"), ids=lambda case: case["env"])
def test_published_models(case):
    file, model = published(case["file"])
    assert hashlib.sha256(file.read_bytes()).hexdigest() == case["sha256"]
    assert model.network.timed == (case["model"] == "pe")
    inputs = case["obs"], case["action"], np.ravel(case["delta"])
    members, prediction = model.members(*inputs), model.predict(*inputs)
    assert_close(members.means, case["means"])
    assert_close(members.log_variances, case["log_variances"])
    assert_close(members.combined()[0], case["mean"])
    assert_close(prediction.mean, np.add(case["obs"], case["mean"]))
    assert_close(prediction.variance, case["variance"])


@pytest.mark.parametrize("case", cases("mppi"), ids=lambda case: case["env"])
def test_mppi(case):
    model = None if case["dynamics"] == "oracle" else published(case["dynamics"])[1]
    noise = jnp.array(case["noise"])
    config = PlannerConfig(rollouts=len(noise), horizon=noise.shape[1], temperature=case["lambda"])
    planner = TaskModel(TASKS[f"oderl-{case['env']}"], case["delta"], model).planner(config)
    before = shifted(jnp.array(case["plan_before"]), 1) if case["warm_start"] else None
    update = jax.jit(planner.update)(jnp.array(case["obs"]), before, noise)
    for name, value in update._asdict().items():
        assert_close(value, case[name])


@pytest.mark.parametrize("run", TRAINING["runs"])
def test_training(run):
    theirs, initial = run["config"], {k: np.float32(x) for k, x in TRAINING["initial"].items()}
    initial = {key: np.asarray(value) for key, value in initial.items()}
    obs, action, delta, after = (
        np.float32(TRAINING[key]) for key in ("obs", "action", "delta", "next_obs")
    )
    rows, batch_size = Batch(obs, action, delta.ravel(), after - obs), 4
    per_epoch = len(obs) // batch_size
    config = EnsembleConfig.parse(
        model_files.config_of("renamed.pt", initial, "initial")
        | {
            "total_steps": len(run["member_losses"]),
            "batch_size": batch_size,
            "max_samples": len(obs),
            "validation_interval": per_epoch,
            "validation_size": 0,
            "learning_rate": theirs.get("learning_rate", 1e-4),
            "weight_decay": theirs.get("weight_decay"),
            "max_grad_norm": theirs.get("clip_grad_norm", 0.1)
            if theirs.get("clip_grad_norm_on")
            else None,
            "schedule": "step" if theirs.get("use_lr_scheduler") else "constant",
            "decay_epochs": theirs.get("lr_scheduler_step_size", 20),
            "decay_factor": theirs.get("lr_scheduler_gamma", 0.1),
        }
    )
    trainer, hyper = Ensemble(config), config.hypers()

    @jax.jit
    def unshuffled(hyper, data, key, update):
        ids = update % per_epoch * batch_size + jnp.arange(batch_size)
        return Batch(*(jnp.asarray(x)[ids] for x in rows))

    def assert_tensors(weights, wanted):
        ours = model_files.to_state_dict(weights, config.network)
        for key, value in wanted.items():
            assert_close(ours[key], value)

    trainer.batches.draw = unshuffled
    state = jax.jit(trainer.init)(hyper, trainer.data, jax.random.key(0))
    state = trainer.adopt(state, model_files.from_state_dict(initial, state.best, "initial"))
    grads, _ = jax.jit(trainer.learner.gradient)(hyper, state.best, unshuffled(hyper, (), None, 0))
    assert_tensors(state.best._replace(params=grads), run["first_gradient"])

    learner, update = state.learner, jax.jit(trainer.learner.update)
    for at, wanted in enumerate(run["member_losses"]):
        learner, fit = update(hyper, learner, unshuffled(hyper, (), None, at), at)
        assert_close(fit.losses, wanted)

    step = jax.jit(trainer.step)
    for i in range(config.total_steps // per_epoch):
        state, metrics = step(hyper, trainer.data, state, i)
    assert_tensors(trainer.weights(state)["last"], run["final"])
    assert_close(metrics["LastLoss"].value, run["train_loss"])
    assert_close(metrics["BestValidationNLL"].value, run["best_val_loss"])


def test_thresholds():
    for dt, tasks in THRESHOLDS.items():
        for name, pair in tasks.items():
            assert model_files.THRESHOLDS[name][float(dt)] == (
                pair["continuous"],
                pair["discrete"],
            )
