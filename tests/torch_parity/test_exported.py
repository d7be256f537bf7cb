"""Exported policies against ours: in torch, from the safetensors file, and in ONNX Runtime."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnax.environments import spaces
from safetensors import safe_open
from safetensors.torch import load_file

from jaxrl_suite import load_run, train
from jaxrl_suite.export import onnx_model, safetensors_file, torch_module
from jaxrl_suite.nets.encoders import BUILT_IN
from jaxrl_suite.nets.layers import ACTIVATIONS
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.graph import describe
from jaxrl_suite.ppo.trainer import PPO
from tests.support import envs
from tests.support.helpers import ROOT, SMALL_PPO
from tests.support.simulators import FILE

TOLERANCE = {"atol": 1e-5, "rtol": 0}


class Boxed(envs.ContinuousProbe):
    """Its actions are a matrix, with bounds that differ and are partly open."""

    def merit(self, action, cue):
        return action.sum()

    def action_space(self, params):
        low, high = np.float32([[-0.1, -np.inf], [0, -3]]), np.float32([[0.1, 0], [np.inf, 3]])
        return spaces.Box(low, high, (2, 2))


def game(shape, dtype="float32", continuous=False):
    kwargs = {"shape": shape, "dtype": dtype, "actions": 3, "continuous": continuous}
    return {"env": "spaces", "env_kwargs": kwargs}


NORMALIZED = {"normalize_observations": True, "observation_epsilon": 0.02}
CASES = {
    "mlp": game([5]) | NORMALIZED | {"widths": [16, 8], "last_activation": "relu"},
    "mlp of an image": game([3, 4, 2], "uint8") | {"architecture": "single", "head_bias": False},
    "linear": game([5], continuous=True) | {"widths": []},
    "clipped": {"env": Boxed(), "log_std_scale": 3.0, **NORMALIZED},
    "unclipped": {"env": Boxed(), "clip_actions": False},
    "conv": game([9, 11, 2]) | NORMALIZED | {"network": "conv", "channels": [4, 3], "stride": 2},
    "conv without channels or dense layers": game([6, 5], "uint8")
    | {"network": "conv", "widths": [], "observation_scaling": "centered", "activation": "elu"},
    "nature": game([44, 52, 3], "uint8")
    | NORMALIZED
    | {"network": "nature", "base_channels": 4, "hidden_units": 16, "observation_scaling": "unit"},
    "impala": game([17, 20, 3], "uint8", continuous=True)
    | NORMALIZED
    | {"network": "impala", "hidden_units": 16, "last_activation": "tanh"},
    "impala with strides": game([17, 20])
    | {"network": "impala", "n_block": 1, "down_sample": "stride"},
    "impala at full size": game([3, 2, 2])
    | {"network": "impala", "n_block": 1, "down_sample": None},
    "rtg": game([37, 44, 2], "uint8") | NORMALIZED | {"network": "rtg", "hidden_units": 16},
    **{name: game([5]) | {"widths": [32], "activation": name} for name in ACTIVATIONS},
}


def documented(name):
    """The function of that name in the manual."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/exporting.md").read_text(), re.DOTALL)
    scope = {}
    exec(next(block for block in blocks if f"def {name}(" in block), scope)
    return scope[name]


def in_torch(folder, obs):
    found = runpy.run_path(f"{folder}/policy.py")["load"]()(torch.from_numpy(obs))
    return [x.numpy() for x in found]


def from_safetensors(folder, obs):
    found = documented("run_policy")(f"{folder}/policy.safetensors", obs=torch.from_numpy(obs))
    return [x.numpy() for x in found.values()]


def in_onnx_runtime(folder, obs):
    onnx.checker.check_model(f"{folder}/policy.onnx", full_check=True)
    return onnxruntime.InferenceSession(f"{folder}/policy.onnx").run(None, {"obs": obs})


def assert_all_give(wanted, obs, folder="."):
    for runtime in (in_torch, from_safetensors, in_onnx_runtime):
        for size in (len(obs), 1):
            for found, ours in zip(runtime(folder, obs[:size]), wanted, strict=True):
                assert found.shape == ours[:size].shape
                np.testing.assert_allclose(found, ours[:size], **TOLERANCE, err_msg=str(runtime))


def drawn_weights(trainer, hyper, rng):
    """Weights with no zero bias or small head, and moments under which some inputs are clipped."""

    def draw(like):
        spread = np.prod(like.shape[:-1]) ** -0.5 if like.ndim > 1 else 0.2
        return rng.normal(0, spread, like.shape).astype(np.float32)

    weights = jax.tree.map(draw, jax.eval_shape(trainer.agent.init, hyper, jax.random.key(0)))
    if (scale := weights.action_scale) is not None:
        weights = weights._replace(action_scale=scale._replace(unit=np.exp(scale.unit)))
    if (moments := weights.obs_moments) is None:
        return weights
    var = np.float32(10 ** rng.uniform(-2, 1, moments.var.shape))
    return weights._replace(obs_moments=moments._replace(var=var))


def test_every_encoder_has_a_case():
    assert {case.get("network", "mlp") for case in CASES.values()} == set(BUILT_IN)


