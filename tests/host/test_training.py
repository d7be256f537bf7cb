"""PPO in host simulators: what the update is given, restoring, and simulators that fail."""

import json
import sys
import time
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest

from jaxrl_suite import InputError, load_run, train
from jaxrl_suite.envs.simulator_episodes import evaluation_seeds
from jaxrl_suite.ppo.simulator_loop import simulator_seeds
from jaxrl_suite.ppo.trainer import PPO
from jaxrl_suite.run.placement import Placement
from tests.support.helpers import SMALL_PPO, call, outcome, spawn
from tests.support.simulators import FILE

pytestmark = pytest.mark.host
BASE = {"trainer": "ppo", "env": f"{FILE}:Scripted", **SMALL_PPO}


def collected(seeds=(5, 6, 7), first=0, **values):
    """Return a trainer, its hyper, and each member's first state and first two experiences."""
    config = PPO.Config.parse({k: v for k, v in (BASE | values).items() if PPO.Config.field_of(k)})
    ppo, placement = PPO(config), Placement(jax.devices()[:2], len(seeds))
    hyper = placement.scatter(jax.tree.map(lambda x: np.stack([x] * len(seeds)), config.hypers()))
    init = jax.jit(lambda seed: ppo.init(config.hypers(), {}, jax.random.key(seed)))
    states = [init(seed) for seed in seeds]
    placed = placement.scatter(jax.tree.map(lambda *each: jax.numpy.stack(each), *states))
    with ppo.host_loop.open(placement.spread, hyper, placed, seeds, first) as collect:
        return ppo, config.hypers(), states, *(collect(hyper, placed, lambda: None) for _ in "12")


def with_arrays(rollout):
    """Take each observation's only entry."""
    names = ("obs", "final_obs", "next_obs")
    return rollout._replace(**{name: getattr(rollout, name)[0] for name in names})


@pytest.mark.parametrize("env", ["NextStep", "SameStep"])
def test_a_rollout_has_both_kinds_of_end_and_their_final_observations(env):
    *_, first, second = collected(env=f"{FILE}:{env}")
    rollout, steps = with_arrays(first.rollout), np.tile([0, 1, 2, 0, 1, 2, 3, 4], 2)
    origins = (np.array([5, 6, 7])[:, None] + 997 * np.arange(4)) % 1000
    np.testing.assert_array_equal(rollout.obs[:, 0, :, 0], origins)
    for member, copy in np.ndindex(3, 4):
        own = rollout._make(x if x is None else x[member, :, copy] for x in rollout)
        np.testing.assert_array_equal(own.obs[:, 2], steps)
        np.testing.assert_array_equal(own.rewards, steps + 1)
        assert np.flatnonzero(own.terminated).tolist() == [2, 10]
        assert np.flatnonzero(own.truncated).tolist() == [7, 15]
        assert own.final_obs[own.dones, 2].tolist() == [3, 5, 3, 5]
        taken = np.where(own.dones, own.final_obs[:, 3], np.roll(own.obs[:, 3], -1))
        np.testing.assert_array_equal(taken, own.actions)
    np.testing.assert_array_equal(rollout.next_obs, with_arrays(second.rollout).obs[:, 0])
    assert (first.is_first.all(), second.is_first.any()) == (True, False)


def test_a_warm_up_spreads_the_copies_and_is_not_reported():
    values = {"env_kwargs.terminate_at": 99, "env_kwargs.truncate_at": 99, "num_envs": 32}
    values |= {"warmup_steps": 4, "normalize_observations": True, "normalize_rewards": True}
    ppo, hyper, [state], first, _ = collected(seeds=(1,), **values)
    first = jax.tree.map(lambda x: x[0], first)
    times = with_arrays(first.rollout).obs[0, :, 2]
    assert set(times) == {1, 2, 3, 4}
    after, metrics = jax.jit(ppo.step)(hyper, {}, state, 0, first)
    np.testing.assert_array_equal(after.episodes.running[:, 0], times + 16)
    np.testing.assert_array_equal(after.episodes.running[:, 1], (times + 16) * (times + 17) / 2)
    assert metrics["Diagnostics/NewCompletedTrajs"].value == 0
    for moments in after.learner.weights[1:3]:
        assert round(float(moments.samples)) == 32 * 20


def test_a_lost_life_ends_the_return_but_not_the_episode():
    values = {"env_kwargs.terminate_at": 99, "gamma": 1, "lambda_value": 1, "learning_rate": 0}
    ppo, hyper, [state], first, _ = collected(seeds=(1,), value_head_scale=0, **values)
    first = jax.tree.map(lambda x: x[0], first)
    first.life_lost[:] = True
    _, metrics = jax.jit(ppo.step)(hyper, {}, state, 0, first)
    assert metrics["Diagnostics/NewCompletedTrajs"].value == 0
    assert float(metrics["valueLoss"].mean()) == pytest.approx(0.5 * np.mean(np.arange(1, 17) ** 2))
    np.testing.assert_allclose(metrics["klApprox"], 0, atol=1e-6, err_msg="it acted as it learns")


