"""Continuous actions in units that span their bounds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces

from jaxrl_suite import InputError, load_run, train
from jaxrl_suite.nets.action_scale import ActionScale
from jaxrl_suite.ppo import flat
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.trainer import PPO
from tests.support import envs
from tests.support.helpers import SMALL_PPO

LARGEST = float(np.finfo(np.float32).max)
LOW, HIGH = np.float32([20, 0, 0]), np.float32([30, 1000, 0.001])


class Dial(envs.ContinuousProbe):
    """The best action lies 70% of the way through its bounds."""

    def merit(self, action, cue):
        return -jnp.abs((action - LOW) / (HIGH - LOW) - 0.7).mean()

    def action_space(self, params):
        return spaces.Box(LOW, HIGH, (3,))


@pytest.mark.parametrize(
    ("low", "high", "center", "unit"),
    [
        (-1, 1, 0, 1),
        (20, 30, 25, 5),
        (0, 0.001, 0.0005, 0.0005),
        (7, 7, 7, 1),
        (-np.inf, np.inf, 0, 1),
        (-LARGEST, LARGEST, 0, 1),
        (0, LARGEST, 1, 1),
        (20, np.inf, 21, 1),
        (-np.inf, -20, -21, 1),
        (-5, np.inf, 0, 1),
        (1e9, np.inf, 1.001e9, 1e6),
    ],
)
def test_the_scale_lies_inside_any_bounds(low, high, center, unit):
    found = ActionScale.fit(np.float32([low]), np.float32([high]))
    np.testing.assert_allclose(np.ravel(found), [center, unit], rtol=1e-6)


def test_a_dataset_s_actor_needs_no_scale():
    config = PPOConfig(env=Dial(), log_std_scale=2, policy_head_scale=0.5)
    trainer, hyper = PPO(config), config.hypers()
    weights = jax.jit(trainer.init)(hyper, {}, jax.random.key(0)).learner.weights
    plain = weights._replace(
        params={"policy_net": flat.in_env_units(weights, 2)}, action_scale=None
    )
    obs, key = jnp.ones((16, *trainer.task.obs.shape)), jax.random.key(1)
    ours, theirs = (trainer.policy(hyper, each)(obs, key) for each in (weights, plain))
    np.testing.assert_allclose((ours - theirs) / (HIGH - LOW)[None], 0, atol=1e-5)


@pytest.mark.slow
def test_a_new_run_learns_in_far_bounds_and_keeps_its_units():
    values = {"num_envs": 16, "rollout_steps": 16, "learning_rate": 3e-3, "entropy_bonus": 0}
    run = train(
        "ppo/cartpole",
        env=Dial(),
        env_params={"action_reward": 1},
        total_steps=40_960,
        **values,
    )
    shares = (run.policy()(np.float32([1, 0])) - LOW) / (HIGH - LOW)
    np.testing.assert_allclose(shares, 0.7, atol=0.08)
    with pytest.raises(InputError, match="Set head_bias=true"):
        train({"trainer": "ppo", "env": Dial()}, head_bias=False, dataset="data")


@pytest.mark.slow
def test_other_bounds_do_not_change_what_saved_weights_do():
    run = train("ppo/pendulum", stop_after=0, policy_head_scale=0.1, **SMALL_PPO)
    obs, wider = np.float32([[1, 0, 1]]), load_run(run.path, env_params={"max_torque": 50})
    assert 0 < abs(run.policy()(obs).item()) < 2
    np.testing.assert_array_equal(wider.policy()(obs), run.policy()(obs))
