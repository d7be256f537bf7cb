"""What a page's examples expect the reader to have.

A function here is named after its page. It writes the files, and returns any Python names.
"""

import runpy
import shutil
from pathlib import Path

import gymnasium
import numpy as np

from jaxrl_suite import train
from tests.docs import pages
from tests.support import dna, sb3
from tests.support import logs as foreign
from tests.support.helpers import ROOT
from tests.support.samples import sample


def _cartpole():
    train("ppo/cartpole", seeds=8, out="runs/cartpole")


def _tanks(*files):
    example = runpy.run_path(str(ROOT / "examples/control_from_logs.py"))
    for file in map(Path, files):
        file.parent.mkdir(exist_ok=True)
        example["write_log"](file)
    return example


def _copy(pattern, folder="."):
    Path(folder).mkdir(exist_ok=True)
    for file in sample(pattern):
        shutil.copy(file, folder)


def certificates():
    _cartpole()
    train("evolution/cartpole", out="runs/evolved")
    for name, costs in zip(
        ("C", "C_test"), np.random.default_rng(0).random((2, 30, 5)), strict=True
    ):
        np.save(name, costs)


def imitation():
    _cartpole()
    return {"env": gymnasium.make("CartPole-v1"), "expert": lambda obs: int(obs[2] > 0)}


def dna_code():
    layers = {"conv1": (2, 5, 8, 8), "conv2": (4, 2, 4, 4), "conv3": (4, 4, 3, 3), "fc": (8, 196)}
    state = {key: x for key, x in dna.state_dict(actions=6).items() if "encoder" not in key}
    for net in ("policy_net", "value_net"):
        for name, shape in layers.items():
            state[f"{net}.encoder.{name}.weight"] = np.zeros(shape, np.float32)
            state[f"{net}.encoder.{name}.bias"] = np.zeros(shape[0], np.float32)
    moments = dna.running(np.zeros((5, 84, 84)), np.ones((5, 84, 84)))
    flags = {"env_type": "atari", "env_name": "Pong", "distil_opt_epochs": 0}
    flags |= {"model_encoder": "nature", "model_encoder_args": "{'base_channels': 2}"}
    Path("Run").mkdir()
    file = dna.write("Run/pong [1a2b3c4d]", dna.checkpoint(state, obs_rms=moments), **flags)
    file.rename(file.with_name("checkpoint-050M-params.pt.gz"))


def ensemble():
    _copy("ensemble/pe_oderl-pendulum*.pt", "saved_models")


def evolution():
    _copy("evolution/config_biped.json")
    _copy("evolution/*_quadrotor_best.pt")


def exporting():
    _cartpole()
    state = sb3.tensors(
        policy_net_0=(5, 4), value_net_0=(5, 4), action_net=(2, 5), value_net=(1, 5)
    )
    del state["log_std"]
    actions = sb3.space("discrete.Discrete", n=2, start=0, _shape=())
    sb3.write(
        state=state, observation_space=sb3.box([4.8, np.inf, 0.42, np.inf]), action_space=actions
    )


def logs():
    _tanks("tanks.csv", "next-week.csv")


def planning():
    example, levels = _tanks("tanks.csv"), np.zeros(2)
    train("ensemble/logs", data="tanks.csv", columns={"actions": "pump"}, out="runs/tanks")

    def apply(action):
        levels[:] = example["plant"](levels, float(action[0]))

    return {"read_sensors": levels.copy, "apply": apply}


def reports():
    [scores] = [text for kind, text in pages.blocks(pages.PAGES["reports"]) if kind == "csv"]
    Path("scores.csv").write_text(scores)
    for seed in range(2):
        foreign.monitor(f"logs/sb3/{seed}/monitor.csv", foreign.episodes(seed))


def tutorial():
    for file in ROOT.glob("examples/lander.*"):
        shutil.copy(file, ".")
