"""Any function of JAX as steps: its jaxpr, one primitive at a time.

The function is traced for a single observation, since networks ask for `len(x)` and so cannot be
traced for a batch of unknown size. Each value that depends on the observation then gets a batch
axis in front, as under `vmap`. Everything else is computed now, and kept as a tensor.
"""

import functools
import math
import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal

from jaxrl_suite.errors import InputError
from jaxrl_suite.export.graph import Builder, Port, Step
from jaxrl_suite.trainer import tracing_for

Shape = tuple[int, ...]

_DTYPES = {"float32": "float32", "uint8": "float32", "int32": "int64", "bool": "bool"}
"""The type in which a graph holds each of JAX's."""

_ELEMENTWISE = {
    **{name: name for name in ("add", "sub", "mul", "div", "pow", "neg", "abs", "sign", "floor")},
    **{name: name for name in ("exp", "log", "sqrt", "tanh", "erf", "sin", "cos")},
    **{name: name for name in ("eq", "lt", "le", "gt", "ge")},
    **{name: f"logical_{name}" for name in ("and", "or", "not")},
    **{"max": "maximum", "min": "minimum", "logistic": "sigmoid"},
}
_REDUCTIONS = {"reduce_sum": "sum", "reduce_max": "amax", "reduce_min": "amin"}
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint")
_UNCHANGED = ("copy", "device_put", "name", "optimization_barrier", "stop_gradient")
_MOVES = (
    *("reshape", "squeeze", "broadcast_in_dim", "tile", "rev"),
    *("slice", "dynamic_slice", "gather", "split", "unstack"),
)
"""Primitives that only select and arrange the numbers of their first operand."""

_REWRITES: dict[str, Callable[..., Any]] = {
    "clamp": lambda low, x, high: lax.min(lax.max(x, low), high),
    "erfc": lambda x: 1 - lax.erf(x),
    "expm1": lambda x: lax.exp(x) - 1,
    "integer_pow": lambda x, y, **_: (
        math.prod([x if y > 0 else 1 / x] * abs(y)) if y else x * 0 + 1
    ),
    "log1p": lambda x: lax.log(1 + x),
    "ne": lambda x, y: ~lax.eq(x, y),
    "rsqrt": lambda x: 1 / lax.sqrt(x),
    "square": lambda x: x * x,
    "stack": lambda *xs, axis: lax.concatenate([jnp.expand_dims(x, axis) for x in xs], axis),
}
"""Primitives in terms of others, so that the formats need fewer operators."""


class Value(NamedTuple):
    """An array that depends on the observation.

    Attributes:
        name: The input or step that holds it.
        shape: What JAX sees.
        dtype: What JAX sees.
        stored: Its shape in the graph, after the batch axis. A reshape is written only when a step
            needs another. None if its first axis has been merged into the batch axis.
    """

    name: str
    shape: Shape
    dtype: Any
    stored: Shape | None


class _UnsupportedError(Exception):
    """A primitive has no steps, or none with these operands."""


def trace(
    function: Callable[..., Mapping[str, Any]], inputs: Mapping[str, Port]
) -> tuple[dict[str, Port], list[Step], dict[str, np.ndarray]]:
    """Return the outputs, steps and tensors that compute `function` for each row of a batch.

    Args:
        function: From an array for each input, with a batch axis, to such arrays by name.
        inputs: The names and types of its arguments.

    Raises:
        InputError: An output needs an operation that the formats lack.
    """
    arguments = [
        Value(name, (1, *shape), jax.dtypes.canonicalize_dtype(dtype), shape)
        for name, (dtype, shape) in inputs.items()
    ]
    tracer, outputs = _Tracer(), {}
    # JAX would sort the keys of a plain dictionary.
    results = tracer.call(lambda *arrays: OrderedDict(function(*arrays)), *arguments)
    for name, result in results.items():
        value = result if isinstance(result, Value) else tracer.for_each(arguments[0], result)
        outputs[name] = Port(_DTYPES.get(value.dtype.name, ""), value.shape[1:])
        tracer.graph.step("reshape", value.name, to=name, shape=[-1, *value.shape[1:]])

    needed, steps = set(outputs), []
    for step in reversed(tracer.graph.steps):
        if step.output in needed:
            needed.update(step.inputs)
            steps.append(step)
    if missing := [step.op for step in steps if step.output in tracer.unsupported]:
        raise InputError(
            f"The policy cannot be exported: the formats have no steps for its use of "
            f"{', '.join(dict.fromkeys(reversed(missing)))}. Build the network without that, or "
            "serialise run.policy(member) with jax.export."
        )
    return outputs, steps[::-1], {k: v for k, v in tracer.graph.tensors.items() if k in needed}


