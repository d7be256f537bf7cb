"""Writing a member's policy for programs that have neither JAX nor this package."""

import os
from pathlib import Path

from jaxrl_suite import torch_io
from jaxrl_suite.errors import InputError
from jaxrl_suite.export import safetensors_file, torch_module
from jaxrl_suite.export.graph import Graph
from jaxrl_suite.export.policy_graph import graph_of
from jaxrl_suite.extras import need
from jaxrl_suite.io.files import expanded
from jaxrl_suite.io.outputs import is_folder, write_outputs
from jaxrl_suite.saved.opened import OpenedRun
from jaxrl_suite.trainer import Policy

SUFFIXES = {"torch": ".pt", "safetensors": ".safetensors", "onnx": ".onnx"}
"""That of each format's main file."""


def _torch_files(graph: Graph, path: Path) -> dict[Path, bytes]:
    source, weights = path.with_suffix(".py"), path
    if path == source:
        weights = path.with_suffix(".pt")
    elif _is_someone_elses(source):
        raise InputError(
            f"The module for {path} would go in {source}, which holds other code. "
            "Give another name."
        )
    return {
        weights: torch_io.dumps(graph.tensors),
        source: torch_module.dumps_source(graph, weights.name),
    }


def _is_someone_elses(source: Path) -> bool:
    """--overwrite is about the file that was named, not a script that shares its stem."""
    try:
        return not source.read_bytes().startswith(torch_module.HEADER.encode())
    except OSError:
        return False


def export_policy(
    to: str, opened: OpenedRun, index: int, which: str, out: str | os.PathLike[str], overwrite: bool
) -> list[Path]:
    """Write a member's policy in the format `to`, and return the files, the weights first."""
    policy = opened.policy_of(index, opened.weights.of(index, which))
    if not isinstance(policy, Policy):
        raise InputError(
            "This trainer's policy is a plain function, whose observations are unknown. To export "
            "it, return a jaxrl_suite.Policy from the trainer's `policy`."
        )
    path = expanded(out)
    if is_folder(out) or not path.suffix:
        path /= f"policy{SUFFIXES[to]}"
    graph = graph_of(policy, opened.subject([index]) or "the task")
    if to == "torch":
        files = _torch_files(graph, path)
    elif to == "safetensors":
        files = {path: safetensors_file.dumps(graph)}
    else:
        need("onnx", "onnx", "Writing ONNX")
        from jaxrl_suite.export import onnx_model

        files = {path: onnx_model.dumps(graph)}
    write_outputs(files, overwrite)
    return list(files)
