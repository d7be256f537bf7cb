"""The forms for a CPU and for an accelerator give the same numbers."""

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_suite import trees
from jaxrl_suite.ppo import normalizers
from jaxrl_suite.ppo.readings import read_rollout
from jaxrl_suite.ppo.rollout import Rollout
from jaxrl_suite.ppo.trainer import PPO
from jaxrl_suite.run import threefry
from jaxrl_suite.trainer import loops
from tests.support.forms import under
from tests.support.helpers import SMALL_PPO

both_platforms = pytest.mark.parametrize("platform", ["cpu", "gpu"])


@both_platforms
@pytest.mark.parametrize(("steps", "reverse"), [(1, False), (13, False), (13, True)])
def test_discounted_sums_forget_everything_at_an_end(platform, steps, reverse):
    random = np.random.default_rng(0)
    terms = random.normal(size=(steps, 3)).astype(np.float32)
    decays = np.full((steps, 3), 0.9, np.float32)
    terms[steps // 2, :2], decays[2::7] = [np.nan, np.inf], 0
    wanted, total = np.empty_like(terms), np.full(3, 5.0)
    for t in range(steps)[:: -1 if reverse else 1]:
        total = wanted[t] = terms[t] + (decays[t] * total if decays[t, 0] else 0)
    sums = under(platform, lambda *x: loops.discounted_sums(*x, 5.0, reverse=reverse))
    np.testing.assert_allclose(jax.jit(sums)(terms, decays), wanted, rtol=1e-5, atol=1e-6)


@both_platforms
def test_the_reward_scale_resolves_a_small_spread_around_a_large_mean(platform):
    rewards = (100 + np.random.default_rng(0).normal(size=(9, 4))).astype(np.float32)
    start = normalizers.init_moments(())._replace(samples=jnp.float32(0))
    args = start, np.zeros(4, np.float32), rewards, np.ones((9, 4), bool), 0.9, None
    moments, _, scaled = jax.jit(under(platform, normalizers.normalize_rewards))(*args)
    so_far = np.array([rewards[: t + 1].var(dtype=np.float64) for t in range(9)])
    np.testing.assert_allclose(scaled, rewards / np.sqrt(so_far + 0.01)[:, None], rtol=2e-5)
    np.testing.assert_allclose(moments[:3], [rewards.mean(), so_far[-1], 36], rtol=2e-5)


def test_the_reward_scale_stays_finite_where_the_square_of_a_reward_is_not():
    start = normalizers.init_moments(())._replace(samples=jnp.float32(1e-4))
    args = start, np.zeros(1, np.float32), np.float32([[1e20]]), np.ones((1, 1), bool), 0.9, None
    np.testing.assert_allclose(jax.jit(normalizers.normalize_rewards)(*args)[2], 100, rtol=1e-3)


@pytest.mark.parametrize(("platform", "spacing"), [("cpu", None), ("gpu", None), ("gpu", 3)])
def test_every_time_limit_gets_its_final_value(platform, spacing):
    config = PPO.Config.parse(
        {"env": "CartPole-v1", "num_envs": 2, "rollout_steps": 7, "minibatch_size": 2}
    )
    obs = np.arange(1, 15, dtype=np.float32).reshape(7, 2)
    truncated, terminated = np.isin(obs, [1, 7, 13, 6, 12]), obs == 12
    rollout = Rollout(obs, None, None, None, terminated, truncated, -obs, obs[0])
    read = under(platform, lambda rollout: read_rollout(config, lambda x: 2 * x, rollout, spacing))
    values, finals = jax.jit(read)(rollout)
    np.testing.assert_array_equal(values, 2 * np.vstack([obs, obs[:1]]))
    np.testing.assert_array_equal(finals, np.where(truncated & ~terminated, -2 * obs, 0))


def test_time_limits_have_a_known_spacing_only_if_no_member_can_change_it():
    def spacing(**values):
        return PPO.Config.parse({"env": "CartPole-v1", **values}).task().limit_spacing

    assert spacing() == spacing(env_params={"gravity": 5.0}) == 500
    assert spacing(env_params={"max_steps_in_episode": 9}) is None
    assert spacing(curriculum={"max_steps_in_episode": {"start": 5, "until_step": 9}}) is None


def test_a_built_in_task_with_a_replaced_method_keeps_no_known_time():
    env, params = gymnax.make("Pendulum-v1")
    env.is_truncated = lambda state, params: state.time >= 5
    task = PPO.Config.parse({"env": lambda: (env, params.replace(max_steps_in_episode=3))}).task()

    def length(key):
        return task.play(lambda *_: (jnp.zeros(1), True), key, task.params({})).length

    assert task.limit_spacing is None
    assert jax.jit(under("gpu", length))(jax.random.key(0)) == 5


@pytest.mark.slow
def test_an_iteration_is_the_same_in_a_gpu_s_forms():
    values = {key: x for key, x in SMALL_PPO.items() if key != "log_interval"}
    values |= {"env": "CartPole-v1", "env_params": {"max_steps_in_episode": 5}, "epochs": 1}
    config = PPO.Config.parse(values | {"normalize_rewards": True, "episode_window": 7})
    ppo, hyper = PPO(config), config.hypers()
    state = jax.jit(ppo.init)(hyper, (), jax.random.key(0))
    cpu, gpu = (
        trees.to_arrays(jax.jit(under(platform, ppo.step))(hyper, (), state, 0))
        for platform in ("cpu", "gpu")
    )
    for name, wanted in cpu.items():
        np.testing.assert_allclose(gpu[name], wanted, rtol=1e-4, atol=2e-6, err_msg=name)


def test_our_form_of_the_random_hash_gives_jax_s_bits_in_no_loop():
    def draw(key):
        return jax.vmap(lambda key: jax.random.bits(key, (3, 5)))(jax.random.split(key))

    key = jax.random.key(2**31 + 7)
    lowered = threefry.lower(jax.jit(draw).trace(key))
    assert "while" not in lowered.as_text()
    np.testing.assert_array_equal(lowered.compile()(key), jax.jit(draw)(key))
