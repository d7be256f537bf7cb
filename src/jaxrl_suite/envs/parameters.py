"""An environment's parameters by dotted name: reading a user's values, and setting them.

Parameters are a dataclass, a named tuple or a dictionary, and may hold more of these.
"""

import ast
import contextlib
import dataclasses
import enum
import numbers
import re
import typing
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_suite.envs.derived import TIME_LIMIT, following, left_to_post_init
from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import nest


def by_name(params: Any) -> dict[str, Any]:
    """Map the dotted name of every parameter, and of every group of them, to its value."""
    found = {}
    for name, value in _children(params).items():
        found[name] = value
        found |= {f"{name}.{inner}": x for inner, x in by_name(value).items()}
    return found


def with_values(params: Any, values: Mapping[str, Any]) -> Any:
    """Set parameters by dotted name. Those that are derived from them follow, unless given too."""
    with jax.ensure_compile_time_eval():  # What follows from Python values stays static.
        return _set(params, nest(values))


def replaced(params: Any, changes: Mapping[str, Any]) -> Any:
    """Replace these fields of one dataclass, named tuple or dictionary, and no others."""
    if not changes:
        return params
    if isinstance(params, Mapping):
        keys = {str(key): key for key in params}
        return {**params, **{keys.get(name, name): value for name, value in changes.items()}}
    if not dataclasses.is_dataclass(params):
        return params._replace(**changes)
    fields: Any = params
    late = {field.name for field in dataclasses.fields(params) if not field.init} & {*changes}
    new = dataclasses.replace(fields, **{k: v for k, v in changes.items() if k not in late})
    for name in late:
        object.__setattr__(new, name, changes[name])
    return new


def can_be_traced(params: Any, name: str, value: Any) -> bool:
    """Whether a parameter can be an array: its class allows it, as do those that follow from it."""
    if not isinstance(value, int | float | list) or np.asarray(value).dtype.kind not in "if":
        return False
    if not _declarations(params, name):  # Only a dataclass can say which of its fields are static.
        return False
    is_static: list[bool] = []

    def look(value: Any) -> None:
        moved = with_values(params, {name: value})
        is_static.extend(
            not field.metadata.get("pytree_node", True)
            for key, x in by_name(moved).items()
            if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(x))
            for field in _declarations(moved, key)
        )

    try:
        jax.eval_shape(look, np.asarray(value))
    except (TypeError, InputError):  # A formula or `__post_init__` needs a Python value.
        return False
    return not any(is_static)


def read_value(params: Any, name: str, value: Any, key: str) -> Any:
    """Check a value against a parameter's default, and return it in Python's plain types.

    Args:
        params: The default parameters.
        name: The parameter's dotted name.
        value: It may be text, such as "9.81", "true" or "1,3".
        key: What to call it in an error.
    """
    declared = next((field.type for field in _declarations(params, name)), None)
    default = by_name(params).get(name)
    if value is None and re.search(r"\b(None|Optional)\b", str(declared)):
        return None
    try:
        read = _read(default, declared, value)
    except ValueError as expected:
        raise InputError(f"Bad value {key}={value!r}: it should be {expected}.") from None
    if name == TIME_LIMIT and isinstance(read, int | float) and read < 1:
        raise InputError(f"Bad value {key}={value!r}: it should be at least 1.")
    return read


