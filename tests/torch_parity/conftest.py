"""These tests import torch, so they are collected only when named, as `make test-torch` does."""

from pathlib import Path


def pytest_ignore_collect(config):
    here = Path(__file__).parent.resolve()
    named = (config.invocation_params.dir / arg.partition("::")[0] for arg in config.args)
    return None if any(path.resolve().is_relative_to(here) for path in named) else True
