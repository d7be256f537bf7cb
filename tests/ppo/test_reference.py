"""Values from the original PyTorch program, through the functions that training calls."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_suite.envs.spaces import Actions
from jaxrl_suite.ppo import losses, normalizers, returns
from jaxrl_suite.ppo.agent import Agent
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.distributions import Categorical, Gaussian
from tests.support.helpers import reference_cases

pytestmark = pytest.mark.reference


def cases(key):
    found = reference_cases("ppo.json", key)
    return pytest.mark.parametrize(("given", "expected"), [(c["in"], c["out"]) for c in found])


def floats(values):
    return jnp.array(values, jnp.float32)


def check(expected, **found):
    assert set(found) == set(expected)
    for name, value in found.items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.fixture(autouse=True)
def _no_silent_broadcasting():
    with jax.numpy_rank_promotion("raise"):
        yield


@cases("gae")
def test_gae(given, expected):
    rewards = floats(given["rewards"])
    advantages, targets = returns.advantages_and_targets(
        rewards,
        floats(given["values"]),
        jnp.array(given["dones"], bool),
        jnp.zeros_like(rewards),
        *(floats(given[name]) for name in ("gamma", "lambda_policy", "lambda_value")),
    )
    check(expected, advantages=advantages, returns=targets)


@cases("ppo_loss")
def test_categorical_loss(given, expected):
    def loss(logits):
        total, stats = losses.policy_loss(
            Categorical(logits),
            Categorical(floats(given["old_logits"])),
            jnp.array(given["actions"]),
            floats(given["advantages"]),
            floats(given["epsilon"]),
            floats(given["entropy_bonus"]),
        )
        if given["architecture"] == "single":
            total += losses.value_loss(
                *(floats(given[k]) for k in ("values", "returns", "vf_coef"))
            )
        return total, stats

    (total, stats), gradient = jax.value_and_grad(loss, has_aux=True)(floats(given["logits"]))
    check(
        expected,
        loss=total,
        grad_logits=gradient,
        kl_approx=stats["klApprox"],
        kl_true=stats["klTrue"],
        clip_frac=stats["clipFraction"],
    )


@cases("ppo_loss_gaussian")
def test_gaussian_loss(given, expected):
    def gaussian(mean, log_std):
        return Gaussian(mean, jnp.broadcast_to(log_std, mean.shape))

    def loss(mean, log_std):
        return losses.policy_loss(
            gaussian(mean, log_std),
            gaussian(floats(given["old_mean"]), floats(given["old_log_std"])),
            floats(given["actions"]),
            floats(given["advantages"]),
            floats(given["epsilon"]),
            floats(0),
            per_dimension=True,
        )[0]

    total, gradients = jax.value_and_grad(loss, (0, 1))(
        floats(given["mean"]), floats(given["log_std"])
    )
    check(expected, loss=total, grad_mean=gradients[0], grad_log_std=gradients[1])


@cases("running_moments")
def test_running_moments(given, expected):
    history = [normalizers.init_moments(np.shape(given["batches"][0])[1:])]
    for batch in given["batches"]:
        history.append(normalizers.update_moments(history[-1], floats(batch)))
    found = jax.tree.map(lambda *each: np.stack(each), *history[1:])
    check(expected, mean=found.mean, var=found.var, count=found.samples)


@cases("obs_norm")
def test_observation_normalization(given, expected):
    config = PPOConfig.parse({"env": "CartPole-v1", "observation_scaling": given["scaling"]})
    query = jnp.array(given["query"], jnp.uint8)
    agent = Agent(config, jax.ShapeDtypeStruct(query.shape[1:], jnp.uint8), Actions(True, 2, ()))
    hyper = {"observation_epsilon": floats(given["epsilon"])}
    moments, batches = normalizers.init_moments(query.shape[1:]), []
    for batch in jnp.array(given["batches"], jnp.uint8):
        moments = agent.observe(moments, batch)
        batches.append(agent.inputs(hyper, moments, batch))
    check(expected, batches=np.stack(batches), query=agent.inputs(hyper, moments, query))


@cases("reward_norm")
def test_reward_normalization(given, expected):
    rewards = floats(given["rewards"])
    moments, _, scaled = normalizers.normalize_rewards(
        normalizers.init_moments(()),
        jnp.zeros(rewards.shape[1]),
        rewards,
        jnp.array(given["dones"], bool),
        floats(given["gamma"]),
        None if given["clip"] is None or given["clip"] < 0 else floats(given["clip"]),
    )
    check(expected, rewards=scaled, var=moments.var)
