import json
import statistics
from pathlib import Path

import pytest

from jaxrl_suite import plan, train
from jaxrl_suite.api import planning
from jaxrl_suite.planning.episodes import POLICIES
from tests.support.helpers import call, reference_cases, slow_but_the_first
from tests.support.samples import sample

QUICK = ["horizon=3", "rollouts=20"]
both = pytest.mark.xdist_group("pe and pe-discrete")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    small = {"widths": 16, "total_steps": 1000, "validation_size": 64, "learning_rate": 0.02}
    sweep, out = {"model": ["pe-discrete", "pe"]}, tmp_path_factory.mktemp("models")
    return train("ensemble/cancer", sweep=sweep, out=out, **small).path


@pytest.mark.reference
@pytest.mark.parametrize("task", slow_but_the_first(["pendulum", "cartpole", "acrobot", "cancer"]))
def test_episodes_score_as_the_original_s(task):
    result = plan(
        "oracle",
        "random,continuous_planning",
        env=f"oderl-{task}",
        episodes=16,
        noisy_observations=False,
    )
    for row, model in zip(result["policies"], ("random", "oracle"), strict=True):
        episodes = reference_cases("ensemble.json", "episodes")
        theirs = [case for case in episodes if (case["env"], case["model"]) == (task, model)]
        error = statistics.stdev(row["by_episode"]["reward"]) * (1 / 16 + 1 / len(theirs)) ** 0.5
        assert abs(row["reward"] - statistics.fmean(x["reward"] for x in theirs)) < 4 * error
        assert row["observations"] == theirs[0]["observations"]
        assert row["utility"] - row["reward"] == pytest.approx(
            theirs[0]["utility"] - theirs[0]["reward"], abs=1e-3
        )


def test_an_episode_depends_on_its_seed_alone():
    def rewards(**options):
        result = plan("oracle", "random", env="oderl-cancer", **options)
        return result["policies"][0]["by_episode"]["reward"]

    many = rewards(episodes=35)  # Two batches, with padding.
    assert len(set(many)) == 35
    assert rewards(episodes=1, seed=33) == pytest.approx(many[33:34], rel=1e-5)


@pytest.mark.slow
@both
def test_all_five_policies_from_a_sweep_over_the_model(run, capfd):
    args = ("--policy", "all", "--episodes", 3, "--plot", "plots/episode.png", "--json")
    code, out, err = call(capfd, "plan", run, *QUICK, "warm_start=true", *args)
    result = json.loads(out)
    rows = {row["policy"]: row for row in result["policies"]}
    assert (code, tuple(rows)) == (0, POLICIES)
    assert "Warning" not in err
    assert err.count("(tuned)") == 2
    assert result["utility"] == pytest.approx(result["reward"] - result["observations"] / 2)
    assert rows["continuous_planning"]["normalized_reward"] == pytest.approx(100)
    assert rows["discrete_planning"]["reward"] != rows["continuous_planning"]["reward"]
    assert rows["active_observing_control"]["observations"] < 13
    assert Path("plots/episode.png").read_bytes().startswith(b"\x89PNG")


def test_the_table_is_for_people(capfd):
    args = (
        "oracle",
        "env=oderl-cancer",
        *QUICK,
        "--policy",
        "random",
        "--policy",
        "continuous_planning",
    )
    *_, header, random, planned, _, _ = call(capfd, "plan", *args, "dt=0.5")[1].splitlines()
    assert "normalized utility" in header
    assert " 10.0 ± 0.0 " in random
    assert " 100.0 ± " in planned


@pytest.mark.slow
def test_a_published_file_gets_the_original_s_switches_and_threshold(monkeypatch):
    [file], seen, play = sample("ensemble/pe_oderl-cancer*"), [], planning.play
    monkeypatch.setattr(planning, "play", lambda own, *rest: seen.append(own) or play(own, *rest))
    result = plan(file, "active_observing_control", episodes=2, rollouts=50, stop_at_threshold=True)
    [own] = seen
    assert (own.config.noisy_observations, own.config.scale_particle_actions) == (False, False)
    assert own.config.stop_at_threshold
    assert result["threshold"] == own.threshold == pytest.approx(6.7602999)
    assert result["observations"] < 7
    assert result["reward"] > -60, "random gets -123"

    finer = plan(file, "active_observing_control", episodes=1, rollouts=5, horizon=2, dt=0.2)
    assert seen[1].measures, "the published threshold is for another step"
    assert finer["threshold"] != result["threshold"]


BAD = {
    "nowhere --policy random": "no run or file",
    "oracle --policy random": "Set env=NAME",
    "oracle env=pendulum --policy random": "Did you mean 'oderl-pendulum'",
    "oracle env=oderl-cancer --policy active_observing_control": "never unsure",
    "oracle env=oderl-cancer --policy random --member 1": "no member 1",
    "RUN --policy active": "Did you mean 'active_observing_control'",
    "RUN --policy random horizn=3": "Did you mean 'horizon'",
    "RUN --policy random horizon=0": "horizon=0",
    "RUN --policy random episodes=3": "--episodes 3",
    "RUN --policy random activation=relu": "for a torch file",
    "RUN --policy random env=oderl-acrobot": "The model has volume, drug",
    "RUN --policy random env_params.noise=1": "Did you mean 'observation_noise'",
    "RUN --policy random dt=0.015": "whole simulator steps",
    "RUN --policy random --episodes 0": "at least 1",
    "RUN --policy random --member 2": "no member 2",
    "RUN --policy random --threshold 1": "Drop --threshold",
    "RUN --policy random --plot x.txt": ".png",
    "RUN --policy random --plot RUN/run.json/x.png": "Cannot write",
    "RUN --policy discrete_planning dt=0.2": "predicts steps of 0.4",
    "RUN --policy all --threshold 1": "cannot share one",
    "RUN --policy discrete_monitoring --threshold auto": "or tune",
    "RUN --policy discrete_monitoring --threshold nan": "or tune",
}


@both
@pytest.mark.parametrize("line", BAD)
def test_bad_input_exits_2_before_any_episode(line, run, capfd, monkeypatch):
    monkeypatch.delattr(planning, "play")
    code, out, err = call(capfd, "plan", *line.replace("RUN", str(run)).split())
    assert (code, out, len(err.splitlines())) == (2, "", 1)
    assert BAD[line] in err


def test_a_plot_replaces_only_the_same_plan_s_earlier_plot(capfd):
    command = ("plan", "oracle", "env=oderl-cancer", "--policy", "random", "--plot", "a.png")
    Path("a.png").write_text("mine")
    code, _, err = call(capfd, *command)
    assert (code, "--overwrite" in err, Path("a.png").read_text()) == (2, True, "mine")
    assert call(capfd, *command, "--overwrite")[0] == call(capfd, *command)[0] == 0
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
    assert call(capfd, *command, "--seed", 1)[0] == 2
