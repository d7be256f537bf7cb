"""Environments whose step returns one flag, as in gymnax 0.0.x and Craftax."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import spaces

from jaxrl_suite import InputError
from jaxrl_suite.ensemble.collect import collect_random
from jaxrl_suite.ensemble.config import EnsembleConfig
from jaxrl_suite.envs import adapters
from jaxrl_suite.envs.task import Task
from tests.envs.test_task import config_of, play
from tests.support import envs


@struct.dataclass
class Params:
    length: int = 5
    scale: float = 1.0
    max_timesteps: int = 3


class Bare:
    """Counts its steps, and never resets itself."""

    default_params = Params()

    def reset(self, key, params):
        return jnp.zeros(1), jnp.int32(0)

    def step(self, key, time, action, params):
        done = (time + 1 >= params.length) | (time + 1 >= params.max_timesteps)
        return jnp.float32(time + 1)[None], time + 1, 1.0, done, {"time": time + 1}

    def action_space(self, params):
        return spaces.Discrete(2)


class Resetting(Bare):
    def step(self, key, time, action, params):
        obs, time, reward, done, info = super().step(key, time, action, params)
        return obs * ~done, time * ~done, reward, done, info


class WithFinal(Resetting):
    def step(self, key, time, action, params):
        *rest, info = super().step(key, time, action, params)
        return *rest, info | {"final_observation": jnp.float32(time + 1)[None]}


class Layered(Bare):
    """Its `step` only adds a reset to `step_env`."""

    step_env, reset_env = Bare.step, Bare.reset

    def reset(self, key, params):
        return self.reset_env(key, params)

    @functools.partial(jax.jit, static_argnums=0)
    def step(self, key, state, action, params):
        *after, reward, done, info = self.step_env(key, state, action, params)
        pairs = zip(self.reset_env(key, params), after, strict=True)
        return *(jnp.where(done, *pair) for pair in pairs), reward, done, info


class Scaled(Layered):
    def step(self, key, state, action, params):
        obs, state, reward, done, info = super().step(key, state, action, params)
        return obs, state, params.scale * reward, done, info


class Clipped(Layered):
    def step(self, key, state, action, params):
        obs, state, reward, done, info = super().step(key, state, action, params)
        return obs, state, jnp.minimum(reward, 0.5), done, info


class Unlucky(Layered):
    """Nearly always, its step is `step_env`'s."""

    def step(self, key, state, action, params):
        obs, state, reward, done, info = super().step(key, state, action, params)
        return obs, state, jnp.where(jax.random.uniform(key) < 0.01, 0, reward), done, info


class Halved(Layered):
    def step(self, key, state, action, params):
        obs, state, reward, done, info = super().step(key, state, action, params)
        return obs, state, jnp.where(reward == 1, 0.5, reward), done, info


@pytest.mark.parametrize("env", [Bare, Resetting, WithFinal, Layered])
def test_the_limit_is_bootstrapped_from_the_last_observation_and_a_true_end_is_not(env):
    obs, outcome = play(env, 4)
    assert (outcome.truncated.tolist(), outcome.terminated.any()) == ([0, 0, 1, 0], False)
    assert (obs[:, 0].tolist(), outcome.final_obs[:, 0].tolist()) == ([1, 2, 0, 1], [1, 2, 3, 1])
    assert outcome.info[:, 0].tolist() == [1, 2, 3, 1]
    obs, outcome = play(env, 4, length=2)
    assert (outcome.terminated.tolist(), outcome.truncated.any()) == ([0, 1, 0, 1], False)
    assert obs[:, 0].tolist() == [1, 0, 1, 0]
    if env is not Resetting:
        assert outcome.final_obs[:, 0].tolist() == [1, 2, 1, 2]
    assert Task(config_of(env, max_timesteps=7)).time_limit == 7


def test_an_observation_of_the_time_left_is_not_taken_under_a_later_limit():
    class Clocked(Bare):
        def step(self, key, time, action, params):
            obs, *rest = super().step(key, time, action, params)
            return params.max_timesteps - obs, *rest

    assert play(Clocked, 3)[1].final_obs[:, 0].tolist() == [2, 1, 0]


def test_a_step_that_drops_a_flag_of_gymnax_s_own():
    obs, outcome = play(envs.FiveValues, 3, length=9, max_steps_in_episode=2)
    assert (outcome.truncated.tolist(), outcome.terminated.any()) == ([0, 1, 0], False)
    assert (obs[:, 1].tolist(), outcome.final_obs[:, 1].tolist()) == ([1, 0, 1], [1, 2, 1])


@pytest.mark.parametrize("env", [Scaled, Clipped, Halved])
def test_a_step_that_does_more_than_reset_is_not_bypassed(env):
    np.testing.assert_array_equal(play(env, 2, scale=0.5)[1].reward, 0.5)


def test_only_a_step_that_adds_nothing_but_a_reset_is_bypassed():
    assert [adapters._only_forwards(env()) for env in (Layered, Unlucky)] == [True, False]


def test_no_model_learns_from_a_transition_that_may_span_a_reset():
    with pytest.raises(InputError, match="final_observation"):
        collect_random(EnsembleConfig.parse({"env": Resetting, "data": "random", "total_steps": 1}))


def test_a_limit_that_shows_in_the_observation_behind_a_reset_is_a_true_end():
    class Clocked(Resetting):
        def step(self, key, time, action, params):
            obs, *rest = super().step(key, time, action, params)
            return 1 - obs / params.max_timesteps, *rest

    outcome = play(Clocked, 3)[1]
    assert (outcome.terminated.tolist(), outcome.truncated.any()) == ([0, 0, 1], False)
    assert any("counts as a true end" in note for note in Task(config_of(Clocked)).notes)