def _children(params: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(params) and not isinstance(params, type):
        return {f.name: getattr(params, f.name, None) for f in dataclasses.fields(params)}
    if isinstance(params, tuple) and hasattr(params, "_asdict"):
        return dict(params._asdict())
    return {str(key): x for key, x in params.items()} if isinstance(params, Mapping) else {}


def _declarations(params: Any, name: str) -> list[dataclasses.Field[Any]]:
    """List the dataclass field that a dotted name refers to, if it refers to one."""
    parent, _, last = name.rpartition(".")
    holder = by_name(params).get(parent) if parent else params
    fields = dataclasses.fields(holder) if dataclasses.is_dataclass(holder) else ()
    return [field for field in fields if field.name == last]


def _set(params: Any, values: Mapping[str, Any]) -> Any:
    children = _children(params)
    given = {name: _as_type_of(children.get(name), value) for name, value in values.items()}
    if not dataclasses.is_dataclass(params):
        return replaced(params, given)
    if not (changes := following(params, given)):
        return params
    defaults = left_to_post_init(params)
    new = replaced(params, defaults | changes)
    for name in defaults.keys() & given.keys():  # `__post_init__` may have overwritten it.
        object.__setattr__(new, name, given[name])
    return new


def _as_type_of(default: Any, value: Any) -> Any:
    if isinstance(value, dict) and _children(default):
        return _set(default, value)
    if isinstance(default, enum.Enum) and isinstance(value, str):
        return type(default)[value]
    if isinstance(value, list) and isinstance(default, np.ndarray):
        return np.asarray(value)
    if isinstance(value, list | np.ndarray) and hasattr(default, "dtype"):
        return jnp.asarray(value)
    return value


def _read(default: Any, declared: Any, value: Any) -> Any:
    """Raise `ValueError` with what the value should be."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(default, enum.Enum):
        return _read_choice(type(default), value)
    if isinstance(default, str) or (default is None and re.search(r"\bstr\b", str(declared))):
        return value
    if _children(default) and not isinstance(default, tuple):
        if type(value) is not type(default):
            raise ValueError(f"set by its fields: {', '.join(_children(default))}")
        return value
    if isinstance(default, numbers.Number) or hasattr(default, "dtype"):
        return _read_numbers(np.asarray(default), declared, _literal(value))
    if isinstance(default, tuple | list):
        return _read_items(default, declared, value)
    return _literal(value) if default is None else value


def _literal(value: Any) -> Any:
    """Read text that spells numbers or booleans, alone or in a list. Other values stay."""
    if isinstance(value, list | tuple):
        return type(value)(map(_literal, value)) if type(value) in (list, tuple) else value
    if isinstance(value, str):
        text = re.sub(r"(?i)\b(true|false)\b", lambda word: word[0].capitalize(), value.strip())
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            if np.asarray(read := ast.literal_eval(text)).dtype.kind in "bif":
                return read
    return value


def _read_choice(choices: type[enum.Enum], value: Any) -> str:
    for choice in choices:
        if value in (choice, choice.name, choice.value):
            return choice.name
    raise ValueError(f"one of {', '.join(choice.name for choice in choices)}")


def _read_numbers(like: np.ndarray, declared: Any, value: Any) -> Any:
    try:
        given = np.asarray(value)
    except ValueError:  # A ragged list.
        given = np.asarray(None)
    if like.shape == (1,) and given.shape == ():
        given = given[None]
    several = f"a list of shape {list(like.shape)}, such as the default, {like.tolist()}"
    if like.dtype == bool:
        if given.dtype != bool or given.shape != like.shape:
            raise ValueError(several if like.shape else "true or false")
        return given.tolist()
    if given.dtype.kind not in "iuf" or given.shape != like.shape or np.isnan(given).any():
        raise ValueError(several if like.shape else f"a number, such as the default, {like}")
    if like.dtype.kind == "f" or declared in (float, "float"):
        return given.astype(float).tolist()
    if np.any(np.abs(given) >= 2**31) or np.any(given != np.round(given)):
        raise ValueError("a whole number below 2**31")
    return given.astype(int).tolist()


def _read_items(default: tuple[Any, ...] | list[Any], declared: Any, value: Any) -> Any:
    """Read a tuple or a list. It may have another length, unless its type fixes one."""
    has_text = any(isinstance(item, str) for item in default)
    items = value if has_text else _literal(value)
    if isinstance(items, str) and has_text:
        items = [item.strip() for item in items.split(",")]
    if isinstance(items, int | float) and len(default) <= 1:
        items = [items]
    types = typing.get_args(declared) if typing.get_origin(declared) is tuple else ()
    is_fixed = (types and ... not in types) or hasattr(default, "_make")
    size = f" of {len(default)}" if is_fixed else ""
    expected = ValueError(f"a list{size}, such as the default, {list(default)}")
    if not isinstance(items, list | tuple) or (is_fixed and len(items) != len(default)):
        raise expected
    likes = default if len(items) == len(default) else [*default[:1], None][:1] * len(items)
    try:
        read = [
            # (0, 1) is as often a range of floats as a pair of whole numbers.
            _read(like, float if isinstance(item, float) and item % 1 else None, item)
            for like, item in zip(likes, items, strict=True)
        ]
    except ValueError:
        raise expected from None
    return getattr(default, "_make", type(default))(read)
