"""From episodes and their metadata, whoever wrote them, to a `DemoSet` that can be trusted."""

import json
import math
from collections.abc import Iterable
from typing import Annotated, Any

import numpy as np
import pydantic
from jaxtyping import Shaped

from jaxrl_suite import formats, references
from jaxrl_suite.demos.demo_set import DemoSet, Episode
from jaxrl_suite.envs.entries import Entries, to_store
from jaxrl_suite.envs.spaces import Actions, Bounds, stated_choices
from jaxrl_suite.errors import InputError
from jaxrl_suite.io.redaction import redacted
from jaxrl_suite.trainer import Demonstration

MAX_BYTES = 4 * 2**30
"""The most memory that the arrays of one source may take."""

EXAMPLE = """json.dumps({"task": "CartPole-v1", "num_actions": 2})"""

_Count = Annotated[int, pydantic.Field(ge=1, le=2**20)]
_First = Annotated[int, pydantic.Field(ge=-(2**30), le=2**30)]


class Metadata(pydantic.BaseModel, extra="ignore", allow_inf_nan=False):
    """What is kept beside the arrays, as JSON. `num_actions` is None for continuous actions."""

    version: int = pydantic.Field(1, ge=1)
    task: str = pydantic.Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f]*$")
    num_actions: _Count | Annotated[list[_Count], pydantic.Field(min_length=1)] | None = None
    bounds: tuple[list[float] | float, list[float] | float] | None = None
    env: dict[str, Any] | None = None
    epsilon: float = pydantic.Field(0.0, ge=0, le=1)
    first_action: _First | list[_First] = 0
    entries: Entries | None = None


def read_metadata(label: str, values: Any) -> Metadata:
    """Check metadata that has been parsed."""
    if not isinstance(values, dict):
        raise InputError(f"{label}: its metadata should be a JSON object, such as {EXAMPLE}.")
    formats.refuse_newer(label, values.get("version"), formats.DEMONSTRATIONS)
    try:
        return Metadata.model_validate(values)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{label}: {first['loc'][0]!r} in its metadata is wrong: {first['msg']}. "
            "docs/imitation.md lists the keys."
        ) from None


def metadata_text(source: DemoSet) -> str:
    """Write out what `read_metadata` reads."""
    count, first = stated_choices(source.actions, source.first_action)
    metadata = Metadata(
        version=formats.DEMONSTRATIONS,
        task=source.task,
        num_actions=count,
        bounds=source.bounds,
        env=None if source.env is None else redacted(source.env),
        epsilon=source.epsilon,
        first_action=first,
    )
    entries = source.entries and [entry._asdict() for entry in source.entries]
    return json.dumps(dict(metadata) | {"entries": entries}, default=references.label)


def check_size(label: str, size: int) -> None:
    """Refuse a source whose arrays take `size` bytes or more, if that is too many."""
    if size > MAX_BYTES:
        raise InputError(
            f"{label} would take more than the limit of {MAX_BYTES / 2**30:g} GiB in memory. "
            "Spread its episodes over several files."
        )


def checked_source(
    label: str, metadata: Metadata, episodes: Iterable[Demonstration], *, is_clipped: bool = True
) -> DemoSet:
    """Check episodes, and give them our dtypes: uint8 or float32 observations, int32 choices.

    Actions outside their bounds are an error if they should be clipped, and else drop the bounds.
    """
    kept: list[Episode] = []
    size = 0
    for number, given in enumerate(episodes):
        episode = _checked_episode(f"{label}, episode {number}", given, metadata)
        if kept and _spaces(episode) != _spaces(kept[0]):
            raise InputError(
                f"{label}: episode {number} has {_spaces(episode)}, but the first has "
                f"{_spaces(kept[0])}. Keep each task in a file of its own."
            )
        size += episode.frames.nbytes + episode.actions.nbytes + episode.rewards.nbytes
        check_size(label, size)
        kept.append(episode)
    if not kept:
        raise InputError(f"{label} holds no episodes. Record at least one.")
    shape = kept[0].actions.shape[1:]
    count, first = metadata.num_actions, metadata.first_action
    if isinstance(count, list):
        actions = Actions(True, sum(count), shape, tuple(count))
    else:
        actions = Actions(bool(count), count or math.prod(shape), shape)
    bounds = None if actions.discrete else _bounds(label, metadata, actions.size)
    if bounds and (outside := _outside(kept, bounds)):
        if is_clipped:
            raise InputError(f"{label}, {outside}. Clip the actions, or correct the bounds.")
        bounds = None
    return DemoSet(
        label,
        metadata.task,
        kept,
        actions,
        bounds,
        env=metadata.env,
        epsilon=metadata.epsilon,
        first_action=_first_action(first, shape) if actions.discrete else 0,
        entries=_entries(label, metadata.entries, kept[0]),
    )