def test_a_swept_member_matches_its_solo_run_and_plays_as_its_policy_does():
    given = {**SMALL_PPO, "env": "gymnasium:CartPole-v1"}
    swept = train("ppo/cartpole", seeds=3, sweep={"learning_rate": [1e-2, 1e30]}, **given)
    solo = train("ppo/cartpole", seed=2, learning_rate=1e-2, **given)
    assert [member.status for member in swept.members] == ["finished"] * 3 + ["diverged"] * 3
    close = lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4)  # noqa: E731
    jax.tree.map(close, swept.weights(2), solo.weights())

    env, policy, lengths = gymnasium.make("CartPole-v1"), swept.policy(1), []
    for seed in evaluation_seeds(range(7, 30)).tolist():
        (obs, _), is_over = env.reset(seed=seed), False
        lengths.append(0)
        while not is_over:
            obs, _, *flags, _ = env.step(int(policy(obs)))
            is_over, lengths[-1] = any(flags), lengths[-1] + 1
    found = load_run(swept.path, greedy=True).evaluate(23, seed=7)[1]
    wanted = np.mean(lengths), np.std(lengths)
    assert (found["score"], found["score_std"]) == pytest.approx(wanted)
    short = load_run(swept.path, env_kwargs={"max_episode_steps": 4})
    assert short.evaluate(3, member=0)[0]["score"] == 4


def test_evaluation_and_restores_do_not_replay_training_s_episodes():
    each = [evaluation_seeds(range(80)), *(simulator_seeds(range(10), 8, i) for i in range(3))]
    assert len(set(np.concatenate(each))) == 4 * 80


@pytest.mark.parametrize("how", ["segfault", "misshape"])
def test_a_simulator_that_dies_is_an_error_and_the_run_goes_on_from_there(capfd, how):
    Path("doomed").touch()
    kwargs = {"how": how, "at": 16 * 3 + 5, "only_if": str(Path("doomed").absolute())}
    values = BASE | {"env": f"{FILE}:Dying", "env_kwargs": kwargs}
    Path("config.yaml").write_text(json.dumps(values))
    code, _, error = call(capfd, "train", "config.yaml", "--out", "run")
    assert (code, "The run is saved" in error) == (1, True), error
    [member], _ = outcome("run")
    assert (member["status"], member["steps"]) == ("stopped", 3 * 64)
    Path("doomed").unlink()
    assert call(capfd, "train", "config.yaml", "--out", "run")[0] == 0
    log = load_run("run").progress()
    assert log["Diagnostics/CumSteps"].tolist() == [192, 384, 576, 640]


def test_a_signal_does_not_wait_for_the_rollout_nor_a_closed_pipe_end_it():
    Path("config.yaml").write_text(json.dumps(BASE | {"env": f"{FILE}:Chatty"}))
    process = spawn("train", "config.yaml", "warmup_steps=100000", "--out", "run", "--json")
    assert "step\n" in iter(process.stderr.readline, "")
    process.stderr.close()
    time.sleep(1)
    process.terminate()
    assert (process.wait(60), json.load(process.stdout)["steps"]) == (143, 0)
    assert list(Path("run/checkpoints/0").iterdir())


def test_a_run_folder_cannot_bring_modules_to_the_workers(monkeypatch):
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path not in ("", ".")])
    Path("org.py").write_text("open('ran', 'w')")  # Python 3.11's pickle looks for that name.
    Path("Box2D.py").write_text("open('ran', 'w')")
    with pytest.raises(InputError):
        train(BASE, env="gymnasium:LunarLander-v3", env_kwargs={"nonsense": 1})
    assert not Path("ran").exists()


def test_a_restore_starts_new_episodes_and_counts_no_half_of_one():
    values = {"env_kwargs": {"terminate_at": 7, "truncate_at": 7}, "episode_window": 1000}
    train(BASE, out="run", stop_after=64, **values)
    log = train(BASE, out="run", **values).progress()
    assert {*log["LengthMin"], *log["LengthMax"]} == {7}
    assert log["Diagnostics/CumCompletedTrajs"][-1] == 4 * (16 // 7 + 9 * 16 // 7)


def test_a_sweep_over_the_simulator_s_arguments_gives_groups():
    run = train(BASE, total_steps=64, sweep={"simulator.time_limit": [1, 2]})
    assert [run.progress(member)["LengthMax"][0] for member in range(2)] == [1, 2]
    with pytest.raises(InputError, match=r"simulator\.time_limit=VALUE"):
        run.certify(return_range=(0, 9))


@pytest.mark.parametrize(
    ("config", "values", "reason"),
    [
        (BASE, {"env_params": {"g": 1}}, "env_kwargs.g"),
        (BASE, {"curriculum": {"g": {"start": 1, "until_step": 9}}}, "does not have"),
        (BASE, {"env": "gymnasium:"}, "needs a name"),
        (BASE, {"dataset": "data"}, "from a JAX environment"),
    ],
)
def test_what_a_simulator_cannot_do_is_refused(config, values, reason):
    with pytest.raises(InputError, match=reason):
        train(config, **values)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("preset", ["atari", "atari-dna", "atari-tvf"])
def test_an_atari_preset_trains(preset):
    small = {"num_envs": 2, "rollout_steps": 8, "minibatch_size": 16, "total_steps": 32}
    small |= {"base_channels": 2, "hidden_units": 8, "policy_opt": {"minibatch_size": 16}}
    run = train(f"ppo/{preset}", **small, warmup_steps=4, simulator={"time_limit": 12})
    log = run.progress()
    assert (run.members[0].status, log["LengthMax"][-1]) == ("finished", 12)
    assert log["entropyMax"][-1] == pytest.approx(np.log(6 if preset == "atari" else 18), abs=0.02)
