"""The DNA code's flags and tensors, as ours."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_suite import torch_io
from jaxrl_suite.envs.spaces import Actions
from jaxrl_suite.errors import InputError
from jaxrl_suite.interop.dna import checkpoints, flags, moments, tensors
from jaxrl_suite.ppo.agent import Agent
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.unread import idle_notes
from tests.support import dna
from tests.support.helpers import ROOT, reference_cases

TVF = {"tvf_enabled": True, "tvf_value_heads": 32, "model_hidden_units": 64}


def read(**given):
    return flags.read_flags(dna.write("theirs", **given).with_name("params.txt"))


def config_of(theirs, *, is_continuous=False, **overrides):
    values = flags.to_config(theirs, "params.txt", is_continuous=is_continuous)
    values = {
        key: x for key, x in values.items() if key not in ("seed", "checkpoint_every", "name")
    }
    return PPOConfig.parse({"env": "CartPole-v1", **values, **overrides})


def agent_of(config, shape=(3,), actions=1):
    obs = jax.ShapeDtypeStruct(shape, jnp.float32)
    agent = Agent(config, obs, Actions(True, actions, ()))
    return agent, jax.eval_shape(agent.init, config.hypers(), jax.random.key(0))


def pattern(shape, salt):
    at = np.arange(math.prod(shape), dtype=np.int64)
    return ((31 * at**2 + 17 * at + 101 * salt) % 1009 / 504 - 1).reshape(shape)


@pytest.mark.reference
@pytest.mark.parametrize("case", reference_cases("ppo.json", "network"))
def test_the_originals_networks(case):
    given, expected = case["in"], case["out"]
    state = {
        name: pattern(shape, given["salt"] + at)
        * (math.sqrt(3 / math.prod(shape[1:])) if len(shape) > 1 else 0.1)
        for at, (name, shape) in enumerate(given["tensors"].items())
    }
    x = pattern((2, *given["obs_shape"]), given["salt"] - 1)
    x = np.moveaxis(x, 1, -1).astype(np.float32)
    theirs = read(
        env_type="mujoco" if given["encoder"] == "mlp" else "atari",
        model_encoder=given["encoder"],
        model_hidden_units=16,
        model_architecture="single",
        tvf_enabled=True,
        tvf_value_heads=3,
        rnd_enabled="rnd_error" in expected,
    )
    config = config_of(theirs)
    agent, like = agent_of(config, x.shape[1:], len(state["policy_net.log_std"]))

    @jax.jit
    def outputs(weights):
        found = agent.heads({"policy_net": weights.params["policy_net"]}, x)
        if config.rnd.enabled:
            predictor = weights.params["rnd_predictor"]
            found["rnd_error"] = agent.novelty.error(weights.rnd_target, predictor, x)
        return found

    # We keep the ext outputs alone, except with RND. Swapping the rows makes int take their place.
    swapped = {
        name: array[np.arange(len(array)) ^ 1] if "value_head" in name or "tvf" in name else array
        for name, array in state.items()
    }
    first, second = (
        outputs(tensors.from_state_dict(each, like, config, "x")) for each in (state, swapped)
    )
    found = {
        "logits": first["policy"],
        "value": np.stack([first["value"][:, 0], second["value"][:, 0]], -1),
        "tvf": np.stack([first["tvf"], second["tvf"]], -1),
    }
    if config.rnd.enabled:
        found |= {"value": first["value"], "rnd_error": first["rnd_error"]}
    assert set(found) == set(expected)
    for name, value in found.items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-4, atol=1e-5, err_msg=name)


EVERYTHING = {
    **{"agents": 8, "n_steps": 32, "epochs": 0.5, "seed": 7, "gamma": 0.9, "lambda_policy": 0.8},
    **{"ppo_epsilon": 0.1, "ppo_epsilon_anneal": True, "ppo_vf_coef": 2.0, "entropy_anneal": True},
    **{"advantage_clipping": 3.0, "max_grad_norm": 5.0, "max_micro_batch_size": 16},
    **{"policy_opt_lr": 0.1, "value_opt_lr": 0.2, "distil_opt_optimizer": "sgd"},
    **{"policy_opt_epochs": 3, "value_opt_epochs": 4, "rnd_opt_mini_batch_size": 32},
    **{"model_encoder": "impala", "model_encoder_args": "{'n_block': 1, 'down_sample': 'none'}"},
    **{"model_head_scale": 0.5, "model_head_bias": False, "observation_scaling": "unit"},
    **{"env_reward_normalization": "off", "env_reward_normalization_clipping": -1},
    **{"distil_batch_size": 128, "distil_opt_mini_batch_size": 64, "distil_max_heads": 4},
    **{"rnd_enabled": True, "gamma_int": 0.5, "ir_scale": 2.0, "ir_propagation": False},
    **{"tvf_enabled": True, "tvf_gamma": 0.99, "tvf_trimming": "est_term", "tvf_trim_clip": 0.0},
    **{"tvf_head_weighting": "h_weighted", "tvf_feature_window": 4, "tvf_horizon_dropout": 0.5},
}


def test_flags_become_our_keys_and_come_back():
    theirs = read(**EVERYTHING, env_type="atari")
    values = config_of(theirs).flat()
    wanted = {
        **{"num_envs": 8, "rollout_steps": 32, "total_steps": 500_000, "value_coef": 2.0},
        **{
            "learning_rate": 0.1,
            "value_opt.learning_rate": 0.2,
            "distil_opt.learning_rate": 2.5e-4,
        },
        **{"epochs": 3, "value_opt.epochs": 4, "value_opt.minibatch_size": None},
        **{"n_block": 1, "down_sample": None, "hidden_units": 8, "last_activation": "relu"},
        **{"value_head_scale": 0.5, "normalize_rewards": False, "reward_clip": None},
        **{"distil.enabled": True, "distil.batch_size": 128, "bootstrap_time_limits": False},
        **{"rnd.gamma": 0.5, "rnd.scale": 2.0, "rnd.channel": -1, "tvf.gamma": 0.99},
        **{"tvf.trim_clip": 0.0, "tvf.feature_sparsity": None, "tvf.feature_window": 4},
    }
    assert {key: values[key] for key in wanted} == wanted
    back = flags.to_flags(
        values | {"seed": 7, "checkpoint_every": 10**7, "name": "DNA/hopper (1)"}, 27_000
    )
    shared = back.keys() & theirs.keys()
    assert shared >= EVERYTHING.keys()
    assert {name: back[name] for name in shared} == {name: theirs[name] for name in shared}


def test_what_the_original_spells_out_or_leaves_idle_keeps_our_defaults():
    theirs = read(distil_batch_size=256, tvf_gamma=0.999, tvf_enabled=True, ir_scale=9.0)
    config = config_of(theirs, is_continuous=True)
    assert (config.distil.batch_size, config.tvf.gamma, config.rnd.scale) == (None, None, 0.3)
    assert (config.gaussian_ratio, config.entropy_bonus) == ("per_dimension", 0)
    single = config_of(read(model_architecture="single", grad_clip_mode="off"))
    assert (single.phase_names, idle_notes(single, ()), single.max_grad_norm) == (
        ("policy",),
        {},
        None,
    )


def test_only_the_lacking_flags_that_are_on_are_listed():
    theirs = read(replay_size=512, hash_enabled=False, limit_epochs=None, value_opt_adam_beta1=0.5)
    assert flags.untranslated(theirs) == ["replay_size=512", "value_opt_adam_beta1=0.5"]


def test_the_manual_names_every_flag():
    page = (ROOT / "docs/dna-code.md").read_text()
    for name, flag in flags.FLAGS.items():
        if not name.startswith("policy_opt_"):
            line = next(
                line for line in page.splitlines() if line.startswith("|") and f"`{name}`" in line
            )
            assert f"`{flag.key}`" in line
    assert [name for name in flags.LACKING if f"`{name}`" not in page] == []


def load(state, **given):
    config = config_of(read(**given))
    saved = torch_io.loads(torch_io.dumps(dna.checkpoint(state)), "x", stand_ins=True)
    return checkpoints.from_checkpoint(saved, agent_of(config)[1], config, "x")


@pytest.mark.parametrize("moved", [("value_net",), ("policy_net", "value_net")])
def test_a_sparse_mask_is_found_although_a_step_has_moved_its_zeros(moved):
    state, rng = dna.state_dict(heads=32, features=64), np.random.default_rng(1)
    mask = rng.random((32, 64)) < 0.25
    for net in tensors.NETS:
        step = 2.5e-4 * rng.choice([-1, 1], mask.shape) * (net in moved)
        state[f"{net}.tvf_head.weight"] = np.where(mask, state[f"{net}.tvf_head.weight"], step)
    state["value_net.tvf_head.weight"][0, mask[0].argmax()] = 1e-5
    weights, notes = load(state, **TVF, tvf_feature_sparsity=0.75)
    for net, head in (("policy_net", "distil_head"), ("value_net", "tvf_head")):
        np.testing.assert_array_equal(weights.tvf_masks[net], mask.T)
        np.testing.assert_array_equal(weights.params[net][head]["kernel"] != 0, mask.T)
    assert f"{1 - mask.mean():.1%} of them" in notes[0]


def test_a_window_is_computed_and_applied():
    weights, notes = load(dna.state_dict(heads=32, features=64), **TVF, tvf_feature_window=4)
    kernel = weights.params["value_net"]["tvf_head"]["kernel"]
    assert np.flatnonzero(kernel[:, 0]).tolist() == [0, 1, 2, 3]
    assert np.flatnonzero(kernel[:, -1]).tolist() == [60, 61, 62, 63]
    assert notes == []


def test_an_advantage_target_takes_the_advantage_head():
    state = dna.state_dict()
    found = load(state, distil_target="advantage")[0].params["policy_net"]["distil_head"]
    np.testing.assert_array_equal(found["kernel"].T, state["policy_net.advantage_head.weight"])


@pytest.mark.parametrize(("shape", "theirs"), [((2, 3, 4), (4, 2, 3)), ((2, 3), (1, 2, 3))])
def test_moments_keep_their_digits_and_move_their_channels(shape, theirs):
    mean = np.random.default_rng(0).random(theirs)
    ours = moments.read_moments((mean, mean + 1, 1e9 + 1), shape, "obs_rms", "x")
    np.testing.assert_allclose(np.atleast_3d(ours.mean)[..., -1], mean[-1], rtol=1e-7)
    back, _, count = moments.as_tuple(ours)
    np.testing.assert_allclose(back.array, mean, rtol=1e-13)
    assert count == 1e9 + 1


IMAGES = {"network": "nature", "gains": []}


@pytest.mark.parametrize(
    ("overrides", "shape", "message"),
    [
        ({"network": "conv"}, (9, 9), "no such encoder"),
        ({}, (9, 9, 3), "no mlp for images"),
        ({"widths": [8, 4]}, (3,), "two equal widths"),
        ({"activation": "relu"}, (3,), "activation=tanh"),
        ({"last_activation": "elu"}, (3,), "relu or tanh"),
        ({"rnd.enabled": True}, (3,), "no RND for vectors"),
        (IMAGES | {"rnd.enabled": True, "rnd.features": 8}, (36, 36), "rnd.features=512"),
        (
            IMAGES | {"rnd.enabled": True, "tvf.enabled": True, "tvf.feature_window": 2},
            (36, 36),
            "masks together with RND",
        ),
    ],
)
def test_what_the_original_cannot_build_is_refused(overrides, shape, message):
    with pytest.raises(InputError, match=message):
        checkpoints.check_expressible(config_of(read(), **overrides), shape)
