"""Imported models of Stable-Baselines3 get the inputs that they were trained on."""

import collections
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import yaml

from jaxrl_suite import InputError, import_run, load_run
from jaxrl_suite.envs.simulators.config import SimulatorConfig
from jaxrl_suite.envs.simulators.pool import Pool
from jaxrl_suite.torch_io import AsNumPy
from tests.support import sb3
from tests.support.helpers import call
from tests.support.samples import sample

CARTPOLE = "gymnasium:CartPole-v1"
TIME_FEATURE = "sb3_contrib.common.wrappers.TimeFeatureWrapper"
ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"
GAINS = np.float32([1, 1, 10, 2, -5])


def box(low, high, dtype=np.float32):
    low, high = (np.asarray(end, dtype) for end in (low, high))
    return sb3.space("box.Box", _shape=low.shape, low=AsNumPy(low), high=AsNumPy(high))


def choice(n, start=0):
    return sb3.space("discrete.Discrete", n=n, start=start, _shape=())


def balancer(path="model.zip", last=(0, 1), **fields):
    """A linear CartPole policy that is level while its last input is 1, and leans as that falls."""
    state = sb3.tensors(action_net=(2, 5), value_net=(1, 5))
    del state["log_std"]
    state["action_net.weight"], state["action_net.bias"] = (
        np.stack([0 * GAINS, GAINS]),
        -GAINS[-1] * np.float32([0, 1]),
    )
    spaces = {"observation_space": box([-9] * 4 + [last[0]], [9] * 4 + [last[1]])}
    return sb3.write(path, state, **{"action_space": choice(2), **spaces, **fields})


def own_score(episodes=20):
    """Play the balancer in Gymnasium, with the share of time that is left."""
    env, steps = gymnasium.make("CartPole-v1"), 0
    for seed in range(episodes):
        (obs, _), time, is_over = env.reset(seed=seed), 0, False
        while not is_over:
            obs, _, *ends, _ = env.step(int(GAINS @ [*obs, 1 - time / 500] > GAINS[-1]))
            time, is_over = time + 1, any(ends)
        steps += time
    return steps / episodes


def zoo(env_id="CartPole-v1", env_kwargs=None, **config):
    """Write the zoo's settings as it does, and return where its final model goes."""
    folder = Path(f"{env_id}_1", env_id)
    folder.mkdir(parents=True)
    files = {"config.yml": config, "args.yml": {"env": env_id, "env_kwargs": env_kwargs}}
    for name, values in files.items():
        (folder / name).write_text(yaml.dump(collections.OrderedDict(values)))
    return folder.with_name(f"{env_id}.zip")


def score(capfd, *args, episodes=20):
    assert call(capfd, "import", *args, "--out", "run")[0] == 0
    out = call(capfd, "eval", "run", "--episodes", episodes, "--json")[1]
    return json.loads(out)["members"][0]["score"]


@pytest.mark.simulators
@pytest.mark.parametrize(("task", "least"), [("Walker2d", 2300), ("Swimmer", 255)])
def test_the_zoo_s_mujoco_agents_score_as_they_did(task, least, capfd):
    [folder] = sample(f"sb3-zoo/{task}-v3_1")
    assert score(capfd, folder, f"env=mujoco:{task}", episodes=100) > least


@pytest.mark.host
@pytest.mark.parametrize(("task", "published"), [("CartPole-v1", 500), ("MountainCar-v0", -110.4)])
def test_the_zoo_s_classic_agents_score_as_they_did(task, published, capfd):
    [folder] = sample(f"sb3-zoo/{task}_1")
    found = score(capfd, folder, f"env=gymnasium:{task}", episodes=100)
    assert found == pytest.approx(published, abs=6)  # Three standard errors of MountainCar's mean.


@pytest.mark.host
def test_a_model_s_clock_counts_down(capfd):
    found = score(capfd, balancer(), f"env={CARTPOLE}", "simulator.embed_time=true")
    assert found == pytest.approx(own_score(), rel=0.05)
    assert found > 250
    with pytest.raises(InputError, match=r"simulator\.clock=remaining"):
        load_run("run").export("out/", to="original")


@pytest.mark.host
@pytest.mark.parametrize(
    ("fields", "keys", "clock"),
    [
        ({"_last_original_obs": [[0, 0, 0, 0, 1]]}, {}, "remaining"),
        ({"_last_original_obs": [[0, 0, 0, 0, 0]]}, {"embed_time": True}, "elapsed"),
        ({"_last_original_obs": [[0, 0, 0, 0, 0.5]]}, {"embed_time": True}, None),
        ({"_last_obs": [[0, 0, 0, 0, 0]], "_last_episode_starts": [1]}, {}, None),
        ({}, {"clock": "elapsed"}, "elapsed"),
        ({}, {}, None),
    ],
)
def test_a_last_input_is_a_clock_only_if_something_shows_it(fields, keys, clock):
    file = balancer(**{key: sb3.array(x) for key, x in fields.items()})
    given = {"env": CARTPOLE, "normalize_observations": False, "simulator": keys}
    if clock is None:
        with pytest.raises(InputError, match="nothing shows that it is a clock"):
            import_run(file, "run", **given)
    else:
        found = import_run(file, "run", **given).config["simulator"]
        assert (found["embed_time"], found["clock"]) == (True, clock)


