"""Other programs' files: recognising, reading and writing them."""

from jaxrl_suite.interop.active_observing import ActiveObserving
from jaxrl_suite.interop.dna import DNA
from jaxrl_suite.interop.format import Format
from jaxrl_suite.interop.gpt import GPT
from jaxrl_suite.interop.pac_vision import PacVision
from jaxrl_suite.interop.sb3 import StableBaselines3
from jaxrl_suite.interop.viskit import Viskit

FORMATS: tuple[Format, ...] = (
    StableBaselines3(),
    DNA(),
    PacVision(),
    ActiveObserving(),
    GPT(),
    Viskit(),
)
"""The first one that recognises a file reads it."""
