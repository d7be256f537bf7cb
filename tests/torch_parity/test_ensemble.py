"""Exported ensembles, loaded and run by torch."""

import numpy as np
import torch
from torch import nn
from torch.nn.functional import softplus

from jaxrl_suite import import_run, train
from tests.support.samples import sample


def test_the_published_files_export_to_equal_tensors():
    for at, file in enumerate(sample("ensemble/*.pt")):
        exported = import_run(file, str(at)).export("out/", to="original")
        before, after = (torch.load(x, "cpu", weights_only=True) for x in (file, exported))
        assert list(after) == list(before)
        torch.testing.assert_close(after, dict(before), rtol=0, atol=0)


def test_torch_computes_what_a_model_of_collected_data_predicts():
    options = {"collect_rows": 2000, "widths": [8] * 3, "total_steps": 250, "ensemble_size": 2}
    run = train("ensemble/logs", env="oderl-acrobot", data="collect", **options)
    state = torch.load(run.export("model.pt", to="original"), weights_only=True)
    obs, action = state["state_mean"] + state["state_std"] * torch.randn(9, 6), torch.randn(9, 2)
    delta = 0.02 * torch.rand(9)
    inputs = [
        (obs - state["state_mean"]) / state["state_std"],
        (action - state["action_mean"]) / state["action_std"],
        delta[:, None] / (8 * state["dt"]),
    ]
    ours = run.model().members(obs.numpy(), action.numpy(), delta.numpy())
    for member in range(2):
        hidden = [part for size in (9, 8, 8) for part in (nn.Linear(size, 8), nn.SiLU())]
        stack, prefix = nn.Sequential(*hidden, nn.Linear(8, 12)), f"models.{member}.stack."
        stack.load_state_dict({k.removeprefix(prefix): x for k, x in state.items() if prefix in k})
        mean, raw = stack(torch.hstack(inputs)).detach().chunk(2, 1)
        std = state[f"models.{member}.state_std"]
        capped = state["max_logvar"] - softplus(state["max_logvar"] - raw - 2 * std.log())
        log_variance = state["min_logvar"] + softplus(capped - state["min_logvar"])
        np.testing.assert_allclose(mean * std, ours.means[member], atol=1e-6)
        np.testing.assert_allclose(log_variance, ours.log_variances[member], atol=1e-4)
