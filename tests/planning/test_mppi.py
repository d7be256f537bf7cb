import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_suite import MPPI, InputError, RunError

KEY = jax.random.key(0)


def planner(dynamics=lambda obs, action: action, target=0.0, low=-1, high=1, **options):
    def reward(obs, action):
        return -((obs - jnp.asarray(target)) ** 2).sum()

    return MPPI(dynamics, reward, low, high, **{"horizon": 1, "temperature": 0.01, **options})


def test_it_finds_the_optimum_inside_or_on_any_bounds():
    low, high = [1, -30, 4], [2, 0, 4]
    act = planner(target=[1.2, 5, 0], low=low, high=high, rollouts=4001).act
    np.testing.assert_allclose(act(KEY, np.zeros(3))[0], [1.2, 0, 4], atol=0.05)


def test_the_noise_has_the_stated_covariance():
    noise = planner(low=[-1] * 3, sigma=2, rollouts=50_000).noise(KEY)[:, 0]
    np.testing.assert_allclose(np.cov(noise.T), 4 * (np.eye(3) + 1) / 2, atol=0.1)


def test_rollouts_that_are_not_finite_never_win():
    half = planner(lambda obs, action: jnp.where(action > 0, jnp.nan, action), target=1)
    assert -0.05 < half.act(KEY, [0])[0][0] <= 0
    none = planner(lambda obs, action: action * jnp.inf)
    for act, obs in ((none.act, 0), (half.act, np.nan)):
        with pytest.raises(RunError, match="finite"):
            act(KEY, [obs])
    assert np.isnan(jax.jit(none.act)(KEY, [0])[0])
    assert none.update(jnp.zeros(1), jnp.full((1, 1), 0.5), none.noise(KEY)).plan == 0.5


def test_a_rollout_earns_the_reward_of_its_last_step_and_none_after_it():
    def move(obs, action):
        return jnp.where(obs > 1.5, jnp.nan, obs + action)

    ending = MPPI(move, lambda obs, _: obs[0], -1, 1, terminated=lambda obs, _: obs[0] > 1.5)
    noise = jnp.float32([[1, 1, 1, 1], [1, 0, 0, 1], [1, -1, 0, 0]])[..., None]
    assert ending.update(jnp.zeros(1), None, noise).costs.tolist() == [-3, -5, -1]


def test_a_warm_start_goes_on_from_the_plan_before():
    act = planner(low=0, high=10, horizon=3, sigma=1e-4).act
    action, plan = act(KEY, [0], jnp.array([[0.1], [0.8], [-0.4]]))
    np.testing.assert_allclose(plan[:, 0], [0.8, -0.4, 0], atol=1e-3)
    np.testing.assert_allclose([action, act(KEY, [0])[0]], [[9], [5]], atol=1e-2)


def test_the_penalty_keeps_to_where_the_members_agree():
    def members(obs, action):
        return jnp.stack([action + jnp.maximum(action, 0), action - jnp.maximum(action, 0)])

    actions = [planner(members, 0.8, disagreement_penalty=x).act(KEY, [0])[0][0] for x in (0, 1)]
    np.testing.assert_allclose(actions, [0.8, 0.3], atol=0.03)


def test_act_is_compiled_once_and_can_be_vmapped():
    traces = []
    act = planner(lambda obs, action: traces.append(1) or obs + action).act
    act(KEY, [0.0])
    once = len(traces)
    act(jax.random.key(1), np.ones(1, int))
    assert len(traces) == once
    actions, _ = jax.vmap(act)(jax.random.split(KEY), jnp.array([[0.5], [-0.3]]))
    np.testing.assert_allclose(actions[:, 0], [-0.5, 0.3], atol=0.03)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"low": 2}, "low ≤ high"),
        ({"high": np.inf}, "finite"),
        ({"low": [0, 0], "high": [1, 1, 1]}, "bounds"),
        ({"horizon": 0}, "horizon"),
        ({"temperature": 0}, "temperature"),
        ({"disagreement_penalty": 1}, "needs an ensemble"),
        ({"dynamics": lambda obs, action: jnp.zeros(2)}, r"should return \[1\]"),
        ({"dynamics": lambda obs, action: np.asarray(obs)}, "test_mppi.py, line"),
    ],
)
def test_bad_input(options, cause):
    with pytest.raises(InputError, match=cause):
        planner(**options).act(KEY, [0])
