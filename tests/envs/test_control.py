import jax
import numpy as np
import pytest

from jaxrl_suite.envs.config import EnvConfig
from jaxrl_suite.envs.control import TASKS
from jaxrl_suite.envs.task import Task

STARTS = {
    "oderl-pendulum": ([np.pi - 0.1, -0.1], [np.pi + 0.1, 0.1]),
    "oderl-cartpole": ([-0.05, -0.05, np.pi - 0.05, -0.05], [0.05, 0.05, np.pi + 0.05, 0.05]),
    "oderl-acrobot": ([-0.1] * 4, [0.1] * 4),
    "oderl-cancer": ([1127.34, 0], [1138.84, 0]),
}


@pytest.mark.parametrize("name", TASKS)
def test_a_task_as_a_gymnax_environment(name):
    task, boundary = TASKS[name], Task(EnvConfig.parse({"env": name, "total_steps": 1}))
    env, keys = boundary.env, jax.random.split(jax.random.key(0), 4000)
    assert not boundary.notes
    obs, start = jax.vmap(env.reset)(keys)
    np.testing.assert_allclose([start.state.min(0), start.state.max(0)], STARTS[name], 1e-5, 1e-3)
    assert np.std(obs - task.observe(start.state)) == pytest.approx(0.01, rel=0.03)

    action = env.action_space().sample(keys[0])
    state = jax.tree.map(lambda x: x[0], start).replace(time=498)
    moved = task.euler(state.state, action, 0.01)
    _, state, reward, *flags, _ = env.step(keys[1], state, action)
    np.testing.assert_allclose(state.state, moved, 1e-6)
    np.testing.assert_allclose(reward, task.reward(task.observe(moved), action), 1e-5)
    assert flags == [False, False]
    assert env.step(keys[2], state, action)[3:5] == (False, True)


def test_integration_converges_to_first_order():
    task, state, action = TASKS["oderl-cancer"], np.float32([500, 0]), np.float32([1, 0])
    exact = 5 * (1 - np.exp(-2.5 * 0.433))
    # Euler's error for c′ = 12.5 − 2.5c is about h·t/2·c″ with h = 0.433/44.
    error = 0.433 / 44 * 0.433 / 2 * 31.25 * np.exp(-2.5 * 0.433)
    assert task.integrate(jax.numpy.array(state), action, 0.433)[1] - exact == pytest.approx(
        error, 0.03
    )
