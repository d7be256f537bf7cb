"""Exported distributions, loaded and run by torch."""

import numpy as np
import torch
from torch import nn

from jaxrl_suite import import_run, train
from tests.support.samples import sample


def test_the_published_files_export_to_equal_tensors():
    for at, file in enumerate(sample("evolution/**/mu_*.pt")):
        folder = import_run(file, f"run{at}").export(f"out{at}/", to="original").parent
        for name in (file.name, file.name.replace("mu", "logvar")):
            before, after = (
                torch.load(x / name, "cpu", weights_only=True) for x in (file.parent, folder)
            )
            torch.testing.assert_close(after, before, rtol=0, atol=0)


def test_torch_computes_what_an_evolved_biped_does():
    run = train("evolution/biped", total_steps=3, lr_mu=0.1, plot_parameters=False)
    holder = nn.ParameterList([torch.zeros(1239)])
    file = run.export("mu_mine.pt", to="original", weights="last")
    holder.load_state_dict(torch.load(file, weights_only=True))
    hidden = (part for _ in range(2) for part in (nn.Linear(20, 20), nn.Tanh()))
    policy = nn.Sequential(*hidden, nn.Linear(20, 19), nn.LogSoftmax(1))
    nn.utils.vector_to_parameters(holder[0], policy.parameters())
    obs = torch.randn(9, 20)
    np.testing.assert_allclose(run.policy(0, "last")(obs.numpy()), policy(obs).detach(), atol=1e-5)
