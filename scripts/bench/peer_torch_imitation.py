"""Multi-task cloning in torch, for `make bench-imitation` and `make test-torch`."""

import json
import sys
import time

import torch
from torch import nn

CONVS = {
    "small": ((16, 3, 1), (32, 3, 2)),
    "magical": ((32, 5, 1), *[(64, 3, 2)] * 4),
}


class Coordinates(nn.Module):
    def forward(self, x):
        grid = torch.meshgrid(*(torch.linspace(-1, 1, n) for n in x.shape[2:]), indexing="ij")
        return torch.cat([x, torch.stack(grid).expand(len(x), -1, -1, -1)], 1)


class Policy(nn.Module):
    def __init__(self, shape, tasks, actions, convs, width, layers=1, bn=True, extras=False):
        """`extras` adds the coordinates and the attention."""
        super().__init__()
        side, _, inputs = shape
        blocks = []
        for channels, size, stride in CONVS[convs]:
            conv = nn.Conv2d(
                inputs + 2 * extras, channels * width, size, stride, size // 2, bias=not bn
            )
            inputs, side = channels * width, -(-side // stride)
            blocks += [Coordinates()] * extras + [conv, nn.ReLU(inplace=True)]
            blocks += [nn.BatchNorm2d(inputs)] * bn
        self.convs, units = nn.Sequential(*blocks), 128 * width
        self.maps = nn.ModuleList(nn.Linear(inputs, inputs) for _ in range(3 * extras))
        self.attention = nn.MultiheadAttention(inputs, 4, batch_first=True) if extras else None
        self.dense = nn.Sequential(
            nn.Linear(side * side * inputs, units), nn.ReLU(), nn.Linear(units, units), nn.ReLU()
        )
        sizes = [units] * (layers - 1) + [actions + 1]
        self.kernels = nn.ParameterList(torch.randn(tasks, units, n) / units**0.5 for n in sizes)
        self.biases = nn.ParameterList(torch.zeros(tasks, 1, n) for n in sizes)

    def forward(self, images, tasks):
        x = self.convs(images / 127.5 - 1).permute(0, 2, 3, 1).flatten(1, 2)
        if self.attention:
            x = self.attention(*(each(x) for each in self.maps), need_weights=False)[0]
        x = self.dense(x.flatten(1))
        for at, (kernel, bias) in enumerate(zip(self.kernels, self.biases, strict=True)):
            x = (x.relu() if at else x) @ kernel + bias
        return x[tasks, torch.arange(len(tasks)), :-1]


def training(work):
    """Return one update of one seed: a batch is drawn, and SGD takes a step."""
    layout = torch.channels_last if work["channels_last"] else torch.contiguous_format
    height, width, channels = work["shape"]
    policy = Policy(work["shape"], work["tasks"], work["actions"], work["convs"], work["width"])
    policy.convs.to(memory_format=layout)
    optimizer = torch.optim.SGD(policy.parameters(), 1e-3, momentum=0.1, fused=True)
    images = torch.randint(256, (work["steps"], channels, height, width), dtype=torch.uint8)
    images = images.contiguous(memory_format=layout)
    tasks, actions = (torch.randint(work[name], (len(images),)) for name in ("tasks", "actions"))

    def update():
        rows = torch.randint(len(images), (32,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(policy(images[rows], tasks[rows]), actions[rows]).backward()
        optimizer.step()

    return update


def main():
    work = json.loads(sys.argv[1])
    torch.set_num_threads(work["threads"])
    update = training(work)
    for _ in range(max(work["updates"] // 20, 2)):
        update()
    start = time.perf_counter()
    for _ in range(work["updates"]):
        update()
    print(json.dumps({"seconds": (time.perf_counter() - start) / work["updates"]}))


if __name__ == "__main__":
    main()
