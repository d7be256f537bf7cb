"""Reordering a network's hidden units, which changes its vector and not its function."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import numpy as np
from jaxtyping import Float, Int

from jaxrl_suite.datasets.layouts import FLAT, Layout
from jaxrl_suite.errors import InputError

BLOCK = 2**16
"""How many parameters are moved at once. Their indices then stay in a core's own cache."""


class Tensor(NamedTuple):
    """A span of the vector, seen as [outputs, inputs, rest], and the hidden layers it touches."""

    span: slice
    shape: tuple[int, int, int]
    writes: int | None
    reads: int | None


@dataclasses.dataclass(frozen=True)
class Chain:
    """The widths of a network's hidden layers, first to last, and the tensors that they order."""

    widths: tuple[int, ...]
    tensors: tuple[Tensor, ...]


def chain_of(layout: Layout) -> Chain:
    """Read the layout as layers that each feed the next, or refuse it if they may not."""
    if layout.name == FLAT:
        _refuse("only the sizes of its tensors are known", "Curate it with --shapes")
    shapes = layout.shapes
    weights = [name for name, shape in shapes.items() if len(shape) > 1]
    if not weights:
        _refuse("none of its tensors is a matrix or a convolution's kernel")
    for before, after in itertools.pairwise(weights):
        given, taken = shapes[before][0], shapes[after][1]
        if given != taken:
            _refuse(f"{after!r} takes {taken} inputs, and {before!r} before it gives {given}")
        if taken == shapes[weights[0]][1] and _parent(before, 2) != _parent(after, 2):
            _refuse(f"{after!r} could follow {before!r}, or start a second network")

    widths = tuple(shapes[name][0] for name in weights[:-1])
    hidden = {name: at for at, name in enumerate(weights[:-1])}
    tensors = []
    for at, ((name, shape), span) in enumerate(
        zip(shapes.items(), layout.spans.values(), strict=True)
    ):
        if name in weights:
            reads = weights.index(name) - 1 if name != weights[0] else None
            form = (shape[0], shape[1], math.prod(shape[2:]))
            tensors.append(Tensor(span, form, hidden.get(name), reads))
        elif owner := _weight_of_bias(layout, at, weights):
            tensors.append(Tensor(span, (shape[0], 1, 1), hidden.get(owner), None))
        elif math.prod(shape) > 1 and shape[0] in widths:
            _refuse(f"{name!r} is as wide as a hidden layer, but is not a layer's bias")
    return Chain(widths, tuple(t for t in tensors if (t.writes, t.reads) != (None, None)))


def check_no_skip(layout: Layout) -> None:
    """Refuse a chain in which a hidden layer could be added to another layer, or to the input."""
    weights = [shape for shape in layout.shapes.values() if len(shape) > 1]
    widths = [weights[0][1], *(shape[0] for shape in weights)]
    if shared := [width for width in widths[1:-1] if width > 1 and widths.count(width) > 1]:
        _refuse(
            f"two layers have {shared[0]} units, so a skip connection may join them",
            "If there is none, pass permute=True",
        )


def _weight_of_bias(layout: Layout, at: int, weights: list[str]) -> str | None:
    """Find a bias's weight by their module's name or, for names without one, just before it."""
    names = list(layout.shapes)
    module = _parent(names[at], 1)
    near = [name for name in weights if _parent(name, 1) == module]
    if len(near) > 1 or not module:
        near = [name for name in near if at and name == names[at - 1]]
    return near[0] if near and layout.shapes[near[0]][:1] == layout.shapes[names[at]] else None


def _parent(name: str, levels: int) -> list[str]:
    return name.split(".")[:-levels]


def _refuse(cause: str, remedy: str = "") -> NoReturn:
    off = "turn the augmentation off with permute=False."
    raise InputError(
        f"Cannot tell which hidden units of this network may change places: {cause}. "
        + (f"{remedy}, or {off}" if remedy else off[0].upper() + off[1:])
    )


def permute(
    chain: Chain,
    vectors: Float[np.ndarray, "copies n D"],
    orders: Sequence[Int[np.ndarray, "n _width"]],
    scale: float = 1.0,
) -> None:
    """Reorder in place: in row r of every copy, unit i of layer l takes unit `orders[l][r, i]`.

    The result is multiplied by `scale` on its way back, which saves a pass over memory.
    """
    count, size = vectors.shape[1:]
    step = max(1, min(count, BLOCK // size))
    # Where each parameter of a block comes from. Those of no hidden layer keep these values.
    sources = np.arange(step * size).reshape(step, size)
    moved = np.empty((step, size), vectors.dtype)
    row_starts = np.arange(count)[:, None] % step * size
    offsets = [_offsets(tensor, orders, row_starts) for tensor in chain.tensors]
    for start in range(0, count, step):
        rows, n = slice(start, start + step), min(step, count - start)
        for tensor, (outputs, inputs) in zip(chain.tensors, offsets, strict=True):
            target = sources[:n, tensor.span].reshape(n, tensor.shape[0], -1)
            np.add(outputs[rows, :, None], inputs[rows, None, :], out=target)
        for block in vectors[:, rows]:
            block.take(sources[:n], out=moved[:n], mode="wrap")  # "raise" would copy `out`.
            np.multiply(moved[:n], scale, out=block)


def _offsets(
    tensor: Tensor,
    orders: Sequence[Int[np.ndarray, "n _width"]],
    row_starts: Int[np.ndarray, "n 1"],
) -> tuple[Int[np.ndarray, "n outputs"], Int[np.ndarray, "n inputs_and_rest"]]:
    """Return where each output's weights start in a block, and how far on from there each lies."""
    outputs, inputs, rest = tensor.shape
    written = np.arange(outputs)[None] if tensor.writes is None else orders[tensor.writes]
    read = np.arange(inputs)[None] if tensor.reads is None else orders[tensor.reads]
    within = (read[:, :, None] * rest + np.arange(rest)).reshape(len(read), inputs * rest)
    return (
        written * (inputs * rest) + (row_starts + tensor.span.start),
        np.broadcast_to(within, (len(row_starts), inputs * rest)),
    )
