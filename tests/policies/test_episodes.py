"""`Episodes`: every loop carries a policy's memory, and starts it anew with each episode."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_suite import InputError, load_run, train
from jaxrl_suite.demos.reading import read_sources
from jaxrl_suite.envs.config import EnvConfig
from jaxrl_suite.envs.episodes import TaskEpisodes
from jaxrl_suite.envs.robots import Biped, Minitaur, Quadrotor
from jaxrl_suite.envs.robots.episodes import RobotEpisodes
from jaxrl_suite.envs.simulator_episodes import SimulatorEpisodes
from jaxrl_suite.envs.task import Task
from jaxrl_suite.envs.task_spaces import TaskSpaces
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.run.placement import Placement
from jaxrl_suite.trainer import Actions, Spaces
from jaxrl_suite.trainer.policy import Actor
from tests.support import cloning
from tests.support.envs import Params, Probe
from tests.support.helpers import call
from tests.support.policies import Counter, Counting
from tests.support.simulators import FILE


class Paid(Probe):
    """Pays the action's number, and draws the last one."""

    @property
    def default_params(self):
        return Params(length=71)

    def step_env(self, key, state, action, params):
        state = state.replace(time=state.time + 1, cue=action.astype(jnp.float32))
        return self.get_obs(state, params), state, state.cue, state.time >= params.length, {}

    def render(self, state, params):
        return np.full((2, 2, 3), abs(state.cue), np.uint8)


def test_a_trainer_with_a_policy_and_episodes_is_evaluated_recorded_and_certified():
    run = train({"trainer": Counting, "env": Paid, "total_steps": 1})
    [scored] = run.evaluate(3)
    assert (scored["score"], scored["length"], scored["cut"]) == (35, 71, 0)
    run.record("a.npz", 27)  # Two blocks of episodes, and two calls for each.
    for episode in read_sources(["a.npz"])[0].episodes:
        np.testing.assert_array_equal(episode.actions, np.arange(71) % 2)
    certificate = run.certify(3, test_environments=0, return_range=(0, 70))
    assert (certificate["empirical_cost"], certificate["measure"]) == (0.5, "return")


def test_a_film_of_a_task_carries_memory():
    task = Task(EnvConfig(env=Paid, total_steps=1, env_params={"length": 5}))
    policy = Counter(params=jnp.float32(1), spaces=TaskSpaces(task))
    pictures = list(TaskEpisodes(task, task.params({})).film(policy, 0))
    assert [picture.max() for picture in pictures[1:]] == [0, 1, 0, 1]


@pytest.mark.host
def test_a_simulator_carries_each_policys_memory():
    task = PPOConfig(env=f"{FILE}:Scripted", env_kwargs={"terminate_at": 4}).task()
    policies = [Counter(params=np.float32(pace), spaces=TaskSpaces(task)) for pace in (1, 2)]
    episodes, seeds = SimulatorEpisodes(task), np.arange(33, dtype="u4")
    recorded = list(episodes.record(policies[1], seeds, 0).episodes)
    assert [episode.actions.tolist() for episode in recorded] == [[0, 2, 1, 0]] * 33
    assert [picture.max() for picture in episodes.film(policies[0], 0)] == [0, 1, 2, 3]
    [played] = episodes.play_all(Placement(jax.devices(), 2).spread, policies, seeds[:3])
    np.testing.assert_array_equal(played["score"], np.full((2, 3), 10))


def counter_for(robot):
    spaces = Spaces(robot.observation(), Actions(False, robot.outputs, (robot.outputs,)))
    return Counter(params=jnp.float32(1), spaces=spaces)


ROBOTS = [Biped(), Minitaur(comp_len=4, image_size=5), Quadrotor(image_size=10, num_obs=40)]


@pytest.mark.parametrize("robot", ROBOTS, ids=lambda robot: robot.name)
def test_a_robot_carries_memory(robot):
    carries, actor = [], Actor.of(counter_for(robot))

    def step(carry, obs, key):
        jax.debug.callback(carries.append, carry, ordered=True)
        return actor.step(carry, obs, key)

    world = jax.tree.map(lambda x: x[0], robot.worlds(np.array([1])))
    jax.block_until_ready(jax.jit(lambda w: robot.rollout(actor._replace(step=step), w))(world))
    jax.effects_barrier()
    assert len(carries) > 1
    np.testing.assert_array_equal(carries, np.arange(len(carries)))


@pytest.mark.slow
@pytest.mark.parametrize("robot", ROBOTS, ids=lambda robot: robot.name)
def test_a_robots_film_draws_its_path_step_by_step(robot):
    pictures = RobotEpisodes(robot).film(counter_for(robot), 1)
    first, *_, last = (picture[::2, ::2].copy() for picture in pictures)
    assert (first.dtype, first.shape[2]) == (np.uint8, 3)
    assert 0 < (first != last).mean() < 0.05


@pytest.mark.slow
def test_a_cloned_policy_is_certified_on_one_task(capfd):
    shared = {"num_actions": 2, "act": lambda _, obs: (obs[:, 0] > 5).astype(int)}
    demos = [
        cloning.write("a.npz", "CartPole-v1", env={"env": "CartPole-v1"}, **shared),
        cloning.write("b.npz", "b", **shared),
    ]
    config = cloning.SMALL | {"demos": demos, "eval_n_traj": 0, "baselines": {"CartPole": [0, 500]}}
    run = train(config, seeds=2, stop_after=0, out="clone")
    options = ("--return-range", 0, 1, "--environments", 4, "--seed", 50, "--out", "proof")
    code, out, _ = call(capfd, "certify", run.path, *options)
    assert (code, "expected score is at least" in out) == (0, True)
    scores = [member["score"] for member in run.evaluate(4, seed=50)]
    np.testing.assert_allclose(1 - np.load("proof/costs.npy").mean(0), scores, atol=1e-6)
    assert json.loads(Path("proof/certificate.json").read_text())["members"] == [0, 1]
    assert run.policy(1, certificate="proof")(np.zeros(4), task="CartPole") in (0, 1)

    swept = train(config, sweep={"demos": [demos[:1], demos]}, stop_after=0)
    with pytest.raises(InputError, match=r"different tasks.*task=NAME"):
        swept.certify(4, return_range=(0, 1))
    assert load_run(swept.path, task="CartPole").certify(4, return_range=(0, 1))["policies"] == 2
