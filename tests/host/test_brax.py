"""Brax's tasks, and PPO in envpool's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from jaxrl_suite import InputError, train
from jaxrl_suite.ppo.config import PPOConfig
from tests.support.helpers import SMALL_PPO, outcome, run_command

pytestmark = [pytest.mark.simulators, pytest.mark.timeout(900)]
PENDULUM = {"env": "brax:inverted_pendulum", "env_kwargs.backend": "spring"}


def test_a_brax_task_falls_times_out_and_starts_somewhere_new():
    config = PPOConfig.parse(PENDULUM | {"env_params.max_steps_in_episode": 40})
    task = config.task()

    @jax.jit
    def rollout(push, limit):
        params = task.params({"env_params.max_steps_in_episode": limit})

        def step(position, chance):
            position, found = task.step(chance, position, jnp.full(1, push), params)
            return position, (position.obs, found)

        chances = jax.tree.map(lambda x: x[:, 0], task.draw(jax.random.key(0), (30, 1), params))
        return jax.lax.scan(step, task.reset(jax.random.key(1), params), chances)[1]

    obs, found = rollout(1.0, 40)
    assert (found.terminated.sum() > 1, found.truncated.any()) == (True, False)
    assert (abs(found.final_obs[found.terminated, 1]) > 0.2).all(), "the pole has fallen"
    assert (abs(obs[found.terminated, 1]) < 0.02).all()
    obs, found = rollout(0.0, 3)
    assert (found.truncated.sum(), found.terminated.any()) == (10, False)
    assert len(np.unique(obs[found.truncated], axis=0)) == 10
    with pytest.raises(InputError, match="Did you mean 'hopper'"):
        PPOConfig.parse({"env": "brax:hoper"}).task()


def test_a_brax_run_prints_only_its_json_and_resumes_to_the_same_bits():
    given = [f"{key}={value}" for key, value in (SMALL_PPO | PENDULUM).items()]
    run_command("train", "ppo/brax", *given, "--out", "cut", "--stop-after", 200)
    for out in ("cut", "whole"):
        run_command("train", "ppo/brax", *given, "--out", out)
    assert outcome("cut") == outcome("whole")
    run_command("eval", "cut", "--episodes", 1, "--video", "a.gif", "max_eval_steps=3")
    with Image.open("a.gif") as gif:
        assert (gif.n_frames, np.ptp(gif.convert("L")) > 50) == (3, True)


@pytest.mark.parametrize(("preset", "values"), [("mujoco", {}), ("procgen", {"network": "nature"})])
def test_an_envpool_preset_trains_and_is_evaluated(preset, values):
    sizes = {"num_envs": 4, "rollout_steps": 16, "minibatch_size": 32, "warmup_steps": 5}
    sizes |= {"total_steps": 128, "policy_opt": {"minibatch_size": 32}}
    run = train(f"ppo/{preset}", seeds=2, simulator={"time_limit": 10}, **sizes, **values)
    assert [member.status for member in run.members] == ["finished"] * 2
    assert run.progress(1)["LengthMax"][-1] == 10
    assert run.evaluate(3) == run.evaluate(3)
