"""A run goes on, and is evaluated, only with what it read before."""

import functools
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import gymnax
import jax
import pytest

from jaxrl_suite import InputError, load_run, references, train
from jaxrl_suite.diagnostics.csv_file import CsvFile
from jaxrl_suite.envs.loading import load_env
from jaxrl_suite.fields import code
from jaxrl_suite.io.named_files import named_by
from jaxrl_suite.run.inputs import check_networks
from jaxrl_suite.run.settings import Settings
from jaxrl_suite.store.folder import RunFolder
from jaxrl_suite.store.manifest import Input
from jaxrl_suite.trainer import TrainerConfig
from tests.support.helpers import TOY, before_each_chunk, call, outcome, rows

TRAINER = """
from tests.support.toy import Walk
{}
class Mine(Walk):
    def description_of_scale(self):
        {}
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("top", "inside", "edited"),
    [
        ("import scales", "pass", "scales.py"),
        ("", "from scales import SCALE", "scales.py"),
        ("import importlib", "importlib.import_module('scales')", "scales.py"),
        ("from lab import task", "pass", "lab/deep/reward.py"),
        ("", "import lab.task", "lab/deep/reward.py"),
    ],
)
def test_an_imported_module_counts_as_the_run_s_code(top, inside, edited, capfd):
    write(
        {
            "mine.py": TRAINER.format(top, inside),
            "scales.py": "SCALE = 1",
            "unused.py": "",
            "lab/task.py": "from .deep import reward",
            "lab/deep/reward.py": "SCALE = 1",
        }
    )
    command = ("train", TOY, "trainer=mine.py:Mine", "--out", "run")
    assert call(capfd, *command, "--stop-after", 0)[0] == 0
    write({"unused.py": "X = 2"})
    assert call(capfd, *command, "--dry-run")[0] == 0
    write({edited: "SCALE = 100"})
    name = edited.removesuffix(".py").replace("/", ".")
    for line in (command, ("eval", "run", "--trust-code")):
        code, _, err = call(capfd, *line)
        assert code == 2
        assert f"{name}, which the code of trainer uses, has changed" in err
        assert call(capfd, *line[:2], "allow_code_change=true", *line[2:])[0] == 0
        write({edited: "SCALE = 2000"})


def test_a_file_is_imported_with_its_own_modules_as_they_are_now():
    for folder, scale in (("a", 1), ("b", 2)):
        write(
            {f"{folder}/env.py": "from knobs import SCALE", f"{folder}/knobs.py": f"SCALE={scale}"}
        )
    a, b = (f"{Path(folder).absolute()}/env.py:SCALE" for folder in "ab")
    assert [references.resolve(each) for each in (a, b, a)] == [1, 2, 1]
    assert references.import_hashes(a) != references.import_hashes(b)
    write({"a/knobs.py": "SCALE=30"})
    assert [references.resolve(each) for each in (a, b)] == [30, 2]


def test_of_a_script_only_what_an_object_uses_counts():
    script = (
        "import functools, json, scales, plots\n"
        "from jaxrl_suite.references import import_hashes\n"
        "gain, N = 2, 3\n"
        "@functools.cache\ndef reward():\n    'Not N.'\n    return gain * scales.SCALE\n"
        "class Env:\n    def step(self): return reward()\n"
        "print(json.dumps(list(import_hashes(Env()))))"
    )
    write({"script.py": script, "scales.py": "SCALE = 1", "plots.py": ""})
    found = json.loads(subprocess.check_output([sys.executable, "script.py"]))
    assert {name for name in found if " " not in name} == {
        "scales",
        "__main__.Env",
        "__main__.reward",
        "__main__.gain",
    }


def away_from(weights, key, target):
    return ((weights - target) ** 2).sum()


def closing_over(target):
    return lambda weights, key: away_from(weights, key, target)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: functools.partial(away_from, target=x),
        closing_over,
        lambda x: jax.jit(closing_over(x)),
    ],
)
def test_a_value_that_a_function_captures_counts(make):
    config = {"trainer": "evolution", "num_params": 2, "total_steps": 2, "plot_parameters": False}
    train(config, cost=make(0.0), out="run", stop_after=0)
    train(config, cost=make(0.0), out="run", stop_after=0)
    with pytest.raises(
        InputError, match="captured value, which the code of cost uses, has changed"
    ):
        train(config, cost=make(50.0), out="run")


@pytest.mark.slow
def test_weights_are_not_started_in_an_edited_network():
    source = "import flax.linen as nn\ndef net(): return nn.Sequential([nn.Dense(2), nn.{}])"
    write({"net.py": source.format("tanh")})
    config = {"trainer": "ppo", "env": "CartPole-v1", "network": "net.py:net"}
    train(config, out="first", stop_after=0)
    write({"net.py": source.format("sigmoid")})
    with pytest.raises(InputError, match=r"The source of network=.* has changed"):
        train(config, init_from="first")


def test_an_environment_is_built_again_when_its_file_changes():
    def make(table, log_file):
        Path(log_file).write_text("built")
        env, params = gymnax.make("CartPole-v1")
        return env, params.replace(gravity=float(Path(table, "g.txt").read_text()))

    kwargs = {"table": "tables", "log_file": "sim.log"}
    for gravity in (1, 100):
        write({"tables/g.txt": str(gravity)})
        assert load_env(make, kwargs)[1].gravity == gravity
    assert named_by("", kwargs) == named_by("table", "tables/*.txt") == [Path("tables/g.txt")]


def test_a_run_of_format_1_never_changes_its_physics_half_way():
    config = {"trainer": "ppo", "env": "CartPole-v1", "widths": [2], "env_params.masspole": 2}
    train(config, out="run", stop_after=0)
    as_version_1(Path("run/run.json"))
    with pytest.raises(InputError, match=r"add env_params\.total_mass=1\.1 env_params\.polemass"):
        train("run", stop_after=0)
    with pytest.raises(InputError, match="gravity was not set"):
        train("run", env_params={"total_mass": 1.1, "polemass_length": 0.05, "gravity": 1})
    train("run", env_params={"total_mass": 1.1, "polemass_length": 0.05}, stop_after=0)


def test_a_file_that_the_environment_is_given_counts_too():
    source = "from tests.support.envs import Probe\ndef make(level): return Probe()"
    write({"env.py": source, "level.txt": "easy"})
    config = {"trainer": "ppo", "env": "env.py:make", "env_kwargs.level": "level.txt"}
    train(config, out="run", stop_after=0, widths=[2])
    write({"level.txt": "hard"})
    with pytest.raises(InputError, match=r"The file env_kwargs\.level=level\.txt has changed"):
        train(config, out="run", widths=[2])
    with pytest.raises(InputError, match="has changed"):
        load_run("run", trust_code=True).policy()


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
def test_later_parts_never_start_from_newer_weights(version, monkeypatch):
    train(TOY, out="source", stop_after=10)
    shutil.copytree("source", "copy")
    options = {"init_from": "source", "seeds": 2, "part_size": 1, "total_steps": 20}
    unbroken = outcome(train(TOY, **options).path)
    with monkeypatch.context() as patch:
        before_each_chunk(patch, lambda _: 1 / 0)
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            train(TOY, out="run", **options)
    if version == 1:
        as_version_1(Path("run/run.json"))
    train(TOY, out="source")
    if version == 1:
        for path in Path("source").rglob("_METADATA"):
            os.utime(path, (time.time() + 5,) * 2)
    with pytest.raises(InputError, match="source, which has changed since this run began"):
        train(TOY, out="run", **options)
    assert outcome(train(TOY, out="run", **options | {"init_from": "copy"}).path) == unbroken


def as_version_1(file):
    record = json.loads(file.read_text())
    inputs = record.pop("inputs")
    record["user_code"] = [each for each in inputs if each["kind"] == "code"]
    record["data_sha256"] = [each["sha256"] for each in inputs if each["kind"] == "data"]
    file.write_text(json.dumps(record | {"format_version": 1}))


@pytest.mark.parametrize(("told", "left"), [(0, 6), (4, 4)])
def test_a_restore_keeps_the_checkpoints_that_the_run_was_told_to(told, left):
    options = {"out": "run", "total_steps": 60, "checkpoint_every": 10}
    saved = RunFolder(Path("run")).checkpoints(0)
    train(TOY, keep_checkpoints=told, stop_after=40, **options)
    train(TOY, **options)
    assert len(saved.steps()) == left
    train(TOY, keep_checkpoints=1, **options | {"total_steps": 70})
    assert saved.steps() == [70]


def test_a_restore_rewrites_the_table_once_for_all_parts(monkeypatch):
    options = {"seeds": 4, "part_size": 1, "total_steps": 60, "log_interval": 20}
    train(TOY, out="run", stop_after=30, **options)
    stopped, rewrites, keep = rows("run"), [], CsvFile.keep
    monkeypatch.setattr(CsvFile, "keep", lambda *args: rewrites.append(keep(*args)))
    train(TOY, out="run", max_seconds=1e-9, **options)
    assert len(rewrites) == 1
    assert [row for row in rows("run") if row["member"] != "0"] == stopped[2:]
    rewrites.clear()
    train(TOY, out="run", **options)
    assert len(rewrites) == 1
    assert outcome("run") == outcome(train(TOY, **options).path)


def test_another_runs_weights_need_all_code_that_is_declared_for_inference():
    class Config(TrainerConfig):
        head: str = code("linear", "The head.", inference=True)
        task: str = code("walk", "The task.")

    def check(key):
        then, now = ([Input(kind="code", key=key, reference="a.py:B", sha256=x)] for x in "12")
        return check_networks(then, now, Config, Settings())

    assert check("task") == []
    with pytest.raises(InputError, match=r"head=a\.py:B has changed"):
        check("head")
