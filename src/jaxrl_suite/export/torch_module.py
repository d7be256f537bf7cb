"""A graph as the source of an `nn.Module`, and the state dict that it loads."""

import string

from jaxrl_suite import torch_io
from jaxrl_suite.export.graph import INPUT, Graph, Input, Step

HEADER = '"""A policy written by `jaxrl export`.'
"""How the source begins."""

_SOURCE = string.Template(
    HEADER
    + ''' It needs only torch, and its weights beside this file.

    policy = load()
    $outputs = policy(obs)

$ports
"""

from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

TASK = $task
WEIGHTS = $weights


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        $members

    def forward(self, obs):
        $inputs
        $steps
        return $outputs


def load(path=None):
    """Return the policy with its weights, on the CPU and without gradients."""
    policy = Policy()
    path = path or Path(__file__).with_name(WEIGHTS)
    policy.load_state_dict(torch.load(path, weights_only=True))
    return policy.eval().requires_grad_(False)
'''
)
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_METHODS = {
    *("argmax", "clamp", "expand_as", "flatten", "permute", "reshape", "unsqueeze"),
    *("sigmoid", "tanh", "type_as"),
}
_LAYERS = ("linear", "conv2d")
_NEXT_LINE = "\n" + 8 * " "


def dumps_weights(graph: Graph) -> bytes:
    """Return the state dict's file."""
    return torch_io.dumps(graph.tensors)


def dumps_source(graph: Graph, weights: str) -> bytes:
    """Return the module's source. It looks beside itself for the file named `weights`."""
    buffers = [
        f'self.register_buffer("{name}", torch.zeros({list(array.shape)}))'
        for name, array in graph.tensors.items()
        if "." not in name
    ]
    layers = [_layer(graph, step) for step in graph.steps if step.op in _LAYERS]
    ports = {_path(own): own.port for own in graph.inputs.values()} | graph.outputs
    listed = "\n".join(f"{name}: {port}" for name, port in ports.items())
    return _SOURCE.substitute(
        task=ascii(graph.task),
        weights=ascii(weights),
        ports=listed.replace("\\", "\\\\").replace('"', '\\"'),
        inputs=_NEXT_LINE.join(line for pair in graph.inputs.items() for line in _reading(*pair)),
        members=_NEXT_LINE.join(buffers + layers),
        steps=_NEXT_LINE.join(f"{step.output} = {_call(graph, step)}" for step in graph.steps),
        outputs=", ".join(graph.outputs),
    ).encode()


def _path(own: Input) -> str:
    return INPUT + "".join(f"[{key!a}]" for key in own.keys)


def _reading(name: str, own: Input) -> list[str]:
    """Write the lines that take an input from the observation, and check it."""
    what, kind = name if own.keys else "Observations", "self.policy_head.weight.dtype"
    return [
        *([f"{name} = {_path(own)}"] if own.keys else []),
        f"if {name}.ndim == 0 or list({name}.shape[1:]) != {list(own.port.shape)}:",
        f'    raise ValueError(f"{what} should be {own.port}, not {{list({name}.shape)}}.")',
        f"{name} = {name}.to({'torch.int64' if own.port.dtype == 'int64' else kind})",
    ]


def _layer_name(step: Step) -> str:
    return f"self.{step.inputs[1].removesuffix('.weight')}"


def _keywords(step: Step) -> list[str]:
    return [f"{key}={value}" for key, value in step.options.items()]


def _layer(graph: Graph, step: Step) -> str:
    outputs, inputs, *window = graph.tensors[step.inputs[1]].shape
    args = [*map(str, (inputs, outputs, *window[:1])), *_keywords(step)]
    args += ["bias=False"] if len(step.inputs) < 3 else []
    return f"{_layer_name(step)} = nn.{'Conv2d' if window else 'Linear'}({', '.join(args)})"


def _call(graph: Graph, step: Step) -> str:
    first, *rest = (f"self.{name}" if name in graph.tensors else name for name in step.inputs)
    if step.op in _LAYERS:
        return f"{_layer_name(step)}({first})"
    if step.op in _OPERATORS:
        return f"{first} {_OPERATORS[step.op]} {rest[0] if rest else step.options['other']}"
    if step.op in _METHODS:
        return f"{first}.{step.op}({', '.join(rest + _keywords(step))})"
    return f"F.{step.op}({', '.join([first, *rest, *_keywords(step)])})"
