"""Importing and exporting the DNA code's checkpoints, without torch."""

import gzip
import json
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxrl_suite import import_run, load_run, torch_io, train
from jaxrl_suite.errors import InputError
from jaxrl_suite.interop.dna import games
from jaxrl_suite.ppo import PPO
from jaxrl_suite.ppo.config import PPOConfig
from tests.support import dna
from tests.support.helpers import SMALL_PPO, call

OBS = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)


def means(state):
    x = (OBS - [0.1, -0.2, 1 / 3]) / (np.sqrt([0.5, 2.0, 9.0]) + 0.003)
    for name in ("encoder.fc1", "encoder.fc2", "policy_head"):
        x = x @ state[f"policy_net.{name}.weight"].T + state[f"policy_net.{name}.bias"]
        x = x if name == "policy_head" else np.tanh(x)
    return x


@pytest.mark.slow
def test_an_agent_without_its_game_acts_and_exports_but_does_not_play(capfd):
    file = dna.write("theirs", replay_size=64, env_repeat_action_probability=0.25)
    code, out, err = call(capfd, "import", file, "--out", "run")
    assert (code, err.count("replay_size=64")) == (0, 1)
    assert "agent for Hopper" in out
    run, state = load_run("run"), dna.state_dict()
    np.testing.assert_allclose(run.policy(0)(OBS), means(state), atol=1e-5)
    assert run.weights()["return_moments"]["var"] == 4
    for command in ("eval run", "train run/config.yaml init_from=run --out more"):
        code, _, err = call(capfd, *command.split())
        assert (code, "spaces only" in err) == (2, True)

    code, out, _ = call(capfd, "export", "run", "--to", "original", "--out", "back/", "--json")
    assert [Path(file).name for file in json.loads(out)["files"]] == [dna.NAME, "params.txt"]
    back = torch_io.load(Path("back", dna.NAME), stand_ins=True)
    assert back["model_state_dict"].keys() == state.keys()
    unused = ("advantage_head", "value_net.policy_head", "value_net.log_std")
    for key, found in back["model_state_dict"].items():
        np.testing.assert_array_equal(found, state[key] * all(x not in key for x in unused))
    assert (back["step"], back["obs_rms"].name) == (12_058_624, "rl.utils.RunningMeanStd")
    theirs = json.loads(Path("back/params.txt").read_text())
    assert theirs.items() >= (dna.FLAGS | {"env_repeat_action_probability": 0.25}).items()

    Path("back", dna.NAME).unlink()
    code, _, err = call(capfd, "export", "run", "--to", "original", "--out", "back/")
    assert (code, "params.txt exists" in err, Path("back", dna.NAME).exists()) == (2, True, False)


class Subclass(PPO):
    pass


def test_a_subclass_of_ppo_exports_as_ppo_does():
    import_run(dna.write("theirs"), "run")
    plain, subclass = (
        load_run("run", **overrides).export(f"{len(overrides)}/", to="original")
        for overrides in ({}, {"trainer": Subclass})
    )
    assert subclass.read_bytes() == plain.read_bytes()


@pytest.mark.slow
def test_an_environment_that_fits_is_played_and_trained_on():
    file = dna.write("theirs", model_architecture="dual", distil_opt_epochs=0)
    plain = file.with_name("renamed.bin")
    plain.write_bytes(gzip.decompress(file.read_bytes()))
    run = import_run(plain, "run", env="Pendulum-v1")
    assert -2000 < run.evaluate(2)[0]["score"] < 0
    more = train("run/config.yaml", init_from="run", out="more", learning_rate=0, total_steps=256)
    np.testing.assert_equal(more.weights()["params"], run.weights()["params"])
    assert more.weights()["obs_moments"]["samples"] > 1e9


@pytest.mark.slow
def test_a_run_of_ours_comes_back_with_its_environment_and_masks():
    tvf = {"enabled": True, "value_heads": 4, "max_horizon": None, "feature_sparsity": 0.5}
    given = SMALL_PPO | {"widths": [8, 8], "total_steps": 64, "tvf": tvf}
    run = train("ppo/cartpole", **given, env_params={"gravity": 5.0}, normalize_observations=True)
    file = run.export("out/agent.pt", to="original")
    assert json.loads(Path("out/params.txt").read_text())["tvf_feature_sparsity"] == 0
    again = import_run(file, "again")
    assert (again.config["env"], again.config["env_params"]) == ("CartPole-v1", {"gravity": 5.0})
    assert (again.config["architecture"], again.config["tvf"]["max_horizon"]) == ("dual", 500)
    for part in ("params", "tvf_masks"):
        np.testing.assert_equal(again.weights()[part], run.weights()[part])
    moments = [each.weights()["obs_moments"] for each in (again, run)]
    np.testing.assert_allclose(moments[0]["var"], moments[1]["var"], rtol=1e-6)