@pytest.mark.parametrize("case", CASES)
def test_each_format_computes_our_policy(case):
    config, rng = PPOConfig(**CASES[case]), np.random.default_rng(0)
    trainer, hyper = PPO(config), config.hypers()
    task, weights = trainer.task, drawn_weights(trainer, hyper, rng)
    shape = (32, *task.obs.shape)
    obs = rng.integers(0, 256, shape) if task.obs.dtype == np.uint8 else rng.normal(0, 2, shape)
    obs = obs.astype(task.obs.dtype)

    graph = describe(config, task, hyper, weights)
    Path("policy.py").write_bytes(torch_module.dumps_source(graph, "policy.pt"))
    Path("policy.pt").write_bytes(torch_module.dumps_weights(graph))
    Path("policy.safetensors").write_bytes(safetensors_file.dumps(graph))
    Path("policy.onnx").write_bytes(onnx_model.dumps(graph))

    action = np.asarray(trainer.policy(hyper, weights)(obs))
    head = np.asarray(jax.jit(trainer.agent.policy_head)(hyper, weights, obs))
    assert head.std(0).min() > 0.01
    wanted = [action, head]
    if not task.actions.discrete:
        std = np.exp(trainer.agent.distribution(weights.params, head).log_std)
        center, unit = (x[None] for x in weights.action_scale)
        wanted = [x.reshape(action.shape) for x in (action, center + unit * head, unit * std)]
        assert np.allclose(action, wanted[1], **TOLERANCE) == (case != "clipped")
    assert_all_give(wanted, obs)


ALONE = """
import json, sys, torch
from policy import load
policy, obs = load(), torch.tensor(json.loads(sys.argv[1]))
assert not {"jax", "jaxrl_suite"} & set(sys.modules)
print(json.dumps(policy(obs)[0].tolist()))
"""


def test_a_trained_member_leaves_with_its_own_numbers_and_runs_alone():
    sweep = {"env_params.max_torque": [2.0, 0.3], "observation_epsilon": [0.1]}
    given = SMALL_PPO | {"total_steps": 128, "policy_head_scale": 3.0, "sweep": sweep}
    run = train({"trainer": "ppo", "env": "Pendulum-v1", **NORMALIZED, **given}, out="run")
    for to in ("torch", "safetensors", "onnx"):
        load_run("run").export("out/", to=to, member=1)
    obs = np.random.default_rng(0).normal(size=(32, 3)).astype(np.float32)
    action = np.asarray(run.policy(1)(obs))
    assert np.abs(action).min() < np.abs(action).max() == np.float32(0.3)
    for runtime in (from_safetensors, in_onnx_runtime):
        np.testing.assert_allclose(runtime("out", obs)[0], action, **TOLERANCE)
    command = [sys.executable, "-W", "error", "-c", ALONE, json.dumps(obs.tolist())]
    printed = subprocess.run(command, cwd="out", stdout=subprocess.PIPE, check=True, timeout=120)
    np.testing.assert_allclose(json.loads(printed.stdout), action, **TOLERANCE)
    with pytest.raises(ValueError, match=r"float32 \[batch, 3\], not \[3\]"):
        in_torch("out", obs[0])


@pytest.mark.parametrize("case", ["jax", "alone", "nested"])
def test_the_files_take_the_environment_s_own_observations_and_give_its_own_actions(case):
    rng, given = np.random.default_rng(0), SMALL_PPO | {"stop_after": 0, "policy_head_scale": 1.0}
    number, choice = rng.normal(size=32).astype(np.float32), rng.integers(0, 3, 32)
    pixels = rng.integers(0, 256, (32, 1, 2), np.uint8)
    if case == "jax":
        given["env"], obs = (
            envs.DictObservations(),
            {"room": choice, "pixels": pixels, "cue": number},
        )
        inputs = {f"obs_{key}": array for key, array in obs.items()}
    elif case == "alone":
        given["env"], obs, inputs = f"{FILE}:Echo", choice + 4, {"obs": choice + 4}
    else:
        given |= {"env": f"{FILE}:Echo", "env_kwargs": {"nested": True}}
        obs = {'a "b"': (pixels, choice + 4), 7: number}
        inputs = {"obs_a__b__0": pixels, "obs_a__b__1": choice + 4, "obs_7": number}
    run = train("ppo/cartpole", **given)
    for to in ("torch", "safetensors", "onnx"):
        run.export(".", to=to)
    action = np.asarray(run.policy()(obs))
    assert action.std() > 0
    assert case == "jax" or set(action) <= {4, 5, 6}

    def tensors(x):
        if isinstance(x, dict):
            return {key: tensors(part) for key, part in x.items()}
        return tuple(map(tensors, x)) if isinstance(x, tuple) else torch.from_numpy(x)

    with safe_open("policy.safetensors", "pt") as file:
        described = json.loads(file.metadata()["policy"])
    assert described["inputs"].keys() == inputs.keys()
    values = load_file("policy.safetensors") | tensors(inputs)
    for step in described["steps"]:
        op = getattr(torch.ops.aten, step["op"])
        values[step["output"]] = op(*map(values.get, step["inputs"]), **step["options"])
    onnx.checker.check_model("policy.onnx", full_check=True)
    found = [
        onnxruntime.InferenceSession("policy.onnx").run(None, inputs),
        runpy.run_path("policy.py")["load"]()(tensors(obs)),
        (values["action"], values["logits"]),
    ]
    for actions, logits in found:
        np.testing.assert_array_equal(actions, action)
        np.testing.assert_allclose(logits, found[0][1], **TOLERANCE)
