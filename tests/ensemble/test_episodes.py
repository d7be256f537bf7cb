"""Held-out rows are of episodes that training never saw, however the log was saved."""

import shutil

import numpy as np
import pytest

from jaxrl_suite.ensemble.config import EnsembleConfig
from jaxrl_suite.ensemble.origins import IN_PIECES, open_source
from jaxrl_suite.errors import InputError


def episode(seed, length=200):
    """A pendulum under random torque. The second action tells the seed, and does nothing."""
    random = np.random.default_rng(seed)
    states, torque = [random.uniform([-np.pi, -1], [np.pi, 1])], random.uniform(-2, 2, length)
    for u in torque:
        speed = np.clip(states[-1][1] + 0.05 * (15 * np.sin(states[-1][0]) + 3 * u), -8, 8)
        states.append([states[-1][0] + 0.05 * speed, speed])
    angle, speed = np.transpose(states)
    obs = np.stack([np.cos(angle), np.sin(angle), speed], 1)
    action = np.stack([torque, np.full(length, seed)], 1)
    return {"obs": obs[:-1], "action": action, "next_obs": obs[1:]}


def joined(episodes):
    return {name: np.concatenate([each[name] for each in episodes]) for name in episodes[0]}


def kept(arrays, rows):
    return {name: values[rows] for name, values in arrays.items()}


def opened(*files, **values):
    for at, arrays in enumerate(files):
        np.savez(f"log{at}.npz", **arrays)
    return open_source(EnsembleConfig.parse({"data": "log*", "total_steps": 1, **values}))


def assert_held_apart(source, episodes):
    held, trained = (set(log.action[:, 1]) for log in (source.held_out, source.trained_on))
    assert held - trained == held != set()
    assert f"The data has {episodes} episodes" in source.notes[-1]


def rounded(change):
    return lambda arrays: arrays | {"next_obs": change(arrays["next_obs"])}


def without(rows):
    return lambda arrays: kept(arrays, np.delete(np.arange(200), rows))


def shuffled(arrays):
    return kept(arrays, np.random.default_rng(0).permutation(len(arrays["obs"])))


DAMAGE = {
    "last bits": rounded(lambda x: x + 2e-7 * (np.arange(200) % 13 == 0)[:, None]),
    "float16": rounded(lambda x: x.astype(np.float16)),
    "two decimals": rounded(lambda x: x.round(2)),
    "one decimal": rounded(lambda x: x.round(1)),
    "a dropped row": without(77),
    "every 20th row dropped": without(slice(19, None, 20)),
    "every other row dropped": without(slice(1, None, 2)),
    "a long gap": without(slice(60, 95)),
    "shuffled": shuffled,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_file_of_one_episode_stays_whole(damage):
    assert_held_apart(opened(*(DAMAGE[damage](episode(seed)) for seed in range(3))), 3)


@pytest.mark.parametrize("damage", list(DAMAGE)[:6])
def test_episodes_that_share_a_file_stay_whole(damage):
    arrays = joined([DAMAGE[damage](episode(seed)) for seed in range(12)])
    for seed in range(5):
        source = opened(arrays, data_seed=seed)
        assert not set(source.held_out.action[:, 1]) & set(source.trained_on.action[:, 1])
        assert 0 < len(source.held_out.obs) < 0.3 * len(arrays["obs"])


@pytest.mark.parametrize("files", [1, 3])
def test_clean_episodes_are_split_as_their_exact_chains_are(files):
    parts = [joined([episode(10 * at + k) for k in range(10)]) for at in range(files)]
    source, exact = opened(*parts), opened(*parts, check_logs=False)
    assert_held_apart(source, 10 * files)
    np.testing.assert_array_equal(source.held_out.obs, exact.held_out.obs)
    assert IN_PIECES not in exact.notes


def test_exact_chains_are_kept_on_request_with_a_warning():
    source = opened(*(DAMAGE["last bits"](episode(seed)) for seed in range(2)), check_logs=False)
    assert IN_PIECES in source.notes
    assert len(source.held_out.obs) < 100


def test_rounded_transitions_keep_their_clock_and_their_chain():
    source = opened(DAMAGE["float16"](episode(0)) | {"time": np.arange(200) / 20})
    assert source.dt == 0.05
    assert source.held_out.follows[1:].all()
    np.testing.assert_array_equal(source.held_out.obs, episode(0)["obs"][-20:])


@pytest.mark.parametrize("flags", [False, True])
@pytest.mark.parametrize("order", ["shuffled", "interleaved", "sampled", "shards"])
def test_mixed_rows_need_their_episodes_named(order, flags):
    arrays = joined([episode(seed) for seed in range(4)])
    arrays |= {"done": np.arange(800) % 200 == 199} if flags else {}
    random = np.random.default_rng(0)
    parts = {
        "shuffled": [random.permutation(800)],
        "interleaved": [np.arange(800).reshape(4, 200).T.ravel()],
        "sampled": [random.integers(800, size=400)],
        "shards": random.permutation(800).reshape(2, -1),
    }[order]
    with pytest.raises(InputError, match=r"shuffled or interleaved.*columns\.episode"):
        opened(*(kept(arrays, rows) for rows in parts))
    assert opened(*(kept(arrays, rows) for rows in parts), validation_size=0).size >= 400
    arrays |= {"episode": np.arange(800) // 200}
    assert_held_apart(opened(*(kept(arrays, rows) for rows in parts)), 4)


def test_independent_transitions_are_each_an_episode():
    obs, action = np.random.default_rng(0).normal(size=(2, 2000, 1))
    source = opened({"obs": obs, "action": action, "next_obs": 0.9 * obs + 0.1 * action})
    assert 150 < len(source.held_out.obs) < 250


def test_a_copied_or_overlapping_file_counts_once():
    opened(episode(0), episode(1), kept(episode(1), slice(50)))
    shutil.copy("log0.npz", "log0 (copy).npz")
    header = "obs_0,obs_1,obs_2,action_0,action_1,next_obs_0,next_obs_1,next_obs_2"
    np.savetxt("log9.csv", np.hstack([*episode(1).values()]), "%.7g", ",", header=header)
    source = opened()
    assert_held_apart(source, 2)
    assert (source.size, len(source.held_out.obs)) == (200, 200)


def test_stacked_episodes_that_are_padded_or_time_major_are_refused():
    stacked = {name: np.stack([episode(k)[name] for k in range(8)]) for name in ("obs", "action")}
    assert_held_apart(opened(stacked), 8)
    with pytest.raises(InputError, match=r"\[steps, episodes, k\]"):
        opened({name: values.swapaxes(0, 1) for name, values in stacked.items()})
    stacked["obs"][3, 150:] = 0
    with pytest.raises(InputError, match="episode 3 ends in rows of zeros"):
        opened(stacked)
    assert_held_apart(opened(stacked, check_logs=False), 8)


def test_a_late_row_does_not_end_an_episode():
    files = [
        {"obs": each["obs"], "action": each["action"], "time": np.r_[:120, 121, 120, 122:200]}
        for each in map(episode, range(2))
    ]
    assert_held_apart(opened(*files), 2)
