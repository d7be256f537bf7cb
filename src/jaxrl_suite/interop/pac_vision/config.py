"""The JSON configs of the PAC-Vision-Planning code, in our keys. This imports no JAX code."""

from collections.abc import Mapping
from typing import Any

from jaxrl_suite.errors import InputError

_RENAMED = {
    "example": "task",
    "num_itr": "total_steps",
    "save_file_v": "name",
    "logging": "plot_parameters",
}
_IN_PROGRESS = (
    *("itr_start", "cost_min", "load_weights", "load_weights_from", "load_optimizer"),
    *("load_prior", "load_prior_from"),
)
_UNUSED = (
    *("num_cpu", "num_gpu", "reg_include", "_comment", "num_prims", "input_max", "safecircle"),
    *("t_horizon", "num_fit", "load_from", "eps_shared", "server_list", "speed"),
)
_CAMERA_ROBOT = ("comp_len", "prim_horizon", "image_size", "alpha")
SETTINGS = {
    "quadrotor": (*_CAMERA_ROBOT, "r_lim", "num_obs", "x_min", "x_max", "y_min", "y_max"),
    "minitaur": (*_CAMERA_ROBOT, "goal", "max_angle", "time_step"),
    "biped": ("num_steps", "actions"),
}
"""The keys that each task reads. Ours are `env_params.` and the same name."""

_ANY_SETTING = {key for keys in SETTINGS.values() for key in keys}


def is_original(values: Mapping[Any, Any]) -> bool:
    """Whether a config file is one of the original's."""
    return "trainer" not in values and not {"example", "num_itr"}.isdisjoint(values)


def our_key(key: str) -> str:
    """Return our name for one of the original's keys. Any other key stays as it is."""
    return f"env_params.{key}" if key in _ANY_SETTING else _RENAMED.get(key, key)


def is_ignored(key: Any, task: str) -> bool:
    """Whether one of the original's keys means nothing here, with this task."""
    return key in (*_IN_PROGRESS, *_UNUSED) or key in _ANY_SETTING - set(SETTINGS[task])


def translate(values: Mapping[Any, Any], source: str) -> tuple[dict[str, Any], list[str]]:
    """Return a config in our keys, and what to tell the user about it."""
    task = values.get("example")
    if not isinstance(task, str) or task not in SETTINGS:
        raise InputError(f"{source} has example={task!r}. Set it to one of {', '.join(SETTINGS)}.")
    ours: dict[str, Any] = {"trainer": "evolution"}
    for key, value in values.items():
        if is_ignored(key, task):
            continue
        if (name := our_key(str(key))) in ours:
            raise InputError(f"{source} sets {name} twice, under two names. Keep one.")
        ours[name] = _turns(value, source) if key == "actions" else value
    if not (ignored := [key for key in _IN_PROGRESS if key in values]):
        return ours, []
    return ours, [
        f"Ignoring {', '.join(ignored)} in {source}: they record a run in progress. To start from "
        "saved weights, make a run of them with `jaxrl import mu_X.pt --out RUN`, and add "
        "init_from=RUN."
    ]


def _turns(actions: Any, source: str) -> Any:
    if not isinstance(actions, Mapping):
        return actions
    by_index = {str(index): turn for index, turn in actions.items()}
    indices = [str(index) for index in range(len(actions))]
    if set(by_index) != set(indices):
        raise InputError(f'The actions in {source} should be numbered "0", "1", ... with no gap.')
    return [by_index[index] for index in indices]
