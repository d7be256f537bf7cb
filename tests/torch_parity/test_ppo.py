"""The DNA code's networks, built in torch, against their imports and our exports."""

import ast
import collections
import gzip
import json
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from jaxrl_suite import import_run
from jaxrl_suite.ppo.masks import window_mask

FEATURES, HEADS, ACTIONS = 24, 5, 3


class RunningMeanStd:
    __module__ = "rl.utils"

    def __init__(self, shape=()):
        rng = np.random.default_rng(len(shape))
        self.mean, self.var, self.count = rng.random(shape), 0.05 + rng.random(shape), 12_345.0001


class Logger:
    __module__ = "rl.logger"

    def __init__(self):
        self.history = collections.deque([np.float32(1), {"fps": np.arange(3)}], maxlen=100)


@pytest.fixture(autouse=True)
def _the_originals_modules(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setitem(sys.modules, "rl", types.ModuleType("rl"))
    for cls in (RunningMeanStd, Logger):
        module = types.ModuleType(cls.__module__)
        setattr(module, cls.__name__, cls)
        monkeypatch.setitem(sys.modules, cls.__module__, module)


def chain(**layers):
    return nn.Sequential(collections.OrderedDict(layers))


def dqn_convolutions(channels, base, activation):
    return {
        "conv1": nn.Conv2d(channels, base, 8, 4),
        "act1": activation,
        "conv2": nn.Conv2d(base, 2 * base, 4, 2),
        "act2": activation,
        "conv3": nn.Conv2d(2 * base, 2 * base, 3),
        "act3": activation,
        "flat": nn.Flatten(),
    }


def nature(channels, base_channels=32):
    return chain(**dqn_convolutions(channels, base_channels, nn.ReLU()), fc=nn.LazyLinear(FEATURES))


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv0, self.conv1 = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, x):
        return x + self.conv1(self.conv0(x.relu()).relu())


def impala(channels, n_block=2, down_sample="pool"):
    stacks = [
        chain(
            firstconv=nn.Conv2d(inputs, width, 3, 2 if down_sample == "stride" else 1, 1),
            pool=nn.MaxPool2d(3, 2, 1) if down_sample == "pool" else nn.Identity(),
            blocks=nn.Sequential(*(Block(width) for _ in range(n_block))),
        )
        for inputs, width in [(channels, 16), (16, 32), (32, 32)]
    ]
    dense = nn.LazyLinear(FEATURES)
    return chain(stacks=nn.Sequential(*stacks), flat=nn.Flatten(), act=nn.ReLU(), dense=dense)


def rtg(channels):
    after = nn.Sequential(nn.MaxPool2d(2), nn.ReLU())
    return chain(
        conv1=nn.Conv2d(channels, 32, 4, 2),
        after1=after,
        conv2=nn.Conv2d(32, 64, 3, padding=1),
        after2=after,
        conv3=nn.Conv2d(64, 64, 3, padding=1),
        after3=after,
        flat=nn.Flatten(),
        fc=nn.LazyLinear(FEATURES),
    )


def mlp(inputs):
    return chain(fc1=nn.Linear(inputs, FEATURES), act=nn.Tanh(), fc2=nn.Linear(FEATURES, FEATURES))


class Net(nn.Module):
    def __init__(self, flags, shape):
        super().__init__()
        build = {"nature": nature, "impala": impala, "rtg": rtg, "mlp": mlp}[flags["model_encoder"]]
        self.encoder = build(shape[0], **ast.literal_eval(flags.get("model_encoder_args") or "{}"))
        self.last = torch.tanh if flags["env_type"] == "mujoco" else torch.relu
        self.kinds = 1 + flags.get("rnd_enabled", False)
        sizes = {"policy": ACTIONS, "value": self.kinds, "advantage": ACTIONS}
        sizes |= {"tvf": HEADS * self.kinds} if flags.get("tvf_enabled") else {}
        for name, size in sizes.items():
            head = nn.Linear(FEATURES, size, bias=flags.get("model_head_bias", True))
            self.add_module(f"{name}_head", head)
        self.log_std = nn.Parameter(torch.randn(ACTIONS))
        self.window = flags.get("tvf_feature_window", -1)

    def forward(self, x):
        features = self.last(self.encoder(x))
        found = {"policy": self.policy_head(features), "value": self.value_head(features)}
        if hasattr(self, "tvf_head"):
            weight = self.tvf_head.weight
            if self.window > 0:
                weight = weight * torch.tensor(window_mask(FEATURES, HEADS, self.window).T)
            values = functional.linear(features, weight, self.tvf_head.bias)
            found["tvf"] = values.reshape(-1, HEADS, self.kinds)[..., 0]
        return found


