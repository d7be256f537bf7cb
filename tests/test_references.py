import subprocess
import sys
from pathlib import Path

import gymnax
import pytest
from gymnax.wrappers import LogWrapper

from jaxrl_suite.errors import InputError
from jaxrl_suite.nets.encoders import MLP
from jaxrl_suite.references import anchor, code_name, is_reference, resolve, source_hash
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.trust import build_sweep


def test_an_object_s_hash_follows_its_settings_and_what_it_wraps():
    def objects():
        env, params = gymnax.make("CartPole-v1")
        seas = [gymnax.make("DeepSea-bsuite", size=size)[0] for size in (4, 5)]
        pairs = [(env, params), (env, params.replace(gravity=1.0))]
        return [env, *pairs, *seas, *map(LogWrapper, [env, *seas]), MLP((4,), abs), MLP((5,), abs)]

    first, again = ([source_hash(value) for value in objects()] for _ in range(2))
    assert first == again
    assert len(set(first)) == len(first)


@pytest.mark.parametrize(
    "name",
    ["atari:Pong", "brax:hopper", "procgen:maze", "mujoco:Ant", "gymnasium:Taxi", "atari:a.py:B"],
)
def test_a_simulator_s_name_is_not_code(name):
    assert not is_reference(name)
    assert (resolve(name), source_hash(name), code_name(name)) == (name, None, None)


def test_an_id_with_the_file_that_registers_it_is_code(tmp_path):
    file = tmp_path / "tasks.py"
    file.write_text("open('imported', 'w').close()")
    name = anchor("gymnasium:tasks.py:Walk-v0", tmp_path)
    assert name == f"gymnasium:{file.resolve()}:Walk-v0"
    assert resolve(name) == name
    assert (tmp_path / "imported").exists()
    before = source_hash(name)
    file.write_text("")
    assert source_hash(name) != before


@pytest.mark.parametrize(
    "values",
    [
        {"env": "gymnasium:tasks:Walk-v0"},
        {"env": "gymnasium:my-tasks:ns/Walk-v0"},
        {"env_kwargs": {"env_id": "tasks:Walk-v0"}},
        {"env_kwargs": {"wrappers": [{"entry_point": "tasks:Wrapper"}]}},
        {"sweep": {"env_kwargs.reward": [1, "tasks.py:reward"]}},
    ],
)
def test_a_saved_simulator_may_name_no_code_without_trust(values):
    request = Request.of({"trainer": "ppo", "env": "gymnasium:CartPole-v1"} | values)
    with pytest.raises(InputError, match=r"This run has env.*--trust-code"):
        build_sweep(request, trusted=())


@pytest.mark.slow
def test_the_command_closes_a_file_that_a_user_s_code_left_open():
    Path("mine.py").write_text("LOG = open('log', 'w')\nLOG.write('kept')\ndef f(): pass")
    script = "from jaxrl_suite import cli, references; references.resolve('mine.py:f'); cli.main()"
    subprocess.run([sys.executable, "-c", script, "--version"], check=True, capture_output=True)
    assert Path("log").read_text() == "kept"
