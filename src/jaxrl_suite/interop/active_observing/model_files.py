"""The files of the Active Observing code: their names, their tensors and their thresholds."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrl_suite import torch_io
from jaxrl_suite.ensemble.network import Network, Params, Scales, Weights, layers_of
from jaxrl_suite.envs.control import TASKS
from jaxrl_suite.errors import InputError
from jaxrl_suite.interop.state_dict import Tensors

StateDict = dict[str, np.ndarray]

SWITCHES = {
    "noisy_observations": False,
    "scale_particle_actions": False,
    "stop_at_threshold": False,
}
"""How the original plans. Its thresholds were tuned this way."""

THRESHOLDS = {
    "pendulum": {
        0.05: (0.025, 0.25),
        0.1: (0.012269268, 0.061973028),
        0.2: (0.04570341, 0.4898505),
        0.4: (0.046161246, 1.2940274),
    },
    "cartpole": {
        0.05: (0.025, 0.25),
        0.1: (0.029934801, 0.5),
        0.2: (0.06576242, 0.8842558),
        0.4: (0.19495021, 72.789734),
    },
    "acrobot": {
        0.05: (0.025, 0.25),
        0.1: (0.08927406, 0.28180087),
        0.2: (0.27656594, 1.6966783),
        0.4: (0.82613117, 3.5674138),
    },
    "cancer": {
        0.05: (1.0, 1.5),
        0.1: (2.9376497, 2.5688453),
        0.2: (3.657069, 4.8863864),
        0.4: (6.760299902695876, 14.775529274573692),
    },
}
"""By task and dt, the published threshold of the `pe` file and that of the `pe-discrete` file."""

_NOTED = (
    *("activation", "normalize", "normalize_time", "substeps"),
    *("env", "dt", "time_grid", "env_params.observation_noise", "env_params.friction"),
)
"""Keys that the tensors do not give. The name does not give the first four either."""

_NUMBER = r"\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_NAME = re.compile(
    rf"(?P<model>pe|pe-discrete)_(?P<env>oderl-[a-z]+)_ts-grid-(?P<grid>[a-z]+)-(?P<dt>{_NUMBER})"
    r"_(?P<seed>\d+)_train-with-expert-trajectories-(?:True|False)"
    rf"_observation-noise-(?P<noise>{_NUMBER})_friction-(?P<friction>True|False)"
    r"_model-(?P<members>\d+)-(?P<width>\d+)-log-var-True"
    r"(?:_training_for_epochs-\d+)?(?:_samples_used-(?P<samples>\d+))?"
)
_LAYERS = 4
_TIME_PER_DT = 8
"""The original divides a duration by this many times its `dt` buffer."""
_REMEDY = "If the file's name is wrong, set env, model, ensemble_size or widths as KEY=VALUE."


def config_of(name: str, state: Any, source: str) -> dict[str, Any]:
    """Return the config that a file's name gives. A renamed file's tensors tell most of it."""
    remedy = "Give an ensemble's state dict from the Active Observing code."
    tensors = Tensors(state if isinstance(state, dict) else {}, source, "its config needs", remedy)
    first = tensors.find("models.0.stack.0.weight")
    if match := _NAME.search(name):
        return {
            "model": match["model"],
            "env": match["env"],
            "time_grid": match["grid"],
            "dt": float(match["dt"]),
            "seed": int(match["seed"]),
            "env_params.observation_noise": float(match["noise"]),
            "env_params.friction": match["friction"] == "True",
            "ensemble_size": int(match["members"]),
            "widths": [int(match["width"])] * (_LAYERS - 1),
            "max_samples": match["samples"] and int(match["samples"]),
        }
    std, actions = tensors.take("state_std", None), tensors.take("action_mean", None)
    config: dict[str, Any] = {
        "model": "pe" if first.size > len(first) * (std.size + actions.size) else "pe-discrete",
        "ensemble_size": sum(str(key).endswith(".stack.0.weight") for key in state),
        "widths": [len(first)] * (_LAYERS - 1),
    }
    for env, task in TASKS.items():
        if std.shape == (len(task.obs_std),) and np.allclose(std, task.obs_std):
            config["env"] = env
    return config


def note_of(values: Mapping[str, Any], is_original: bool) -> str:
    """Write what it takes to read a file of this flat config back, under any name."""
    config = {key: values[key] for key in _NOTED if key in values}
    return json.dumps({"is_original": is_original, "config": config})


def read_note(note: str | None, source: str) -> tuple[dict[str, Any], bool]:
    """Return a note's config, and whether the original trained the weights."""
    if note is None:
        return {}, True
    with torch_io.parsed_note(note, source) as fields:
        config = {key: x for key, x in fields["config"].items() if key in _NOTED}
        return config, bool(fields["is_original"])


