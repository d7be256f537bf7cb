"""The zip of `model.save`: a JSON object of attributes, and the policy's state dict.

An attribute that JSON cannot hold is a cloudpickle in base64. Those are read as inert records:
a class is its name, and an object is its class's name and its attributes.
"""

import base64
import math
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_suite import torch_io
from jaxrl_suite.errors import InputError
from jaxrl_suite.io.json_text import parse_json

AGAIN = "Copy it again, or save the model again with model.save()."

_DATA, _POLICY = "data", "policy.pth"
_PICKLE = ":serialized:"
_TENSORFLOW = {"parameters", "parameter_list"}
_LARGEST = {_DATA: 2**28, _POLICY: 2**30}


def is_model(path: Path) -> bool:
    """Whether a file is a zip with any of the members that `model.save` writes."""
    return not {_DATA, _POLICY, "_stable_baselines3_version"}.isdisjoint(torch_io.members(path))


class Archive:
    """A saved model. Only the attributes that are asked for are unpickled.

    Attributes:
        source: The file, for messages.
        tensors: The policy's state dict.
    """

    def __init__(self, path: Path) -> None:
        self.source = str(path)
        if (members := torch_io.members(path)) & _TENSORFLOW and _POLICY not in members:
            raise InputError(
                f"{path} is a model of the TensorFlow Stable-Baselines (version 2), which cannot "
                "be imported. Give a PPO model of Stable-Baselines3."
            )
        data, policy = (torch_io.load_member(path, *limit) for limit in _LARGEST.items())
        self._size = Path(path).stat().st_size
        try:
            self._fields = parse_json(data)
        except ValueError as error:
            raise self.damaged("its member 'data' is not JSON") from error
        self.tensors = torch_io.loads(policy, f"{_POLICY} in {path}", packed=self._size)
        if not (isinstance(self._fields, dict) and isinstance(self.tensors, dict)):
            raise self.damaged("it should hold a dictionary of attributes and one of tensors")

    def has(self, key: str) -> bool:
        """Whether the model has an attribute that is not None."""
        return self._fields.get(key) is not None

    def get(self, key: str) -> Any:
        """Return an attribute, or None."""
        value = self._fields.get(key)
        if not (isinstance(value, dict) and _PICKLE in value):
            return value
        try:
            data = base64.b64decode(value[_PICKLE])
        except (ValueError, TypeError) as error:
            raise self.damaged(f"its {key} is not base64") from error
        return torch_io.loads_pickle(data, f"The {key} in {self.source}", packed=self._size)

    def damaged(self, cause: str) -> InputError:
        """Return the error for a file that Stable-Baselines3 would not have written."""
        return InputError(f"{self.source} is damaged: {cause}. {AGAIN}")

    def refusal(self, what: str, can: str) -> InputError:
        """Return the error for a sound model that `has` something that our PPO lacks."""
        return InputError(f"{self.source} {what}, which cannot be imported. Give a model {can}.")


def name_of(value: Any) -> str:
    """Return the dotted name of a pickled class, or of an object's class."""
    if not isinstance(value, torch_io.StandIn | torch_io.Global):
        return type(value).__name__
    name = value.name
    if name.startswith("cloudpickle."):  # Its code is in the pickle, after its own name.
        texts = [x for x in getattr(value, "args", ()) if isinstance(x, str)]
        name = texts[0] if texts else "function"
    return ascii(name)[1:-1][:200]


def attributes_of(value: Any) -> dict[str, Any]:
    """Return a pickled object's attributes. Anything else has none."""
    state = value.state if isinstance(value, torch_io.StandIn) else None
    return state if isinstance(state, dict) else {}


def number_of(value: Any) -> float | None:
    """Return a Python or NumPy number as Python's. Anything else, and NaN, is None."""
    value = value.item() if isinstance(value, np.generic) else value
    is_number = type(value) is int and abs(value) < 2**63
    return value if is_number or (type(value) is float and not math.isnan(value)) else None
