"""PPO's parts in whole runs: combinations, frozen agents and curricula."""

import itertools
import shutil

import jax
import numpy as np
import pytest

from jaxrl_suite import InputError, load_run, train, trees
from jaxrl_suite.ppo.frozen import Frozen
from jaxrl_suite.ppo.trainer import PPO
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.traced import TracedTrainer
from jaxrl_suite.run.trust import build_sweep
from jaxrl_suite.trainer import SavedMember
from tests.support.envs import Probe
from tests.support.helpers import EVERY_PPO_PART, RND, SMALL_PPO, TOY, TVF, call, outcome

ARCHITECTURES = [
    {"architecture": name, "distil.enabled": distils}
    for name, distils in itertools.product(("single", "separate", "dual"), (False, True))
    if (name, distils) != ("single", True)
]
COMBINATIONS = [a | b | c for a, b, c in itertools.product(ARCHITECTURES, ({}, TVF), ({}, RND))]


def name_of(values):
    parts = [key.split(".")[0] for key, on in values.items() if "enabled" in key and on]
    return "-".join([values["architecture"], *parts])


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(EVERY_PPO_PART, id="everything", marks=pytest.mark.slow),
        *(pytest.param(c, id=name_of(c), marks=pytest.mark.presets) for c in COMBINATIONS),
    ],
)
def test_a_combination_resumes_to_the_same_bits(values):
    settings = SMALL_PPO | values
    train("ppo/cartpole", out="cut", stop_after=200, **settings)
    run = train("ppo/cartpole", out="cut", **settings)
    assert run.members[0].status == "finished"
    assert outcome("cut") == outcome(train("ppo/cartpole", **settings).path)
    assert run.evaluate(2)[0]["score"] > 5


@pytest.mark.slow
@pytest.mark.parametrize("values", COMBINATIONS, ids=name_of)
def test_every_combination_keeps_the_contract(values):
    config = PPO.Config.parse({"env": Probe, "normalize_observations": True, "widths": 4} | values)
    traced = TracedTrainer(PPO, config, config.hypers())
    for column, key in (("distilLoss", "distil"), ("tvfLoss", "tvf"), ("rndLoss", "rnd")):
        assert (column in traced.metrics) == values.get(f"{key}.enabled", False)


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ("architecture=single distil.enabled=true", "Set architecture=dual"),
        ("architecture=single reference_policy=x", "Set architecture=dual"),
        ("reference_policy=x init_from=x", "Keep one"),
        ("shaping.agent=~nowhere/run", "nowhere"),
        ("rnd.enabled=true normalize_observations=false", "needs normalize_observations=true"),
        ("distil.enabled=true distil.batch_size=200", "does not divide distil.batch_size=200"),
        ("distil.enabled=true distil.target=return env=Pendulum-v1", "needs discrete actions"),
        ("tvf.enabled=true tvf.max_horizon=100", "0 to 100 has only 101"),
        ("tvf.enabled=true tvf.trimming=timelimit", "Set bootstrap_time_limits=false"),
        ("tvf.enabled=true tvf.trim_advantages=average", "trimming is off"),
        (
            "tvf.enabled=true tvf.trim_advantages=average tvf.trimming=timelimit tvf.gamma=1 "
            "bootstrap_time_limits=false",
            "cannot be rediscounted",
        ),
        ("tvf.enabled=true tvf.feature_window=4 tvf.feature_sparsity=0.5", "Keep one"),
        ("tvf.enabled=true tvf.feature_window=65", "64 features"),
        ("curriculum.gravty.start=1 curriculum.gravty.until_step=5", "gravity"),
        ("curriculum.gravity.until_step=5", "needs curriculum.gravity.start"),
        ("curriculum.gravity.start=1 curriculum.gravity.end=2", "Set env_params.gravity"),
        (
            "curriculum.tau.start=1 curriculum.tau.from_step=9 curriculum.tau.until_step=5",
            "after its end",
        ),
        (
            "env=Acrobot-v1 curriculum.link_length_2.start=2 curriculum.link_length_2.until_step=5",
            "never reads",
        ),
        ("log_final_obs=4", "entries 0 to 3"),
        ("log_action_std=true", "needs continuous actions"),
    ],
)
def test_an_invalid_combination_exits_2_and_says_why(capfd, tmp_path, given, reason):
    code, _, error = call(capfd, "train", "ppo/cartpole", *given.split())
    assert (code, reason in error) == (2, True), error
    assert not list(tmp_path.iterdir())


def test_a_swept_time_limit_gives_each_member_its_own_horizons():
    values = {"trainer": "ppo", "env": "CartPole-v1", **TVF, "tvf.max_horizon": None}
    sweep = build_sweep(Request(values, {"env_params.max_steps_in_episode": [20, 50]}))
    firsts = [PPO(sweep.point_of(group[0]).config) for group in sweep.groups()]
    assert [ppo.description["horizons"][-1] for ppo in firsts] == [20, 50]


PROBE = SMALL_PPO | {"trainer": "ppo", "env": Probe, "gamma": 0.5, "learning_rate": 0.01}
PROBE |= {"env_params": {"length": 2, "action_reward": 8.0}, "total_steps": 6400}
PROBE |= {"normalize_observations": True, "log_interval": 3200}


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """It is always right, so the two states of an episode are worth 12 and 8."""
    out = tmp_path_factory.mktemp("teacher")
    run = train(
        PROBE, normalize_rewards=True, total_steps=19_200, anneal_learning_rate=True, out=out
    )
    assert run.members[0].score > 15.5
    return run


def critic_of(run):
    opened = run._opened
    weights, hyper = opened.tree_of(0, opened.weights.of(0)), opened.point_of(0).hyper
    obs = np.float32([[1, 0], [1, 1]])
    return opened.trainer_of(0).trainer.agent.estimates(hyper, weights, obs).value


