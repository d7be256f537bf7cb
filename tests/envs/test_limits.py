"""Which ends are true ones, and which are time limits."""

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import environment
from gymnax.wrappers import LogWrapper

from jaxrl_suite import InputError
from jaxrl_suite.envs import adapters, probing
from jaxrl_suite.envs.control import TASKS
from jaxrl_suite.envs.task import Task
from tests.envs.test_task import config_of, play
from tests.support import envs

GYMNAX = [name for name in gymnax.registered_envs if "MNIST" not in name]


@struct.dataclass
class NoLimit(environment.EnvParams):
    length: int = 5


@struct.dataclass
class OneStep(NoLimit):
    max_steps_in_episode: int = 1


@struct.dataclass
class StaticLimit(NoLimit):
    max_steps_in_episode: int = struct.field(pytree_node=False, default=3)


def under(params, env):
    return lambda: (env, params)


class Countdown(envs.InlineLegacy):
    """Keeps the steps that are left in its state."""

    def reset_env(self, key, params):
        return jnp.zeros(1), envs.State(0, params.max_steps_in_episode)

    def step_env(self, key, state, action, params):
        state = envs.State(state.time + 1, state.cue - 1)
        return jnp.zeros(1), state, 1.0, (state.cue <= 0) | (state.time >= params.length), {}


class History(envs.InlineLegacy):
    """Its time limit sizes its state."""

    def reset_env(self, key, params):
        return jnp.zeros(1), envs.State(0, jnp.zeros(params.max_steps_in_episode))

    def step_env(self, key, state, action, params):
        seen = state.cue + (jnp.arange(params.max_steps_in_episode) == state.time)
        return super().step_env(key, state.replace(cue=seen), action, params)


class Bandit(envs.InlineLegacy):
    def step_env(self, key, state, action, params):
        return jnp.zeros(1), state, 1.0, True, {}


@pytest.mark.parametrize(
    "env",
    [
        Countdown,
        under(StaticLimit(), History()),
        under(StaticLimit(), LogWrapper(envs.InlineLegacy())),
    ],
)
def test_a_limit_that_is_static_or_kept_in_the_state_is_no_true_end(env):
    _, outcome = play(env, 3)
    assert (outcome.terminated.tolist(), outcome.truncated.tolist()) == ([0, 0, 0], [0, 0, 1])
    _, outcome = play(env, 3, length=2)
    assert (outcome.terminated.tolist(), outcome.truncated.tolist()) == ([0, 1, 0], [0, 0, 0])


@pytest.mark.parametrize(
    "env", [envs.Legacy(), envs.InlineLegacy(), LogWrapper(envs.InlineLegacy()), Countdown()]
)
def test_one_step_episodes_have_to_be_asked_for(env):
    with pytest.raises(InputError, match=r"one step.*env_params\.max_steps_in_episode=STEPS"):
        Task(config_of(under(NoLimit(), env)))
    assert play(under(NoLimit(), env), 2, max_steps_in_episode=1)[1].truncated.all()
    assert play(under(OneStep(), env), 2)[1].truncated.all()


def test_an_environment_that_gymnax_s_default_limit_does_not_cut_needs_none():
    assert play(under(NoLimit(), Bandit()), 2)[1].terminated.all()
    _, outcome = play(under(NoLimit(length=2), envs.HalfPorted()), 2)
    assert (outcome.terminated.tolist(), outcome.truncated.tolist()) == ([0, 1], [0, 0])


@pytest.mark.parametrize("name", [*GYMNAX, *TASKS, "Breakout-Pixels"])
def test_no_built_in_task_folds_its_limit_into_its_flag(name):
    task = Task(config_of(name))
    state = jax.eval_shape(lambda key: task.reset(key, task.params({})), jax.random.key(0)).state
    assert probing.choose_stepper(task, adapters.Plain(task.env), state) is adapters.as_given


@pytest.mark.parametrize(
    ("env", "ends"),
    [
        ("BernoulliBandit-misc", True),
        ("GaussianBandit-misc", True),
        ("DiscountingChain-bsuite", True),
        ("MetaMaze-misc", True),
        ("PointRobot-misc", True),
        (LogWrapper(gymnax.make("GaussianBandit-misc")[0]), True),
        ("Pendulum-v1", False),
        ("Reacher-misc", False),
        ("Swimmer-misc", False),
    ],
)
def test_a_task_that_shows_its_clock_ends_at_its_limit(env, ends):
    task = Task(config_of(env, max_steps_in_episode=2))
    params, key = task.params({}), jax.random.key(0)
    action = jnp.zeros(task.actions.shape, jnp.int32 if task.actions.discrete else jnp.float32)

    def step(position, _):
        return task.advance(key, position, action, params)

    outcome = jax.jit(lambda: jax.lax.scan(step, task.reset(key, params), length=2)[1])()
    np.testing.assert_array_equal(outcome.terminated, [False, ends])
    np.testing.assert_array_equal(outcome.truncated, [False, True])
