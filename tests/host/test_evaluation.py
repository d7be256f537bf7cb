"""Videos, and an agent of the DNA code on its own game."""

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

from jaxrl_suite import InputError, import_run, torch_io, train
from tests.support import dna
from tests.support.envs import Probe
from tests.support.helpers import SMALL_PPO, call

# The reader of videos forks.
pytestmark = [pytest.mark.host, pytest.mark.filterwarnings("ignore:os.fork")]


def frames_of(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    width, height = next(reader)["size"]
    return np.stack([np.frombuffer(x, np.uint8).reshape(height, width, 3) for x in reader])


@pytest.mark.parametrize("env", ["gymnasium:CartPole-v1", "CartPole-v1", "Breakout-MinAtar"])
def test_a_video_has_a_frame_for_each_step_of_the_episode_that_is_scored(env, capfd):
    run = train("ppo/cartpole", env=env, seeds=2, stop_after=0, **SMALL_PPO)
    [found] = run.evaluate(1, member=1, seed=3, video="out/a.mp4")
    assert "ALSA" not in capfd.readouterr().err
    frames = frames_of("out/a.mp4")
    assert len(frames) == found["length"] > 3
    assert np.abs(frames[0].astype(int) - frames[-1]).max() > 50
    with pytest.raises(InputError, match="exists"):
        run.evaluate(1, video="out/a.mp4")


def test_a_gif_and_what_cannot_be_filmed(capfd):
    run = train("ppo/cartpole", env="Catch-bsuite", stop_after=0, **SMALL_PPO)
    assert call(capfd, "eval", run.path, "--episodes", 1, "--video", "a.gif")[0] == 0
    with Image.open("a.gif") as gif:
        assert gif.n_frames == 9
    assert call(capfd, "eval", run.path, "--video", "a.avi")[0] == 2
    with pytest.raises(InputError, match=r"render\(state, params\)"):
        train("ppo/cartpole", env=Probe, stop_after=0, **SMALL_PPO).evaluate(video="b.mp4")


def pong_checkpoint():
    """An agent that moves down for the first half of the time limit, and up after that."""
    layers = {"conv1": (2, 5, 8, 8), "conv2": (4, 2, 4, 4), "conv3": (4, 4, 3, 3), "fc": (8, 196)}
    shapes = {f"encoder.{name}": shape for name, shape in layers.items()}
    shapes |= {"policy_head": (18, 8), "value_head": (1, 8), "advantage_head": (18, 8)}
    net = {"log_std": np.zeros(18, np.float32)}
    for name, shape in shapes.items():
        net[f"{name}.weight"] = np.zeros(shape, np.float32)
        net[f"{name}.bias"] = np.zeros(shape[0], np.float32)
    net["encoder.conv1.weight"][0, 4, 0, 0] = 1  # The clock, handed on through every layer.
    for name in ("conv2", "conv3", "fc"):
        net[f"encoder.{name}.weight"].flat[0] = 1
    net["policy_head.weight"][3, 0], net["policy_head.bias"][4] = 2000, 1000
    state = {f"{name}.{key}": x for name in ("policy_net", "value_net") for key, x in net.items()}
    return dna.checkpoint(state, obs_rms=dna.running(np.zeros((5, 84, 84)), np.ones((5, 84, 84))))


def test_a_checkpoint_of_the_dna_code_plays_its_game_and_trains_on(capfd):
    flags = {"env_type": "atari", "env_name": "Pong", "env_timeout": 150, "env_warmup_period": 5}
    flags |= {"env_full_action_space": True, "env_repeat_action_probability": 0.25}
    flags |= {"model_encoder": "nature", "model_encoder_args": "{'base_channels': 2}"}
    flags |= {"env_reward_clipping": "sqrt", "env_repeated_action_penalty": 0.25}
    flags |= {"env_max_repeated_actions": 31, "distil_opt_epochs": 0, "epochs": 0.000256}
    run = import_run(dna.write("theirs", pong_checkpoint(), **flags), "run")
    assert not capfd.readouterr().err
    assert (run.config["env"], run.config["simulator"]["sticky_actions"]) == ("atari:Pong", 0.25)
    [found] = run.evaluate(2, video="pong.mp4")
    assert (found["length"], -5 < found["score"] < 0) == (150, True)
    paddle = frames_of("pong.mp4")[:, 2 * 36 : 2 * 192, 2 * 141 + 1, 1] > 150
    assert (paddle[60, -12:].any(), paddle[140, :12].any()) == (True, True)

    more = train("run/config.yaml", init_from="run", out="more")
    assert more.progress()["penalizedFractionAverage"].tolist() == [0.5]
    before, after = (each.weights()["params"]["value_net"]["value_head"] for each in (run, more))
    assert after["bias"] < before["bias"]
    back = torch_io.load(more.export("back/", to="original"), stand_ins=True)
    assert back["model_state_dict"].keys() == pong_checkpoint()["model_state_dict"].keys()