@pytest.mark.host
def test_the_zoo_s_folder_gives_wrappers_arguments_schedules_and_statistics():
    config = {"env_wrapper": [TIME_FEATURE], "normalize": True, "learning_rate": "lin_2.5e-4"}
    file = balancer(zoo(env_kwargs={"sutton_barto_reward": True}, **config))
    balancer(file.with_name("best_model.zip"), gamma=0.5)
    with pytest.raises(InputError, match="trained under VecNormalize"):
        import_run(file.parent, "run", env=CARTPOLE)
    sb3.write_normalizer([3] * 5, [1] * 5, file.with_suffix("") / "vecnormalize.pkl")
    run = import_run(file.parent, "run", env=CARTPOLE)
    wanted = {"gamma": 0.9, "learning_rate": 2.5e-4, "anneal_learning_rate": True, "greedy": True}
    assert run.config.items() >= wanted.items()
    assert run.config["simulator"]["clock"] == "remaining"
    assert run.config["env_kwargs"] == {"sutton_barto_reward": True}
    np.testing.assert_array_equal(run.weights()["obs_moments"]["mean"], 3)

    step = balancer(file.with_name("rl_model_64_steps.zip"))
    sb3.write_normalizer([7] * 5, [1] * 5, file.with_name("rl_model_vecnormalize_64_steps.pkl"))
    np.testing.assert_array_equal(import_run(step, "step").weights()["obs_moments"]["mean"], 7)


@pytest.mark.host
@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"env_wrapper": [{"rl_zoo3.wrappers.FrameSkip": {"skip": 2}}]}, "wrapper 'FrameSkip'"),
        ({"vec_env_wrapper": "mine.Noisy"}, "wrapper 'Noisy'"),
        ({"env_wrapper": {TIME_FEATURE: {"test_mode": True}}}, "with those arguments"),
        ({"env_wrapper": ATARI_WRAPPER}, "Give env=atari:GAME"),
        ({"env_wrapper": 3}, "not as the zoo writes it"),
        ({"env_kwargs": {"maker": "os:system"}}, "may import as code"),
    ],
)
def test_what_we_cannot_repeat_of_the_zoo_s_settings_is_refused(config, cause):
    with pytest.raises(InputError, match=cause):
        import_run(balancer(zoo(**config)), "run", env=CARTPOLE)


@pytest.mark.host
def test_statistics_beside_two_models_belong_to_neither():
    trained = {"_last_original_obs": sb3.array([[0] * 5])}
    sb3.write_normalizer([3] * 5, [1] * 5, "vec_normalize.pkl")
    assert import_run(balancer(**trained), "run").config["normalize_observations"]
    with pytest.raises(InputError, match="--vec-normalize"):
        import_run(balancer("other.zip", **trained), "other")


@pytest.mark.host
def test_a_discrete_space_that_sb3_counted_from_0_is_not_played():
    with pytest.raises(InputError, match="start at -1"):
        import_run(balancer(action_space=choice(2, start=-1)), "run", env=CARTPOLE)


class Parts(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, names):
        parts = [
            (name, gymnasium.spaces.Box(-1, 1, (size,)))
            for name, size in zip(names, (2, 3), strict=True)
        ]
        self.observation_space = gymnasium.spaces.Dict(parts)


@pytest.mark.host
def test_a_dictionary_is_flattened_only_in_the_order_that_the_model_knew():
    assert import_run(balancer(), "run", env=Parts, env_kwargs={"names": "ab"}).members
    with pytest.raises(InputError, match="takes flat observations"):
        import_run(balancer(), "other", env=Parts, env_kwargs={"names": "ba"})


def idle_atari_model(path):
    rng, shapes = np.random.default_rng(0), {"action_net": (4, 2), "value_net": (1, 2)}
    layers = {"cnn.0": (32, 4, 8, 8), "cnn.2": (64, 32, 4, 4), "cnn.4": (64, 64, 3, 3)}
    shapes |= {f"features_extractor.{x}": s for x, s in (layers | {"linear.0": (2, 3136)}).items()}
    state = {f"{x}.weight": rng.normal(0, 0.01, s).astype(np.float32) for x, s in shapes.items()}
    state |= {f"{x}.bias": np.zeros(s[0], np.float32) for x, s in shapes.items()}
    state["action_net.bias"][0] = 100
    return sb3.write(
        path,
        state,
        policy_class=sb3.class_named(sb3.POLICIES, "ActorCriticCnnPolicy"),
        observation_space=box(np.zeros((4, 84, 84)), np.full((4, 84, 84), 255), np.uint8),
        action_space=choice(4),
    )


@pytest.mark.host
def test_fire_is_pressed_and_the_stack_is_emptied_for_each_life_of_an_atari_model():
    wrapper = {ATARI_WRAPPER: {"noop_max": 3}}
    file = idle_atari_model(zoo("BreakoutNoFrameskip-v4", env_wrapper=[wrapper], frame_stack=4))
    config = SimulatorConfig(**import_run(file, "run", env="atari:Breakout").config["simulator"])
    assert config.noop_max == 3
    with Pool("atari:Breakout", {}, config, 1) as pool:
        starts = [pool.reset(np.zeros(1, int)).copy()]
        for _ in range(1000):
            if (step := pool.step(np.zeros(1, int))).terminated:
                break
            starts += [step.obs.copy()] if step.life_lost else []
        assert step.terminated
    assert [obs.any((0, 1, 2)).tolist() for obs in starts] == [[True, False, False, False]] * 5


@pytest.mark.host
def test_atari_frames_that_we_cannot_make_are_refused():
    with pytest.raises(InputError, match="would draw on the frames"):
        import_run(
            idle_atari_model("a.zip"), "run", env="atari:Pong", simulator={"embed_action": True}
        )
    with pytest.raises(InputError, match="skips frames itself"):
        import_run(idle_atari_model(zoo("Breakout-v4")), "run", env="atari:Breakout")
