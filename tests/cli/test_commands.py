import json
import subprocess
import sys
from pathlib import Path

import pytest

from jaxrl_suite.run.presets import presets
from jaxrl_suite.run.program import Program
from tests.support.helpers import ROOT, SUPPORT, TOY, call

BAD_TRAINING = {
    "ppo/cartpol": "Did you mean 'ppo/cartpole'",
    "cartpole": "Did you mean 'ppo/cartpole'",
    "ppo/cartpole learning_rat=1": "Did you mean 'learning_rate'",
    "ppo/cartpole checkpoint_evry=1": "Did you mean 'checkpoint_every'",
    "ppo/cartpole value_opt.epoch=1": "Did you mean 'value_opt.epochs'",
    "ppo/cartpole env=Cartpole": "Did you mean 'CartPole-v1'",
    "ppo/cartpole env=nowhere.py:Env": "There is no file",
    "ppo/cartpole env=none": "env=None",
    "ppo/cartpole env_params.gravty=1": "Did you mean 'gravity'",
    "ppo/cartpole env_params.gravity=high": "should be a number",
    "ppo/cartpole env_params.max_steps_in_episode=2.5": "whole number",
    "ppo/cartpole env_kwargs.size=3": "Building env=CartPole-v1 failed",
    "ppo/cartpole gamma=1.5": "gamma=1.5: it should be less than or equal to 1",
    "ppo/cartpole gamma=true": "should be a number",
    "ppo/cartpole learning_rate=nan": "finite",
    "ppo/cartpole adam_beta2=0.99999999": "in 32 bits it is 1.0",
    "ppo/cartpole learning_rate=1e99": "32 bits",
    "ppo/cartpole learning_rate=1e-4,3e-4": "--sweep learning_rate=",
    "ppo/cartpole total_steps=10.5": "total_steps=10.5",
    "ppo/cartpole total_steps=1e15": "iterations",
    "ppo/cartpole widths=[64,0]": "widths=0",
    "ppo/cartpole activation=rel": "Did you mean 'relu'",
    "ppo/cartpole architecture=double": "'separate', 'single' or 'dual'",
    "ppo/cartpole network=conv": "needs images",
    "ppo/cartpole minibatch_size=100": "nearest size that does is 128",
    "ppo/cartpole architecture=dual value_opt.minibatch_size=7": "value_opt.minibatch_size=7",
    "ppo/cartpole value_opt=3": "is a section",
    "ppo/cartpole device=tpu:9": "not on this machine",
    "ppo/cartpole init_from=nowhere": "is not a run",
    "ppo/cartpole gamma": "key=value",
    "ppo/cartpole gamma=0.9 gamma=0.8": "given twice",
    "ppo/cartpole gamma=0.9 --sweep gamma=0.8,0.7": "both set and swept",
    "ppo/cartpole --seeds 0": "seeds=0",
    "ppo/cartpole --seeds 1e9": "limit is 1,000,000",
    "ppo/cartpole --seed 4294967296": "below 2**32",
    "ppo/cartpole --stop-after -1": "--stop-after",
    "ppo/cartpole --restore always": "no run named ppo-cartpole",
    "ppo/cartpole --sweep gamma=0.9,": "empty value",
    "ppo/cartpole --sweep gamma=0.9,2": "gamma=2",
    "ppo/cartpole --sweep gamma=0.9,0.90": "lists a value twice",
    "ppo/cartpole --sweep seed=1,2": "--seeds",
    "ppo/cartpole --sweep log_interval=1,2": "no effect",
    "ppo/cartpole --sweep value_opt.learning_rate=1,2": "architecture=dual",
    "ppo/cartpole --sweep log_std_init=0,1": "continuous actions",
    "ppo/cartpole --sweep gaussian_ratio=joint,per_dimension": "an action with several",
    "ppo/cartpole --sweep kernel_size=2,3": "network=conv",
    "ppo/acrobot --sweep env_params.link_length_2=1,2": "the task never reads",
    "ppo/cartpole policy_opt.learning_rate=1 --sweep learning_rate=1,2": "overrides it",
    "ppo/cartpole normalize_rewards=false --sweep reward_clip=1,2": "with normalize_rewards",
    f"ppo/cartpole env={SUPPORT}/envs.py:NoFinalObservation": "final_observation",
    f"ppo/cartpole env={SUPPORT}/envs.py:Prob": "Did you mean 'Probe'",
}


@pytest.mark.parametrize("line", BAD_TRAINING, ids=lambda line: line.replace(str(SUPPORT), ""))
def test_bad_input_exits_2_before_anything_is_compiled_or_written(line, capfd, monkeypatch):
    monkeypatch.delattr(Program, "compile_start")
    code, out, err = call(capfd, "train", *line.split())
    assert (code, out) == (2, "")
    assert BAD_TRAINING[line] in err
    assert len(err.splitlines()) == 1
    assert not list(Path().iterdir())


