import os

import jax
import pytest

# Before anything starts JAX: sharding is tested on forced CPU devices, whatever the machine.
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture(scope="session", autouse=True)
def _own_compilation_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _own_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Most tests, and their fixtures, compile for longer than they compute."""
    marks = {mark.name for mark in item.iter_markers()}
    jax.config.update("jax_disable_most_optimizations", not marks & {"optimized", "reference"})
