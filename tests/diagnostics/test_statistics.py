import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_suite.diagnostics.episodes import FIELDS, init_episodes, record_episodes
from jaxrl_suite.diagnostics.stats import five_stats
from tests.support.helpers import reference_cases


@pytest.mark.reference
@pytest.mark.parametrize("case", reference_cases("diagnostics.json", "misc_stat"))
def test_five_statistics_are_rlpyt_s(case):
    found = five_stats(case["key"], np.array(case["values"], float).reshape(1, -1))
    wanted = [float(text) for _, text in case["row"]]
    np.testing.assert_allclose(np.concatenate(list(found.values())), wanted, atol=1e-9, rtol=0)


@pytest.mark.reference
@pytest.mark.parametrize("case", reference_cases("diagnostics.json", "traj_info"))
def test_episode_fields_are_rlpyt_s(case):
    rewards = jnp.array(case["rewards"], jnp.float32)[:, None]
    dones = jnp.zeros(rewards.shape, bool).at[-1].set(True)
    _, metrics = record_episodes(init_episodes(1), rewards, dones, case["discount"])
    for name in FIELDS:  # These are float32 sums on the device.
        assert metrics[name].values[-1] == pytest.approx(case["fields"][name], rel=1e-6, abs=1e-6)


def test_each_member_has_its_own_count_and_nan_spreads():
    values = np.array([[9, 1, 3], [9, 9, 9], [np.nan, 1, 2], [np.nan, 1, 2]])
    found = five_stats("x", values, np.array([2, 0, 3, 1]))
    assert list(found) == ["xAverage", "xStd", "xMedian", "xMin", "xMax"]
    wanted = [[2, 1, 2, 1, 3], [np.nan] * 5, [np.nan] * 5, [2, 0, 2, 2, 2]]
    np.testing.assert_array_equal(np.transpose(list(found.values())), wanted)


@pytest.mark.parametrize("end_chance", [0.02, 0.3, 0.9])
def test_the_window_is_the_last_hundred_episodes(end_chance):
    random = np.random.default_rng(0)
    episodes, running, finished = init_episodes(5), np.zeros(5), []
    for _ in range(6):
        rewards = random.integers(-2, 3, (40, 5)).astype(np.float32)
        dones, before = random.random((40, 5)) < end_chance, len(finished)
        for reward, done in zip(rewards, dones, strict=True):
            running += reward
            finished += running[done].tolist()
            running[done] = 0
        episodes, metrics = jax.jit(record_episodes)(episodes, rewards, dones, 0.9)
        values, filled = metrics["Return"]
        assert values[100 - filled :].tolist() == finished[-100:]
        assert metrics["Diagnostics/NewCompletedTrajs"].value == len(finished) - before


def test_the_ends_of_integers_stay_integers_beside_an_empty_member():
    found = five_stats("x", np.array([[2**62 + 1, 3], [0, 0]]), np.array([2, 0]))
    assert [repr(found[name].tolist()) for name in ("xMin", "xMax")] == [
        "[3, nan]",
        f"[{2**62 + 1}, nan]",
    ]
