"""From files to tasks, splits and balanced batches."""

import jax
import numpy as np
import pytest

from jaxrl_suite import InputError
from jaxrl_suite.demos.demo_set import DemoSet, Episode
from jaxrl_suite.demos.reading import read_sources
from jaxrl_suite.envs.spaces import Actions
from jaxrl_suite.imitation import pairs
from jaxrl_suite.imitation.config import ImitationConfig
from jaxrl_suite.imitation.corpus import build_corpus
from jaxrl_suite.imitation.learner import RoundLosses
from jaxrl_suite.imitation.trainer import Imitation
from tests.support import cloning


def corpus_of(files, **values):
    return build_corpus(ImitationConfig(**values), read_sources(files))


def drawn(data, tasks, size):
    draw = jax.jit(pairs.draw, static_argnums=(2, 3))
    rows = draw(data, jax.random.key(0), tasks, size)
    return jax.device_get(pairs.batch_of(data.frames, data.training, rows))


def test_tasks_go_by_name_sources_by_order_and_batches_are_balanced():
    files = [
        cloning.write("1.npz", "b", 1, 4),
        cloning.write("2.npz", "a", 6, 50),
        cloning.write("3.npz", "b", 1, 12),
    ]
    layout, data, _ = corpus_of(files)
    assert [task.name for task in layout.tasks] == ["a", "b"]
    batch = drawn(data, 2, 20_000)
    np.testing.assert_allclose(
        np.bincount(batch.sources) / 20_000, [0, 1 / 8, 1 / 2, 3 / 8], atol=0.015
    )
    assert np.array_equal(batch.tasks, batch.sources != 2)
    assert len(np.unique(batch.obs, axis=0)) == 316  # Every step, and no final observation.
    for number, name in enumerate("ab"):
        own = batch.tasks == number
        assert np.array_equal(batch.actions[own], cloning.teacher(name, batch.obs[own]))


def test_no_ops_are_dropped_after_stacking_and_only_for_magical_by_default():
    frames = np.arange(5, dtype=np.uint8).reshape(5, 1, 1, 1)
    stacks = np.array([[0, 0], [0, 1], [1, 2], [2, 3], [3, 4]])
    episode = Episode(frames, stacks, np.array([2, 0, 1, 0]), np.zeros(4), False)

    def seen(preprocessor, **values):
        source = DemoSet("file", "task", [episode], Actions(True, 3, ()), preprocessor=preprocessor)
        data = build_corpus(ImitationConfig(**values), [source]).data
        assert (data.frames.dtype, len(data.frames)) == (np.uint8, 5)
        return np.unique(drawn(data, 1, 99).obs.reshape(-1, 2), axis=0).tolist()

    assert seen("LoRes4E") == seen(None, omit_noop=True) == [[0, 0], [1, 2]]
    assert seen(None) == stacks[:-1].tolist()


