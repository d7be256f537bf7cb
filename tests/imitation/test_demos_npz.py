"""Our own format, and finding files."""

import dataclasses
import io
import json
import re
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

from jaxrl_suite import InputError
from jaxrl_suite.demos import checks
from jaxrl_suite.demos.npz import write_npz
from jaxrl_suite.demos.reading import read_sources
from jaxrl_suite.imitation.config import ImitationConfig
from tests.support import magical
from tests.support.helpers import ROOT

GOOD = {
    "observations": np.arange(14.0).reshape(7, 2),
    "actions": [0, 1, 2, 1, 0],
    "rewards": [1, 2, 3, 4, 5],
    "terminations": [0, 1, 0, 0, 0],
}
BOX = {"actions": np.linspace(-1, 1, 10).reshape(5, 2), "num_actions": None}


def save(path="a.npz", **changes):
    """Keys that name no array go in the metadata, and None drops a key."""
    values = GOOD | {"task": "Maze", "num_actions": 3} | changes
    about = {key: values.pop(key) for key in checks.Metadata.model_fields if key in values}
    values = {"metadata": json.dumps({k: v for k, v in about.items() if v is not None})} | values
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **{key: value for key, value in values.items() if value is not None})
    return path


def test_the_recipe_in_the_docs_gives_a_source():
    import gymnasium

    page = (ROOT / "docs/imitation.md").read_text()
    names = {"env": gymnasium.make("CartPole-v1"), "expert": lambda obs: int(obs[2] > 0)}
    exec(re.search(r"```python\n([^`]*np\.savez[^`]*)```", page)[1], names)
    [source] = read_sources(["cartpole.npz"])
    assert (source.task, source.actions, len(source.episodes)) == (
        "CartPole-v1",
        (True, 2, (), ()),
        10,
    )
    for episode in source.episodes:
        np.testing.assert_array_equal(episode.actions, episode.frames[:-1, 2] > 0)
        assert episode.terminated


def test_episodes_end_at_a_flag_and_at_the_end():
    first, second = read_sources([save()])[0].episodes
    assert (first.frames[:, 0].tolist(), second.frames[:, 0].tolist()) == (
        [0, 2, 4],
        [6, 8, 10, 12],
    )
    assert (first.actions.tolist(), second.rewards.tolist()) == ([0, 1], [3, 4, 5])
    assert (first.terminated, second.terminated) == (True, False)
    assert first.stacks.tolist() == [[0], [1], [2]]
    assert (first.frames.dtype, first.actions.dtype) == (np.float32, np.int32)


def test_one_episode_needs_no_flags_or_rewards_and_choices_may_be_a_column_of_floats():
    path = save(observations=[1, 2, 3], actions=[[2.0], [0.0]], rewards=None, terminations=None)
    [episode] = read_sources([path])[0].episodes
    assert [array.tolist() for array in episode[:4]] == [
        [[1], [2], [3]],
        [[0], [1], [2]],
        [2, 0],
        [0, 0],
    ]


@pytest.mark.parametrize(
    ("observations", "stored"),
    [
        (np.eye(7, 400, dtype=np.float32).reshape(7, 10, 10, 4), bool),
        (np.eye(7, 12, dtype=np.uint8).reshape(7, 2, 2, 3), np.uint8),
        (np.eye(7, dtype=np.float32) / 3, np.float32),
    ],
)
def test_what_is_written_comes_back(observations, stored):
    about = {"bounds": [-1, [1, 2]], "env": {"env": "Maze"}, "epsilon": 0.25}
    [source] = read_sources([save(observations=observations, **BOX, **about)])
    write_npz(Path("b.npz"), source)
    [again] = read_sources(["b.npz"])
    assert dataclasses.astuple(again)[3:8] == (
        (False, 2, (2,), ()),
        ([-1, -1], [1, 2]),
        None,
        {"env": "Maze"},
        0.25,
    )
    np.testing.assert_equal(again.episodes, source.episodes)
    frames = np.concatenate([episode.frames for episode in again.episodes])
    np.testing.assert_array_equal(frames, observations, strict=True)
    with np.load("b.npz") as file:
        assert file["observations"].dtype == stored
        assert file["truncations"].tolist() == [False] * 4 + [True]


