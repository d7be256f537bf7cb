"""gymnax, imported without what it draws with."""

import subprocess
import sys

import pytest

SCRIPT = """
import sys

from jaxrl_suite.envs.loading import load_env

env, params = load_env("Catch-bsuite", {})
assert not {"matplotlib", "seaborn", "pandas"} & set(sys.modules)

import jax

figure, _ = env.render(env.reset_env(jax.random.key(0), params)[1], params)

import matplotlib.pyplot
from gymnax.environments.misc import pong

assert matplotlib.pyplot is sys.modules["matplotlib.pyplot"]
assert isinstance(figure, matplotlib.pyplot.Figure)
assert pong.colors.ListedColormap is matplotlib.colors.ListedColormap
"""


@pytest.mark.slow
def test_a_task_imports_matplotlib_only_when_it_draws(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, timeout=200)
