"""Using saved weights only under the keys that give them the function that was trained."""

from collections.abc import Mapping
from typing import Any

from jaxrl_suite import references
from jaxrl_suite.errors import InputError
from jaxrl_suite.fields import kind_of
from jaxrl_suite.trainer import TrainerConfig


def check_inference_keys(config: TrainerConfig, saved: Mapping[str, Any], source: str) -> None:
    """Refuse a `config` under which the weights of `source` would compute something else.

    Args:
        config: The config that is to use the weights.
        saved: The one that they were trained with, by dotted key.
        source: Names the weights in the message.
    """
    now = {
        key: references.label(value) if _is_code(config, key) and value is not None else value
        for key, value in config.flat().items()
    }
    now, then = config.inference_values(now), config.inference_values(config.completed(saved))
    keys = [key for key in now if key in then and _compared(now[key]) != _compared(then[key])]
    if keys:
        actual, needed = (" ".join(f"{k}={_typed(each[k])}" for k in keys) for each in (now, then))
        raise InputError(
            f"{actual} would change what the weights of {source} compute. They were trained with "
            f"{needed}: set that, or train a new run without them."
        )


def _is_code(config: TrainerConfig, key: str) -> bool:
    return (field := config.declared().get(key)) is not None and kind_of(field) == "code"


def _compared(value: Any) -> Any:
    """A user's code is known by its name here, so that it can move. Its hash is checked apart."""
    if isinstance(value, list | tuple):
        return list(value)
    return value if (name := references.code_name(value)) is None else ("code", name)


def _typed(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(str, value))}]"
    return str(value).lower() if isinstance(value, bool | None) else str(value)