def test_validation_holds_out_whole_episodes_of_every_task():
    files = [cloning.write("a.npz", "a", 10, 5), cloning.write("b.npz", "b", 3, 5)]
    data = corpus_of(files, validation_share=0.2).data
    training, held = (set(side.stacks.ravel() // 6) for side in (data.training, data.held_out))
    assert (held, training) == ({2, 7, 11}, set(range(13)) - held)
    used = data.frames[data.training.stacks[:, 0]]
    np.testing.assert_allclose(data.scales.mean, used.mean(0), rtol=1e-5)

    means = pairs.held_out_means(jax.device_put(data), 2, 4, lambda batch: batch.obs)
    obs = data.frames[data.held_out.stacks[:, 0]]
    np.testing.assert_allclose(means, [obs[:10].mean(0), obs[10:].mean(0)], rtol=1e-5)


@pytest.mark.parametrize(("shape", "warns"), [((3, 8, 8), True), ((8, 8, 3), False)])
def test_images_whose_channels_seem_to_come_first_are_warned_of(shape, warns):
    notes = corpus_of([cloning.write("a.npz", "a", shape=shape)]).notes
    assert any("channels last" in note for note in notes) == warns


def test_the_teacher_is_the_most_careful_source_and_random_actions_are_played():
    def source(epsilon, length):
        rows = np.arange(length + 1)[:, None]
        frames = np.zeros((length + 1, 4), np.float32)
        episode = Episode(frames, rows, np.ones(length, int), np.ones(length), True)
        return DemoSet(
            "file",
            "pole",
            [episode],
            Actions(True, 2, ()),
            env={"env": "CartPole-v1"},
            epsilon=epsilon,
        )

    sources = [source(1, 9), source(0, 100), source(0, 200)]
    [task] = build_corpus(ImitationConfig(), sources).layout.tasks
    assert task.baselines == (pytest.approx(22.2, abs=1.5), 150)


@pytest.mark.parametrize("env", ["stranger.py:Env", "gymnasium:stranger:Id-v0", ["CartPole-v1"]])
def test_code_that_a_file_names_is_not_imported(env, tmp_path):
    (tmp_path / "stranger.py").write_text("raise SystemError")
    [task] = corpus_of([cloning.write("a.npz", "a", env={"env": env})]).layout.tasks
    assert task.env is None


def balancing(task, length, terminated, **params):
    rows, steps = np.arange(length + 1)[:, None], np.ones(length, np.int32)
    episode = Episode(np.zeros((length + 1, 4), np.float32), rows, steps, steps, terminated)
    env = {"env": "CartPole-v1", "env_params": {"max_steps_in_episode": 50, **params}}
    return DemoSet(task, task, [episode], Actions(True, 2, ()), env=env)


def test_the_teacher_s_return_comes_from_whole_episodes_of_the_setting_that_is_played():
    def trainer_of(*sources, **values):
        config = ImitationConfig(aug_mode=None, **values)
        return Imitation(config, build_corpus(config, sources))

    mixed = trainer_of(balancing("a", 50, False), balancing("a", 9, True, gravity=90))
    assert mixed.layout.tasks[0].baselines[1] == 50
    cut, whole = balancing("a", 30, False), balancing("b", 40, True)
    assert trainer_of(cut).evaluator.normalized(0, 44.0) == 44
    with pytest.raises(InputError, match=r"were cut before its 50 steps.*baselines\.A="):
        trainer_of(cut, whole)
    assert trainer_of(cut, whole, baselines={"A": (20, 50)}).evaluator.normalized(0, 35.0) == 0.5


def test_a_task_s_sources_count_their_actions_alike():
    def from_one(task, obs):
        return 1 + cloning.teacher(task, obs)

    files = cloning.write("a.npz", "a"), cloning.write("b.npz", "a", act=from_one, first_action=1)
    assert set(corpus_of(files[1:]).data.training.actions) == {0, 1, 2}
    with pytest.raises(InputError, match="differ in their first_action"):
        corpus_of(files)


def test_each_task_s_actions_are_scaled_to_its_bounds_or_else_to_their_range():
    actions = np.float32([[21, 4], [22, 8], [100, 1], [300, 2]])
    steps = pairs.Pairs(None, actions, np.array([0, 0, 1, 1]), None)
    scale = pairs.action_scale(steps, [([20, 0], [30, 3e38]), None])
    np.testing.assert_allclose(scale, [[[25, 4], [200, 1.5]], [[5, 4], [100, 0.5]]])


def test_a_tasks_losses_skip_the_batches_without_it_and_restart_with_the_round():
    tasks, losses = np.array([[0, 0], [0, 1]]), np.array([[1.0, 3.0], [4.0, 8.0]])
    add = jax.jit(RoundLosses.add)
    first = add(RoundLosses.empty(2, 4), losses, tasks, True)
    second = add(first, losses, tasks, False)
    assert second.filled.tolist() == [4, 2]
    assert second.of_task.tolist() == [[2, 4, 2, 4], [0, 0, 8, 8]]
    again = add(second, losses, tasks, True)
    assert (again.filled.tolist(), again.ewma) == ([2, 1], pytest.approx(2.4))