class Model(nn.Module):
    def __init__(self, flags, shape):
        super().__init__()
        self.flags, self.policy_net = flags, Net(flags, shape)
        is_single = flags.get("model_architecture") == "single"
        self.value_net = self.policy_net if is_single else Net(flags, shape)
        if flags.get("rnd_enabled"):
            trunks = [dqn_convolutions(1, 32, nn.LeakyReLU(0.2)) for _ in range(2)]
            self.target_net = chain(**trunks[0], out=nn.LazyLinear(512))
            hidden = {"fc1": nn.LazyLinear(512), "a": nn.ReLU(), "fc2": nn.Linear(512, 512)}
            self.prediction_net = chain(**trunks[1], **hidden, b=nn.ReLU(), out=nn.Linear(512, 512))
        self.outputs(np.zeros((1, *shape), np.float32), None)  # The lazy layers find their sizes.
        with torch.no_grad():  # Torch's small weights would let the biases drown the input.
            for weight in (p for p in self.parameters() if p.ndim > 1):
                weight *= 1.3 if flags["model_encoder"] == "impala" else 2.4

    @torch.no_grad()
    def outputs(self, obs, rms):
        x = torch.tensor(obs / 255 if obs.dtype == np.uint8 else obs)
        if rms is not None:
            mean, var = (torch.tensor(field.astype(np.float32)) for field in (rms.mean, rms.var))
            x = ((x - mean) / (var.sqrt() + 0.003)).clamp(-5, 5)
        x = x.float()
        actor = self.policy_net(x)
        found = self.value_net(x) | {"policy": actor["policy"]}
        if self.policy_net is not self.value_net:
            found["distil"] = actor.get("tvf", actor["value"][:, :1])
        if self.flags["env_type"] == "mujoco":
            found["log_std"] = self.policy_net.log_std.clone()
        if self.flags.get("rnd_enabled"):
            last = x[:, -1:]
            found["rnd_error"] = (
                (self.prediction_net(last) - self.target_net(last)).square().mean(1)
            )
        return found


def our_outputs(run, obs):
    """Everything that training would compute from the imported weights."""
    opened = run._opened
    agent, hyper = opened.trainer_of(0).trainer.agent, opened.point_of(0).hyper
    weights = opened.tree_of(0, opened.weights.of(0))
    nets = {name: own for name, own in weights.params.items() if name.endswith("_net")}
    found = agent.heads(nets, agent.inputs(hyper, weights.obs_moments, obs))
    if weights.rnd_target is not None:
        found["rnd_error"] = agent.rnd_error(hyper, weights, obs)
    if "log_std" in nets["policy_net"]:
        found["log_std"] = nets["policy_net"]["log_std"]
    return found


def assert_same(found, wanted):
    assert found.keys() == wanted.keys()
    for name in wanted:
        np.testing.assert_allclose(found[name], wanted[name], rtol=1e-4, atol=1e-5, err_msg=name)


