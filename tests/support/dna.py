"""Checkpoints in the layout of the DNA code, written without torch or our exporter."""

import gzip
import json
from pathlib import Path

import numpy as np

from jaxrl_suite import torch_io

NAME = "checkpoint-012M-params.pt.gz"
FLAGS = {
    "env_type": "mujoco",
    "env_name": "Hopper",
    "env_warmup_period": 0,
    "model_encoder": "mlp",
    "model_encoder_args": None,
    "model_hidden_units": 8,
    "observation_normalization": True,
    "experiment_name": "DNA",
    "run_name": "hopper (1)",
    "agents": 4,
    "n_steps": 64,
    "epochs": 0.000512,
}


def state_dict(inputs=3, actions=1, heads=0, features=8):
    """Both networks of an mlp agent."""
    draw = np.random.default_rng(0).standard_normal
    layers = {
        "encoder.fc1": (features, inputs),
        "encoder.fc2": (features, features),
        "policy_head": (actions, features),
        "value_head": (1, features),
        "advantage_head": (actions, features),
    } | ({"tvf_head": (heads, features)} if heads else {})
    state = {}
    for net in ("policy_net", "value_net"):
        state[f"{net}.log_std"] = draw(actions, np.float32)
        for name, shape in layers.items():
            state[f"{net}.{name}.weight"] = draw(shape, np.float32) / 2
            state[f"{net}.{name}.bias"] = draw(shape[0], np.float32) / 2
    return state


def running(mean, var, count=1e9 + 1):
    state = {"mean": torch_io.AsNumPy(mean), "var": torch_io.AsNumPy(var), "count": count}
    return torch_io.StandIn("rl.utils.RunningMeanStd", state=state)


def checkpoint(state=None, **entries):
    return {
        "step": 12_058_624,
        "model_state_dict": state or state_dict(),
        "obs_rms": running(np.array([0.1, -0.2, 1 / 3]), np.array([0.5, 2.0, 9.0])),
        "logs": torch_io.StandIn("rl.logger.Logger", state={"output": []}),
        "env_state": {"VecNormalizeRewardWrapper": {"ret_rms": (0.25, 4.0, 1000.0)}},
    } | entries


def write(folder, contents=None, **flags):
    """Write a checkpoint and its params.txt, and return the checkpoint's path."""
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    (folder / "params.txt").write_text(json.dumps(FLAGS | flags, indent=4))
    (folder / NAME).write_bytes(gzip.compress(torch_io.dumps(contents or checkpoint())))
    return folder / NAME
