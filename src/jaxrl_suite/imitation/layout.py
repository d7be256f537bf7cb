"""What a cloned policy's weights mean: its tasks and its spaces. run.json keeps this."""

import re
from collections.abc import Mapping
from typing import Any, Literal

import jax
import numpy as np
import pydantic

from jaxrl_suite.demos.preprocessors import PREPROCESSORS
from jaxrl_suite.envs.entries import Entries
from jaxrl_suite.envs.spaces import Actions
from jaxrl_suite.errors import InputError, nearest

_SUFFIX = re.compile(rf"(-({'|'.join(PREPROCESSORS)}|Pixels))?(-v\d+)?$")


def tag_of(name: str) -> str:
    """Shorten a task's name for columns: MoveToCorner-Demo-LoRes4E-v0 is MoveToCornerDemo."""
    words = re.findall(r"[^\W_]+", _SUFFIX.sub("", name))
    return "".join(word[0].upper() + word[1:] for word in words)


class TaskEntry(pydantic.BaseModel):
    """One task.

    Attributes:
        env: The config of the built-in environment in which it can be played, if there is one.
        baselines: The returns of random actions and of the teacher there.
        bounds: The lowest and the highest value of each continuous action.
        first_action: The environment's own number for the first discrete action.
        entries: How the environment's own observations are encoded, if that is known.
    """

    name: str
    tag: str
    env: dict[str, Any] | None = None
    baselines: tuple[float, float] | None = None
    bounds: tuple[list[float], list[float]] | None = None
    first_action: int = 0
    entries: Entries | None = None


class Layout(pydantic.BaseModel):
    """The tasks in the order of their heads, and each source's file and task number."""

    tasks: list[TaskEntry] = pydantic.Field(min_length=1)
    sources: list[tuple[str, int]]
    obs_shape: tuple[int, ...]
    obs_dtype: Literal["uint8", "float32"]
    actions: Actions
    preprocessor: str | None

    @classmethod
    def of(cls, description: Mapping[str, Any], source: str) -> "Layout":
        """Read a trainer's saved description."""
        try:
            return cls.model_validate(description)
        except pydantic.ValidationError:
            raise InputError(f"{source} holds no cloned policy. Give a run of imitation.") from None

    @property
    def obs(self) -> jax.ShapeDtypeStruct:
        """One observation."""
        return jax.ShapeDtypeStruct(self.obs_shape, np.dtype(self.obs_dtype))

    def number_of(self, name: str | None, key: str = "task") -> int:
        """Find a task by its name or tag. None is the only one."""
        known = {n: at for at, task in enumerate(self.tasks) for n in (task.tag, task.name)}
        tags = ", ".join(task.tag for task in self.tasks)
        if name is None and len(self.tasks) > 1:
            raise InputError(f"This policy has several tasks. Give {key}= one of {tags}.")
        if name is not None and name not in known:
            raise InputError(f"{key}: there is no task {name!r}.{nearest(name, known)} Use {tags}.")
        return known[name] if name else 0


def describe_spaces(obs: jax.ShapeDtypeStruct, actions: Actions) -> str:
    """Write spaces for a message."""
    kind = f"{actions.size} actions" if actions.discrete else f"actions in ℝ^{actions.size}"
    return f"observations {obs.dtype}{list(obs.shape)} and {kind}"
