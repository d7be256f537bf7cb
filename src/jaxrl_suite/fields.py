"""Config fields, each declared once with its type, range, help text and kind.

| Kind | Meaning | Swept by |
|---|---|---|
| `static` | decides a shape or a code path | one compilation for each value |
| `code` | static, and may name or be a user's code | the same |
| `files` | static; names data, which a restore compares by content, not by path | the same |
| `saved_run` | static; names a run's member, whose weights are such data | the same |
| `hyper` | a number that reaches the trainer as an array | `vmap` |
| `setting` | does not change what is learned, so a restore may change it | nothing |

A field may also say:

- `inference=True`: it changes what saved weights compute, as an activation does. Weights are then
  used only under the value that they were trained with.
- `formerly=VALUE`: its default has changed, or it is new and its default is not what earlier
  releases did. The runs that those stored go on with VALUE.
- `training_only=True`: saved weights are used without it, and so without any code that it names.
"""

import functools
from collections.abc import Mapping
from typing import Any, Self, get_args, get_origin

import pydantic
from pydantic.fields import FieldInfo

from jaxrl_suite import references
from jaxrl_suite.errors import InputError, nearest
from jaxrl_suite.io.limits import MAX_KEY

REQUIRED: Any = ...
_TRAITS = ("inference", "formerly", "training_only", "words")


def _field(kind: str, default: Any, help: str, limits: dict[str, Any]) -> Any:
    extra: dict[str, Any] = {"kind": kind}
    extra |= {name: limits.pop(name) for name in _TRAITS if name in limits}
    return pydantic.Field(default, description=help, json_schema_extra=extra, **limits)


def static(default: Any, help: str, **limits: Any) -> Any:
    """Declare a field that is fixed when the trainer is built. `limits`: `gt`, `ge`, `lt`, `le`."""
    return _field("static", default, help, limits)


def code(default: Any, help: str, **traits: Any) -> Any:
    """Declare a field that takes a built-in name, `module:name`, `file.py:name` or an object."""
    return _field("code", default, help, traits)


def files(default: Any, help: str, words: tuple[str, ...] = ()) -> Any:
    """Declare a field that takes a path or a glob, to be made absolute, or one of `words`.

    A word that ends in a colon is a prefix. A field that is a tuple takes several.
    """
    return _field("files", default, help, {"words": list(words)})


def saved_run(help: str) -> Any:
    """Declare a field that takes RUN[:MEMBER]. `before_training` is given that member."""
    return _field("saved_run", None, help, {})


def hyper(default: Any, help: str, **limits: Any) -> Any:
    """Declare a number that the trainer reads from `hyper`, so that `vmap` can sweep it."""
    return _field("hyper", default, help, limits)


def setting(default: Any, help: str, **limits: Any) -> Any:
    """Declare a field that has no effect on training."""
    return _field("setting", default, help, limits)


def kind_of(field: FieldInfo) -> str:
    """Return a field's kind. One declared as a plain default is static."""
    return str(traits_of(field).get("kind", "static"))


def traits_of(field: FieldInfo) -> Mapping[str, Any]:
    """Return what a field declares of its `kind` and of the traits above."""
    return field.json_schema_extra if isinstance(field.json_schema_extra, dict) else {}


def names_files(field: FieldInfo | None, value: Any) -> bool:
    """Whether `value` is a path or a glob in a field that takes one."""
    if not (field and kind_of(field) == "files" and isinstance(value, str)):
        return False
    words = traits_of(field)["words"]
    prefixes = tuple(word for word in words if word.endswith(":"))
    return value not in ("", *words) and not value.startswith(prefixes)


def about(key: str, field: FieldInfo | None) -> str:
    """Quote a field's help, to end a message with."""
    return f" ({key}: {field.description})" if field and field.description else ""


