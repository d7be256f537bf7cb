"""`Discrete` spaces of environments written in JAX."""

from unittest import mock

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces
from gymnax.wrappers import LogWrapper

from jaxrl_suite import InputError, load_run, train
from jaxrl_suite.envs.demonstrating import demonstrate
from jaxrl_suite.envs.task import Task
from jaxrl_suite.ppo.trainer import PPO
from jaxrl_suite.run.traced import TracedTrainer
from jaxrl_suite.trainer import checks, tracing_for
from tests.envs.test_task import config_of, play
from tests.support import envs


class Clock(envs.Probe):
    """Shows `step_reward` plus `clock` times the time, which should lie in 0 to 3."""

    def get_obs(self, state, params=None, key=None):
        return params.step_reward + params.clock * state.time

    def observation_space(self, params):
        return spaces.Discrete(4)


class NestedClock(Clock):
    def get_obs(self, state, params=None, key=None):
        return {"cue": state.cue, "pair": (state.cue, state.time)}

    def observation_space(self, params):
        box = spaces.Box(-1, 1, ())
        return spaces.Dict({"cue": box, "pair": spaces.Tuple([box, spaces.Discrete(4)])})


class Shifted(Clock):
    def merit(self, action, cue):
        return action

    def observation_space(self, params):
        return gymnasium.spaces.Discrete(3, start=-1)

    def action_space(self, params):
        return gymnasium.spaces.Discrete(2, start=5)


@pytest.mark.parametrize(
    ("env", "values", "message"),
    [
        (Clock, {"step_reward": -1}, r"observation -1\.0, outside its space Discrete\(4\)"),
        (Clock, {"length": 9}, r"observation 4\.0, outside .* 0 to 3"),
        (Clock, {"length": 9, "max_steps_in_episode": 4}, r"observation 4\.0"),
        (Clock, {"length": 2, "clock": 0.5}, r"observation 0\.5"),
        (LogWrapper(Clock()), {"length": 9}, r"observation 4\.0"),
        (NestedClock, {"length": 9}, r"observation 4 at pair\.1, outside"),
        (Shifted, {"length": 9}, r"2\.0, outside .*Discrete\(3, start=-1\), which holds -1 to 1"),
    ],
)
def test_an_observation_outside_its_space_is_named(env, values, message):
    with pytest.raises(InputError, match=message):
        Task(config_of(env, **values))


def test_the_observation_at_a_true_end_is_free():
    obs, outcome = play(Clock, 4, length=4)
    np.testing.assert_array_equal(obs, np.eye(4)[[1, 2, 3, 0]])
    assert np.isfinite(outcome.reward).all()
    assert not outcome.final_obs[-1].any()


def test_spaces_may_start_anywhere():
    obs, outcome = play(Shifted, 3, length=3, step_reward=-1, action_reward=1)
    np.testing.assert_array_equal(obs, np.eye(3)[[1, 2, 0]])
    np.testing.assert_array_equal(outcome.reward, [5 - 1] * 3)


def test_an_episode_that_leaves_the_space_later_has_no_return_and_its_replay_says_why():
    task = Task(config_of(Clock, length=4))

    def total(length):
        params = task.params({"env_params.length": length})
        return task.play(lambda *_: (jnp.int32(0), True), jax.random.key(0), params).total

    np.testing.assert_array_equal(jax.jit(jax.vmap(total))(np.array([4, 5])), [0, np.nan])
    checks.replay(total, 4)
    with pytest.raises(InputError, match=r"observation 4\.0"):
        checks.replay(total, 5)


def test_a_replay_does_not_blame_the_steps_that_an_accelerator_takes_past_the_end():
    task = Task(config_of(Clock, length=9, max_steps_in_episode=3))

    def total(key):
        return task.play(lambda *_: (jnp.int32(0), True), key, task.params({})).total

    with tracing_for("gpu"):
        checks.replay(total, jax.random.key(0))


def test_training_holds_no_callback():
    config = config_of(Clock, length=4)
    assert "callback" not in str(TracedTrainer(PPO, config, config.hypers()).step.jaxpr)


@pytest.mark.slow
def test_training_and_evaluation_name_an_observation_that_the_trial_did_not_reach(tmp_path):
    values = {"env": Clock, "widths": [8], "num_envs": 4, "rollout_steps": 8, "minibatch_size": 32}
    values |= {"trainer": "ppo", "total_steps": 64, "quiet": True}
    with pytest.raises(InputError, match=r"observation 4\.0, outside its space Discrete\(4\)"):
        train({**values, "sweep": {"env_params.length": [4, 5]}}, out=tmp_path / "swept")
    run = train(values, env_params={"length": 4}, stop_after=0, out=tmp_path / "run")
    with mock.patch("jaxrl_suite.envs.probing.check_observations"):
        longer = load_run(run.path, env=Clock, env_params={"length": 5})
        with pytest.raises(InputError, match=r"observation 4\.0"):
            longer.evaluate(episodes=2)


def test_random_actions_start_where_their_space_does():
    values = {"length": 2, "step_reward": -1, "action_reward": 1}
    task = Task(config_of(Shifted, **values))
    seeds = np.arange(8, dtype=np.uint32)
    found = demonstrate(task, lambda *_: (jnp.int32(5), True), task.params({}), seeds, 1.0)
    assert set(np.concatenate([episode.actions for episode in found.episodes])) == {5, 6}
