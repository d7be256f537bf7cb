"""What the ensemble is trained on."""

import functools
import os
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy import stats

from jaxrl_suite.ensemble import collect
from jaxrl_suite.ensemble.config import EnsembleConfig, ExpertConfig
from jaxrl_suite.ensemble.data_source import Batches
from jaxrl_suite.ensemble.log import Log
from jaxrl_suite.ensemble.origins import open_source
from jaxrl_suite.ensemble.recorded import Recorded, hold_out
from jaxrl_suite.run.placement import Placement
from jaxrl_suite.shuffle import permuted
from jaxrl_suite.trainer import tracing_for


def configure(**values):
    return EnsembleConfig.parse({"total_steps": 1, "env": "oderl-pendulum", **values})


def batches_of(config, updates, source=None):
    source = source or open_source(config)
    draw = functools.partial(Batches(config, source).draw, config.hypers())
    every = jax.jit(jax.vmap(draw, (None, None, 0)))
    return jax.device_get(every(source.data, jax.random.key(0), np.arange(updates)))


def synthetic(rows=4000, **values):
    config = configure(batch_size=rows, **values)
    return config.task, jax.tree.map(lambda x: x[0], batches_of(config, 1))


def counting_log(episodes=10, length=10):
    """Each row's observation is its number."""
    rows = np.arange(episodes * length, dtype=float)
    obs, episode = rows[:, None], (rows // length).astype(int)
    return Log(obs, -obs, rows * 0 + 1, obs**2, episode, rows % length > 0, ("x",), ("u",))


@pytest.mark.parametrize(
    ("rows", "interval", "sizes"),
    [
        (100_000, 100, (6250, 50)),
        (1409 * 16, 100, (1408, 88)),
        (450, 250, (28, 28)),
        (99, 1, (6, 1)),
    ],
)
def test_with_epochs_an_iteration_divides_an_epoch(rows, interval, sizes):
    batches = Batches(configure(epochs=3, validation_interval=interval), SimpleNamespace(size=rows))
    assert (batches.per_epoch, batches.per_iteration, batches.total) == (*sizes, 3 * sizes[0])


def rows_seen(updates, **values):
    config = configure(validation_size=0, batch_size=8, **values)
    return batches_of(config, updates, Recorded(config, counting_log())).obs[..., 0].astype(int)


def test_synthetic_rows_are_independent_and_labelled_with_their_true_actions():
    task, rows = synthetic(env="oderl-cancer", substeps=False, dt_multiple=0.5)
    noise = rows.change - (task.oracle(rows.obs, rows.action, rows.delta) - rows.obs)
    drawn = [
        (rows.obs[:, 0] / 1160, "uniform"),
        (rows.obs[:, 1] / 10, "uniform"),
        (rows.action[:, 0] / 2, "uniform"),
        (rows.action[:, 1] / 2, "uniform"),
        (rows.delta / 0.2, "expon"),
        (noise[:, 0] / 0.01, "norm"),
        (noise[:, 1] / 0.01, "norm"),
    ]
    assert min(stats.kstest(*pair).pvalue for pair in drawn) > 1e-3
    assert np.abs(np.corrcoef([x for x, _ in drawn]) - np.eye(7)).max() < 0.06
    assert len(set(rows.delta.tolist())) > 3990


@pytest.mark.parametrize(
    ("grid", "moments"), [("exp", [1, 2, 24]), ("uniform", [1, 4 / 3, 16 / 5])]
)
def test_weighted_evaluation_rows_have_the_training_durations(grid, moments):
    config = configure(time_grid=grid, dt=1, substeps=False, validation_size=4000)
    rows, weights = jax.jit(open_source(config).validation)({}, ())
    found = [np.average(rows.delta**power, weights=weights) for power in (1, 2, 4)]
    np.testing.assert_allclose(found, moments, rtol=0.005)


def test_substeps_are_the_simulator_s_steps_and_friction_reaches_them():
    values = {"env_params.observation_noise": 0, "env_params.friction": True}
    task, rows = synthetic(200, env="oderl-cartpole", time_grid="fixed", **values)

    def error(friction):
        state = task.state_of(rows.obs)
        for _ in range(10):
            state = task.euler(state, rows.action, 0.01, friction)
        return np.median(np.abs(task.observe(state) - rows.obs - rows.change)[:, 1])

    assert error(True) < 5e-6 < 2e-5 < error(False)


def test_a_discrete_model_s_step_is_the_one_that_it_learned():
    steps = [open_source(configure(model=x, dt_multiple=4)).dt for x in ("pe", "pe-discrete")]
    assert steps == [0.1, 0.4]


def test_a_grid_has_p_points_on_each_axis_with_the_ends():
    _, rows = synthetic(
        500, env="oderl-cancer", random_samples=False, samples_per_dim=3, time_grid="random"
    )
    assert set(map(tuple, rows.obs.tolist())) == {
        (v, c) for v in (0, 580, 1160) for c in (0, 5, 10)
    }
    assert set(rows.action.ravel().tolist()) == {0, 1, 2}
    assert stats.kstest(rows.delta / 0.8, "uniform").pvalue > 1e-3


def test_reused_samples_repeat_within_an_epoch_only():
    rows = batches_of(configure(samples_per_dim=3, reuse_samples=True, batch_size=810), 2)
    assert [len(np.unique(x[0], axis=0)) for x in rows[:3]] == [9, 3, 810]
    assert len(np.unique(np.hstack([rows.obs[0], rows.action[0]]), axis=0)) == 27
    assert len(np.unique(rows.action)) == 6


def test_max_samples_of_synthetic_data_is_one_fixed_set():
    rows = batches_of(configure(max_samples=32), 4)
    np.testing.assert_array_equal(rows.change[:2], rows.change[2:])
    assert len(np.unique(rows.delta)) == 32


def test_an_epoch_shuffles_whole_batches_and_drops_the_rest():
    first, second = rows_seen(24).reshape(2, 96)
    assert len(set(first)) == len(set(second)) == 96
    assert set(first) != set(second)
    assert abs(np.corrcoef(first, np.arange(96))[0, 1]) < 0.3


def test_max_samples_is_a_random_subset_in_a_fixed_order():
    first, second = rows_seen(6, max_samples=24).reshape(2, 24)
    assert first.tolist() == second.tolist()
    assert len(set(first)) == 24
    assert first.max() > 70


def test_each_member_keeps_its_own_bootstrap():
    epochs = rows_seen(120, bootstrap=True).swapaxes(0, 1)
    resamples = [frozenset(rows.ravel()) for rows in epochs]
    assert len(set(resamples)) == 5
    assert all(50 < len(rows) < 76 for rows in resamples), "63% of the rows, after ten epochs too"


@pytest.mark.parametrize("size", [1, 2, 63, 97, 1000])
def test_permuted_is_a_permutation(size):
    assert sorted(permuted(jax.random.key(size), jax.numpy.arange(size), size).tolist()) == [
        *range(size)
    ]


def test_validation_holds_out_whole_episodes_and_scales_ignore_it():
    source = Recorded(configure(validation_fraction=0.3), counting_log())
    train, held = (source.data[part].obs[:, 0] for part in ("train", "validation"))
    assert (len(train), len(held)) == (70, 30)
    assert not set(train // 10) & set(held // 10)
    scales = source.data["scales"]
    np.testing.assert_allclose(
        [scales.obs_mean[0], scales.obs_std[0]], [train.mean(), train.std()], 1e-6
    )
    np.testing.assert_allclose(scales.bound_unit, np.std(train**2 - train), 1e-6)


@pytest.mark.parametrize("lengths", [[1000, 50, 60], [5, 5], [1] * 50, [100]])
@pytest.mark.parametrize("fraction", [0.001, 0.1, 0.999])
def test_a_split_leaves_rows_on_both_sides(lengths, fraction):
    episode = np.repeat(np.arange(len(lengths)), lengths)
    for seed in range(5):
        held = hold_out(episode, fraction, seed)
        assert 0 < held.sum() < len(held)
        assert len(lengths) == 1 or not set(episode[held]) & set(episode[~held])
        assert fraction > 0.5 or held.mean() <= 0.5


def test_collected_targets_come_from_before_the_reset():
    log = collect.collect_random(configure(env="CartPole-v1", collect_rows=2500))
    assert log.obs.shape == (2500, 4)
    assert set(map(tuple, log.action.tolist())) == {(0, 1), (1, 0)}
    assert log.episode[-1] > 50
    np.testing.assert_allclose(log.next_obs[:, 0], log.obs[:, 0] + 0.02 * log.obs[:, 1], atol=1e-6)
    assert ((log.obs[1:] == log.next_obs[:-1]).all(1) == log.follows[1:]).all()
    assert (np.diff(log.episode) == ~log.follows[1:]).all()


def test_episodes_that_are_collected_at_once_are_those_collected_in_turn(monkeypatch):
    config = configure(data="expert", collect_rows=25, dt=2, dt_multiple=0.02)
    config = config.model_copy(update={"expert": ExpertConfig(rollouts=4, horizon=2)})
    monkeypatch.setattr(collect, "cache_folder", lambda: None)
    in_turn = collect.collect_expert(config)
    monkeypatch.setattr(collect, "_placement", lambda *_: Placement(jax.devices()[:1], 3))
    with tracing_for("gpu"):
        at_once = collect.collect_expert(config)
    assert at_once.episode.tolist() == np.arange(5).repeat(5).tolist()
    np.testing.assert_allclose(at_once.next_obs, in_turn.next_obs, atol=1e-4)


@pytest.mark.slow
def test_the_expert_swings_up_and_its_rows_are_cached(monkeypatch):
    values = {"expert.rollouts": 200, "expert.action_noise": 0.1, "time_grid": "fixed"}
    config = configure(data="expert", collect_rows=400, **values)
    log = collect.collect_expert(config)
    assert log.episode.tolist() == [0] * 200 + [1] * 200
    assert np.abs(log.action).max() <= 2
    assert log.obs[0, 0] < -0.99 < 0.9 < log.obs[:, 0].max()
    [file] = Path(os.environ["XDG_CACHE_HOME"]).rglob("expert-*.npz")

    with monkeypatch.context() as patch:
        patch.delattr(collect, "_gather")
        source = open_source(config)
        with pytest.raises(NameError):
            collect.collect_expert(config.model_copy(update={"substeps": False}))
    assert (source.size, source.dt) == (200, 0.05)
    file.write_bytes(file.read_bytes()[:1000])
    np.testing.assert_array_equal(collect.collect_expert(config).next_obs, log.next_obs)
