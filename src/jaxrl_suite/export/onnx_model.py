"""A graph as an ONNX model. Importing this needs the `onnx` extra."""

import json
import math
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from jaxrl_suite.export.graph import Graph, Port, Step

OPSET, IR_VERSION = 17, 8
"""Old enough for most runtimes. The package would stamp its newest, which they refuse."""

_ALIKE = {
    **{op: op.title() for op in ("add", "sub", "mul", "div", "pow", "neg", "abs", "sign", "floor")},
    **{op: op.title() for op in ("exp", "log", "sqrt", "erf", "sin", "cos", "flatten", "where")},
    **{op: op.title() for op in ("tanh", "relu", "elu", "selu", "celu", "softplus", "sigmoid")},
    **{f"logical_{op}": op.title() for op in ("and", "or", "not")},
    **{"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
    **{"maximum": "Max", "minimum": "Min", "leaky_relu": "LeakyRelu"},
    **{"matmul": "MatMul", "embedding": "Gather"},
}
"""Operators whose defaults are torch's."""


class _Nodes:
    """Collects nodes and constants. ONNX names each value once."""

    def __init__(self, tensors: dict[str, np.ndarray]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.tensors = dict(tensors)

    def __call__(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        name = f"Constant_{len(self.tensors)}"
        self.tensors[name] = np.asarray(value, dtype)
        return name


def dumps(graph: Graph) -> bytes:
    """Return the model's file. Its batch axis has any size."""
    node, latest = _Nodes(graph.tensors), {}
    for name, each in graph.inputs.items():
        if each.port.dtype == "uint8":
            latest[name] = node("Cast", name, to=onnx.TensorProto.FLOAT)
    for step in graph.steps:
        latest[step.output] = _add(node, step, *(latest.get(name, name) for name in step.inputs))
    for name in graph.outputs:
        node.nodes.append(helper.make_node("Identity", [latest[name]], [name], name))
    used = {name for each in node.nodes for name in each.input}
    body = helper.make_graph(
        node.nodes,
        "policy",
        [_declared(name, each.port) for name, each in graph.inputs.items()],
        [_declared(name, port) for name, port in graph.outputs.items()],
        [
            numpy_helper.from_array(array, name)
            for name, array in node.tensors.items()
            if name in used
        ],
    )
    model = helper.make_model(
        body,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="jaxrl-suite",
    )
    helper.set_model_props(
        model, {"task": graph.task, "inputs": json.dumps(graph.describe_inputs())}
    )
    return model.SerializeToString()


def _declared(name: str, port: Port) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype))
    return helper.make_tensor_value_info(name, kind, ["batch", *port.shape])


def _add(node: _Nodes, step: Step, x: str, *rest: str) -> str:
    """Add the nodes of one step, and return the name of its value."""
    options = step.options
    match step.op:
        case "linear":
            return node("Gemm", x, *rest, transB=1)
        case "conv2d":
            window = {"strides": options["stride"], "dilations": options.get("dilation")}
            sides = options["padding"] * 2
            return node("Conv", x, *rest, pads=sides, group=options.get("groups"), **window)
        case "max_pool2d" | "avg_pool2d":
            window = {"kernel_shape": options["kernel_size"], "strides": options["stride"]}
            pool = "MaxPool" if step.op == "max_pool2d" else "AveragePool"
            return node(pool, x, pads=options["padding"] * 2, **window)
        case "sum":
            return node("ReduceSum", x, node.constant(options["dim"], np.int64), keepdims=0)
        case "amax" | "amin":
            return node(f"Reduce{step.op[1:].title()}", x, axes=options["dim"], keepdims=0)
        case "take_along_dim":  # Its one row of indices serves the whole batch.
            return node("Gather", x, node("Squeeze", *rest, node.constant([0], np.int64)), axis=1)
        case "permute":
            return node("Transpose", x, perm=options["dims"])
        case "unsqueeze":
            return node("Unsqueeze", x, node.constant([options["dim"]], np.int64))
        case "reshape":
            return node("Reshape", x, node.constant(options["shape"], np.int64))
        case "expand_as":
            return node("Expand", x, node("Shape", *rest))
        case "one_hot":  # OneHot would count a negative index from the end.
            column = node("Unsqueeze", x, node.constant([1], np.int64))
            return node("Equal", column, node.constant(range(options["num_classes"]), np.int64))
        case "type_as":
            return node("Cast", x, to=helper.np_dtype_to_tensor_dtype(node.tensors[rest[0]].dtype))
        case "pad":  # Torch lists the last axis first. All but the batch axis are listed.
            sides = [0, *options["pad"][-2::-2], 0, *options["pad"][::-2]]
            value = [node.constant(options["value"])] if options.get("value") else []
            return node("Pad", x, node.constant(sides, np.int64), *value)
        case "argmax":
            return node("ArgMax", x, axis=options["dim"], keepdims=0)
        case "clamp":  # Clip takes only scalars.
            low, high = rest or map(node.constant, (options["min"], options["max"]))
            return node("Min", node("Max", x, low), high)
        case "silu":
            return node("Mul", x, node("Sigmoid", x))
        case "mish":
            return node("Mul", x, node("Tanh", node("Softplus", x)))
        case "gelu":
            erf = node("Erf", node("Div", x, node.constant(math.sqrt(2))))
            return node(
                "Mul", node("Mul", x, node("Add", erf, node.constant(1))), node.constant(0.5)
            )
    if "other" in options:
        other = options["other"]
        rest = (node.constant(other, np.int64 if isinstance(other, int) else np.float32),)
    return node(_ALIKE[step.op], x, *rest)
