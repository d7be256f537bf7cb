"""`frame_stack`: what training sees, and that a policy makes the same stacks from its carry."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_suite.envs.entries import Entry
from jaxrl_suite.envs.frame_stack import stacked
from jaxrl_suite.errors import InputError
from jaxrl_suite.ppo import PPO
from jaxrl_suite.ppo.entry_encoder import encoders_for
from tests.support.envs import Probe

STACKED = {"widths": [16], "frame_stack": 3, "policy_head_scale": 1.0}


class Screen(Probe):
    def get_obs(self, state, params=None, key=None):
        image = jnp.arange(8).reshape(2, 2, 2) + 10 * state.time
        return {"image": image.astype(jnp.uint8), "plain": super().get_obs(state, params)}


@pytest.mark.slow
def test_a_stack_starts_anew_with_each_episode_and_a_policy_makes_the_same():
    limits = {"length": 9, "max_steps_in_episode": 3}
    config = PPO.Config.parse(STACKED | {"env": Probe, "env_params": limits})
    ppo, hyper = PPO(config), config.hypers()

    @jax.jit
    def collect(key):
        weights, start = ppo.agent.init(hyper, key), ppo.sampler.start(hyper, key)
        return weights, ppo.sampler.collect(hyper, weights, start, key, 5)[2]

    weights, rollout = jax.device_get(collect(jax.random.key(0)))
    times = [[0, 0, 0], [1, 0, 0], [2, 1, 0], [0, 0, 0], [1, 0, 0]]
    assert rollout.obs[:, 0, 1::2].tolist() == times
    assert rollout.final_obs[2, 0, 1::2].tolist() == [3, 2, 1]
    assert (rollout.obs[..., ::2] == rollout.obs[..., :1]).all(), "one episode's cue in each"

    policy = copy.deepcopy(ppo.policy(hyper, weights))
    carry = policy.initial_carry()
    for obs, heads in zip(rollout.obs[:3, :, :2], rollout.policy_heads, strict=False):
        np.testing.assert_allclose(policy.distribution(obs, carry).logits, heads, atol=1e-6)
        carry, _ = policy.step(carry, obs)
    with pytest.raises(InputError, match=r"policy\.step"):
        policy(obs)


def test_each_entry_keeps_its_frames_together_and_an_image_s_are_channels():
    stack = stacked(PPO.Config.parse({"env": Screen}).task(), 2)
    assert [entry.shape for entry in stack.entries] == [(2, 2, 4), (4,)]
    joined = jax.jit(stack.join)(jnp.arange(20.0).reshape(2, 10))
    assert joined[:4].tolist() == [0, 1, 10, 11]
    assert joined[-4:].tolist() == [8, 9, 18, 19]


@pytest.mark.slow
@pytest.mark.host
def test_a_host_simulator_is_stacked_alike():
    config = PPO.Config.parse({"env": "gymnasium:CartPole-v1", "simulator.time_limit": 2})
    with stacked(config.task(), 3).open(1, 2) as batch:
        batch.reset(np.arange(2, dtype=np.uint32))
        [first], push = batch.obs, np.zeros((1, 2), np.int32)
        assert (first == first[:, :, :1]).all()
        batch.step(push)
        [second] = batch.obs
        np.testing.assert_array_equal(second[:, :, 1:], first[:, :, :2])
        [final], [fresh] = batch.step(push).final_obs, batch.obs
        np.testing.assert_array_equal(final[:, :, 1:], second[:, :, :2])
        assert (final[:, :, 0, 1] < second[:, :, 0, 1] - 0.1).all(), "the cart speeds up"
        assert (fresh == fresh[:, :, :1]).all()
        assert abs(fresh).max() <= 0.05


def test_stacks_are_not_stacked_again():
    with pytest.raises(InputError, match=r"Set simulator\.frame_stack=2 in its place"):
        PPO.Config.parse({"env": "atari:Pong", "frame_stack": 2})


@pytest.mark.parametrize(("frames", "seen"), [(1, (20, 16, 10)), (4, (10, 20, 16))])
def test_a_stack_of_small_grids_is_not_taken_for_an_image_with_its_channels_first(frames, seen):
    config = PPO.Config.parse({"env": Screen, "network": "conv", "frame_stack": frames})
    [view] = encoders_for(config, (Entry(("grid",), (10, 20, 16), "float32"),))["policy_net"].views
    assert view.of(jnp.zeros((1, 3200))).shape == (1, *seen)
