"""`data=online`, and planning with any ensemble in any JAX task."""

import json
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces

from jaxrl_suite import InputError, load_run, make_report, make_train, plan, train
from jaxrl_suite.ensemble.buffer import Buffer, BufferBatches
from jaxrl_suite.ensemble.config import EnsembleConfig
from jaxrl_suite.ensemble.data_source import Batch
from jaxrl_suite.ensemble.log import Log
from jaxrl_suite.ensemble.recorded import as_batch, measure_scales
from jaxrl_suite.ensemble.trainer import Ensemble
from jaxrl_suite.envs.loading import load_env
from jaxrl_suite.planning.actions import ActionCoding
from jaxrl_suite.planning.objective import pendulum_reward
from jaxrl_suite.run.program import Program
from jaxrl_suite.trainer import Actions
from tests.support.envs import ContinuousProbe, Probe
from tests.support.helpers import ROOT, call, outcome, rows
from tests.support.masked_envs import DoorsAndLever

REWARDS = ROOT / "examples/rewards.py"
TINY = {
    "trainer": "ensemble",
    "data": "online",
    "widths": [16],
    "ensemble_size": 2,
    "activation": "silu",
    "learning_rate": 0.02,
    "online": {"rollout_steps": 50, "updates": 150, "horizon": 5, "rollouts": 32},
    "total_steps": 200,
    "eval_episodes": 8,
}
PUCK = {
    "env": f"{ROOT}/examples/env.py:Puck",
    "reward": f"{REWARDS}:puck_reward",
    "terminated": f"{REWARDS}:puck_arrived",
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Its buffer fills, and its second member plans no better than chance."""
    options = {"online.buffer_size": 120, "bootstrap": True, "checkpoint_every": 100}
    sweep, out = {"online.temperature": [0.05, 1e6]}, tmp_path_factory.mktemp("puck")
    return train(TINY, sweep=sweep, out=out, **PUCK, **options)


def test_it_learns_to_act_and_logs_returns_against_environment_steps(run):
    summary, log = run.summary(), [row for row in rows(run.path) if row["member"] == "0"]
    assert (summary["unit"], summary["subject"]) == ("steps", "Puck")
    assert summary["score_name"] == "Eval/ReturnAverage"
    planned, aimless = (member.score for member in run.members)
    assert aimless < -30 < -12 < planned

    def column(name):
        return [float(row[name]) for row in log]

    assert column("Diagnostics/CumSteps") == [50, 100, 150, 200]
    assert column("BufferSize") == [50, 100, 120, 120]
    assert column("ReturnMax")[-1] > -12
    assert column("Diagnostics/CumCompletedTrajs")[-1] > 5
    # These compare the user's functions with the task, so a row that spanned a reset would show.
    assert max(column("RewardError")) < 1e-6
    assert column("TerminationErrors") == column("FailedPlans") == [0] * 4
    assert column("ValidationMSE")[-1] < 1e-3 * column("ValidationMSE")[0]


def test_its_policy_carries_a_plan_and_its_model_needs_no_code(run):
    policy = run.policy(0)
    carry, action = policy.step(policy.initial_carry(), [[0.8, 0.8, 0, 0], [-0.8, -0.8, 0, 0]])
    assert carry.shape == (2, 5, 2)
    np.testing.assert_array_equal(np.sign(action.sum(1)), [-1, 1])
    with pytest.raises(InputError, match="has memory"):
        policy([0, 0, 0, 0])

    stranger = load_run(run.path)
    np.testing.assert_allclose(
        stranger.model()([0.3, 0, 0, 0], [0.3, -0.7]), [0.32, -0.02, 0.1, -0.1], atol=0.02
    )
    with pytest.raises(InputError, match="trust"):
        stranger.policy()


@pytest.mark.slow
def test_a_stopped_sweep_restores_to_the_same_bits(run):
    train(run.path / "config.yaml", out="cut", stop_after=150, trust_code=True)
    train("cut", trust_code=True)
    assert outcome("cut") == outcome(run.path)


@pytest.mark.slow
def test_eval_plan_and_record_play_the_same_episodes(run, capfd):
    [member] = run.evaluate(4, member=0)
    code, out, _ = call(capfd, "plan", run.path, "--episodes", 4, "--trust-code", "--json")
    random, planned = json.loads(out)["policies"]
    assert (code, random["policy"], planned["policy"]) == (0, "random", "continuous_planning")
    assert planned["return"] == pytest.approx(member["score"])
    assert planned["observations"] == member["length"] < random["observations"]
    assert run.record("demos.npz", 4)["mean_return"] == pytest.approx(member["score"], rel=0.05)
    with pytest.raises(InputError, match="no network to export"):
        run.export("policy.pt", to="torch")
    [row, _] = make_report(run.path).rows
    assert row.entry.groups[0].unit == "steps"


@pytest.mark.slow
def test_a_model_of_logged_discrete_actions_plans_in_the_task():
    env, params = load_env("CartPole-v1", {})

    def transition(key):
        keys = jax.random.split(key, 3)
        state = env.reset_env(keys[0], params)[1]
        state = jax.tree.map(lambda x: 4 * x, state)
        action = jax.random.randint(keys[1], (), 0, 2)
        return env.get_obs(state), action, env.step_env(keys[2], state, action, params)[0]

    obs, action, after = jax.jit(jax.vmap(transition))(jax.random.split(jax.random.key(0), 1000))
    np.savez("log.npz", obs=obs, action=action, next_obs=after)
    small = {"widths": 16, "ensemble_size": 2, "total_steps": 1000, "learning_rate": 0.02}
    logged = train("ensemble/logs", data="log.npz", **small)
    found = runpy.run_path(str(REWARDS))
    task = {"env": "CartPole-v1", "env_params": {"max_steps_in_episode": 100}}
    objective = {"reward": found["cartpole_reward"], "terminated": found["cartpole_fell"]}
    result = plan(logged, episodes=3, horizon=10, rollouts=32, **task, **objective)
    assert result["policies"][0]["return"] < 50 < 90 < result["return"]
    for cause, values in {
        "Set env=NAME": {},
        "needs reward=": task,
        "but env=Pendulum-v1 has": {"env": "Pendulum-v1"},
    }.items():
        with pytest.raises(InputError, match=cause):
            plan(logged, **values)


@pytest.mark.slow
def test_fit_obeys_a_mask_on_actions_of_several_parts():
    def reward(obs, action):
        return jnp.sum(action != 1) + (action[0] != 6) + (action[1] == 0)

    options = {"online.num_envs": 4, "online.rollout_steps": 8, "online.updates": 2}
    options |= {"online.horizon": 1, "online.warm_start": False, "total_steps": 64}
    fit = make_train(TINY, env=DoorsAndLever, reward=reward, eval_episodes=0, **options)
    out = jax.jit(fit)(jax.random.key(0))
    assert out.metrics["ReturnMin"].min() == 8, "a forbidden action is fined"
    obs = {"clock": [0.0], "action_mask": [False, True, True, True, False]}
    assert out.policy(obs).tolist() == [7, -1]
    assert out.model.action_names == tuple(f"action_{at}" for at in range(5))


class Faulty(ContinuousProbe):
    """Its third step's observation is NaN."""

    def get_obs(self, state, params=None, key=None):
        return jnp.array([state.cue, jnp.where(state.time == 3, jnp.nan, state.time)])


@pytest.mark.slow
def test_steps_that_are_not_finite_are_counted_and_not_learned():
    values = {"env": Faulty, "reward": lambda obs, action: action[0], "env_params.length": 5}
    values |= {"online.rollout_steps": 20, "online.updates": 2, "online.random_steps": 10}
    out = jax.jit(make_train(TINY, total_steps=20, eval_episodes=0, **values))(jax.random.key(0))
    counts = [out.metrics[name][0] for name in ("NonFiniteSteps", "BufferSize", "FailedPlans")]
    assert (counts, out.diverged) == ([8, 12, 2], False)


def test_tried_choices_follow_the_plan_and_favour_none_in_a_tie():
    coding = ActionCoding(Actions(True, 3, ()), 0, True, None)
    logits, mask = jnp.log(jnp.float32([[1, 1, 1], [1, 1, 1], [1, 2, 5]])), jnp.array([0, 1, 1]) > 0
    tried = jax.jit(coding.draw_rows, static_argnums=3)(jax.random.key(0), logits, mask, 20_000)
    shares = [[0, 1 / 2, 1 / 2], [1 / 3] * 3, [1 / 8, 2 / 8, 5 / 8]]
    np.testing.assert_allclose((np.mean(tried, 0) + 1) / 2, shares, atol=0.015)


def numbered(*numbers):
    x = jnp.float32(numbers)
    return Batch(x[:, None], x[:, None], x, x[:, None])


def test_a_full_buffer_drops_its_oldest_rows():
    add = jax.jit(Buffer.add)
    buffer = add(Buffer.empty(4, 1, 1), numbered(1, 2, 3, 4), jnp.array([1, 0, 1, 1], bool))
    assert (buffer.size, buffer.rows.delta.tolist()) == (3, [1, 3, 4, 0])
    buffer = add(buffer, numbered(5, 6, 7, 8), jnp.array([1, 1, 0, 1], bool))
    assert (buffer.size, buffer.rows.delta.tolist()) == (4, [6, 8, 4, 5])


def test_a_buffer_measures_the_scales_of_its_rows_alone():
    random, size = np.random.default_rng(0), 500
    clock = np.arange(size) / 10
    obs = np.stack([random.normal(1e4, 300, size), np.full(size, 0.7), clock], 1)
    after = obs + np.stack([random.normal(5, 2, size), 0 * clock, np.full(size, 0.1)], 1)
    log = Log(obs, obs[:, :1] / 1e9, np.ones(size), after, *[None] * 4)
    batch = as_batch(log)._replace(change=np.float32(after) - np.float32(obs))
    found = jax.jit(lambda x: Buffer.empty(900, 3, 1).add(x, np.ones(size, bool)).scales())(batch)
    assert found.varies.tolist() == [True, False, False]
    for ours, theirs in zip(found, measure_scales(log), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_each_network_draws_from_its_own_resample_of_the_filled_rows():
    config = EnsembleConfig.parse({"total_steps": 1, "bootstrap": True, "batch_size": 2000})
    buffer = Buffer(numbered(*range(1, 101), *[0] * 50), jnp.int32(100))
    drawn = jax.jit(BufferBatches(config).draw)({}, buffer, jax.random.key(0), jnp.int32(0))
    seen = [frozenset(each.tolist()) for each in drawn.delta]
    assert len(set(seen)) == 5
    assert all(50 < len(each) < 76 and 0 not in each for each in seen)


def test_the_shipped_reward_is_the_pendulum_s():
    env, params = load_env("Pendulum-v1", {})
    state = env.reset_env(jax.random.key(0), params)[1].replace(theta=-4.0, theta_dot=3.0)
    torque = jnp.array([1.5])
    theirs = env.step_env(jax.random.key(0), state, torque, params)[2]
    assert pendulum_reward(env.get_obs(state), torque) == pytest.approx(float(theirs), rel=1e-5)


def test_offline_data_leaves_the_online_keys_out():
    config = EnsembleConfig.parse({"env": "oderl-cancer", "total_steps": 1, "online.sigma": 2})
    assert not [key for key in config.hypers() if key.startswith("online.")]
    assert list(Ensemble(config).idle_keys) == ["online"]


def test_a_continuous_time_task_says_that_it_ignores_dt():
    values = {"env": "oderl-pendulum", "data": "online", "total_steps": 1}
    config = EnsembleConfig.parse(values | {"dt": 0.1})
    assert "env_params.dt" in Ensemble(config).idle_keys["dt"]


@pytest.mark.parametrize("key", ["online.rollouts=8", "reward=jax.numpy:dot"])
def test_an_evaluation_that_does_not_plan_refuses_the_planner_s_keys(key, run, capfd):
    code, _, err = call(capfd, "eval", run.path, "data=collect", key, "--trust-code")
    assert code == 2
    assert "Add data=online" in err


class Unbounded(Probe):
    def merit(self, action, cue):
        return action.sum()

    def action_space(self, params):
        return spaces.Box(-jnp.inf, jnp.inf, (1,))


BAD = {
    "needs reward=FILE.py:NAME": {"env": "CartPole-v1"},
    "Set env=NAME": {"env": None},
    "should be a function": {"reward": "pendulum"},
    r"one number for one step, not float32\[3\]": {"reward": lambda obs, action: obs},
    "missing 1 required": {"reward": lambda obs, action, after: 0.0},
    "IndexError": {"reward": lambda obs, action: obs[3]},
    "TracerBoolConversionError": {"reward": lambda obs, action: 1.0 if obs[0] else 0.0},
    "one bool": {"terminated": lambda obs, action: obs[0]},
    "no finite bounds": {"env": Unbounded},
    "cannot hold the 100 steps": {"online.buffer_size": 99},
    "epochs needs epochs of one size": {"epochs": 2},
    "schedule=step needs": {"schedule": "step"},
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_input_is_refused_before_anything_is_written(cause, monkeypatch):
    monkeypatch.delattr(Program, "compile_start")
    with pytest.raises(InputError, match=cause):
        train("ensemble/pets-pendulum", **BAD[cause])
    assert not list(Path().iterdir())


BAD_PLANS = {
    "": "add --trust-code",
    "--trust-code --policy active_observing_control": "Use continuous_planning",
    "--trust-code --plot a.png": "eval --video",
    "--trust-code particles=5": "Unknown key 'particles' for this task",
    "--trust-code horizon=0": "horizon=0",
}


@pytest.mark.parametrize("line", BAD_PLANS)
def test_a_bad_plan_exits_2(line, run, capfd):
    code, _, err = call(capfd, "plan", run.path, *line.split())
    assert code == 2
    assert BAD_PLANS[line] in err
