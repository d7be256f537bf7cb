"""Policies, exports, recordings and clones all speak a Gymnasium environment's own spaces."""

import json

import jax
import minari
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from jaxrl_suite import InputError, load_run, train
from jaxrl_suite.envs import simulator_task
from tests.support.helpers import SMALL_PPO
from tests.support.simulators import FILE, Dial, Echo

pytestmark = pytest.mark.host

LEARNING = {"num_envs": 8, "rollout_steps": 16, "minibatch_size": 64, "learning_rate": 3e-3}
LEARNING |= {"simulator": {"workers": 1}, "entropy_bonus": 0}
CLONING = {"total_steps": 300, "eval_every_n_batches": 300, "net_width_mul": 1}


def rewards_of(policy, env, episodes=12):
    return [env.step(policy(env.reset(seed=seed)[0]))[1] for seed in range(episodes)]


@pytest.mark.parametrize("nested", [False, True])
def test_discrete_spaces_keep_their_start_from_training_to_a_clone(nested, monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    env, kwargs = Echo(nested), {"nested": nested, "api_key": "hunter2"}
    run = train("ppo/cartpole", env=f"{FILE}:Echo", env_kwargs=kwargs, total_steps=4096, **LEARNING)
    policy = run.policy()
    assert rewards_of(policy, env) == [1] * 12

    def observation(cue):
        return {'a "b"': (np.zeros((1, 2), np.uint8), cue), 7: 0.0} if nested else cue

    assert jax.jit(lambda cue: policy(observation(cue)))(6) == 6
    with pytest.raises(InputError, match=r"is 0, but its Discrete space holds .* from 4 to 6"):
        policy(observation(0))

    cues = np.array([6, 4, 5])
    others = {"obs_a__b__0": np.zeros((3, 1, 2), np.uint8), "obs_7": np.zeros(3, np.float32)}
    inputs = others | {"obs_a__b__1": cues} if nested else {"obs": cues}
    exported = ReferenceEvaluator(str(run.export("policy.onnx", to="onnx")))
    assert exported.run(None, inputs)[0].tolist() == [6, 4, 5]

    out = "a.npz" if nested else "minari:echo-v0"
    load_run(run.path, trust_code=True, greedy=True).record(out, 30, epsilon=0.05)
    if nested:
        with np.load(out) as file:
            actions, metadata = file["actions"], file["metadata"].item()
        assert json.loads(metadata)["env"]["env_kwargs"] == {"nested": True, "api_key": "***"}
    else:
        dataset = minari.load_dataset("echo-v0")
        assert dataset.action_space == env.action_space
        actions = np.concatenate([episode.actions for episode in dataset])
    assert set(actions) == {4, 5, 6}

    clone = train("imitation/recorded", demos=out, **CLONING).policy()
    assert rewards_of(lambda obs: int(clone(obs)), env) == [1] * 12
    assert clone(np.float32([0.0, 0.5, 0.5, 0, 0, 1] if nested else [0, 0, 1])) == 6


def test_a_policy_and_its_clone_learn_in_boxes_far_from_one():
    run = train("ppo/cartpole", env=f"{FILE}:Dial", total_steps=12_288, **LEARNING)
    assert min(rewards_of(run.policy(), Dial())) > -0.06  # The middle earns -0.2.

    exported = ReferenceEvaluator(str(run.export("policy.onnx", to="onnx")))
    obs = np.ones((1, 1), np.float32)
    np.testing.assert_allclose(exported.run(None, {"obs": obs})[0], run.policy()(obs), rtol=1e-5)

    load_run(run.path, trust_code=True, greedy=True).record("a.npz", 4)
    clone = train("imitation/recorded", demos="a.npz", **CLONING).policy()
    sampled = np.asarray(clone(np.ones((64, 1)), jax.random.key(0)))
    assert np.abs(sampled / run.policy()(obs) - 1).mean(0).max() < 0.1


@pytest.mark.parametrize(
    ("own_limit", "asked", "length", "cut"),
    [(None, None, 5, 1), (9, None, 9, 0), (9, 9, 9, 0), (9, 7, 7, 1)],
)
def test_episodes_follow_the_task_s_limit_and_say_if_they_were_cut(
    own_limit, asked, length, cut, monkeypatch
):
    monkeypatch.setattr(simulator_task, "DEFAULT_CAP", 5)
    values = {"env_kwargs": {"size": 20}, "simulator": {"time_limit": own_limit}, **SMALL_PPO}
    run = train(
        "ppo/cartpole", env=f"{FILE}:Counting", max_eval_steps=asked, stop_after=0, **values
    )
    [found] = run.evaluate(1)
    assert (found["length"], found["cut"]) == (length, cut)
    assert run.record("a.npz", 1)["steps"] == length
