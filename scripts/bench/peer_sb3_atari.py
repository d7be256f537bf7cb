"""Stable-Baselines3 on Pong, with its own wrappers and the settings of `ppo/atari`."""

import json
import sys
import time

import ale_py
import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack


def make_pong(**kwargs):
    """Workers have to register the games themselves."""
    gymnasium.register_envs(ale_py)
    return gymnasium.make("ALE/Pong-v5", frameskip=1, repeat_action_probability=0, **kwargs)


def main() -> None:
    workload, kind = json.loads(sys.argv[1]), sys.argv[2]
    config = workload["config"]
    torch.set_num_threads(workload["cores"])
    vector = SubprocVecEnv if kind == "processes" else DummyVecEnv
    env = VecFrameStack(make_atari_env(make_pong, config["num_envs"], 0, vec_env_cls=vector), 4)
    model = PPO(
        "CnnPolicy",
        env,
        n_steps=config["rollout_steps"],
        batch_size=config["minibatch_size"],
        n_epochs=config["epochs"],
        learning_rate=config["learning_rate"],
        clip_range=config["clip_epsilon"],
        ent_coef=config["entropy_bonus"],
        device="cpu",
    )
    model.learn(1)  # One iteration, to leave out starting up.
    start = time.perf_counter()
    model.learn(workload["steps"], reset_num_timesteps=False)
    print(json.dumps({"steps_per_second": workload["steps"] / (time.perf_counter() - start)}))
    env.close()


if __name__ == "__main__":
    main()