def name_in(name: str) -> str | None:
    """Return the original's name within a file's, which may have gained a prefix or a suffix."""
    return f"{match[0]}.pt" if (match := _NAME.search(name)) else None


def name_of(values: Mapping[str, Any], dt: float) -> str:
    """Return the name under which the original looks for a model of this flat config."""
    samples = f"_samples_used-{values['max_samples']}" if values["max_samples"] else ""
    is_counted = values.get("epochs") and not values.get("max_seconds")
    epochs = f"_training_for_epochs-{values['epochs']}" if is_counted else ""
    return (
        f"{values['model']}_{values['env']}_ts-grid-{values['time_grid']}-{dt}_{values['seed']}"
        f"_train-with-expert-trajectories-{values['data'] == 'expert'}"
        f"_observation-noise-{values.get('env_params.observation_noise', 0.01)}"
        f"_friction-{values.get('env_params.friction', False)}"
        f"_model-{values['ensemble_size']}-{values['widths'][0]}-log-var-True{epochs}{samples}.pt"
    )


def from_state_dict(state: Any, like: Weights, source: str) -> Weights:
    """Read a state dict as weights with the shapes of `like`."""
    tensors = Tensors(state, source, "its config needs", _REMEDY)
    take: Any = tensors.take
    (n,), (m,) = like.scales.obs_mean.shape, like.scales.action_mean.shape
    params: Params = {key: take(key, 1, n)[0] for key in ("max_logvar", "min_logvar")}
    for at, layer in enumerate(layers_of(like.params)):
        members, inputs, outputs = layer["kernel"].shape
        stacks = [f"models.{member}.stack.{2 * at}" for member in range(members)]
        params[f"layer{at}"] = {
            "kernel": np.stack([take(f"{stack}.weight", outputs, inputs).T for stack in stacks]),
            "bias": np.stack([take(f"{stack}.bias", outputs) for stack in stacks]),
        }
    std, action_std, dt = take("state_std", n), take("action_std", 1), take("dt")
    if any((take(f"models.{member}.state_std", n) != std).any() for member in range(members)):
        raise InputError(f"{source} is damaged: its members disagree on state_std.")
    if min(std.min(), action_std.min(), dt) <= 0:
        raise InputError(f"{source} is damaged: state_std, action_std and dt should be above 0.")
    scales: dict[str, Any] = {
        "obs_mean": take("state_mean", n),
        "obs_std": std,
        "action_mean": take("action_mean", m),
        "action_std": action_std.repeat(m),
        "time": np.asarray(_TIME_PER_DT * dt, np.float32),
        "change_mean": np.zeros_like(std),
        "change_std": std,
        "bound_unit": np.ones_like(std),
        "varies": np.ones(n, bool),
    }
    if extra := tensors.left:
        raise InputError(f"{source} holds {extra[0]}, which its config has no place for. {_REMEDY}")
    return Weights(params, Scales(**scales))


def to_state_dict(weights: Weights, network: Network) -> StateDict:
    """Write weights as the original's tensors.

    The scales that it lacks are folded into the first and last layers and the bounds. For a model
    of synthetic or expert data that changes no number.
    """
    scales = Scales(*map(np.asarray, weights.scales))  # type: ignore[arg-type]
    layers = [{k: np.array(x) for k, x in layer.items()} for layer in layers_of(weights.params)]
    n, m, last = len(scales.obs_std), len(scales.action_std), layers[-1]
    if network.normalize:
        layers[0]["kernel"][:, n : n + m] *= (scales.action_std[0] / scales.action_std)[:, None]
    ratio = scales.change_std / scales.obs_std
    for name in ("kernel", "bias"):
        last[name][..., :n] *= scales.varies * ratio
    last["bias"] += np.concatenate([scales.change_mean / scales.obs_std, 2 * np.log(ratio)])

    def bound(key: str, fixed: float) -> np.ndarray:
        limits = np.where(scales.varies, weights.params[key], fixed)
        return (limits + 2 * np.log(scales.bound_unit))[None]

    state = {
        "max_logvar": bound("max_logvar", -100),  # Far below the other, which then decides.
        "min_logvar": bound("min_logvar", 0),
        "state_mean": scales.obs_mean,
        "state_std": scales.obs_std,
        "action_mean": scales.action_mean,
        "action_std": scales.action_std[:1],
        "dt": scales.time / _TIME_PER_DT,
    }
    for member in range(len(last["bias"])):
        state[f"models.{member}.state_std"] = scales.obs_std
        for at, layer in enumerate(layers):
            state[f"models.{member}.stack.{2 * at}.weight"] = layer["kernel"][member].T
            state[f"models.{member}.stack.{2 * at}.bias"] = layer["bias"][member]
    return {key: np.asarray(value, np.float32) for key, value in state.items()}
