"""A policy as a list of steps over named tensors. Each format is a spelling of this."""

from typing import Any, NamedTuple

import numpy as np

INPUT = "obs"


class Step(NamedTuple):
    """`output = op(*inputs, **options)`, where `op` has the name and meaning of torch's operator.

    An input is one of the graph's, a tensor, or the latest output of that name.
    """

    op: str
    inputs: tuple[str, ...]
    options: dict[str, Any]
    output: str


class Port(NamedTuple):
    """The type of an input or an output. Its batch axis comes before `shape`."""

    dtype: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype} [{', '.join(['batch', *map(str, self.shape)])}]"


class Input(NamedTuple):
    """An array of the observation, and the keys that reach it through dictionaries and tuples."""

    port: Port
    keys: tuple[str | int, ...] = ()


class Graph(NamedTuple):
    """A whole policy, from a batch of observations to actions and their distribution.

    Attributes:
        task: What it acts in, for people.
        inputs: `obs`, or each entry of a dictionary or tuple.
        outputs: `action` and `logits`, or `action`, `mean` and `std`.
        steps: In order.
        tensors: Contiguous float32 arrays, in torch's layout.
    """

    task: str
    inputs: dict[str, Input]
    outputs: dict[str, Port]
    steps: list[Step]
    tensors: dict[str, np.ndarray]


class Builder:
    """Collects steps and tensors. Unless told otherwise, a step replaces the value `x`."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.tensors: dict[str, np.ndarray] = {}
        self.latest = INPUT

    def tensor(self, name: str, array: Any) -> str:
        """Keep an array, and return its name."""
        self.tensors[name] = np.array(array, np.float32, order="C")
        return name

    def step(self, op: str, *inputs: str, to: str = "x", **options: Any) -> None:
        """Add a step."""
        self.steps.append(Step(op, inputs, options, to))
        self.latest = to

    def then(self, op: str, *others: str, to: str = "x", **options: Any) -> None:
        """Add a step whose first input is the last step's output. `identity` needs none."""
        if op != "identity":
            self.step(op, self.latest, *others, to=to, **options)
