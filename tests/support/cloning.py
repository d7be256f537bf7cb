"""Small demonstrations with a known teacher, and evaluators for them."""

import json
import os
from pathlib import Path

import numpy as np

ACTIONS = 3
SMALL = {
    "trainer": "imitation",
    "total_steps": 60,
    "eval_every_n_batches": 20,
    "net_width_mul": 1,
    "aug_mode": None,
    "optimizer": "adam",
    "learning_rate": 3e-3,
    "test_n_traj": 8,
}


def teacher(task, obs):
    """Each task takes the largest of the first three features, and adds a turn of its own."""
    return (np.argmax(obs[..., :ACTIONS], -1) + ord(task[0])) % ACTIONS


def write(name, task, episodes=4, steps=50, *, act=teacher, shape=(4,), **metadata):
    rng = np.random.default_rng(list(name.encode()))
    size = (episodes, steps + 1, *shape)
    obs = rng.integers(256, size=size, dtype=np.uint8) if len(shape) > 1 else rng.normal(5, 9, size)
    actions = act(task, obs[:, :-1].reshape(episodes * steps, -1))
    np.savez(
        name,
        observations=obs.reshape(-1, *shape),
        actions=actions,
        truncations=np.arange(episodes * steps) % steps == steps - 1,
        metadata=json.dumps({"task": task, "num_actions": ACTIONS} | metadata),
    )
    return str(Path(name).absolute())


def at_random(task, obs):
    return np.random.default_rng(0).integers(ACTIONS, size=len(obs))


def agreement(policy, task, variant, episodes, seed):
    """The share of steps at which the policy follows the teacher, or in Negated defies it."""
    if os.environ.get("FAILING_EVALUATOR"):
        raise RuntimeError("no display")
    obs = np.random.default_rng(seed).normal(5, 9, (episodes, 20, 4))
    follows = policy(obs) == teacher(task, obs)
    return (follows if variant == "Demo" else ~follows).mean(1)


def one_number(policy, task, variant, episodes, seed):
    return 1.0