def as_typed(value: Any) -> str:
    """Write a value as it is typed on a command line, for a message's remedy."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(str, value))}]"
    return str(value).lower() if isinstance(value, int | float | None) else references.label(value)


class Section(pydantic.BaseModel):
    """A group of fields. Sections nest, and users write their keys with dots."""

    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _read_as_meant(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if get_origin(annotation) is tuple:  # widths=64 and widths=64,64 are lists too.
            if isinstance(value, str):
                return [item.strip() for item in value.split(",")]
            return [value] if type(value) in (int, float) else value
        if isinstance(value, bool) and {int, float} & {annotation, *get_args(annotation)}:
            raise ValueError("it should be a number")
        return value

    @classmethod
    def declared(cls) -> dict[str, FieldInfo]:
        """Map every dotted key to its declaration."""
        return dict(_declared(cls, ""))

    @classmethod
    def completed(cls, saved: Mapping[str, Any]) -> dict[str, Any]:
        """Give a stored run's values, by dotted key, the keys that are newer than the run."""
        newer = {
            key: traits_of(field).get("formerly", field.get_default(call_default_factory=True))
            for key, field in cls.declared().items()
            if key not in saved and not field.is_required()
        }
        return flatten(newer) | dict(saved)

    @classmethod
    def field_of(cls, key: str) -> FieldInfo | None:
        """Find the declaration of a dotted key, or of the open mapping that it lies in."""
        declared, name = _declared(cls, ""), key
        while name and name not in declared:
            name = name.rpartition(".")[0]
        field = declared.get(name)
        is_open = field and dict in (field.annotation, get_origin(field.annotation))
        return field if name == key or is_open else None

    @classmethod
    def is_training_only(cls, key: str) -> bool:
        """Whether saved weights are used without this key."""
        field = cls.field_of(key)
        return bool(field and traits_of(field).get("training_only"))

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate dotted keys and their values, or raise `InputError`."""
        try:
            return cls.model_validate(nest(values))
        except pydantic.ValidationError as error:
            raise InputError(cls._explain(error.errors()[0])) from None

    def flat(self) -> dict[str, Any]:
        """Map every dotted key to its value."""
        return flatten(dict(self))

    @classmethod
    def _explain(cls, error: Any) -> str:
        key = ".".join(part for part in error["loc"] if isinstance(part, str))
        if error["type"] == "extra_forbidden":
            return f"Unknown key {key!r}.{nearest(key, cls.declared())}"
        reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if not key:
            return str(reason)
        hint = about(key, cls.field_of(key))
        if error["type"] == "missing":
            return f"The config needs {key}=VALUE.{hint}"
        if error["type"] == "model_type":
            keys = ", ".join(name for name in cls.declared() if name.startswith(f"{key}."))
            return f"{key} is a section, not a value. Set its keys: {keys}."
        if isinstance(error["input"], str) and "," in error["input"]:
            hint = f" Write 0.5 or 1_000 with no comma, or try several values by --sweep {key}=A,B."
        shown = repr(error["input"])
        shown = shown if len(shown) <= 300 else f"{shown[:300]}…"
        return f"Bad value {key}={shown}: {reason.partition(', unable')[0]}.{hint}"


@functools.lru_cache(maxsize=256)  # Every point of a sweep asks.
def _declared(section: type[Section], prefix: str) -> dict[str, FieldInfo]:
    found: dict[str, FieldInfo] = {}
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            found |= _declared(field.annotation, f"{prefix}{name}.")
        else:
            found[prefix + name] = field
    return found


def flatten(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested mappings into dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if len(name := f"{prefix}{key}") > MAX_KEY:
            raise InputError(f"The key {name[:40]}… has over {MAX_KEY} characters. Shorten it.")
        if isinstance(value, Mapping | Section):
            flat |= flatten(dict(value), f"{name}.")
        else:
            flat[name] = value
    return flat


def nest(values: Mapping[str, Any], separator: str = ".") -> dict[str, Any]:
    """Turn dotted keys into nested mappings."""
    nested: dict[str, Any] = {}
    for key, value in values.items():
        *parents, last = key.split(separator)
        level = nested
        for depth, parent in enumerate(parents, 1):
            if (name := separator.join(parents[:depth])) in values:
                raise InputError(f"Both {name} and {key} are set. Keep one of them.")
            level = level.setdefault(parent, {})
        level[last] = value
    return nested
