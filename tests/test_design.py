"""What docs/architecture.md promises a maintainer."""

import json
import pkgutil
import shutil
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import jax
import pytest
import yaml

import jaxrl_suite
from jaxrl_suite import algorithms
from jaxrl_suite.errors import InputError
from jaxrl_suite.report import plots
from jaxrl_suite.run import presets
from jaxrl_suite.trainer import default_device
from tests.support.helpers import ROOT, call


@pytest.fixture
def regression(tmp_path, monkeypatch):
    """Add examples/trainer.py as a package, a registry line and a preset."""
    root = tmp_path / "jaxrl_suite"
    for folder in ("regression", "configs/regression"):
        (root / folder).mkdir(parents=True)
    (root / "regression/__init__.py").touch()
    shutil.copy(ROOT / "examples/trainer.py", root / "regression")
    monkeypatch.setattr(jaxrl_suite, "__path__", [*jaxrl_suite.__path__, str(root)])

    line = "jaxrl_suite.regression.trainer:Regression"
    monkeypatch.setitem(algorithms.BUILT_IN, "regression", line)

    preset = "# Three slopes.\ntrainer: regression\ntotal_steps: 20\nlog_interval: 5\n"
    (root / "configs/regression/line.yaml").write_text(preset)
    monkeypatch.setattr(presets, "_PACKAGE", root)
    monkeypatch.setattr(plots, "draw", lambda _: [])  # For speed.
    yield algorithms.find_trainer("regression")
    del jaxrl_suite.regression
    for name in ("regression", "regression.trainer"):
        del sys.modules[f"jaxrl_suite.{name}"]


def test_a_trainer_takes_a_package_a_registry_line_and_a_preset(regression, capfd):
    def jaxrl(command):
        code, out, err = call(capfd, *command.split(), "--json")
        assert code == 0, err
        return json.loads(out)

    listed = {"name": "regression/line", "description": "Three slopes."}
    assert jaxrl("presets")["presets"] == [listed]
    assert "batch_size" in [key["key"] for key in jaxrl("presets regression/line")["keys"]]

    train = "train regression/line --sweep learning_rate=0.01,0.1"
    stopped, restored = jaxrl(f"{train} --out a --stop-after 10"), jaxrl("train a")
    assert (stopped["steps"], restored["steps"], restored["user_code"]) == (10, 20, [])
    slow, fast = scores = [member["score"] for member in restored["members"]]
    assert fast < slow < stopped["members"][0]["score"]

    played = jaxrl("eval a --episodes 1")["members"]
    assert [member["score"] for member in played] == pytest.approx(scores, rel=1e-4)
    assert jaxrl("report a")["best"][0]["name"] == "learning_rate=0.1"
    [kept] = jaxrl("train regression/line init_from=a:1 learning_rate=0 --out b")["members"]
    assert kept["params_sha256"] == restored["members"][1]["params_sha256"]

    for command in ("record a --out x.npz", "export a --to onnx --out x", "draw a --out x.png"):
        code, _, err = call(capfd, *command.split())
        assert (code, "regression" in err.lower()) == (2, True), err


def test_a_saved_run_is_opened_on_an_allowed_device(regression, monkeypatch):
    path = jaxrl_suite.train("regression/line", stop_after=5).path
    built = []

    def reopen(config, description):
        built.append(default_device())
        return regression(config)

    monkeypatch.setattr(regression, "reopen", reopen)
    Path("disallowed_devices.txt").write_text(json.dumps({socket.gethostname(): ["cpu:0"]}))
    jaxrl_suite.load_run(path).evaluate(1)
    with pytest.raises(InputError, match="no policy to record"):
        jaxrl_suite.load_run(path).record("x.npz")
    assert built == [jax.devices()[1]] * 2


def test_atari_baselines_refuse_a_namesake_of_a_game(regression, monkeypatch):
    monkeypatch.setattr(regression, "description", {"subject": "Breakout"})
    path = jaxrl_suite.train("regression/line", stop_after=5).path
    with pytest.raises(InputError, match=r"no env=atari:GAME.*Breakout.*--task"):
        jaxrl_suite.make_report(path, baselines="atari")
    named = jaxrl_suite.make_report(path, baselines="atari", task="Breakout")

    record = json.loads((path / "run.json").read_text())
    record["config"] = {"env": "atari:Breakout", **record["config"]}
    (path / "run.json").write_text(json.dumps(record))
    for report in (named, jaxrl_suite.make_report(path, baselines="atari")):
        assert report.rows[0].entry.scales["Breakout"] == pytest.approx((1.7, 30.5))


def test_training_imports_no_trainer_before_it_is_named():
    code = "import sys, jaxrl_suite.api.training; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=200).split()
    trainers = {line.partition(":")[0] for line in algorithms.BUILT_IN.values()}
    assert "jaxrl_suite.api.runs" in loaded
    assert not {*trainers, "flax", "gymnax", "matplotlib", "scipy.special"} & set(loaded)


def test_every_module_has_a_layer_or_is_a_registered_trainer():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    [layers] = (c["layers"] for c in settings["tool"]["importlinter"]["contracts"] if "layers" in c)
    placed = {name.strip() for layer in layers for name in layer.split("|")}
    trainers = {line.split(".")[1] for line in algorithms.BUILT_IN.values()}
    modules = {module.name for module in pkgutil.iter_modules(jaxrl_suite.__path__)}
    assert modules - placed - trainers == {"__main__"}


def test_the_small_gpt_preset_keeps_the_recipe_but_for_its_size():
    whole, small = (
        yaml.safe_load(Path(ROOT, f"configs/ppo/gpt-cartpole{end}.yaml").read_text("utf-8"))
        for end in ("", "-small")
    )
    sizes = {"seeds", "total_steps", "num_envs", "minibatch_size", "micro_batch_size"}
    changed = {key for key in whole | small if whole.get(key) != small.get(key)}
    assert changed == {*sizes, "learning_rate", "log_interval"}