SINGLE = {"model_architecture": "single"}
NORMED = {"observation_normalization": True}
TVF = {"tvf_enabled": True, "tvf_value_heads": HEADS}
RND = NORMED | {"rnd_enabled": True}
PROCGEN, MUJOCO = {"env_type": "procgen"}, {"env_type": "mujoco"}
CASES = [
    ("nature", (5, 84, 84), {}),
    ("nature", (3, 44, 52), SINGLE | RND | {"model_encoder_args": "{'base_channels': 8}"}),
    ("nature", (5, 84, 84), TVF | RND),
    ("impala", (4, 64, 64), PROCGEN | TVF),
    ("impala", (2, 13, 18), SINGLE | NORMED | {"model_encoder_args": "{'down_sample': 'stride'}"}),
    ("impala", (2, 5, 7), NORMED | {"model_encoder_args": "{'n_block': 1, 'down_sample': 'none'}"}),
    ("rtg", (5, 84, 84), SINGLE | TVF | {"model_head_bias": False}),
    ("rtg", (2, 37, 55), RND),
    ("mlp", (12,), MUJOCO | NORMED | TVF | {"tvf_feature_window": 6}),
    ("mlp", (12,), MUJOCO | SINGLE),
    ("mlp", (7,), NORMED),
]


@pytest.mark.parametrize(("encoder", "shape", "more"), CASES)
def test_both_ways(encoder, shape, more):
    flags = {"model_encoder": encoder, "model_hidden_units": FEATURES, "env_type": "atari"} | more
    model, rng = Model(flags, shape), np.random.default_rng(0)
    rms = RunningMeanStd(shape) if flags.get("observation_normalization") else None
    saved = {
        "step": 3_000_000,
        "model_state_dict": model.state_dict(),
        "policy_optimizer_state_dict": torch.optim.Adam(model.policy_net.parameters()).state_dict(),
        "logs": Logger(),
        "env_state": {
            "VecNormalizeRewardWrapper": {"ret_rms": (np.float64(1), np.array(9.0), 7.0)}
        },
        **({"obs_rms": rms} if rms else {}),
        **({"intrinsic_returns_rms": RunningMeanStd()} if "rnd_enabled" in flags else {}),
    }
    name = "checkpoint-003M-params.pt.gz"
    Path("params.txt").write_text(json.dumps(flags))
    with gzip.open(name, "wb", 1) as file:
        torch.save(saved, file, pickle_protocol=4)
    obs = rng.integers(0, 256, (4, *shape), np.uint8)
    obs = rng.standard_normal(obs.shape, np.float32) if encoder == "mlp" else obs
    wanted = model.outputs(obs, rms)
    assert wanted["policy"].std(0).mean() > 1e-3

    run, ours = import_run(name, "run"), np.moveaxis(obs, 1, -1)
    assert_same(our_outputs(run, ours), wanted)
    actions = wanted["policy"] if "log_std" in wanted else wanted["policy"].argmax(1)
    np.testing.assert_allclose(run.policy(0)(ours), actions, rtol=1e-4, atol=1e-5)

    assert run.export("out/", to="original") == Path("out", name)
    with gzip.open(Path("out", name)) as file:
        back = torch.load(file, weights_only=False)
    again = Model(json.loads(Path("out/params.txt").read_text()), shape)
    again.load_state_dict(back["model_state_dict"], strict=True)
    assert isinstance(back.get("obs_rms"), type(rms))
    assert_same(again.outputs(obs, back.get("obs_rms")), wanted)
    assert back["env_state"]["VecNormalizeRewardWrapper"]["ret_rms"] == (1, 9, 7)
    assert back["episode_length_buffer"].maxlen == 1000
    if "rnd_enabled" in flags:
        before, after = (vars(each["intrinsic_returns_rms"]) for each in (saved, back))
        for field in before:
            np.testing.assert_allclose(after[field], before[field], rtol=1e-12)

    optimizer = torch.optim.Adam(again.value_net.parameters())
    optimizer.load_state_dict(back["value_optimizer_state_dict"])
    start = again.value_net.log_std.detach().clone()
    again.value_net.log_std.sum().backward()
    optimizer.step()
    np.testing.assert_allclose(start - again.value_net.log_std.detach(), 2.5e-4, rtol=1e-3)
