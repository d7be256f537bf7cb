"""The benchmarks are too long for a test to run, so this checks their calls into the package."""

import ast
import inspect
import pkgutil

import pytest

from tests.support.helpers import ROOT

SCRIPTS = sorted(
    path for path in ROOT.glob("scripts/**/*.py") if "from jaxrl_suite" in path.read_text()
)


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.stem)
def test_a_script_s_imports_exist_and_its_calls_fit_their_signatures(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    imported = {
        each.asname or each.name: pkgutil.resolve_name(f"{node.module}.{each.name}")
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxrl_suite")
        for each in node.names
    }
    assert imported
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        function = imported.get(getattr(call.func, "id", None))
        named = {each.arg: None for each in call.keywords}
        is_unpacked = None in named or any(isinstance(each, ast.Starred) for each in call.args)
        is_error = inspect.isclass(function) and issubclass(function, Exception)
        if function and not is_unpacked and not is_error:
            inspect.signature(function).bind(*call.args, **named)
