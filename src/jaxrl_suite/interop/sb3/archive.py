"""The zip of `model.save`: a JSON object of attributes, and the policy's state dict.

An attribute that JSON cannot hold is a cloudpickle in base64. Those are read as inert records:
a class is its name, and an object is its class's name and its attributes.
"""

import base64
import contextlib
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_suite import torch_io
from jaxrl_suite.errors import InputError
from jaxrl_suite.io.json_text import parse_json
from jaxrl_suite.io.limits import check_packing, require
from jaxrl_suite.io.packed import member_of

AGAIN = "Copy it again, or save the model again with model.save()."

_DATA, _POLICY = "data", "policy.pth"
_PICKLE = ":serialized:"
_TENSORFLOW = {"parameters", "parameter_list"}
_LARGEST = {_DATA: 2**28, _POLICY: 2**30}
_CUT = "the end of its zip archive is missing"


def is_model(path: Path) -> bool:
    """Whether a file is a zip with any of the members that `model.save` writes."""
    return not {_DATA, _POLICY, "_stable_baselines3_version"}.isdisjoint(_members(path))


def _members(path: Path) -> set[str]:
    """Name the members of a zip: of one that is cut short, at least the first."""
    names = set()
    with contextlib.suppress(Exception):  # Whoever reads the file will say what is wrong with it.
        with path.open("rb") as file:
            if (header := file.read(30)).startswith(b"PK"):
                names.add(file.read(int.from_bytes(header[26:28], "little")).decode())
        with zipfile.ZipFile(path) as archive:
            names.update(archive.namelist())
    return names


class Archive:
    """A saved model. Only the attributes that are asked for are unpickled.

    Attributes:
        source: The file, for messages.
        tensors: The policy's state dict.
    """

    def __init__(self, path: Path) -> None:
        self.source = str(path)
        if (members := _members(path)) & _TENSORFLOW and _POLICY not in members:
            raise InputError(
                f"{path} is a model of the TensorFlow Stable-Baselines (version 2), which cannot "
                "be imported. Give a PPO model of Stable-Baselines3."
            )
        self._size = path.stat().st_size
        with torch_io.explaining(self.source):
            require(zipfile.is_zipfile(path), _CUT)
            with zipfile.ZipFile(path) as archive:
                # A cut zip may end with a whole torch file, which zipfile would read.
                require(any(info.header_offset == 0 for info in archive.infolist()), _CUT)
                data, policy = (self._member(archive, name) for name in _LARGEST)
        try:
            self._fields = parse_json(data)
        except ValueError as error:
            raise self.damaged("its member 'data' is not JSON") from error
        self.tensors = torch_io.loads(policy, f"{_POLICY} in {path}", packed=self._size)
        if not (isinstance(self._fields, dict) and isinstance(self.tensors, dict)):
            raise self.damaged("it should hold a dictionary of attributes and one of tensors")

    def _member(self, archive: zipfile.ZipFile, name: str) -> bytes:
        require(name in archive.namelist(), f"its member {name!r} is missing")
        size = (info := member_of(archive, name)).file_size
        require(size <= _LARGEST[name], f"its member {name!r} declares {size:,} bytes")
        check_packing(self._size, size)
        with archive.open(info) as file:
            return file.read(size)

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

    def get_if_readable(self, key: str) -> Any:
        """As `get`, for what may hold anything, such as an episode's info or a function."""
        try:
            return self.get(key)
        except InputError:
            return None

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
