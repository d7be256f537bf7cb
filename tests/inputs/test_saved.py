"""Tables and arrays that users save: what was written comes back, and damage is refused."""

import gzip
import io
import json
import random
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxrl_suite import torch_io
from jaxrl_suite.demos.npz import read_npz
from jaxrl_suite.ensemble.files import Columns, read_log
from jaxrl_suite.errors import InputError
from jaxrl_suite.pac_bayes.matrices import read_costs
from jaxrl_suite.report import baselines
from jaxrl_suite.report.readers.foreign import read_file
from tests.inputs.generators import is_same, mapping, number, saved, survivors, trying

SB3 = ["time/total_timesteps", "rollout/ep_rew_mean", "time/time_elapsed"]
OBS = np.arange(10.0).reshape(5, 2)


def file_of(data, name="file.csv"):
    Path(name).write_bytes(data)
    return Path(name)


def written(write, *args, **arrays):
    write(file := io.BytesIO(), *args, **arrays)
    return file.getvalue()


def transitions(data, name="file.csv"):
    return read_log(str(file_of(data, name)), Columns())


def curve(data):
    return read_file(file_of(data), None).reading.curve


def scales(data):
    path = file_of(data)
    table = baselines._read(path)
    return lambda task: baselines._look_up(path, table, task)


def test_a_log_of_transitions_comes_back_however_it_is_saved():
    rng = random.Random(0)
    for _ in range(60):
        rows = [[step * 0.5, number(rng), rng.random(), rng.random()] for step in range(8)]
        data = saved(rng, ["time", "x", "y", "action"], rows)
        with trying(data):
            log = transitions(rng.choice([bytes, gzip.compress])(data))
            found = np.c_[log.obs[:, np.argsort(log.obs_names)], log.action]
            assert_array_equal(found, np.array(rows, float)[:-1, 1:].astype(found.dtype))
            assert_array_equal(log.delta.ravel(), [0.5] * 7)


def test_another_programs_log_comes_back_however_it_is_saved():
    rng = random.Random(0)
    for _ in range(60):
        rows = [[step * 2048, number(rng), step * 1.5] for step in range(1, 8)]
        data = saved(rng, SB3, rows)
        with trying(data):
            found = curve(rng.choice([bytes, gzip.compress])(data))
            assert np.c_[found.steps, found.values, found.seconds].tolist() == rows


def test_baselines_come_back_however_they_are_saved():
    rng = random.Random(0)
    for _ in range(60):
        rows = [[task, number(rng), rng.random()] for task in ("Pong", "a, b; c", "Café")]
        data = saved(rng, ["Task", "low", " high"], rows)
        with trying(data):
            assert [[row[0], *scales(data)(row[0])] for row in rows] == rows


def test_baselines_from_a_chat_or_from_macos():
    text = "```csv\ntask,low,high\nCafé,1,2\n```\n"
    assert scales(unicodedata.normalize("NFD", text).encode())("Café") == (1, 2)
    assert scales(text.encode())(unicodedata.normalize("NFD", "Café")) == (1, 2)
    for text, message in [
        ("Scores\ntask,low,best\nA,0,1", "no column high"),
        ("task,low,high,low\nA,0,1,2", "two columns are named 'low'"),
        ("sep=,\ntask,low,high\n,0,1", "line 3: the task is empty"),
    ]:
        with pytest.raises(InputError, match=message):
            scales(text.encode())


def test_a_damaged_log_of_transitions_is_finite_or_refused():
    rows = (f"{n // 4},2024-01-31T12:00:0{n},{n}.5,-{n},{int(n == 3)}\n" for n in range(8))
    data = ("episode,time,x,action,done\n" + "".join(rows)).encode()
    for log in survivors(transitions, data, 400):
        assert np.isfinite(np.c_[log.obs, log.next_obs, log.action, log.delta]).all()
        assert (log.delta > 0).all()


@pytest.mark.parametrize("header", [",".join(SB3), '#{"t_start": 1.5, "env_id": "A"}\nl,r,t'])
def test_a_damaged_log_of_another_program_is_in_order_or_refused(header):
    data = (header + "".join(f"\n{n}00,-{n}.5,{n}.25" for n in range(1, 7)) + "\n").encode()
    for found in survivors(curve, data, 300):
        assert (np.diff(found.steps) >= 0).all()
        assert len(found.steps) == len(found.values)


def test_damaged_baselines_are_finite_or_refused():
    data = b'task,low,high\nPong,-20.7,14.6\n"A",22,500\n'
    for low, high in survivors(lambda damaged: scales(damaged)("Pong"), data, 300):
        assert 0 < abs(high - low) < np.inf


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damaged_arrays_give_the_same_transitions_or_are_refused(save):
    data = written(save, obs=OBS, action=OBS[:4, 0])
    for log in survivors(lambda damaged: transitions(damaged, "a.npz"), data, 300):
        assert_array_equal(np.c_[log.obs, log.action], OBS[:4, [0, 1, 0]])


def test_damaged_demonstrations_give_the_same_episode_or_are_refused():
    metadata = json.dumps({"task": "A", "num_actions": 2})
    data = written(np.savez_compressed, observations=OBS, actions=[0, 1, 1, 0], metadata=metadata)
    for source in survivors(lambda damaged: read_npz(file_of(damaged, "a.npz")), data, 300):
        [episode] = source.episodes
        assert (episode.frames.tolist(), episode.actions.tolist()) == (OBS.tolist(), [0, 1, 1, 0])


def test_damaged_costs_are_costs_or_are_refused():
    data = written(np.save, OBS / 10)
    for costs in survivors(lambda damaged: read_costs(file_of(damaged, "C.npy")), data, 400):
        assert costs.ndim == 2
        assert ((costs >= 0) & (costs <= 1)).all()


def test_a_tree_comes_back_from_a_torch_file():
    rng = random.Random(0)
    for _ in range(60):
        tree, shape = mapping(rng), [rng.randrange(4) for _ in range(rng.randrange(4))]
        dtype = rng.choice(["f2", "f4", "f8", "i8", "u1", "?"])
        tensor = np.asarray(np.random.default_rng(0).uniform(0, 9, shape)).astype(dtype).T
        data = rng.choice([bytes, gzip.compress])(torch_io.dumps({**tree, "tensor": tensor}))
        with trying((tree, tensor)):
            found = torch_io.loads(data, "x.pt")
            assert_array_equal(found.pop("tensor"), tensor, strict=True)
            assert is_same(found, tree)


def test_a_damaged_torch_file_gives_the_same_tensor_or_is_refused():
    data = torch_io.dumps({"a": OBS})
    for found in survivors(lambda damaged: torch_io.loads(damaged, "x.pt"), data, 300):
        assert_array_equal(found["a"], OBS)
