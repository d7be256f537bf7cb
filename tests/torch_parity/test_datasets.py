"""The draws and the networks of checkpoint datasets, against torch's."""

import numpy as np
import pytest
import torch
from torch import nn

from jaxrl_suite.datasets.layouts import LAYOUTS
from jaxrl_suite.datasets.networks import module_of, to_flax
from jaxrl_suite.datasets.statistics import draw_checkpoints


@pytest.mark.parametrize("seed", [0, 10, 2**32 + 5, 2**64 - 1, -3])
def test_one_stream_of_draws_is_torchs(seed):
    generator = torch.Generator().manual_seed(seed)
    for counts in ([1], [2, 200, 7], [2**28 - 1] * 47976):
        runs = torch.randint(len(counts), (700,), generator=generator.manual_seed(seed)).tolist()
        indices = [torch.randint(counts[run], (), generator=generator).item() for run in runs]
        assert [x.tolist() for x in draw_checkpoints(np.array(counts), 700, seed)] == [
            runs,
            indices,
        ]


class Cartpole(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_std = nn.Parameter(torch.randn(1))
        layers = nn.Linear(4, 32), nn.SELU(), nn.Linear(32, 32), nn.SELU(), nn.Linear(32, 1)
        self.actor = nn.Sequential(*layers)

    def forward(self, obs):
        scale = torch.diag(self.log_std.exp() ** 2)
        actions = torch.distributions.MultivariateNormal(self.actor(obs), scale_tril=scale)
        return torch.stack([actions.mean, actions.stddev])


class Mnist(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(784, 10), nn.Linear(10, 10)

    def forward(self, pixels):
        return self.fc2(self.fc1((pixels.flatten(1) / 255 - 0.1307) / 0.3081).relu())


class Cifar10(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 16, 3, stride=2, padding=1, bias=False)
        self.conv2 = nn.Conv2d(16, 32, 3, padding=1, bias=False)
        self.fc = nn.Linear(32, 10)

    def forward(self, pixels):
        x = (pixels - torch.tensor([125.3, 123.0, 113.9])) / torch.tensor([63.0, 62.1, 66.7])
        return self.fc(self.conv2(self.conv1(x.permute(0, 3, 1, 2)).relu()).relu().mean((2, 3)))


@pytest.mark.parametrize(
    ("name", "network", "inputs"),
    [
        ("cartpole", Cartpole, lambda: 2 * torch.randn(9, 4)),
        ("mnist", Mnist, lambda: torch.randint(256, (9, 28, 28), dtype=torch.uint8)),
        ("cifar10", Cifar10, lambda: torch.randint(256, (9, 32, 32, 3), dtype=torch.uint8)),
    ],
)
def test_a_flat_vector_computes_what_its_torch_network_does(name, network, inputs):
    torch.manual_seed(0)
    layout, network, inputs = LAYOUTS[name], network().requires_grad_(False), inputs()
    shapes = [(key, tuple(tensor.shape)) for key, tensor in network.named_parameters()]
    assert list(layout.shapes.items()) == shapes
    vector = 0.2 * torch.randn(layout.size)
    nn.utils.vector_to_parameters(vector, network.parameters())
    ours = module_of(layout).apply(to_flax(layout, vector.numpy()), inputs.numpy())
    np.testing.assert_allclose(ours, network(inputs), rtol=0, atol=1e-5)
