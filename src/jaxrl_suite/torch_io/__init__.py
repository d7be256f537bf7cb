"""Reading and writing the files of `torch.save`, without torch."""

from jaxrl_suite.torch_io.reader import (
    load,
    load_member,
    load_note,
    load_pickle,
    loads,
    loads_pickle,
    members,
    parsed_note,
)
from jaxrl_suite.torch_io.unpickler import Global, StandIn
from jaxrl_suite.torch_io.writer import AsNumPy, dumps

__all__ = [
    "AsNumPy",
    "Global",
    "StandIn",
    "dumps",
    "load",
    "load_member",
    "load_note",
    "load_pickle",
    "loads",
    "loads_pickle",
    "members",
    "parsed_note",
]
