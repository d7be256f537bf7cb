"""What each option does to one iteration."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxrl_suite.ppo.part import Iteration
from jaxrl_suite.ppo.trainer import PPO
from tests.support.envs import Echo, Probe
from tests.support.helpers import SMALL_PPO

BASE = {k: v for k, v in SMALL_PPO.items() if k != "log_interval"}
BASE |= {"env": Probe, "env_params": {"action_reward": 1.0, "length": 3}}


def build(**values):
    config = PPO.Config.parse(BASE | values)
    ppo, hyper = PPO(config), config.hypers()
    return ppo, hyper, jax.jit(ppo.init)(hyper, (), jax.random.key(0))


def stepper(**values):
    """Return a function from an iteration and changed hypers to the weights' change and metrics."""
    ppo, hyper, state = build(**values)
    compiled = jax.jit(ppo.step)

    def step(i=0, **changes):
        changed = hyper | {key: np.float32(value) for key, value in changes.items()}
        after, metrics = compiled(changed, (), state, i)
        return optax.tree.sub(after.learner.weights.params, state.learner.weights.params), metrics

    return step


def rollout_of(**values):
    ppo, hyper, state = build(**values)
    args = (hyper, state.learner.weights, state.positions, jax.random.key(1))
    weights, _, rollout = jax.jit(lambda *a: ppo.sampler.collect(*a, ppo.config.rollout_steps))(
        *args
    )
    return ppo, hyper, weights, rollout


def samples_of(ppo, hyper, weights, rollout):
    state = ppo.learner.init(hyper, weights)
    return ppo.learner.prepare(Iteration(hyper, {}, state, rollout, 0, jax.random.key(0)))


@pytest.mark.slow
def test_micro_batches_only_accumulate_the_gradient():
    (whole, metrics), (pieces, piece_metrics) = stepper()(), stepper(micro_batch_size=10)()
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-7), whole, pieces)
    np.testing.assert_allclose(metrics["loss"], piece_metrics["loss"], rtol=1e-5)
    assert metrics["klApprox"][0] == pytest.approx(0, abs=1e-6), "the first ratio is 1"
    assert metrics["clipFraction"][0] == 0


def test_annealing_and_gradient_clipping():
    anneal = {f"anneal_{name}": True for name in ("learning_rate", "clip_epsilon", "entropy_bonus")}
    step = stepper(optimizer="sgd", epochs=1, minibatch_size=64, learning_rate=1, **anneal)
    for i, remaining in ((0, 1.0), (6, 0.4), (12, 0.0)):
        change, metrics = step(i, max_grad_norm=0.01)
        assert metrics["gradNorm"][0] > 0.1
        assert optax.tree.norm(change) == pytest.approx(0.01 * remaining, rel=1e-3)
        assert metrics["learningRate"].value == pytest.approx(remaining)
        bonus = metrics["policyLoss"] + metrics["valueLoss"] - metrics["loss"]
        np.testing.assert_allclose(bonus, 0.01 * remaining * metrics["entropy"], atol=1e-6)


def test_dual_phases_have_their_own_settings_and_inherit_the_rest():
    step = stepper(architecture="dual", value_opt={"learning_rate": 0.1, "epochs": 3})
    change, metrics = step(**{"value_opt.learning_rate": 0})
    assert optax.tree.norm(change["value_net"]) == 0 < optax.tree.norm(change["policy_net"])
    change, _ = step(learning_rate=0)
    assert optax.tree.norm(change["policy_net"]) == 0 < optax.tree.norm(change["value_net"])
    assert (len(metrics["gradNorm"]), len(metrics["valueGradNorm"])) == (2 * 2, 3 * 2)
    assert metrics["Diagnostics/ReplayRatio"].value == 5


@pytest.mark.parametrize("clips", [True, False])
@pytest.mark.optimized
def test_the_environment_gets_clipped_actions_and_the_loss_unclipped_ones(clips):
    *_, rollout = rollout_of(env=Echo, log_std_init=1.5, clip_actions=clips, scale_actions=False)
    drawn = rollout.actions[..., 0]
    assert drawn.min() < -1
    assert drawn.max() > 2
    np.testing.assert_allclose(rollout.rewards, np.clip(drawn, -1, 2) if clips else drawn)


def test_each_acting_step_updates_the_moments_first():
    ppo, hyper, weights, rollout = rollout_of(normalize_observations=True, policy_head_scale=1)
    seen = rollout.obs.reshape(-1, 2)
    np.testing.assert_allclose(weights.obs_moments.mean, seen.mean(0), atol=1e-5)
    np.testing.assert_allclose(weights.obs_moments.var, seen.var(0), atol=1e-5)
    _, heads = ppo.agent.act(hyper, weights, rollout.obs[-1], jnp.zeros((4, 2)))
    np.testing.assert_allclose(heads, rollout.policy_heads[-1], atol=1e-5)
    assert len(np.unique(rollout.obs[3::3, :, 0], axis=0)) > 1, "resets draw new starts"


def test_frozen_moments_stay():
    _, _, weights, _ = rollout_of(
        normalize_observations=True, freeze_observation_normalization=True
    )
    assert weights.obs_moments.samples == pytest.approx(1e-4)


def test_a_time_limit_is_valued_at_the_observation_before_the_reset():
    params = {"length": 9, "max_steps_in_episode": 3}
    ppo, hyper, weights, rollout = rollout_of(env_params=params, gamma=1, lambda_value=0)
    samples = samples_of(ppo, hyper, weights, rollout)
    assert (rollout.final_obs[2::3, :, 1] == 3).all()
    assert (rollout.obs[3::3, :, 1] == 0).all()
    successors = ppo.agent.estimates(hyper, weights, rollout.final_obs.reshape(-1, 2)).value
    np.testing.assert_allclose(samples.targets, successors, atol=1e-5)