def _squeezed(shape: Iterable[int]) -> Shape:
    return tuple(size for size in shape if size != 1)


def _require(condition: Any) -> None:
    if not condition:
        raise _UnsupportedError


class _Tracer:
    """Writes the steps of jaxprs. An operand is a `Value`, or else a constant array.

    Attributes:
        unsupported: The steps that stand for such a primitive. They matter only if an output
            needs them.
    """

    def __init__(self) -> None:
        self.graph = Builder()
        self.unsupported: set[str] = set()
        self._module = "tensor"

    def call(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Write the steps of a function, and return its results."""
        types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands]
        with tracing_for("tpu"):  # That gives each layer its standard form.
            jaxpr, tree = jax.make_jaxpr(function, return_shape=True)(*types)
        return jax.tree.unflatten(jax.tree.structure(tree), self._inline(jaxpr, operands))

    def for_each(self, row: Value, constant: np.ndarray) -> Value:
        """Repeat a constant for each row of the batch."""
        like = self._take(row, np.zeros(constant.shape, int))
        name = self._step("expand_as", self._tensor(constant.ravel()), like.name)
        return Value(name, constant.shape, constant.dtype, (constant.size,))

    def _inline(self, jaxpr: Any, operands: Sequence[Any]) -> list[Any]:
        constants, jaxpr = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *operands], strict=True))

        def read(var: Any) -> Any:
            value = var.val if isinstance(var, Literal) else values[var]
            if isinstance(value, Value) or jax.dtypes.issubdtype(
                var.aval.dtype, jax.dtypes.extended
            ):
                return value
            return np.asarray(value, var.aval.dtype)

        for eqn in jaxpr.eqns:
            # Flax gives each module's operations its name, and `einsum` its subscripts.
            scopes = re.sub(r"[^/]*->[^/]*", "", str(eqn.source_info.name_stack))
            if names := re.findall(r"[A-Za-z]\w*", scopes, re.ASCII):
                self._module = names[-1].lower()
            results = self._apply(eqn, [*map(read, eqn.invars)])
            values.update(zip(eqn.outvars, results, strict=True))
        return [*map(read, jaxpr.outvars)]

    def _apply(self, eqn: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
        name, params = eqn.primitive.name, eqn.params
        if name in _CALLS:
            return self._inline(params.get("jaxpr") or params["call_jaxpr"], operands)
        if name == "cond" and not isinstance(operands[0], Value):
            # The last branch of `platform_dependent` is its default: the plain form of a layer.
            branch = -1 if params.get("branches_platforms") else int(operands[0])
            return self._inline(params["branches"][branch], operands[1:])
        if name in _UNCHANGED:
            return operands
        if not any(isinstance(x, Value) for x in operands):
            return jax.tree.leaves(eqn.primitive.bind(*operands, **params))
        types: list[Any] = [var.aval for var in eqn.outvars]
        try:
            if name in _MOVES:
                return self._move(eqn, *operands)
            if types and (dtype := str(types[0].dtype)) not in ("float32", "int32", "bool"):
                name += f" in {dtype}"
                raise _UnsupportedError
            value = self._compute(name, params, operands, types[0]) if types else None
            return [value._replace(shape=types[0].shape, dtype=types[0].dtype)] if value else []
        except _UnsupportedError:
            step = self._step(name, *(x.name for x in operands if isinstance(x, Value)))
            self.unsupported.add(step)
            return [Value(step, aval.shape, aval.dtype, None) for aval in types]

    def _compute(self, name: str, params: Any, operands: list[Any], result: Any) -> Value:
        """Write a primitive of one result. The caller gives that its shape and type."""
        x, kind = operands[0], result.dtype.kind
        match name:
            case "convert_element_type":
                if _DTYPES.get(x.dtype.name) == _DTYPES[result.dtype.name]:
                    return x
                like = self._tensor(np.zeros(1, result.dtype))
                return x._replace(name=self._step("type_as", x.name, like))
            case "select_n" if x.dtype == bool and kind != "b":
                return self._elementwise("where", result.shape, x, *operands[:0:-1])
            case "add" | "max" if (
                kind == "f" and _is_uniform(operands[1], x) and not operands[1].any()
            ):
                return x if name == "add" else x._replace(name=self._step("relu", x.name))
            case "transpose":
                return self._transpose(x, params["permutation"])
            case "concatenate" if kind != "b":
                return self._concatenate(operands, params["dimension"], result.shape)
            case "pad" if kind == "f" and not isinstance(operands[1], Value):
                _require(not any(interior for *_, interior in params["padding_config"]))
                return self._pad(x, [sides[:2] for sides in params["padding_config"]], operands[1])
            case "argmax":
                return self._reduce("argmax", x, params["axes"][0] + 1, result.shape)
            case "dot_general" if kind == "f":
                return self._dot(*operands, *params["dimension_numbers"])
            case "conv_general_dilated" if not isinstance(operands[1], Value):
                return self._convolve(x, operands[1], params, result.shape)
            case "reduce_window_max" | "reduce_window_sum":
                return self._pool(x, name.endswith("max"), params, result.shape)
            case _ if name in _REDUCTIONS:
                axes = [axis + 1 for axis in params["axes"]]
                return self._reduce(_REDUCTIONS[name], x, axes, result.shape) if axes else x
            case _ if name in _REWRITES:
                options = {key: params[key] for key in ("axis", "y") if key in params}
                return self.call(functools.partial(_REWRITES[name], **options), *operands)
        # On whole numbers, these four differ from torch's.
        _require(name in _ELEMENTWISE and not (kind == "i" and name in ("div", "and", "or", "not")))
        return self._elementwise(_ELEMENTWISE[name], result.shape, *operands)

    def _step(self, op: str, *inputs: str, **options: Any) -> str:
        self.graph.step(op, *inputs, to=f"x{len(self.graph.steps)}", **options)
        return self.graph.latest

    def _tensor(self, array: Any, suffix: str = "") -> str:
        _require(array.dtype.name in (*_DTYPES, "int64"))
        name = f"{self._module}_{len(self.graph.tensors)}{suffix}"
        return self.graph.tensor(name, array, _DTYPES.get(array.dtype.name, "int64"))

    def _shaped(self, x: Any, shape: Shape) -> str:
        """Return the name of an operand in this shape. A `Value` has its batch axis in front."""
        if not isinstance(x, Value):
            return self._tensor(x.reshape(shape))
        return x.name if x.stored == shape else self._step("reshape", x.name, shape=[-1, *shape])

    def _elementwise(self, op: str, shape: Shape, *operands: Any) -> Value:
        axes, names = [axis for axis, size in enumerate(shape) if size != 1], []
        for x in operands:
            if any(_is_uniform(x, other) for other in operands):
                names.append(self._tensor(x.ravel()[0]))
            else:
                names.append(self._shaped(x, tuple(x.shape[a] if x.shape else 1 for a in axes)))
        return Value(self._step(op, *names), shape, np.dtype("float32"), _squeezed(shape))

    def _move(self, eqn: JaxprEqn, x: Any, *indices: Any) -> list[Value]:
        """Apply the primitive to the positions of `x`, to see which go where."""
        if any(isinstance(index, Value) for index in indices):
            return [self._look_up(eqn, x, indices[0])]
        params = eqn.params | ({"fill_value": -1} if "fill_value" in eqn.params else {})
        positions = np.arange(math.prod(x.shape), dtype=np.int32).reshape(x.shape)
        moved = jax.tree.leaves(eqn.primitive.bind(positions, *indices, **params))
        return [self._take(x, np.asarray(each)) for each in moved]

    def _take(self, x: Value, positions: np.ndarray) -> Value:
        flat, size = positions.ravel(), math.prod(x.shape)
        if np.array_equal(flat, np.arange(size)):
            return x._replace(shape=positions.shape)
        _require((flat >= 0).all())
        name = self._step(
            "take_along_dim", self._shaped(x, (size,)), self._tensor(flat[None]), dim=1
        )
        return Value(name, positions.shape, x.dtype, flat.shape)

    def _look_up(self, eqn: JaxprEqn, table: Any, index: Any) -> Value:
        """Write a gather of whole rows of a constant, as in `nn.Embed`."""
        _require(eqn.primitive.name == "gather" and not isinstance(table, Value))
        result: Any = eqn.outvars[0].aval
        last = tuple(range(len(index.shape) - 1, result.ndim))
        _require(eqn.params["dimension_numbers"] == lax.GatherDimensionNumbers(last, (0,), (0,)))
        _require(eqn.params["slice_sizes"] == (1, *table.shape[1:]))
        if eqn.params["mode"] != lax.GatherScatterMode.FILL_OR_DROP:  # Then JAX clamps the index.
            index = self.call(lambda at: jnp.clip(at, 0, len(table) - 1), index)
        rows = self._tensor(table.reshape(len(table), -1))
        return Value(self._step("embedding", rows, index.name), result.shape, result.dtype, None)

    def _transpose(self, x: Any, order: Sequence[int]) -> Any:
        if not isinstance(x, Value):
            return x.transpose(order)
        shape, axes = tuple(x.shape[a] for a in order), [a for a in order if x.shape[a] != 1]
        if axes == sorted(axes):
            return x._replace(shape=shape)
        dims = [0, *(sorted(axes).index(axis) + 1 for axis in axes)]
        name = self._step("permute", self._shaped(x, _squeezed(x.shape)), dims=dims)
        return Value(name, shape, x.dtype, _squeezed(shape))

    def _pad(self, x: Any, sides: Sequence[Sequence[int]], value: Any = 0) -> Any:
        if not isinstance(x, Value):
            return np.pad(x, sides)
        if not np.any(sides):
            return x
        shape = tuple(int(size + sum(pair)) for size, pair in zip(x.shape, sides, strict=True))
        pad = [int(side) for pair in reversed(sides) for side in pair]
        finite = np.nan_to_num(value).item()  # JSON has no infinity.
        name = self._step("pad", self._shaped(x, x.shape), pad=pad, value=finite)
        return Value(name, shape, x.dtype, shape)

    def _concatenate(self, parts: list[Any], axis: int, shape: Shape) -> Value:
        """Pad each part to the whole and add them, since a step takes no list."""
        padded, before = [], 0
        for part in (part for part in parts if part.shape[axis]):
            sides = [(0, 0)] * len(shape)
            sides[axis] = (before, shape[axis] - before - part.shape[axis])
            padded.append(self._pad(part, sides))
            before += part.shape[axis]
        padded.sort(key=lambda part: not isinstance(part, Value))
        return functools.reduce(functools.partial(self._elementwise, "add", shape), padded)

    def _reduce(self, op: str, x: Value, dim: int | list[int], shape: Shape) -> Value:
        return Value(self._step(op, self._shaped(x, x.shape), dim=dim), shape, x.dtype, shape)

    def _dot(self, lhs: Any, rhs: Any, contracted: Any, batched: Any) -> Value:
        def as_matrices(x: Any, side: int) -> tuple[Any, Shape]:
            """Group the axes as `matmul` takes them on this side, and return the groups' sizes."""
            free = [a for a in range(len(x.shape)) if a not in (*batched[side], *contracted[side])]
            groups = [batched[side], *[free, contracted[side]][:: -1 if side else 1]]
            sizes = tuple(math.prod(x.shape[axis] for axis in group) for group in groups)
            return self._transpose(x, [axis for group in groups for axis in group]), sizes

        _require(lhs.dtype == rhs.dtype == np.float32)
        (lhs, left), (rhs, right) = as_matrices(lhs, 0), as_matrices(rhs, 1)
        shape = (*left[:2], right[2])
        if isinstance(rhs, Value) or right[0] > 1:
            name = self._step("matmul", self._shaped(lhs, left), self._shaped(rhs, right))
            return Value(name, shape, lhs.dtype, shape)
        weight = self._tensor(rhs.reshape(right[1:]).T, ".weight")
        name = self._step("linear", self._shaped(lhs, left[2:]), weight)
        return Value(name, shape, lhs.dtype, right[2:] if left[1] == 1 else None)

    def _convolve(self, x: Value, kernel: np.ndarray, params: Any, shape: Shape) -> Value:
        """Write a convolution over one or two axes, as torch's over two with the channels first."""
        into, of_kernel, out = params["dimension_numbers"]
        _require(
            len(shape) in (3, 4) and {*params["lhs_dilation"], params["batch_group_count"]} == {1}
        )
        x, padding = self._transpose(x, into), [int(before) for before, _ in params["padding"]]
        if any(before != after or before < 0 for before, after in params["padding"]):
            x, padding = self._pad(x, [(0, 0), (0, 0), *params["padding"]]), [0] * len(padding)

        def planar(sizes: Sequence[int], lead: int = 0, fill: int = 1) -> list[int]:
            return [*sizes[:lead], *[fill] * (4 - len(shape)), *map(int, sizes[lead:])]

        kernel, shape = kernel.transpose(of_kernel), tuple(shape[axis] for axis in out)
        name = self._step(
            "conv2d",
            self._shaped(x, tuple(planar(x.shape[1:], 1))),
            self._tensor(kernel.reshape(planar(kernel.shape, 2)), ".weight"),
            stride=planar(params["window_strides"]),
            padding=planar(padding, fill=0),
            dilation=planar(params["rhs_dilation"]),
            groups=params["feature_group_count"],
        )
        stored = tuple(planar(shape[1:], 1)) if shape[0] == 1 else None
        return self._transpose(Value(name, shape, x.dtype, stored), np.argsort(out).tolist())

    def _pool(self, x: Value, is_max: bool, params: Any, shape: Shape) -> Value:
        window, strides = params["window_dimensions"], params["window_strides"]
        order = sorted(range(len(shape)), key=lambda axis: window[axis] * strides[axis] > 1)
        _require(len(shape) > 1 and {*params["base_dilation"], *params["window_dilation"]} == {1})
        _require(x.dtype == np.float32 and all(window[a] * strides[a] == 1 for a in order[:-2]))
        x = self._pad(x, params["padding"], np.float32(-np.inf if is_max else 0))
        x, shape = self._transpose(x, order), tuple(shape[axis] for axis in order)
        channels, size = math.prod(shape[:-2]), [window[axis] for axis in order[-2:]]
        name = self._step(
            "max_pool2d" if is_max else "avg_pool2d",
            self._shaped(x, (channels, *x.shape[-2:])),
            kernel_size=size,
            stride=[strides[axis] for axis in order[-2:]],
            padding=[0, 0],
        )
        if not is_max:
            name = self._step("mul", name, other=float(math.prod(size)))
        pooled = Value(name, shape, x.dtype, (channels, *shape[-2:]))
        return self._transpose(pooled, np.argsort(order).tolist())


def _is_uniform(x: Any, beside: Any) -> bool:
    """Whether `x` is a constant that one number can stand for, broadcast against `beside`."""
    if isinstance(x, Value) or not isinstance(beside, Value):
        return False
    return np.broadcast_shapes(x.shape, beside.shape) == beside.shape and len(np.unique(x)) == 1