WRONG = {
    "version 2.*Upgrade": {"version": 2, "actions": None},
    "no 'metadata'": {"metadata": None},
    "not one short text": {"metadata": {"task": "Maze"}},
    "not JSON": {"metadata": "{'task': 'Maze'}"},
    "JSON object": {"metadata": "[]"},
    "'task' in its metadata": {"task": None},
    "'epsilon' in its metadata": {"epsilon": 2},
    "no num_actions": {"num_actions": None},
    "no 'observations', only.* obs": {"observations": None, "obs": [1]},
    "'observations' as object": {"observations": np.array([[1], [1, 2]], object)},
    "'actions' as <U": {"actions": list("abcde")},
    "should have 7 observations, not 5": {"observations": np.zeros(5)},
    r"'rewards' has shape \[4\]": {"rewards": np.zeros(4)},
    "'terminations' should hold only": {"terminations": [0, 2, 0, 0, 0]},
    "no episodes": {"actions": []},
    "episode 1: the action of step 0 is 2,.* 0 to 1": {"num_actions": 2},
    "is -1,": {"actions": [-1, 0, 0, 0, 0]},
    "is 0.5,": {"actions": [0.5, 0, 0, 0, 0]},
    "one whole number a step": {"actions": np.eye(5, 3)},
    "episode 1: the reward of step 2 is not finite": {"rewards": [0, 0, 0, 0, np.nan]},
    "observation of step 0 is not finite": {"observations": np.full(7, 1e300)},
    "episode 0: the action of step 0 holds -1, outside": BOX | {"bounds": [0, 1]},
    "bounds should be": BOX | {"bounds": [[0], [1]]},
}


@pytest.mark.parametrize("cause", WRONG)
def test_wrong_contents_are_named(cause):
    with pytest.raises(InputError, match=rf"^a\.npz.*{cause}"):
        read_sources([save(**WRONG[cause])])


def test_damage_is_named():
    data = Path(save()).read_bytes()
    changed = data.replace(np.float64(13).tobytes(), bytes(8))
    for broken, cause in ((data[:-30], "cut short"), (changed, "CRC"), (b"1,2", "not a .npz")):
        Path("a.npz").write_bytes(broken)
        with pytest.raises(InputError, match=rf"^a\.npz .*{cause}"):
            read_sources(["a.npz"])


def test_sizes_are_refused_before_anything_is_inflated(monkeypatch):
    monkeypatch.setattr(checks, "MAX_BYTES", 2**25)
    header = io.BytesIO()
    claim = {"descr": "|u1", "fortran_order": False, "shape": (2**24,)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(save("liar.npz", observations=None), "a") as archive:
        archive.writestr("observations.npy", header.getvalue())
    with np.load(save()) as file:  # As float32, these would take four times as much.
        np.savez_compressed("bomb.npz", **{**file, "observations": np.zeros((7, 2**21), bool)})
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"bomb\.npz would take more than the limit"):
            read_sources(["bomb.npz"])
        with pytest.raises(InputError, match="'observations' does not match its header"):
            read_sources(["liar.npz"])
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_sources_keep_the_order_of_their_patterns():
    for path in ("z.npz", "g2.npz", "g1.npz", "set[1]/b.npz", "set[1]/._b.npz"):
        save(path)
    magical.write("set[1]/a.pkl.gz", magical.pickled())
    Path("set[1]/README.md").touch()
    labels = [source.label for source in read_sources(["z.npz", "set[1]", "g*"])]
    assert labels == ["z.npz", "set[1]/a.pkl.gz", "set[1]/b.npz", "g1.npz", "g2.npz"]


@pytest.mark.parametrize(
    ("patterns", "cause"),
    [
        (["a.npz", "b*.npz"], r"Nothing matches 'b\*.npz'"),
        (["a.npz", "*.npz"], "a.npz is given twice"),
        (["a.npz", "link.npz"], "link.npz is given twice, also as a.npz"),
        (["empty"], "empty holds no demonstrations"),
        (["notes.txt"], "notes.txt is not a .npz file"),
    ],
)
def test_patterns_that_cannot_be_used_are_named(patterns, cause):
    Path("link.npz").symlink_to(save())
    Path("empty").mkdir()
    Path("notes.txt").touch()
    with pytest.raises(InputError, match=cause):
        read_sources(patterns)


def test_an_unknown_preprocessor_is_named():
    with pytest.raises(InputError, match="add_preproc='lores4e': it should be 'LoRes4E'"):
        ImitationConfig.parse({"demos": "a.npz", "total_steps": 1, "add_preproc": "lores4e"})
