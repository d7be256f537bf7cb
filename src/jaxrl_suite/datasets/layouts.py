"""Which tensors a checkpoint's flat vector holds: their names, order and shapes."""

import dataclasses
import itertools
import json
import math
import numbers
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from jaxrl_suite.errors import InputError
from jaxrl_suite.io.json_text import parse_json
from jaxrl_suite.io.text import read_text

DECLARED, FLAT = "declared", "flat"
"""The names of layouts that a user gave, and of those where only the sizes are known."""

FORM = (
    "Give each tensor's shape as torch has it, in the order of the file, "
    'such as {"fc.weight": [10, 4], "fc.bias": [10]}.'
)


@dataclasses.dataclass(frozen=True)
class Layout:
    """A network's tensors in file order, shaped as in torch, and its dataset's published facts."""

    name: str
    shapes: dict[str, tuple[int, ...]]
    metric: str | None = None
    test_runs: int | None = None
    published_runs: int | None = None

    @property
    def sizes(self) -> tuple[int, ...]:
        """The element count of each tensor, which is what a dataset stores under `_arch`."""
        return tuple(math.prod(shape) for shape in self.shapes.values())

    @property
    def size(self) -> int:
        """The length of a flat vector."""
        return sum(self.sizes)

    @property
    def spans(self) -> dict[str, slice]:
        """Where each tensor lies in a flat vector."""
        edges = itertools.pairwise(itertools.accumulate(self.sizes, initial=0))
        return {name: slice(*edge) for name, edge in zip(self.shapes, edges, strict=True)}

    def to_json(self) -> dict[str, Any]:
        """Return plain data. The tensors are a list, so that sorting keys cannot reorder them."""
        tensors = [[name, list(shape)] for name, shape in self.shapes.items()]
        return {**dataclasses.asdict(self), "shapes": tensors}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Undo `to_json`."""
        try:
            return cls(**{**data, "shapes": _checked(data["shapes"], "The saved layout")})
        except (TypeError, ValueError, KeyError) as error:
            raise InputError("The saved layout is damaged. Curate the dataset again.") from error


def _dense(name: str, outputs: int, inputs: int) -> dict[str, tuple[int, ...]]:
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


LAYOUTS = {
    layout.name: layout
    for layout in (
        Layout(
            "cartpole",
            {
                "log_std": (1,),
                **_dense("actor.0", 32, 4),
                **_dense("actor.2", 32, 32),
                **_dense("actor.4", 1, 32),
            },
            metric="train_ret",
            test_runs=2050,
            published_runs=50026,
        ),
        Layout(
            "mnist",
            {**_dense("fc1", 10, 784), **_dense("fc2", 10, 10)},
            metric="avg_test_loss",
            test_runs=500,
            published_runs=10728,
        ),
        Layout(
            "cifar10",
            {"conv1.weight": (16, 3, 3, 3), "conv2.weight": (32, 16, 3, 3), **_dense("fc", 10, 32)},
            metric="avg_test_loss",
            test_runs=2050,
            published_runs=56840,
        ),
    )
}


def recognise(sizes: Iterable[float]) -> Layout | None:
    """Return the published task whose tensors have these element counts, if there is one."""
    found = tuple(sizes)
    return next((layout for layout in LAYOUTS.values() if layout.sizes == found), None)


def flat_layout(sizes: Iterable[float]) -> Layout:
    """Describe an unknown network as one vector for each tensor."""
    return Layout(FLAT, {f"tensor{at}": (int(size),) for at, size in enumerate(sizes)})


def declared(shapes: str | os.PathLike[str] | Mapping[str, Iterable[int]]) -> Layout:
    """Describe a user's network, given name → shape as a mapping, JSON text or a JSON file."""
    source = "The declaration of shapes"
    if isinstance(shapes, Mapping):
        return Layout(DECLARED, _checked(shapes.items(), source))
    text = os.fspath(shapes)
    if not text.lstrip().startswith(("{", "[")):
        source = text
        try:
            text = read_text(Path(source), "shapes")
        except OSError as error:
            raise InputError(
                f"Cannot read the shapes in {source!r}: {error.strerror}. "
                f"Give a JSON file, or the JSON itself. {FORM}"
            ) from error
    try:
        parsed = parse_json(text)
    except ValueError as error:
        raise InputError(f"{source} is not valid JSON: {error}. {FORM}") from error
    if not isinstance(parsed, dict):
        raise InputError(f"{source} is not a JSON object of names and shapes. {FORM}")
    names = [name for name, _ in json.loads(text, object_pairs_hook=list)]  # With any repeats.
    return Layout(DECLARED, _checked([(name, parsed[name]) for name in names], source))


def _checked(pairs: Iterable[tuple[Any, Any]], source: str) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for name, shape in pairs:
        if not isinstance(name, str) or not name:
            raise InputError(f"{source} has {name!r} for a tensor's name. {FORM}")
        if name in shapes:
            raise InputError(f"{source} names {name!r} twice. Give each tensor its own name.")
        if not isinstance(shape, list | tuple) or not all(map(_is_extent, shape)):
            raise InputError(
                f"{source} gives {name!r} the shape {shape!r}, "
                f"which is not a list of positive whole numbers. {FORM}"
            )
        shapes[name] = tuple(map(int, shape))
    if not shapes:
        raise InputError(f"{source} holds no tensor. {FORM}")
    return shapes


def _is_extent(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) > 0
