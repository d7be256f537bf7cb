"""A graph as the source of an `nn.Module`, and the state dict that it loads."""

import string

from jaxrl_suite import torch_io
from jaxrl_suite.ppo.portable.graph import INPUT, Graph, Step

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
        if list(obs.shape[1:]) != $shape:
            raise ValueError(f"Observations should be $obs, not {list(obs.shape)}.")
        obs = obs.to(self.policy_head.weight.dtype)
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
    *("sigmoid", "tanh"),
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
    ports = {INPUT: graph.obs, **graph.outputs}
    return _SOURCE.substitute(
        task=ascii(graph.task),
        weights=ascii(weights),
        ports="\n".join(f"{name}: {port}" for name, port in ports.items()),
        shape=list(graph.obs.shape),
        obs=graph.obs,
        members=_NEXT_LINE.join(buffers + layers),
        steps=_NEXT_LINE.join(f"{step.output} = {_call(graph, step)}" for step in graph.steps),
        outputs=", ".join(graph.outputs),
    ).encode()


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
