"""The stand-in for G.pt's cartpole: its equations, and its late resets."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_suite.envs.force_cartpole import CartpoleParams, ForceCartpole, advance


@jax.jit
def play(params, action):
    env = ForceCartpole()

    def step(state, key):
        obs, state, *outcome, _ = env.step(key, state, action, params)
        return state, (obs, *outcome)

    keys = jax.random.split(jax.random.key(0), 1001)
    return jax.lax.scan(step, env.reset_env(None, params)[1], keys)[1]


def test_a_step_solves_the_equations_of_motion():
    wanted, force = np.array([0.3, -1.2, 0.7, 2.5]), -90
    found = advance(jnp.float32(wanted), force, CartpoleParams())
    for _ in range(2):
        cos, sin = 0.47 * np.cos(wanted[2]), 0.47 * np.sin(wanted[2])
        masses = [[2, -cos], [-cos, 0.0836 + 0.47**2]]
        wanted[1::2] += 0.0083 * np.linalg.solve(masses, [force - sin * wanted[3] ** 2, 9.81 * sin])
        wanted[::2] += 0.0083 * wanted[1::2]
    np.testing.assert_allclose(found, wanted, rtol=1e-5)
    assert advance(jnp.zeros(4), 400, CartpoleParams())[3] == 8, "the hinge's limit"


def test_the_step_after_a_failure_ignores_its_action_and_rewards_the_new_start():
    obs, rewards, failed, timed_out = map(np.array, play(CartpoleParams(), 7.0))
    np.testing.assert_array_equal(obs, play(CartpoleParams(), 1.0)[0], "the action is clipped")
    assert (rewards[failed] == -2).all() and not timed_out.any()  # noqa: PT018
    assert (np.maximum(abs(obs[failed, 0]) / 3, abs(obs[failed, 2]) / (np.pi / 2)) > 1).all()
    assert abs(obs).max() == 5
    first = np.roll(failed, 1) | (np.arange(1001) == 0)
    _, speed, angle, spin = obs[first].T
    np.testing.assert_allclose(abs(obs[first]).max(0), [0.1, 0.25, 0.1, 0.25], rtol=0.15)
    wanted = 1 - angle**2 - 0.01 * abs(speed) - 0.005 * abs(spin)
    np.testing.assert_allclose(rewards[first], wanted, rtol=1e-6)


def test_a_full_episode_has_500_rewards():
    _, _, failed, timed_out = play(CartpoleParams(dt=1e-6), 0.0)
    assert (np.flatnonzero(timed_out).tolist(), failed.any()) == ([499, 999], False)
