"""A model's observation and action spaces, and whether an environment's are the same."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxrl_suite.envs.host_task import AnyTask
from jaxrl_suite.errors import InputError
from jaxrl_suite.ppo.sb3.archive import Archive, attributes_of, name_of, number_of

_KINDS = {
    "observation": ("Box", "Discrete", "MultiBinary"),
    "action": ("Box", "Discrete"),
}


class Space(NamedTuple):
    """A space of Gym or Gymnasium. A Discrete one has the shape of its one-hot code."""

    kind: str
    shape: tuple[int, ...]
    is_uint8: bool = False
    low: np.ndarray = np.array(-np.inf)
    high: np.ndarray = np.array(np.inf)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_image(self) -> bool:
        """Whether Stable-Baselines3 puts its channels first, and by default divides it by 255."""
        is_full = np.all(self.low == 0) and np.all(self.high == 255)
        return bool(self.is_uint8 and len(self.shape) == 3 and is_full)


def read_space(archive: Archive, role: str) -> Space:
    """Read the `observation` or the `action` space."""
    found = archive.get(f"{role}_space")
    kind, state = name_of(found).rpartition(".")[2], attributes_of(found)
    if not state:
        raise archive.damaged(f"it has no {role} space")
    if kind not in _KINDS[role]:
        raise archive.refusal(f"has {kind} {role}s", f"with {' or '.join(_KINDS[role])} {role}s")
    shape = (state.get("n"),) if kind == "Discrete" else state.get("_shape", state.get("shape"))
    sizes: list[Any] = [number_of(size) for size in shape] if isinstance(shape, tuple) else [None]
    if len(sizes) > 8 or not all(type(size) is int and size > 0 for size in sizes):
        raise archive.damaged(f"its {role} space has no valid shape")
    if kind != "Box":
        return Space(kind, tuple(sizes))
    low, high = (state.get(end, ()) for end in ("low", "high"))
    if not (_is_bound(low, sizes) and _is_bound(high, sizes)):
        raise archive.damaged(f"the bounds of its {role} space do not have its shape")
    return Space(kind, tuple(sizes) or (1,), low.dtype == np.uint8, low, high)


def _is_bound(array: Any, sizes: list[int]) -> bool:
    is_array = isinstance(array, np.ndarray | np.generic)
    return is_array and array.dtype.kind in "biuf" and list(array.shape) == sizes


def channels_last(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape that an image of Stable-Baselines3 has here."""
    return *shape[1:], shape[0]


def stand_in(obs: Space, actions: Space, is_transposed: bool) -> dict[str, Any]:
    """Return the `env_kwargs` of `env=spaces`."""
    bounds = np.array([actions.low, actions.high], float).reshape(2, -1)
    return {
        "game": "an unnamed task",
        "shape": list(channels_last(obs.shape) if is_transposed else obs.shape),
        "dtype": "uint8" if obs.is_uint8 else "float32",
        "actions": actions.size,
        "continuous": actions.kind == "Box",
    } | ({"bounds": bounds.tolist()} if np.isfinite(bounds).all() else {})


def check_fit(
    task: AnyTask, obs: Space, actions: Space, is_transposed: bool, any_dtype: bool, source: str
) -> None:
    """Refuse an environment whose observations or actions are not the model's."""
    shape, is_uint8 = tuple(task.obs.shape), task.obs.dtype == np.uint8
    wanted = channels_last(obs.shape) if is_transposed else obs.shape
    is_flattened = wanted == (math.prod(shape),)
    fits = (wanted in (shape, (*shape, 1)) or is_flattened) and (
        any_dtype or is_uint8 == obs.is_uint8
    )
    ours, theirs = task.actions[:2], (actions.kind == "Discrete", actions.size)
    if not fits or ours != theirs:
        raise InputError(
            f"The policy in {source} maps {_mapping(wanted, obs.is_uint8, *theirs)}, but one for "
            f"{task.label} maps {_mapping(shape, is_uint8, *ours)}. Give an env whose spaces fit, "
            "or none. Our Atari, Procgen and MuJoCo add a clock, unless simulator.embed_time=false."
        )


def _mapping(shape: tuple[int, ...], is_uint8: bool, is_discrete: bool, size: int) -> str:
    actions = f"one of {size} actions" if is_discrete else f"continuous actions of size {size}"
    return f"{'uint8' if is_uint8 else 'float32'}{list(shape)} to {actions}"