@pytest.mark.slow
def test_scaled_and_clipped_actions_come_back_from_an_export():
    given = SMALL_PPO | {"widths": [8, 8], "total_steps": 64, "policy_head_scale": 3}
    run = train("ppo/cartpole", **given, env="Pendulum-v1", env_params={"max_torque": 7.0})
    again = import_run(run.export("out/", to="original"), "again")
    assert (run.config["scale_actions"], again.config["scale_actions"]) == (True, False)
    obs = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)
    actions = np.abs(run.policy()(obs))
    assert actions.min() < actions.max() == 7
    for key in (None, jax.random.key(0)):
        np.testing.assert_allclose(again.policy()(obs, key), run.policy()(obs, key), atol=1e-4)


def test_a_secret_reaches_no_exported_file():
    values = {"env": "gymnasium:Mine-v0", "env_kwargs.api_key": "hunter2", "env_kwargs.size": 3}
    note = games.note_of({}, PPOConfig.model_construct().flat() | values)
    assert "hunter2" not in note
    _, env, _ = games.read_note({games.NOTE: note}, "file")
    assert (env["env_kwargs.size"], "env_kwargs.api_key" in env) == (3, False)


def test_an_agent_is_not_played_on_other_inputs_or_actions(capfd):
    file = dna.write("theirs", env_embed_state=True)
    with pytest.raises(InputError, match="env_embed_state"):
        import_run(file, "run", env="mujoco:Hopper")
    assert import_run(file, "run").config["env"] == "spaces"
    assert "env_embed_state" in capfd.readouterr().err
    state = dna.state_dict(inputs=4, actions=2)
    file = dna.write("other", dna.checkpoint(state, obs_rms=None), observation_normalization=False)
    with pytest.raises(InputError, match=r"continuous actions of size 2, but .* one of 2 actions"):
        import_run(file, "discrete", env="CartPole-v1")


def test_neither_file_can_name_code():
    Path("trap.py").write_text("open('ran', 'w')\nEnv = None")
    note = json.dumps({"spaces": {}, "env": {"env": "trap.py:Env", "network": "trap.py:Env"}})
    run = import_run(dna.write("theirs", dna.checkpoint(jaxrl_suite=note)), "run")
    assert run.config["env"] == "spaces"
    with pytest.raises(InputError, match="one of nature, impala"):
        import_run(dna.write("theirs", model_encoder="trap.py:Env"), "other")
    assert not Path("ran").exists()


def changed(key, value):
    return dna.checkpoint(dna.state_dict() | {key: value})


BAD = {
    "cut short or damaged": lambda file: file.write_bytes(file.read_bytes()[:900]),
    "params.txt is missing": lambda file: file.with_name("params.txt").unlink(),
    "is not JSON": lambda file: file.with_name("params.txt").write_text('{"agents": '),
    "none of the flags": lambda file: file.with_name("params.txt").write_text('{"score": 1}'),
    "an earlier version": {"use_tvf": True},
    'agents="many", which should be a number': {"agents": "many"},
    "should be a dict": {"model_encoder_args": "{n_block: 1"},
    "'batch_norm' in model_encoder_args": {"model_encoder_args": "{'batch_norm': True}"},
    "KEY=VALUE overrides it": {"policy_opt_optimizer": "csgo"},
    "no tensor policy_net.encoder.conv1.weight": {"model_encoder": "nature"},
    "but its flags and spaces need [16": {"model_hidden_units": 16},
    "its flags say single": {"model_architecture": "single"},
    "turn observation normalisation off": {"observation_normalization": False},
    "tvf_head.weight, which its flags have no place": dna.checkpoint(dna.state_dict(heads=4)),
    "NaN or infinity in value_net": changed("value_net.value_head.bias", np.full(1, np.nan)),
    "has no obs_rms": dna.checkpoint(obs_rms=None),
    "obs_rms does not hold": dna.checkpoint(obs_rms=dna.running(np.zeros(3), -np.ones(3))),
    "one for env=CartPole-v1 maps 4 numbers to one of 2 actions": ["env=CartPole-v1"],
    "need scale_actions=false": ["scale_actions=true"],
    "holds one agent": ["seeds=2"],
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_named(capfd, message):
    fault = BAD[message]
    flags = fault if isinstance(fault, dict) else {}
    file = dna.write("theirs", flags) if "step" in flags else dna.write("theirs", **flags)
    if callable(fault):
        fault(file)
    overrides = fault if isinstance(fault, list) else []
    code, _, err = call(capfd, "import", file, "--out", "run", *overrides)
    assert code == 2
    assert message in err
    assert not Path("run").exists()