def _first_action(first: int | list[int], shape: tuple[int, ...]) -> Any:
    return np.array(first, np.int32).reshape(shape) if isinstance(first, list) else first


def _entries(label: str, entries: Entries | None, episode: Episode) -> Entries | None:
    if not entries:
        return None
    sizes = [number for entry in entries for number in (*entry.shape, entry.choices)]
    if min(sizes) < 0 or episode.frames.shape[1:] != (sum(entry.size for entry in entries),):
        raise InputError(
            f"{label}: the entries in its metadata do not add up to its {_spaces(episode)}. "
            "Leave them out."
        )
    return to_store(entries)


def _checked_episode(where: str, given: Demonstration, metadata: Metadata) -> Episode:
    observations, actions, rewards = arrays = [np.atleast_1d(array) for array in given[:3]]
    for name, array in zip(given._fields, arrays, strict=False):
        if array.dtype.kind not in "biuf" or not array.size:
            raise InputError(
                f"{where}: its {name} are {array.dtype}{list(array.shape)}. Give real numbers, "
                "for at least one step."
            )
    steps = len(actions)
    if len(observations) != steps + 1 or rewards.size != steps:
        raise InputError(
            f"{where} has {steps} actions, {len(observations)} observations and {rewards.size} "
            "rewards. Give a reward for each action, and one more observation."
        )
    if observations.dtype != np.uint8:
        observations = _floats(where, "observation", observations)
    if metadata.num_actions is not None:
        actions = _choices(where, actions, metadata.first_action, metadata.num_actions)
    elif actions.dtype.kind == "f":
        actions = _floats(where, "action", actions)
    else:
        raise InputError(
            f"{where}: its actions are {actions.dtype}, but the metadata has no num_actions. Add "
            "it, or save continuous actions as floats."
        )
    return Episode(
        observations[:, None] if observations.ndim == 1 else observations,
        np.arange(steps + 1, dtype=np.int32)[:, None],
        actions,
        _floats(where, "reward", rewards.ravel()),
        bool(given.terminated),
    )


def _floats(where: str, name: str, array: Shaped[np.ndarray, "rows ..."]) -> np.ndarray:
    with np.errstate(over="ignore"):
        floats = array.astype(np.float32, copy=False)
    if array.dtype.kind == "f" and not (is_finite := np.isfinite(floats)).all():
        step = np.unravel_index(is_finite.argmin(), floats.shape)[0]
        raise InputError(
            f"{where}: the {name} of step {step} is not finite in float32. Leave that episode out."
        )
    return floats


def _choices(
    where: str, actions: Shaped[np.ndarray, "steps ..."], first: Any, count: Any
) -> np.ndarray:
    parts = np.size(count)
    if np.shape(first) not in ((), np.shape(count)):
        raise InputError(f"{where}: first_action should be one number, or as long as num_actions.")
    if actions.size != len(actions) * parts:
        wanted = "one whole number" if parts == 1 else f"{parts} whole numbers"
        raise InputError(
            f"{where}: its actions have shape {list(actions.shape)}, but num_actions means "
            f"{wanted} a step. Save the chosen action's number, or drop num_actions."
        )
    values = actions.reshape(-1, parts).astype(np.float64)
    low, high = (np.broadcast_to(x, parts) for x in (first, np.add(first, count) - 1))
    is_valid = (values >= low) & (values <= high) & (values == np.floor(values))
    for step, part in np.argwhere(~is_valid)[:1]:
        raise InputError(
            f"{where}: the action of step {step} is {values[step, part]:g}, not a whole number "
            f"from {low[part]} to {high[part]}. Correct it, or num_actions or first_action."
        )
    return (values - low).astype(np.int32).reshape(actions.shape if np.ndim(count) else -1)


def _spaces(episode: Episode) -> str:
    observations = f"{episode.frames.dtype}{list(episode.frames.shape[1:])}"
    return f"observations {observations} and actions {list(episode.actions.shape[1:])}"


def _bounds(label: str, metadata: Metadata, size: int) -> Bounds | None:
    if metadata.bounds is None:
        return None
    low, high = (side if isinstance(side, list) else [side] * size for side in metadata.bounds)
    if not len(low) == len(high) == size or np.greater(low, high).any():
        raise InputError(
            f"{label}: its bounds should be [low, high], each a number or a list of {size}, with "
            "low at most high."
        )
    return low, high


def _outside(episodes: list[Episode], bounds: Bounds) -> str | None:
    """Say where an action first leaves its bounds, if one does."""
    with np.errstate(over="ignore"):
        low, high = np.array(bounds, np.float32)
    for number, episode in enumerate(episodes):
        flat = episode.actions.reshape(len(episode.actions), -1)
        for step, place in np.argwhere((flat < low) | (flat > high))[:1]:
            return (
                f"episode {number}: the action of step {step} holds {flat[step, place]:g}, outside "
                f"its bounds, {low[place]:g} to {high[place]:g}"
            )
    return None
