"""An environment's own observation as a list of arrays, and how those are joined for a network.

The list is plain data. So a recording or an exported policy can hold it, and what is made from
them takes the environment's observations without the environment.
"""

import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Shaped

from jaxrl_suite import action_masks
from jaxrl_suite.envs.simulators.recipe import SMALLEST_IMAGE
from jaxrl_suite.errors import InputError, gist, nearest


class Entry(NamedTuple):
    """One array of an observation.

    Attributes:
        keys: Those that reach it through dictionaries and tuples.
        shape: Its shape.
        dtype: What it is read as. Only a `Discrete` entry is int32.
        choices: For a `Discrete` entry, how many values it has.
        start: The least of those.
    """

    keys: tuple[Any, ...]
    shape: tuple[int, ...]
    dtype: Literal["float32", "uint8", "int32"]
    choices: int = 0
    start: int = 0

    @property
    def size(self) -> int:
        """How many numbers it gives a network."""
        return self.choices or math.prod(self.shape)

    @property
    def has_channels_first(self) -> bool:
        """Whether it is an image [channels, height, width]. A grey one may omit the channels."""
        return len(self.shape) in (2, 3) and (
            math.prod(self.shape[:-2]) < SMALLEST_IMAGE <= min(self.shape[-2:])
        )


Entries = tuple[Entry, ...]


def entries_of(space: Any, example: Any = None, keys: tuple[Any, ...] = ()) -> Entries:
    """List the entries of a space, in the order that they are joined: that of their sorted keys.

    An `example` of an observation, made of arrays, dictionaries and tuples, outranks the space's
    shapes and types. The space may then be None.
    """
    inner = getattr(space, "spaces", None)
    like = example if example is not None else space if inner is None else inner
    if isinstance(like, Mapping | tuple | list):
        known = dict(inner if isinstance(inner, Mapping) else enumerate(inner or ()))
        return tuple(
            entry
            for key in (_sorted(like) if isinstance(like, Mapping) else range(len(like)))
            for entry in entries_of(known.get(key), example and example[key], (*keys, key))
        )
    if hasattr(space, "n") and not getattr(space, "shape", ()):
        return (Entry(keys, (), "int32", int(space.n), int(getattr(space, "start", 0))),)
    shape = tuple(map(int, like.shape))
    return (Entry(keys, shape, "uint8" if like.dtype == np.uint8 else "float32"),)


def is_listable(obs: Any, space: Any) -> bool:
    """Whether an example is made of arrays, dictionaries and tuples, as `entries_of` needs."""
    inner: Any = getattr(space, "spaces", None)
    if type(obs) is dict:
        known = inner if isinstance(inner, Mapping) else {}
        return all(is_listable(part, known.get(key)) for key, part in obs.items())
    if isinstance(obs, tuple) and isinstance(inner, tuple | list):
        return all(map(is_listable, obs, inner))
    return isinstance(obs, jax.ShapeDtypeStruct)


def _sorted(keys: Any) -> list[Any]:
    with contextlib.suppress(TypeError):
        return sorted(keys)
    return sorted(keys, key=lambda key: (type(key).__name__, str(key)))


def to_store(entries: Entries | None) -> Entries | None:
    """Return entries for a file, unless joining changes nothing or JSON cannot hold their keys."""
    if not entries:
        return None
    is_plain = len(entries) == 1 and not entries[0].keys and entries[0].shape
    is_json = all(type(key) in (str, int) for entry in entries for key in entry.keys)
    return entries if is_json and not is_plain else None


def choose(entries: Entries | None, names: Sequence[str], key: str) -> Entries:
    """Return the entries that the config's `key` names, with dots for nesting. No names is all."""
    entries = entries or ()
    if not names:
        return entries
    paths = {entry: ".".join(map(str, entry.keys)) for entry in entries if entry.keys}
    if not paths:
        raise InputError(
            f"{key} chooses entries of a dictionary or tuple of arrays, and this environment's "
            f"observation is none. Make it a dictionary, or drop {key}."
        )
    for name in names:
        if not any(f"{path}.".startswith(f"{name}.") for path in paths.values()):
            raise InputError(
                f"The observation lacks {name!r}, which {key} names."
                f"{nearest(name, paths.values())} "
                f"Its entries are: {', '.join(paths.values())}."
            )
    prefixes = tuple(f"{name}." for name in names)
    return tuple(entry for entry, path in paths.items() if f"{path}.".startswith(prefixes))


def spans_of(entries: Entries) -> dict[Entry, tuple[int, int]]:
    """Return where each entry starts and stops, once they are flattened and joined."""
    edges = itertools.accumulate((entry.size for entry in entries), initial=0)
    return dict(zip(entries, itertools.pairwise(edges), strict=True))


def of_mask(entries: Entries) -> Entries:
    """Return the entries that make up `obs['action_mask']`."""
    return tuple(entry for entry in entries if entry.keys[:1] == (action_masks.KEY,))


def pick(entries: Entries, obs: Any) -> tuple[Any, ...]:
    """Return each entry of an observation, or of a batch, as it is."""
    try:
        return tuple(functools.reduce(operator.getitem, entry.keys, obs) for entry in entries)
    except (LookupError, TypeError, ValueError) as error:
        wanted = ", ".join(map(path_of, entries))
        raise InputError(
            f"An observation should hold {wanted}, and this {type(obs).__name__} does not: "
            f"{gist(error)}"
        ) from None


def read(entries: Entries, obs: Any) -> tuple[Any, ...]:
    """As `pick`, but a `Discrete` entry is checked against its space, and counted from 0."""
    return tuple(map(_from_zero, entries, pick(entries, obs)))


def _from_zero(entry: Entry, value: Any) -> Any:
    if not entry.choices:
        return value
    if isinstance(value, jax.core.Tracer):
        return value - entry.start
    last, values = entry.start + entry.choices - 1, np.asarray(value)
    wrong = values.ravel()
    if values.dtype.kind in "biuf":
        wrong = values[(values < entry.start) | (values > last) | (values != np.round(values))]
    if wrong.size:
        raise InputError(
            f"{path_of(entry)} is {wrong[0]}, but its Discrete space holds the whole numbers from "
            f"{entry.start} to {last}."
        )
    return values.astype(np.int64) - entry.start


def path_of(entry: Entry) -> str:
    """Write how Python reaches an entry, such as obs['arm'][0]."""
    return "obs" + "".join(f"[{key!a}]" for key in entry.keys)


def join(entries: Entries, arrays: Sequence[Any], xp: Any) -> Shaped[Any, "batch *obs"]:
    """Turn a batch of what `read` gives into a network's input, with NumPy or JAX as `xp`.

    A `Discrete` entry becomes one-hot. A lone array keeps its shape, and stays uint8. Otherwise the
    entries are flattened and joined, and those of uint8 are divided by 255.
    """
    parts = []
    for entry, given in zip(entries, arrays, strict=True):
        array = xp.asarray(given, entry.dtype)
        if not entry.keys and entry.shape:
            return array
        array = array.reshape(len(array), math.prod(entry.shape))
        if entry.choices:
            array = (array == xp.arange(entry.choices)[None]).astype(np.float32)
        parts.append(array / np.float32(255) if entry.keys and entry.dtype == "uint8" else array)
    return xp.concatenate(parts, 1)


def shapes_of(entries: Entries) -> tuple[jax.ShapeDtypeStruct, ...]:
    """Describe what `read` gives for one observation."""
    return tuple(jax.ShapeDtypeStruct(entry.shape, np.dtype(entry.dtype)) for entry in entries)