def test_a_folder_that_is_not_a_run_is_never_written_to(capfd):
    Path("mine").mkdir()
    Path("mine/config.yaml").write_text("precious")
    for out in ("mine", "mine/config.yaml", "mine/config.yaml/below", "x" * 300):
        assert call(capfd, "train", TOY, "--out", out)[0] == 2
    assert [path.read_text() for path in Path("mine").iterdir()] == ["precious"]


def test_json_is_one_object_even_if_the_user_s_code_prints(capfd):
    Path("loud.py").write_text("from tests.support.toy import Walk\nprint('hello')\n")
    args = (TOY, "trainer=loud.py:Walk", "--seeds", "2", "--sweep", "breaks_at=3,99", "--json")
    code, out, err = call(capfd, "train", *args)
    result = json.loads(out)
    assert code == 0
    assert "hello" in err
    assert result["steps"] == 200
    assert result["compile_seconds"] > 0
    assert result["steps_per_second"] == pytest.approx(460 / result["train_seconds"])
    assert (Path(result["run_dir"]) / "run.json").is_file()
    first, *_, last = result["members"]
    assert (first["status"], first["score"]) == ("diverged", None)
    assert (last["index"], last["seed"], last["swept"]) == (3, 1, {"breaks_at": 99})
    assert len(last["params_sha256"]) == 64


def test_json_holds_an_error_in_the_options_too(capfd):
    code, out, _ = call(capfd, "train", TOY, "--json", "--seeds", "many")
    assert code == 2
    assert "not a whole number" in json.loads(out)["error"]


def test_every_member_diverging_exits_1(capfd):
    code, out, err = call(capfd, "train", TOY, "breaks_at=0", "--json")
    assert (code, json.loads(out)["members"][0]["status"]) == (1, "diverged")
    assert "every member diverged" in err


def test_opening_a_run_imports_its_code_only_on_trust(capfd):
    source = "import pathlib\nfrom tests.support.toy import Walk\npathlib.Path('ran').touch()\n"
    Path("own.py").write_text(source)
    call(capfd, "train", TOY, "trainer=own.py:Walk", "--out", "run", "--stop-after", "1e2")
    Path("ran").unlink()
    Path("own.py").write_text(source + "# edited, so that it would be imported again\n")
    for command in ("eval", "train"):
        code, out, _ = call(capfd, command, "run", "--json")
        assert code == 2
        assert "--trust-code" in json.loads(out)["error"]
    assert not Path("ran").exists()
    assert call(capfd, "eval", "run", "--trust-code")[0] == 2
    scores, allowed = {}, ("allow_code_change=true", "--trust-code")
    for which in ("best", "last"):
        code, out, err = call(capfd, "eval", "run", *allowed, "--weights", which, "--json")
        scores[which] = json.loads(out)["members"][0]["score"]
        assert "has changed since" in err
    assert scores["best"] == pytest.approx(5, abs=0.6)
    assert scores["last"] > 7


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["elsewhere"], "is not a run"),
        (["run", "--member", "1"], "no member 1"),
        (["run", "--episodes", "0"], "--episodes"),
        (["run", "size=9"], "float32[9]"),
        (["run", "drfit=1"], "Did you mean 'drift'"),
    ],
)
def test_bad_evaluation_exits_2(args, message, capfd):
    call(capfd, "train", TOY, "--out", "run", "--stop-after", 0)
    code, _, err = call(capfd, "eval", *args, "--trust-code")
    assert code == 2
    assert message in err


def test_the_example_trainer_runs_and_prints_a_line_a_setting(capfd):
    code, out, _ = call(capfd, "train", ROOT / "examples/trainer.yaml")
    lines = [line.split() for line in out.splitlines() if line.startswith("0.")]
    assert code == 0
    assert [line[:2] for line in lines] == [["0.001", "0-3"], ["0.01", "4-7"], ["0.1", "8-11"]]
    assert float(lines[0][2]) > 1 > 1e-6 > float(lines[2][2])


@pytest.mark.parametrize("name", presets())
def test_a_preset_is_listed_and_prints_as_a_config_that_means_the_same(name, capfd):
    assert name in call(capfd, "presets")[1]
    Path("copy.yaml").write_text(call(capfd, "presets", name)[1])
    printed = [json.loads(call(capfd, "presets", it, "--json")[1]) for it in (name, "copy.yaml")]
    assert printed[0]["keys"] == printed[1]["keys"]
    assert all(key["help"] for key in printed[0]["keys"])


@pytest.mark.parametrize("args", [["--help"], ["train", "--help"], ["presets"]])
def test_help_does_not_import_jax(args):
    command = [sys.executable, "-X", "importtime", "-m", "jaxrl_suite", *args]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"jax", "numpy"}
