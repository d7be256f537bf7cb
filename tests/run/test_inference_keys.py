"""Saved weights are used only under the keys that give them the function that was trained."""

import json
import shutil
from pathlib import Path

import pytest

from jaxrl_suite import InputError, load_run, train
from jaxrl_suite.trainer import static
from tests.formats.values import SETS
from tests.support.helpers import call
from tests.support.toy import Walk


@pytest.fixture(autouse=True)
def _examples():
    shutil.copytree(SETS[0], ".", dirs_exist_ok=True)


@pytest.mark.parametrize(
    "line",
    [
        "eval ppo activation=sigmoid",
        "eval ppo observation_epsilon=3",
        "eval ppo log_std_scale=2",
        "eval ensemble normalize=false",
        "eval evolution activation=sigmoid",
        "eval imitation net_use_bn=false",
        "certify ppo activation=sigmoid --return-range -100 0",
        "certify evolution last_activation=relu",
        "record ppo observation_epsilon=3 --out new.npz",
        "train ppo/config.yaml activation=sigmoid init_from=ppo --out new",
        "train ppo/config.yaml --sweep observation_epsilon=0.003,3 init_from=ppo --out new",
        "train ensemble/config.yaml normalize=false init_from=ensemble --out new",
    ],
)
def test_a_key_that_changes_what_the_weights_compute_is_refused(line, capfd):
    code, _, err = call(capfd, *line.split())
    key = next(word for word in line.split() if "=" in word).partition("=")[0]
    assert code == 2
    assert "would change what the weights of" in err
    assert f"They were trained with {key}=" in err
    assert not list(Path().glob("new*"))


def test_other_keys_stay_free():
    same = {"activation": load_run("ppo").config["activation"]}
    run = load_run("ppo", precision="high", greedy=True, env_params={"g": 3}, **same)
    assert run.evaluate(1)[0]["score"] < 0


class Newer(Walk):
    class Config(Walk.Config):
        gain: float = static(2.0, "A new key.", inference=True, formerly=1.0)
        rate: float = static(0.5, "A key whose default has changed.", formerly=0.1)


def test_a_stored_run_goes_on_with_the_defaults_of_its_release():
    options = {"total_steps": 40}
    train(Newer, gain=1, rate=0.1, out="old", stop_after=2, **options)
    record = json.loads(Path("old/run.json").read_text())
    del record["config"]["gain"]
    Path("old/run.json").write_text(json.dumps(record))

    def values(**given):
        config = train(Newer, **options | given).config
        return config["gain"], config["rate"]

    assert load_run("old", trainer=Newer).evaluate(1)[0]["score"] is not None
    assert values(init_from="old") == (1, 0.5)
    with pytest.raises(InputError, match=r"trained with gain=1\.0"):
        values(init_from="old", gain=2)
    assert values(out="old") == (1, 0.1)
    assert values() == (2, 0.5)
