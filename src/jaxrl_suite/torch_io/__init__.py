"""Reading and writing the files of `torch.save`, without torch."""

from jaxrl_suite.torch_io.reader import (
    explaining,
    load,
    load_note,
    load_pickle,
    loads,
    loads_pickle,
    parsed_note,
)
from jaxrl_suite.torch_io.unpickler import Global, StandIn
from jaxrl_suite.torch_io.writer import AsNumPy, dumps

__all__ = [
    "AsNumPy",
    "Global",
    "StandIn",
    "dumps",
    "explaining",
    "load",
    "load_note",
    "load_pickle",
    "loads",
    "loads_pickle",
    "parsed_note",
]
