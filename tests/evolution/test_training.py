"""Evolution through the Python API and the command."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces

from jaxrl_suite import InputError, load_run, train
from jaxrl_suite.evolution.config import EvolutionConfig
from tests.support.envs import ContinuousProbe
from tests.support.helpers import BOWL, ROOT, SUPPORT, call, outcome

swept = pytest.mark.xdist_group("evolved bowl")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("bowl")
    return train(BOWL, seeds=2, sweep={"lr_mu": [0.1, 3]}, log_interval=1, out=out)


@swept
def test_the_mean_finds_the_minimum_and_the_deviation_shrinks(run):
    weights, log = run.weights(0, "last"), run.progress(0)
    np.testing.assert_allclose(weights["mu"], 1, atol=0.3)
    assert (weights["logvar"] < np.log(4) - 1).all()
    assert log["Cost"][-1] == pytest.approx(run.members[0].score)
    assert log["Cost"][-1] < log["Cost"][0] / 3
    # Adam's first step moves every weight by its rate.
    assert log["MuStepNorm"][0] == pytest.approx(0.1 * 3**0.5, rel=1e-3)
    assert log["LogvarStepNorm"][0] == pytest.approx(0.05 * 3**0.5, rel=1e-3)
    assert log["Sigma"][-1] == pytest.approx(np.exp(weights["logvar"] / 2).mean(), rel=1e-5)
    assert min(log["MuGradNorm"].min(), log["LogvarGradNorm"].min()) > 0


@swept
def test_best_is_what_the_cheapest_generation_was_drawn_from_and_a_restore_is_exact(run):
    log = run.progress(2)
    np.testing.assert_array_equal(log["BestCost"], np.minimum.accumulate(log["Cost"]))
    cheapest = int(log["Cost"].argmin())
    cut = train(run.path / "config.yaml", out="cut", stop_after=cheapest)
    np.testing.assert_equal(cut.weights(2, "last"), run.weights(2, "best"))
    assert (run.weights(2, "last")["mu"] != run.weights(2, "best")["mu"]).all()
    train("cut", trust_code=True)
    assert outcome("cut") == outcome(run.path)


@swept
def test_init_from_keeps_the_seeds_of_both_runs(run, capfd):
    later = train(
        BOWL, init_from=f"{run.path}:1", start_seed=300, stop_after=0, plot_parameters=True
    )
    np.testing.assert_array_equal(later.weights()["mu"], run.weights(1)["mu"])
    assert later.weights()["trained_on"].tolist() == [100, 303]
    assert (later.path / "parameters.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="overlap the training seeds, 100 to 303"):
        later.certify(10, seed=95)
    later.evaluate(2, seed=99)
    assert "Seeds 99 to 100 overlap" in capfd.readouterr().err


def test_failed_rollouts_are_counted_and_steered_away_from():
    run = train(BOWL, cost=f"{SUPPORT}/costs.py:cliff", grad_method="utility", log_interval=5)
    failures = np.diff(run.progress()["CumNonFiniteCosts"], prepend=0)
    assert failures[0] > 20 > 4 * failures[-1]
    assert run.members[0].results["CumNonFiniteCosts"] == failures.sum()
    assert run.members[0].results["BestCost"] > 0
    assert run.weights()["mu"][0] > 0.5
    with pytest.raises(InputError, match="NaN"):
        train(BOWL, cost=f"{SUPPORT}/costs.py:cliff", stop_after=0).certify(10)


def test_a_generation_that_mostly_fails_is_not_the_best():
    run = train(BOWL, cost=f"{SUPPORT}/costs.py:island", total_steps=12, log_interval=1, lr_mu=0)
    log = run.progress()
    assert log["NonFiniteShare"].min() > 0.5
    assert log["BestCost"][-1] == log["Cost"][np.lexsort((log["Cost"], log["NonFiniteShare"]))[0]]
    assert log["BestCost"][-1] > np.nanmin(log["Cost"])


def test_one_pair_warns_and_leaves_the_deviation_alone(capfd):
    run = train(BOWL, num_policy_eval=1)
    assert "σ stays as it starts" in capfd.readouterr().err
    assert set(run.progress()["LogvarStepNorm"]) == {0}


@pytest.mark.slow
def test_a_flax_policy_learns_continuous_actions_in_a_swept_environment():
    objects = {"env": ContinuousProbe(), "network": nn.Dense(2, use_bias=False)}
    settings = {"total_steps": 200, "sigma_init": 0.1, "lr_mu": 0.03, "mu_init": "network"}
    sweep = {"env_params.action_reward": [1.0, 3.0]}
    config = {"trainer": "evolution", "plot_parameters": False, **settings}
    run = train(config, sweep=sweep, **objects)
    policy = load_run(run.path, **objects).policy(1)
    np.testing.assert_allclose(policy([[1, 0], [-1, 0]]), [[0.5, -0.5], [-0.5, 0.5]], atol=0.1)
    assert (policy([1, 0], jax.random.key(0)) != policy([1, 0])).all()
    assert policy([99, 0]).tolist() == [2, -1], "actions are clipped"
    result = run.evaluate(4)[1]
    assert result["score"] == -result["return"] > 0
    assert result["length"] == 1
    with pytest.raises(InputError, match="--return-range LOW HIGH"):
        run.certify()
    with pytest.raises(InputError, match="--show parameters"):
        run.draw("rollout.png")


DEFAULTS = {"trainer": "evolution", "plot_parameters": False, "log_interval": 1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "target", "unit"), [(2000, 1, 1), (500, 0.01, 1e6), (5, 20, 1e-3), (1, 0.003, 1)]
)
def test_the_defaults_descend_a_quadratic_of_any_size_and_scale(size, target, unit):
    def cost(weights, key):
        return unit * jnp.mean((weights - target) ** 2)

    run = train(DEFAULTS, cost=cost, num_params=size, total_steps=80)
    assert run.progress()["Cost"][-1] < run.progress()["Cost"][0]
    assert cost(run.weights(0, "last")["mu"], None) < cost(jnp.zeros(size), None) / 3


@pytest.mark.slow
def test_the_defaults_fit_a_deep_network_and_restore_with_their_adapted_rate():
    network = nn.Sequential([nn.Dense(16), nn.tanh, nn.Dense(16), nn.tanh, nn.Dense(1)])
    x = jnp.linspace(-2, 2, 16)[:, None]

    def cost(variables, key):
        return jnp.mean((network.apply(variables, x) - jnp.sin(2 * x)) ** 2)

    config = DEFAULTS | {"cost": cost, "network": network, "input_shape": [1], "total_steps": 80}
    run = train(config)
    assert run.evaluate(1)[0]["score"] < 0.1, "the best constant costs 0.44"
    train(config, out="cut", stop_after=20)
    assert train(config, out="cut").members[0].params_sha256 == run.members[0].params_sha256


def test_the_robots_keep_the_original_s_defaults():
    config = EvolutionConfig.parse({"task": "biped", "total_steps": 1})
    assert (config.sigma_init, config.lr_mu, config.lr_logvar) == (2, 1, 0.01)


class Thermostat(ContinuousProbe):
    """Takes a setting from 20 to 30, or as much higher as `clock` says. The best is 23."""

    def merit(self, action, cue):
        return -jnp.abs(action[0] - 23)

    def action_space(self, params):
        return spaces.Box(20.0, 29.0 + params.clock, (1,))


IN_DEGREES = nn.Sequential([nn.Dense(1), lambda x: 25 + 5 * jnp.tanh(x)])


@pytest.mark.slow
@pytest.mark.parametrize("network", [None, nn.Dense(1), IN_DEGREES], ids=["mlp", "plain", "own"])
def test_actions_start_inside_far_bounds_and_are_learned(network):
    objects = {"env": Thermostat()} | ({"network": network} if network else {"widths": [8]})
    run = train(DEFAULTS, total_steps=60, env_params={"action_reward": 1.0}, **objects)
    action = run.policy()([1, 0])
    assert abs(action - 23) < 0.5
    assert run.evaluate(4)[0]["return"] > -0.5
    wider = load_run(run.path, env_params={"clock": 9.0}, **objects)
    assert wider.policy()([1, 0]) == action
    run.certify(4, policies=2, return_range=(-7, 0), out="out")
    assert 20 < run.policy(1, certificate="out")([1, 0]) < 26


def test_the_example_of_a_cost_and_a_network_learns():
    cost = train(ROOT / "examples/cost.yaml", total_steps=40, plot_parameters=False).progress()[
        "Cost"
    ]
    assert cost[-1] < cost[0] / 3


BAD = {
    "biped task=none": "Say what to minimise",
    "biped task=bipd": "Did you mean 'biped'",
    "biped env=CartPole-v1": "Both task and env",
    "biped grad_method=NES": "'ES' or 'utility'",
    "biped env_params.alpha=1": "Unknown key 'env_params.alpha'",
    "biped env_params.num_steps=0": "env_params.num_steps=0",
    "biped return_range=0,1": "return_range needs env",
    "biped num_policy_eval=0": "num_policy_eval=0",
    "biped num_policy_eval=1e9": "A generation may have",
    "biped start_seed=4294967290": "2**32",
    "biped sigma_init=0": "sigma_init=0",
    "biped --sweep delta=0.1,0.2": "no effect",
    "cartpole env=biped": "task=biped",
    "cartpole return_range=5,5": "LOW below HIGH",
    f"cartpole network={ROOT}/examples/cost.py:controller": "nn.Dense(2)",
    f"biped task=none cost={SUPPORT}/costs.py:bowl": "num_params=N",
    f"biped task=none cost={SUPPORT}/costs.py:two_costs num_params=3": "not one cost",
    "biped task=none cost=bowl num_params=3": "should be a function",
}


@pytest.mark.parametrize("line", BAD, ids=lambda line: line.replace(str(ROOT), ""))
def test_bad_input_exits_2_and_writes_nothing(line, capfd, tmp_path):
    code, _, err = call(capfd, "train", *f"evolution/{line}".split())
    assert (code, list(tmp_path.iterdir())) == (2, [])
    assert BAD[line] in err
