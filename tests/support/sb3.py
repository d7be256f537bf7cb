"""Files in the layout of Stable-Baselines3, written without it."""

import base64
import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np

from jaxrl_suite import torch_io
from jaxrl_suite.torch_io import AsNumPy, StandIn

POLICIES = "stable_baselines3.common.policies"


def pickled(value):
    """The torch writer's pickle, which spells objects of classes that are not installed."""
    with zipfile.ZipFile(io.BytesIO(torch_io.dumps(value))) as archive:
        return archive.read("archive/data.pkl")


def blob(data):
    return {":type:": "unread", ":serialized:": base64.b64encode(data).decode()}


def class_named(module, name):
    return blob(pickle.PROTO + f"\x02c{module}\n{name}\n.".encode())


def space(kind, **state):
    return blob(pickled(StandIn(f"gymnasium.spaces.{kind}", state=state)))


def box(high):
    high = np.float32(high)
    return space("box.Box", _shape=high.shape, low=AsNumPy(-high), high=AsNumPy(high))


def array(values):
    return blob(pickled(AsNumPy(np.float32(values))))


def tensors(**layers):
    """A state dict with these (outputs, inputs) by name, and a log deviation."""
    rng, state = np.random.default_rng(0), {"log_std": np.float32([-0.5])}
    for name, shape in layers.items():
        name = name if name.endswith("_net") else f"mlp_extractor.{name[:-2]}.{name[-1]}"
        state[f"{name}.weight"] = rng.normal(0, 0.5, shape).astype(np.float32)
        state[f"{name}.bias"] = rng.normal(0, 0.5, shape[0]).astype(np.float32)
    return state


STATE = tensors(policy_net_0=(5, 3), value_net_0=(7, 3), action_net=(1, 5), value_net=(1, 7))
FIELDS = {
    "policy_class": class_named(POLICIES, "ActorCriticPolicy"),
    "policy_kwargs": {},
    "observation_space": box([1, 1, 8]),
    "action_space": box([2]),
    **{"n_envs": 2, "n_steps": 24, "batch_size": 16, "n_epochs": 3, "use_sde": False},
    **{"gamma": 0.9, "gae_lambda": 0.8, "ent_coef": 0.02, "vf_coef": 0.4, "max_grad_norm": 0.7},
    **{"learning_rate": 0.001, "clip_range": 0.3},
}


def write(path="model.zip", state=STATE, members=None, **fields):
    """Write a Pendulum model. A member that is None is left out."""
    usual = {
        "data": json.dumps(FIELDS | fields),
        "policy.pth": torch_io.dumps(state),
        "_stable_baselines3_version": "2.9.0",
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (usual | (members or {})).items():
            if data is not None:
                archive.writestr(name, data)
    return Path(path)


def write_normalizer(mean, var, path="normalizer.pkl", **fields):
    moments = {"mean": AsNumPy(np.float64(mean)), "var": AsNumPy(np.float64(var)), "count": 1e4}
    state = {"norm_obs": True, "norm_reward": False, "obs_rms": StandIn("sb3.Rms", state=moments)}
    state |= {"epsilon": 1e-8, "clip_obs": 10.0, "clip_reward": 10.0} | fields
    Path(path).write_bytes(pickled(StandIn("sb3.VecNormalize", state=state)))
    return Path(path)
