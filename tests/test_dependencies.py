"""What the package imports is what it declares."""

import re
import sys
import tomllib

import grimp
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.helpers import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = {k: v for k, v in PROJECT["optional-dependencies"].items() if k != "dev"}
DECLARED = [Requirement(x) for each in (PROJECT["dependencies"], *EXTRAS.values()) for x in each]


def test_every_imported_package_is_declared():
    graph = grimp.build_graph("jaxrl_suite", include_external_packages=True, cache_dir=None)
    imported = {name.partition(".")[0] for name in graph.modules}
    declared = {canonicalize_name(each.name) for each in DECLARED}
    owners = {"yaml": "pyyaml", "google": "protobuf", "orbax": "orbax-checkpoint"}
    owners["PIL"] = "pillow"
    foreign = imported - {"jaxrl_suite", *sys.stdlib_module_names}
    assert "jax" in foreign
    assert {canonicalize_name(owners.get(name, name)) for name in foreign} <= declared


def test_every_dependency_has_a_lower_bound():
    assert not [x.name for x in DECLARED if ">=" not in {s.operator for s in x.specifier}]


def test_the_manual_lists_every_extra():
    page = (ROOT / "docs/installing.md").read_text()
    rows = re.findall(r"^\| (`.*?) \|", page, re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(rows))) >= set(EXTRAS)


def test_every_extra_is_run_at_its_lower_bounds():
    lines = (ROOT / "Makefile").read_text().replace("\\\n", "")
    run = " ".join(re.findall(r"--dependencies lowest\s+--extras (.*)", lines)).split()
    assert set(run) == set(EXTRAS) - {"cuda", "tpu", "target"}  # These follow JAX's version.
