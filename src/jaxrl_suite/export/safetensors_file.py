"""A graph as a safetensors file: its tensors, with the rest as JSON in the metadata."""

import json

import safetensors.numpy

from jaxrl_suite.export.graph import Graph

VERSION = 1


def dumps(graph: Graph) -> bytes:
    """Return the file. It has one key of metadata, because several would come in any order."""
    policy = {
        "version": VERSION,
        "task": graph.task,
        "inputs": graph.describe_inputs(),
        "outputs": {name: port._asdict() for name, port in graph.outputs.items()},
        "steps": [step._asdict() for step in graph.steps],
    }
    return safetensors.numpy.save(graph.tensors, {"policy": json.dumps(policy)})
