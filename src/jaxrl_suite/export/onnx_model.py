"""A graph as an ONNX model. Importing this needs the `onnx` extra."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from jaxrl_suite.export.graph import Graph, Port, Step

OPSET, IR_VERSION = 17, 8
"""Old enough for most runtimes. The package would stamp its newest, which they refuse."""

_ALIKE = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "div": "Div",
    "flatten": "Flatten",
    "tanh": "Tanh",
    "relu": "Relu",
    "leaky_relu": "LeakyRelu",
    "elu": "Elu",
    "selu": "Selu",
    "celu": "Celu",
    "softplus": "Softplus",
    "sigmoid": "Sigmoid",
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
        name = f"constant_{len(self.tensors)}"
        self.tensors[name] = np.asarray(value, dtype)
        return name


def dumps(graph: Graph) -> bytes:
    """Return the model's file. Its batch axis has any size."""
    node, latest = _Nodes(graph.tensors), {}
    for name, (port, _) in graph.inputs.items():
        if port.dtype == "uint8":
            latest[name] = node("Cast", name, to=onnx.TensorProto.FLOAT)
    for step in graph.steps:
        latest[step.output] = _add(node, step, *(latest.get(name, name) for name in step.inputs))
    for name in graph.outputs:
        node.nodes.append(helper.make_node("Identity", [latest[name]], [name], name))
    body = helper.make_graph(
        node.nodes,
        "policy",
        [_declared(name, port) for name, (port, _) in graph.inputs.items()],
        [_declared(name, port) for name, port in graph.outputs.items()],
        [numpy_helper.from_array(array, name) for name, array in node.tensors.items()],
    )
    model = helper.make_model(
        body,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="jaxrl-suite",
    )
    helper.set_model_props(model, {"task": graph.task})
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
            return node("Conv", x, *rest, strides=options["stride"], pads=options["padding"] * 2)
        case "max_pool2d":
            window = {"kernel_shape": options["kernel_size"], "strides": options["stride"]}
            return node("MaxPool", x, pads=options["padding"] * 2, **window)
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
            return node("Cast", x, to=onnx.TensorProto.FLOAT)
        case "pad":
            before, after = options["pad"]
            return node("Pad", x, node.constant([0, before, 0, after], np.int64))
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
