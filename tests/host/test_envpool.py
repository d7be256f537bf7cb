import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxrl_suite.envs.simulators.config import SimulatorConfig
from jaxrl_suite.envs.simulators.pool import Pool, describe
from jaxrl_suite.envs.simulators.simulator import small_seed
from jaxrl_suite.errors import InputError

pytestmark = pytest.mark.simulators

SEEDS = [3, 2**32 - 1, 0]


def beside_envpool(pool, task, actions, **kwargs):
    """Step the last copy beside one that envpool resets in its own way, on the step after an end.

    Yields our observation, envpool's, the time and the action, which is None at a start.
    """
    import envpool

    alone = envpool.make_gymnasium(task, num_envs=1, env_seed=[small_seed(SEEDS[-1])], **kwargs)
    time, ends = 0, 0
    yield pool.reset(np.array(SEEDS))[-1], alone.reset()[0][0], 0, None
    for action in actions:
        step, time = pool.step(np.array([action] * len(SEEDS))), time + 1
        obs, reward, terminated, truncated, _ = alone.step(np.array([action]))
        assert step.reward[-1] == np.float32(reward[0])
        assert (step.terminated[-1], step.truncated[-1]) == (terminated[0], truncated[0])
        has_ended = terminated[0] or truncated[0]
        yield (step.final_obs if has_ended else step.obs)[-1], obs[0], time, action
        if has_ended:
            time, ends = 0, ends + 1
            yield step.obs[-1], alone.step(np.array([action]))[0][0], 0, None
    assert ends


@pytest.mark.parametrize(("game", "difficulty"), [("starpilot", "hard"), ("maze", "easy")])
def test_procgen_s_frames_are_yuv_with_a_clock_and_the_action_on_every_channel(game, difficulty):
    actions = np.random.default_rng(0).integers(15, size=520, dtype=np.int32)
    config = SimulatorConfig(difficulty=difficulty, workers=2)
    task = f"{game.title()}{difficulty.title()}-v0"
    with Pool(f"procgen:{game}", {}, config, len(SEEDS)) as pool:
        for ours, raw, time, action in beside_envpool(pool, task, actions):
            red, green, blue = raw.astype(float)
            y = 0.299 * red + 0.587 * green + 0.114 * blue
            clock = np.full((64, 64), int(255 * time / 1000))
            exact = np.dstack([y, 0.492 * (blue - y) + 128, 0.877 * (red - y) + 128, clock])
            if action is not None:
                exact[4 * action : 4 * action + 4, :4] = 255
            assert ours.dtype == np.uint8
            assert np.abs(ours - exact.clip(0, 255)).max() <= 1  # Y is rounded, then U and V.
            assert_array_equal(ours[..., 3], exact[..., 3])


@pytest.mark.parametrize(("name", "limit"), [("Hopper", 1001), ("Reacher", 51)])
def test_mujoco_s_observations_are_float32_with_a_clock(name, limit):
    with Pool(f"mujoco:{name}", {}, SimulatorConfig(workers=2), len(SEEDS)) as pool:
        assert pool.description[2:4] == (limit, name)
        shape = pool.description.action_space.shape
        actions = np.random.default_rng(0).uniform(-1, 1, (120, *shape)).astype(np.float32)
        for ours, raw, time, _ in beside_envpool(
            pool, f"{name}-v4", actions, max_episode_steps=limit
        ):
            assert_array_equal(ours, np.append(raw, time / limit).astype(np.float32), strict=True)


def test_procgen_s_time_limits():
    bossfight = describe("procgen:bossfight", {}, SimulatorConfig())
    assert bossfight.time_limit == 8000
    assert "at 4000 steps" in bossfight.notes[0]
    config = SimulatorConfig(time_limit=2, color="rgb", embed_action=False)
    with Pool("procgen:coinrun", {}, config, 1, renders=True) as pool:
        first = pool.reset(np.array([0]))[0].copy()
        assert_array_equal(pool.render(), first[..., :3])
        assert [pool.step(np.array([4])).truncated[0] for _ in range(4)] == [0, 1, 0, 1]
        assert not np.array_equal(pool.restart(np.array([True]))[0], first)  # Another level.
        assert_array_equal(pool.reset(np.array([0]))[0], first)


def test_mujoco_takes_a_version_and_arguments_and_draws_without_jax():
    kwargs = {"exclude_current_positions_from_observation": False}
    config = SimulatorConfig(embed_time=False)
    with Pool("mujoco:HalfCheetah-v5", kwargs, config, 1, renders=True) as pool:
        assert pool.reset(np.array([0])).shape == (1, 18)
        image = pool.render()
        assert (image.ndim, image.dtype) == (3, np.uint8)
        assert image.std() > 10
        assert "jaxlib" not in Path(f"/proc/{pool.pids[0]}/maps").read_text()


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        ("procgen:coinrn", {}, "Did you mean 'coinrun'"),
        ("mujoco:Cheetah", {}, "Did you mean 'HalfCheetah'"),
        ("mujoco:Hopper", {"num_envs": 4}, "does not take env_kwargs.num_envs"),
        ("procgen:coinrun", {"num_level": 200}, "Did you mean 'num_levels'"),
    ],
)
def test_bad_input_is_explained(env, kwargs, message):
    with pytest.raises(InputError, match=message):
        describe(env, kwargs, SimulatorConfig())


def test_a_broken_qt_is_explained(tmp_path, monkeypatch):
    import envpool

    if envpool.__version__ != "1.2.5":
        pytest.skip("Only envpool 1.2.5 is known to use the system's Qt.")
    (tmp_path / "libQt5Gui.so.5").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(InputError, match="apt install libqt5gui5"):
        describe("procgen:ninja", {}, SimulatorConfig())
