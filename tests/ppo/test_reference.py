"""Values from the original PyTorch program, through the functions that training calls."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_suite.envs.spaces import Actions
from jaxrl_suite.nets.distributions import Categorical, Gaussian
from jaxrl_suite.ppo import (
    distillation,
    horizons,
    losses,
    masks,
    normalizers,
    returns,
    rnd,
    trimming,
    tvf_returns,
)
from jaxrl_suite.ppo.agent import Agent
from jaxrl_suite.ppo.batch import Batch
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.part_configs import DistilConfig, RNDConfig, TVFConfig
from jaxrl_suite.ppo.tvf import TVF
from tests.support.helpers import reference_cases

pytestmark = pytest.mark.reference


def cases(key):
    found = reference_cases("ppo.json", key)
    return pytest.mark.parametrize(("given", "expected"), [(c["in"], c["out"]) for c in found])


def floats(values):
    return jax.device_put(np.float32(values))


def gaussian(mean, log_std):
    return Gaussian(mean, jnp.broadcast_to(log_std, mean.shape))


def check(expected, **found):
    assert set(found) == set(expected)
    for name, value in found.items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-4, atol=1e-5, err_msg=name)


@cases("gae")
def test_gae(given, expected):
    rewards = floats(given["rewards"])
    advantages, targets = jax.jit(returns.advantages_and_targets)(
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

    (total, stats), gradient = jax.jit(jax.value_and_grad(loss, has_aux=True))(
        floats(given["logits"])
    )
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

    total, gradients = jax.jit(jax.value_and_grad(loss, (0, 1)))(
        floats(given["mean"]), floats(given["log_std"])
    )
    check(expected, loss=total, grad_mean=gradients[0], grad_log_std=gradients[1])


@cases("running_moments")
def test_running_moments(given, expected):
    history = [normalizers.init_moments(np.shape(given["batches"][0])[1:])]
    for batch in given["batches"]:
        history.append(jax.jit(normalizers.update_moments)(history[-1], floats(batch)))
    found = jax.tree.map(lambda *each: np.stack(each), *history[1:])
    check(expected, mean=found.mean, var=found.var, count=found.samples)


@cases("obs_norm")
def test_observation_normalization(given, expected):
    config = PPOConfig.parse({"env": "CartPole-v1", "observation_scaling": given["scaling"]})
    query = jnp.array(given["query"], jnp.uint8)
    agent = Agent(config, jax.ShapeDtypeStruct(query.shape[1:], jnp.uint8), Actions(True, 2, ()))
    hyper = {"observation_epsilon": floats(given["epsilon"])}
    moments, batches = normalizers.init_moments(query.shape[1:]), []
    observe, inputs = jax.jit(agent.observe), jax.jit(agent.inputs)
    for batch in np.uint8(given["batches"]):
        moments = observe(moments, batch)
        batches.append(inputs(hyper, moments, batch))
    check(expected, batches=np.stack(batches), query=inputs(hyper, moments, query))


@cases("reward_norm")
def test_reward_normalization(given, expected):
    rewards = floats(given["rewards"])
    moments, _, scaled = jax.jit(normalizers.normalize_rewards)(
        normalizers.init_moments(()),
        jnp.zeros(rewards.shape[1]),
        rewards,
        jnp.array(given["dones"], bool),
        floats(given["gamma"]),
        None if given["clip"] is None or given["clip"] < 0 else floats(given["clip"]),
    )
    check(expected, rewards=scaled, var=moments.var)


@cases("horizons")
def test_horizons(given, expected):
    config = {"value_heads": given["n_heads"], "head_spacing": given["spacing"]}
    tvf = TVF(TVFConfig(max_horizon=given["max_horizon"], **config), None, None)
    assert tvf.horizons.tolist() == expected["horizons"]
    assert tvf.weights.tolist() == expected["weights"]


@cases("interpolate")
def test_interpolation(given, expected):
    values, wanted = floats(given["values"]), floats(given["targets"])
    interpolate = partial(horizons.interpolate, np.array(given["horizons"]), log=given["log"])
    check(expected, values=jax.jit(interpolate)(values, wanted))


def tvf_targets(given, draws):
    dones = np.array(given["dones"], bool)
    after = np.where(dones[..., None], 0, np.float32(given["values"])[1:])
    after[..., 0] = 0
    rest = (floats(given["rewards"]), dones, after, floats(given["gamma"]), draws)
    targets = partial(tvf_returns.targets, np.array(given["horizons"]), log=given.get("log", False))
    return jax.jit(targets)(*rest)


@cases("tvf_returns")
def test_sampled_truncated_returns(given, expected):
    steps = jnp.array(given["n_samples"]).T
    check(expected, returns=tvf_targets(given, (steps, jnp.full(len(steps), 1 / len(steps)))))


@cases("tvf_returns_full")
def test_expected_truncated_returns(given, expected):
    config = TVFConfig(return_mode="full", return_distribution=given["distribution"])
    draw = partial(
        tvf_returns.draw_steps, config, np.array(given["horizons"]), len(given["rewards"])
    )
    draws = jax.jit(draw)(floats(given["n_step"]), jax.random.key(0))
    check(expected, returns=tvf_targets(given, draws))


@cases("trim")
def test_trimming(given, expected):
    known, values = np.array(given["horizons"]), floats(given["values"])
    lengths = floats(given["episode_lengths"]) if given["method"] == "est_term" else None
    hyper = {f"tvf.{key}": floats(value) for key, value in given.items() if key.startswith("eta")}
    clock = trimming.Clock(jnp.array(given["time"]), lengths)
    clip = floats(given["trim_clip"]) if given["trim_clip"] >= 0 else None

    @jax.jit
    def results(clock, values):
        left = trimming.time_left(hyper, clock, given["timeout"])
        return {
            "trimmed": trimming.trim(known, values, left, given["mode"], clip, jax.random.key(0)),
            "average_value": trimming.average_past(known, values, left),
            "time_left": left,
        }

    check(expected, **results(clock, values))


@cases("rediscount")
def test_rediscounting(given, expected):
    rest = (floats(given[key]) for key in ("values", "tvf_gamma", "gamma"))
    check(
        expected, values=jax.jit(partial(horizons.rediscount, np.array(given["horizons"])))(*rest)
    )


@cases("tvf_loss")
def test_tvf_loss(given, expected):
    tvf = TVF(
        TVFConfig(head_weighting=given["head_weighting"].replace("off", "uniform")), None, None
    )
    tvf.horizons, tvf.weights = np.array(given["horizons"]), floats(given["weights"])
    hyper = {"tvf.coef": floats(given["coef"]), "tvf.typical_steps": floats(given["n_step"])}
    found, wanted = floats(given["predictions"]), floats(given["targets"])
    check(expected, loss=tvf.loss(hyper, found, wanted, jax.random.key(0)))


@cases("feature_window")
def test_feature_window(given, expected):
    kernel = jnp.ones((given["features"], given["n_heads"]))
    mask, first = masks.draw_mask({}, given["window"], kernel, jax.random.key(0))
    check(expected, mask=mask.T)
    np.testing.assert_allclose(first, mask * (given["features"] / given["window"]) ** 0.5, 1e-6)


@cases("intrinsic")
def test_intrinsic_returns(given, expected):
    errors = floats(given["errors"])
    config = RNDConfig(propagation=given["propagation"], center=given["center"])
    _, rewards, advantages, targets = jax.jit(partial(rnd.intrinsic_returns, config))(
        {"rnd.gamma": floats(given["gamma_int"]), "lambda_policy": floats(given["lambda_policy"])},
        (normalizers.init_moments(()), jnp.zeros(errors.shape[1])),
        errors,
        jnp.array(given["dones"], bool),
        floats(given["values"]),
        jnp.zeros_like(errors),
    )
    check(expected, rewards=rewards, advantages=advantages, returns=targets)


@cases("distil_loss")
def test_distillation_loss(given, expected):
    is_gaussian, most = given["policy_loss"] == "gaussian", given.get("max_heads", -1)
    config = DistilConfig(
        loss="kl_policy" if is_gaussian else given["policy_loss"],
        value_loss=given["value_loss"],
        max_heads=most if most > 0 else None,
    )
    batch = len(given["logits"])
    found, wanted = (floats(given[key]).reshape(batch, -1) for key in ("predictions", "targets"))
    weights = np.float32(given["weights"]) if "weights" in given else None

    def policy(head):
        return gaussian(head, floats(given["log_std"])) if is_gaussian else Categorical(head)

    def loss(head):
        old = policy(floats(given["old_logits"]))
        lesson = Batch(*[None] * 6, distil_targets=wanted, distil_policy=old)
        beta = floats(given["beta"])
        return distillation.loss(config, beta, policy(head), found, lesson, weights)[0]

    total, gradient = jax.jit(jax.value_and_grad(loss))(floats(given["logits"]))
    check(expected, loss=total, grad_logits=gradient)
