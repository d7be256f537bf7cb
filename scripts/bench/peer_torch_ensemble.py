"""Two torch baselines for the ensemble. `make bench` runs this in the environment that has torch.

`separate` keeps a network for each member and loops over them, with torch's default Adam.
`batched` stacks the members' weights for `baddbmm`, with fused Adam. Both read batches from a table
made beforehand, and neither validates, logs nor saves.
"""

import itertools
import json
import math
import sys
import time

import torch
from torch import nn
from torch.nn.functional import softplus

MEMBERS, WIDTH, OBS, INPUTS = 5, 256, 3, 5
SIZES = [INPUTS, WIDTH, WIDTH, WIDTH, 2 * OBS]
OBS_STD = torch.tensor([0.70634571, 0.70784512, 2.89072771])
INPUT_SCALE = 1 / torch.cat([OBS_STD, torch.tensor([1.0, 0.4])])
LOG_SCALE = 2 * OBS_STD.log()


class Ensemble(nn.Module):
    def __init__(self, form):
        super().__init__()
        self.upper = nn.Parameter(torch.full((OBS,), 0.5))
        self.lower = nn.Parameter(torch.full((OBS,), -10.0))
        self.is_batched = form == "batched"
        shapes = list(itertools.pairwise(SIZES))
        if self.is_batched:
            self.kernels = nn.ParameterList(
                torch.empty(MEMBERS, a, b).uniform_(-1, 1) * math.sqrt(6 / (a + b))
                for a, b in shapes
            )
            self.biases = nn.ParameterList(torch.zeros(MEMBERS, 1, b) for _, b in shapes)
        else:
            self.members = nn.ModuleList(
                nn.Sequential(*[part for s in shapes for part in (nn.Linear(*s), nn.Tanh())][:-1])
                for _ in range(MEMBERS)
            )

    def forward(self, inputs):
        x = inputs * INPUT_SCALE
        if not self.is_batched:
            return torch.stack([member(x) for member in self.members])
        x = x.expand(MEMBERS, *x.shape)
        for layer, (kernel, bias) in enumerate(zip(self.kernels, self.biases, strict=True)):
            x = torch.baddbmm(bias, x.tanh_() if layer else x, kernel)
        return x

    def loss(self, inputs, change):
        mean, raw = self(inputs).split(OBS, -1)
        capped = self.upper - softplus(self.upper - raw - LOG_SCALE)
        log_variance = self.lower + softplus(capped - self.lower)
        nll = log_variance + (change - mean * OBS_STD) ** 2 * torch.exp(-log_variance)
        return nll.sum() / len(inputs) + MEMBERS * 0.01 * (self.upper.sum() - self.lower.sum())


def pendulum_rows(count):
    theta, omega, torque = (torch.empty(count).uniform_(-x, x) for x in (math.pi, 5, 2))
    delta = torch.empty(count).exponential_(10)
    turned, spun = theta + delta * omega, omega + delta * (15 * theta.sin() + 3 * torque)
    inputs = torch.stack([theta.cos(), theta.sin(), omega, torque, delta], -1)
    after = torch.stack([turned.cos(), turned.sin(), spun], -1) + 0.01 * torch.randn(count, OBS)
    return inputs, after - inputs[:, :OBS]


def training(model, batch):
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=model.is_batched or None)
    inputs, change = pendulum_rows(100_000)

    def update():
        rows = torch.randint(len(inputs), (batch,))
        optimizer.zero_grad()
        model.loss(inputs[rows], change[rows]).backward()
        optimizer.step()

    return update


def planning(model, rollouts=1000, horizon=20):
    delta = torch.full((rollouts, 1), 0.1)

    @torch.inference_mode()
    def update():
        noise = torch.randn(horizon, rollouts, 1).clamp(-1, 1)
        obs, costs = torch.tensor([-1.0, 0.0, 0.0]).expand(rollouts, OBS), 0
        for action in 2 * noise:
            obs = obs + model(torch.cat([obs, action, delta], -1))[..., :OBS].mean(0) * OBS_STD
            cos, sin, omega = obs.unbind(-1)
            costs = costs + (1 - cos) ** 2 + sin**2 + 0.01 * (omega**2 + action[:, 0] ** 2)
        return (torch.softmax(-costs, 0)[:, None] * noise).sum(1)

    return update


def main():
    form, work = sys.argv[1], json.loads(sys.argv[2])
    torch.set_num_threads(work["threads"])
    model = Ensemble(form)
    update = training(model, work["batch"]) if work["batch"] else planning(model)
    for _ in range(max(work["updates"] // 20, 2)):
        update()
    start = time.perf_counter()
    for _ in range(work["updates"]):
        update()
    print(json.dumps({"seconds": (time.perf_counter() - start) / work["updates"]}))


if __name__ == "__main__":
    main()
