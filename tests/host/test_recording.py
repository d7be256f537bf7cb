"""Demonstrations from host simulators."""

import numpy as np
import pytest

from jaxrl_suite import train
from jaxrl_suite.demos.reading import read_sources
from tests.support.helpers import SMALL_PPO
from tests.support.simulators import FILE

pytestmark = pytest.mark.host


def test_the_episodes_are_those_of_an_evaluation():
    run = train("ppo/cartpole", env="gymnasium:CartPole-v1", seeds=2, stop_after=0, **SMALL_PPO)
    result, [scored] = run.record("a.npz", 35, member=1, seed=3), run.evaluate(35, member=1, seed=3)
    assert (result["mean_return"], result["return_std"]) == (scored["score"], scored["score_std"])
    [source] = read_sources(["a.npz"])
    assert (source.task, source.env["env"]) == ("CartPole-v1", "gymnasium:CartPole-v1")


@pytest.mark.parametrize(("limit", "steps", "terminated"), [(100, 3, True), (2, 2, False)])
def test_the_final_observation_and_the_action_taken_are_kept(limit, steps, terminated):
    values = {"env": f"{FILE}:Scripted", "env_kwargs": {"continuous": True}, **SMALL_PPO}
    run = train("ppo/cartpole", max_eval_steps=limit, stop_after=0, **values)
    run.record("a.npz", 4, epsilon=0.5)
    [source] = read_sources(["a.npz"])
    assert (len(source.episodes), source.bounds, source.epsilon) == (4, ([-1], [1]), 0.5)
    for episode in source.episodes:
        assert episode.frames[:, 1:3].tolist() == [[0, step] for step in range(steps + 1)]
        np.testing.assert_array_equal(episode.frames[1:, 3:], episode.actions)
        assert episode.terminated == terminated