@pytest.mark.xdist_group("teacher")
@pytest.mark.slow
class TestFrozenAgents:
    def test_shaping_is_in_raw_units_and_leaves_logged_returns_alone(self, teacher):
        shutil.copytree(teacher.path, "teacher")
        settings = {"widths": 8, "learning_rate": 0, "shaping": {"from_step": 3200}}
        train(PROBE, out="run", stop_after=4000, **settings, **{"shaping.agent": "teacher:0"})
        shutil.move("teacher", "moved")
        assert 6 < load_run("run", env=Probe).evaluate(200)[0]["score"] < 10
        with pytest.raises(InputError, match="frozen agent"):
            train(PROBE, out="run", **settings)
        log = train(PROBE, out="run", **settings, **{"shaping.agent": "moved"}).progress()
        # ½ · 8 − 12 at the first step, and 0 − 8 at the second.
        for statistic in ("Min", "Max"):
            np.testing.assert_allclose(log[f"ShapingShapedReward{statistic}"], [0, -8], atol=0.3)
        assert (log["ReturnMin"].tolist(), log["ReturnMax"].tolist()) == ([0, 0], [16, 16])

    def test_a_swept_agent_may_move(self, teacher):
        shutil.copytree(teacher.path, "moved")
        for place in (teacher.path, "moved"):
            run = train(PROBE, out="run", stop_after=0, sweep={"shaping.agent": [None, place]})
        assert [member.status for member in run.members] == ["stopped"] * 2

    def test_a_reference_policy_stays_as_it_is_while_its_values_are_learned(self, teacher):
        run = train(PROBE, reference_policy=teacher, learning_rate=0.03, distil={"enabled": True})
        own, theirs = run.weights(), teacher.weights()
        np.testing.assert_equal(own["params"]["policy_net"], theirs["params"]["policy_net"])
        np.testing.assert_equal(own["obs_moments"], theirs["obs_moments"])
        np.testing.assert_allclose(critic_of(run), [12, 8], atol=0.5)

    def test_an_agent_that_does_not_fit_is_refused(self, teacher):
        with pytest.raises(InputError, match=r"Add widths=\[16\] activation=tanh"):
            train(PROBE, reference_policy=teacher, widths=8, activation="relu")
        with pytest.raises(InputError, match=r"Add observation_epsilon=0\.003"):
            train(PROBE, reference_policy=teacher, sweep={"observation_epsilon": [0.003, 10]})
        with pytest.raises(InputError, match="this task's observations"):
            train("ppo/cartpole", shaping={"agent": teacher})
        with pytest.raises(InputError, match="no PPO agent"):
            train(PROBE, shaping={"agent": train(TOY)})


@pytest.mark.slow
def test_a_curriculum_moves_every_iteration_and_is_swept_and_logged():
    values = {"env": "tests.support.envs:ContinuousProbe", "env_params": {"step_reward": 10.0}}
    values |= {"total_steps": 640, "log_interval": 320, "episode_window": 320, "learning_rate": 0}
    values |= {"log_action_std": True, "log_std_init": -1, "log_final_obs": [1]}
    values |= {"curriculum.step_reward.until_step": 640}
    base = {key: value for key, value in PROBE.items() if key != "env_params"}
    run = train(base | values, sweep={"curriculum.step_reward.start": [0, 20]})
    for member, (rewards, returns) in enumerate([([4, 9], [2, 7]), ([16, 11], [18, 13])]):
        log = run.progress(member)
        np.testing.assert_allclose(log["agent/step_reward"], rewards, rtol=1e-6)
        np.testing.assert_allclose(log["ReturnAverage"], returns, rtol=1e-6)
    assert log["finalObs1Min"].tolist() == [1, 1], "the time after the last action"
    np.testing.assert_allclose(
        log["agent/std1"], 1.5 * np.exp(-1), rtol=1e-6
    )  # Half the bounds' span.
    assert run.evaluate(2, member=0)[0]["score"] == 10
    plain = load_run(run.path, trust_code=True, curriculum=None, env_params=None)
    assert plain.evaluate(2, member=1)[0]["score"] == 0


@pytest.mark.slow
def test_init_from_keeps_its_masks_and_warns_of_other_horizons(capfd):
    given = PROBE | TVF | {"tvf.feature_sparsity": 0.5}
    train(given, out="first", stop_after=0)
    with pytest.raises(InputError, match=r"needs tvf\.feature_sparsity=0\.5"):
        train(given, init_from="first", sweep={"tvf.feature_sparsity": [0.5, 0.9]})
    assert "other horizons" not in capfd.readouterr().err
    train(given, init_from="first", tvf={"max_horizon": 60}, stop_after=0)
    assert "other horizons" in capfd.readouterr().err


def test_the_potential_of_a_tvf_agent_is_rediscounted():
    values = {"env": Probe, **TVF, "tvf.max_horizon": 3, "tvf.gamma": 1, "gamma": 0.5}
    ppo = PPO(PPO.Config.parse(values | {"shaping.agent": "x", "value_head_scale": 0}))
    weights = jax.jit(ppo.agent.init)(ppo.config.hypers(), jax.random.key(0))
    weights.params["value_net"]["tvf_head"]["bias"] = np.arange(4, dtype=np.float32)
    saved = SavedMember(ppo.config.flat(), trees.to_arrays(weights), ppo.description)
    frozen = Frozen("shaping.agent", saved, ppo.config, ppo.task)
    assert frozen.potential(frozen.critic, np.ones((1, 2), np.float32)) == 1 + 0.5 + 0.25
    assert "trained with shaping.agent" in frozen.check_critic()[0]
