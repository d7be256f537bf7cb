"""The original's configs and weight files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from jaxrl_suite import InputError, import_run, load_run, torch_io
from jaxrl_suite.api.configs import read_config
from jaxrl_suite.envs.robots import ROBOTS
from jaxrl_suite.interop.pac_vision import config as original_config
from jaxrl_suite.interop.pac_vision import weights
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.trust import build_sweep
from tests.support.helpers import call
from tests.support.samples import sample

CONFIG = {
    "example": "biped",
    "num_itr": 5000,
    "num_trials": 3,
    "num_policy_eval": 2,
    "num_cpu": 12,
    "lr_mu": 1,
    "load_weights": True,
    "load_weights_from": "mine_current",
    "logging": False,
    "save_file_v": "mine",
    "itr_start": 1096,
    "start_seed": 7,
    "delta": 0.05,
    "cost_min": 0.0001,
    "num_steps": 10,
    "actions": {"1": 0, "0": -20, "2": 20},
}


def write_pair(size=1239, **vectors):
    for half in ("mu", "logvar"):
        if (vector := vectors.get(half, np.zeros(size, np.float32))) is not None:
            Path(f"{half}_x.pt").write_bytes(torch_io.dumps({"0": vector}))


def test_every_setting_of_a_robot_has_its_key():
    fields = {name: set(robot.model_fields) for name, robot in ROBOTS.items()}
    assert {name: set(keys) for name, keys in original_config.SETTINGS.items()} == fields


@pytest.mark.parametrize("task", ROBOTS)
def test_the_published_configs_are_our_defaults(task):
    [file] = sample(f"evolution/config_{task}.json")
    request, [note] = read_config(file, Request({}, {}))
    config = build_sweep(request).points[0].config
    assert config.robot == ROBOTS[task]()
    assert {key: getattr(config, key) for key in weights.PUBLISHED[task]} == weights.PUBLISHED[task]
    assert (config.total_steps, config.lr_mu, config.sigma_init) == (5000, 1, 2)
    assert all(key in note for key in ("itr_start", "cost_min", "load_weights", "init_from"))


def test_a_config_trains_afresh_and_its_weights_go_there_and_back(capfd):
    text = json.dumps(CONFIG, indent="\t")
    Path("config.json").write_text(text)
    code, out, err = call(capfd, "train", "config.json", "num_itr=3", "num_cpu=2", "--json")
    result = json.loads(out)
    assert (code, result["steps"], Path("config.json").read_text()) == (0, 3, text)
    assert "Ignoring itr_start, cost_min, load_weights, load_weights_from" in err
    assert "stand-in" in err
    assert result["subject"] == "biped (stand-in dynamics)"
    assert result["members"][0]["results"]["BestCost"] > CONFIG["cost_min"]

    run = load_run(result["run_dir"])
    assert run.config["env_params"] == {"num_steps": 10, "actions": [-20, 0, 20]}
    args = ("export", run.path, "--to", "original", "--out", "out/", "--weights", "last")
    files = json.loads(call(capfd, *args, "--json")[1])["files"]
    assert [Path(file).name for file in files] == ["mu_mine_current.pt", "logvar_mine_current.pt"]
    back = import_run(files[1], "back", num_trials=1)  # That does not unsee the other seeds.
    np.testing.assert_equal(back.weights(), run.weights(0, "last"))
    assert back.config["env_params"] == run.config["env_params"]
    assert "Taking" not in capfd.readouterr().err, "the seeds are in the note"
    assert back.export("again/", to="original").name == "mu_mine_current.pt"
    assert "stand-in" in capfd.readouterr().err

    Path(files[0]).unlink()
    code, _, err = call(capfd, *args)
    assert (code, Path(files[0]).exists()) == (2, False)
    assert "logvar_mine_current.pt exists" in err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"example": "swimmer"}, "example='swimmer'"),
        ({"actions": {"0": 1, "2": 3}}, "no gap"),
        ({"num_trails": 3}, "Did you mean 'num_trials'"),
        ({"grad_method": "SGD"}, "grad_method"),
        ({"total_steps": 3}, "twice"),
    ],
)
def test_a_bad_config_is_refused(change, message, capfd):
    Path("config.json").write_text(json.dumps(CONFIG | change))
    code, _, err = call(capfd, "train", "config.json")
    assert code == 2
    assert message in err


@pytest.mark.parametrize("name", ["mu_quadrotor_best.pt", "backup/mu_biped_best.pt"])
def test_the_published_weights_export_to_equal_tensors(name):
    [file] = sample(f"evolution/{name}")
    written = import_run(file, "run").export("out/", to="original")
    assert written.name == file.name
    for before, after in zip(weights.pair_of(file), weights.pair_of(written), strict=True):
        np.testing.assert_equal(torch_io.load(after), torch_io.load(before))


def test_the_published_biped_is_evaluated_certified_and_drawn(capfd):
    for file in sample("evolution/backup/*.pt"):
        shutil.copy(file, ".")
    code, out, err = call(capfd, "import", "mu_biped_best.pt", "task=biped", "--out", "run")
    assert (code, "stand-in" in out, "Taking 300 to 311" in err) == (0, True, True)
    run = load_run("run")
    assert run.evaluate(200)[0]["score"] < 0.1
    result = run.certify(60, policies=6, out="certificate")
    assert result["subject"] == "biped (stand-in dynamics)"
    assert run.policy(5, certificate="certificate")(np.zeros((2, 20))).shape == (2, 19)
    assert call(capfd, "draw", "run", "--out", "run.svg", "--certificate", "certificate")[0] == 0
    assert "stand-in" in Path("run.svg").read_text()


@pytest.mark.parametrize(
    ("vectors", "args", "message"),
    [
        ({"logvar": None}, "", "logvar_x.pt is missing"),
        ({"size": 1238}, "", "length 1,238"),
        ({}, "task=quadrotor", "has 13,943 weights. It fits task=biped"),
        ({}, "task=walker", "no robot"),
        ({}, "seeds=2", "one distribution"),
        ({"logvar": np.zeros(5, np.float32)}, "", "length of 5"),
        ({"mu": np.full(1239, np.nan)}, "", "NaN"),
        ({"logvar": np.full(1239, 500.0)}, "", "too large"),
        ({"mu": np.zeros((3, 413))}, "", "not a vector"),
        ({"logvar": "text"}, "", "one tensor"),
    ],
)
def test_bad_weights_exit_2_and_write_nothing(vectors, args, message, capfd):
    write_pair(**vectors)
    code, _, err = call(capfd, "import", "mu_x.pt", *args.split(), "--out", "run")
    assert (code, Path("run").exists()) == (2, False)
    assert message in err


@pytest.mark.parametrize(
    ("name", "partner"),
    [
        ("mu_mu_best.pt", "logvar_mu_best.pt"),
        ("mu.pt", "logvar.pt"),
        ("old-mu_x (1).pt.gz", "old-logvar_x (1).pt.gz"),
        ("emu_mu_x.pt", "emu_logvar_x.pt"),
    ],
)
def test_either_file_names_the_other(name, partner):
    assert (
        weights.pair_of(Path(name)) == weights.pair_of(Path(partner)) == (Path(name), Path(partner))
    )


def test_a_name_that_tells_neither_half_is_refused():
    with pytest.raises(InputError, match=r"mu_X\.pt and logvar_X\.pt"):
        weights.pair_of(Path("multi.pt"))


def test_the_halves_of_two_exports_are_refused():
    for half, first in (("mu", 1), ("logvar", 2)):
        note = weights.Note({"task": "biped"}, [first, 9])
        Path(f"{half}_x.pt").write_bytes(weights.dumps(np.zeros(1239, np.float32), note))
    with pytest.raises(InputError, match="come from two runs"):
        import_run("mu_x.pt", "run")
