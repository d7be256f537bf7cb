import ale_py
import cv2
import numpy as np
import pytest
from ale_py import roms
from numpy.testing import assert_array_equal

from jaxrl_suite.envs.simulators.config import SimulatorConfig
from jaxrl_suite.envs.simulators.pool import Pool, describe
from jaxrl_suite.errors import InputError

pytestmark = pytest.mark.host


def emulator(rom):
    ale = ale_py.ALEInterface()
    ale.setFloat("repeat_action_probability", 0.0)
    ale.loadROM(roms.get_rom_path(rom))
    return ale


def grey(screen):
    small = cv2.resize(screen, (84, 84), interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)


def play(env, seeds, actions, **keys):
    """Return the observations, [time, copy, ...], under one sequence of actions."""
    with Pool(env, {}, SimulatorConfig(**keys), len(seeds)) as pool:
        first = pool.reset(np.array(seeds)).copy()
        return np.array([first] + [pool.step(np.full(len(seeds), a)).obs.copy() for a in actions])


@pytest.mark.parametrize(
    ("game", "rom", "limit", "ends"),
    [("Breakout", "breakout", 27_000, "terminated"), ("ms_pacman", "ms_pacman", 90, "truncated")],
)
def test_observations_match_a_frame_by_frame_computation(game, rom, limit, ends):
    ale, rng, seed = emulator(rom), np.random.default_rng(0), 2**32 - 1
    noops, moves = np.random.default_rng(seed), ale.getMinimalActionSet()

    def start():
        ale.reset_game()
        for _ in range(noops.integers(1, 31)):
            ale.act(ale_py.Action.NOOP)
        return [grey(ale.getScreenRGB())] * 4, 0

    def observation():
        return np.dstack([*frames[::-1][:4], np.full((84, 84), int(255 * time / limit))])

    config = SimulatorConfig(terminal_on_life_loss=True, time_limit=90 if limit == 90 else None)
    seen = dict.fromkeys(["terminated", "truncated", "life_lost", "reward"], 0)
    with Pool(f"atari:{game}", {}, config, 1, renders=True) as pool:
        assert pool.description.time_limit == limit
        frames, time = start()
        assert_array_equal(pool.reset(np.array([seed]))[0], observation())
        for action in rng.integers(len(moves), size=450):
            step, lives, screens, reward = pool.step(np.array([action])), ale.lives(), [], 0
            while len(screens) < 4 and not ale.game_over():
                reward += ale.act(moves[action])
                screens.append(ale.getScreenRGB())
            screen = np.max(screens[2:] or screens[-1:], axis=0)
            frames, time = [*frames, grey(screen)], time + 1
            frames[-1][4 * action : 4 * action + 4, :4] = 255
            expected = {
                "terminated": ale.game_over(),
                "truncated": time == limit,
                "life_lost": 0 < ale.lives() < lives,
                "reward": reward,
            }
            assert {key: getattr(step, key)[0] for key in seen} == expected
            seen = {key: seen[key] + expected[key] for key in seen}
            if ale.game_over() or time == limit:
                assert_array_equal(step.final_obs[0], observation())
                frames, time = start()
            else:
                assert_array_equal(pool.render(), screen)
            assert_array_equal(step.obs[0], observation())
    assert seen[ends]
    assert seen["reward"]
    assert seen["life_lost"] >= 4 or ends == "truncated"


def test_a_frame_is_the_area_mean_in_grey_and_nothing_presses_fire():
    plain = {"noop_max": 0, "frame_stack": 1, "embed_time": False, "embed_action": False}
    obs = play("atari:Breakout", [0], [0] * 30, **plain)[:, 0, ..., 0]
    ale = emulator("breakout")
    ale.reset_game()
    fine = ale.getScreenRGB().repeat(2, axis=0).repeat(21, axis=1)
    exact = fine.reshape(84, 5, 84, 40, 3).mean(axis=(1, 3)) @ [0.299, 0.587, 0.114]
    assert np.abs(obs[0] - exact).max() <= 1  # Two roundings, of a half each.
    assert_array_equal(obs[2:], np.broadcast_to(obs[2], obs[2:].shape))  # No ball is served.


def test_with_sticky_actions_a_copy_depends_on_its_seed_alone():
    actions = np.random.default_rng(0).integers(18, size=40)
    keys = {"sticky_actions": 0.25, "full_action_space": True, "noop_max": 0}
    three = play("atari:Pong", [1, 2, 2**31 + 2], actions, workers=2, **keys)
    assert_array_equal(play("atari:Pong", [2**31 + 2], actions, **keys)[:, 0], three[:, 2])
    assert len({three[:, row].tobytes() for row in range(3)}) == 3


def test_the_spaces_follow_the_keys():
    usual = describe("atari:Pong", {}, SimulatorConfig())
    assert (usual.observation_space.shape, usual.action_space.n) == ((84, 84, 5), 6)
    assert (usual.observation_space.dtype, usual.label) == (np.uint8, "Pong")
    config = SimulatorConfig(color="rgb", frame_size=64, frame_stack=2, full_action_space=True)
    with Pool("atari:Pong", {"mode": 1}, config, 1) as pool:
        assert pool.description.action_space.n == 18
        assert pool.reset(np.array([0])).shape == (1, 64, 64, 7)


@pytest.mark.parametrize(
    ("game", "kwargs", "message"),
    [
        ("Pnog", {}, "Did you mean 'Pong'"),
        ("Combat", {}, "no mode for one player"),
        ("Pong", {"mode": 7}, r"has \[0, 1\]"),
        ("Pong", {"record_screen_dir": "."}, "takes mode and difficulty"),
    ],
)
def test_bad_input_is_explained(game, kwargs, message):
    with pytest.raises(InputError, match=message):
        describe(f"atari:{game}", kwargs, SimulatorConfig())
