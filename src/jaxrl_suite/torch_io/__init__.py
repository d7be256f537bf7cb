"""Reading and writing the files of `torch.save`, without torch."""

from jaxrl_suite.torch_io.reader import load, load_note, loads
from jaxrl_suite.torch_io.unpickler import StandIn
from jaxrl_suite.torch_io.writer import AsNumPy, dumps

__all__ = ["AsNumPy", "StandIn", "dumps", "load", "load_note", "loads"]
