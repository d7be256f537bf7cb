"""The observation policies, on a model whose uncertainty is known in closed form."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_suite.envs.control import Pendulum
from jaxrl_suite.planning import episodes
from jaxrl_suite.planning.config import ObservingConfig
from jaxrl_suite.planning.episodes import Controller
from jaxrl_suite.planning.mppi import Prediction
from jaxrl_suite.planning.scores import Totals, score_policies
from jaxrl_suite.planning.task_model import TaskModel
from jaxrl_suite.planning.uncertainty import Forecast

KEY = jax.random.key(0)


class Linear(Pendulum):
    def reward(self, obs, action):
        return obs[..., 2]


@dataclasses.dataclass
class Diffusion:
    """The reward's deviation is the root of the time since the observation, times `gain`."""

    gain: object = lambda action: 1

    def predict(self, obs, action, delta=None):
        return Prediction(obs, jnp.ones_like(obs) * delta * self.gain(action) ** 2, obs[..., 0] * 0)


def controller(policy, threshold=np.inf, model=None, noise=0.0, **options):
    config = ObservingConfig(**{"horizon": 6, "rollouts": 8, "particles": 20_000, **options})
    return Controller(
        policy, TaskModel(Linear(), 0.1, model or Diffusion()), config, noise, threshold
    )


def first_wait(own):
    return int(jax.jit(lambda key: own.advance(own.start(key)))(KEY).tick)


def test_deviations_grow_as_the_model_says():
    model = TaskModel(Linear(), 0.1, Diffusion())
    deviations = Forecast(model, jnp.zeros(3), jnp.zeros((4, 1)), 20_000, KEY).deviations()
    np.testing.assert_allclose(deviations**2, [0.1, 0.2, 0.3, 0.4], rtol=0.04)


def test_active_observing_waits_until_the_threshold_is_reached():
    def wait(threshold, **options):
        own = controller(episodes.ACTIVE, threshold, **options)
        return own.advance(own.start(KEY)).tick

    # The last midpoints are 7/16 and 9/16 of a step. Below one step the least interval holds.
    times = np.array([0.244, 0.156, 0.044, 0, 9, np.nan])
    assert jax.jit(jax.vmap(wait))(np.sqrt(times)).tolist() == [24, 15, 10, 10, 60, 10]
    sooner = jax.jit(jax.vmap(lambda threshold: wait(threshold, min_interval=0.2)))
    assert sooner(np.sqrt([0.044, 0])).tolist() == [4, 2]


@pytest.mark.parametrize(
    ("policy", "options", "ticks"),
    [
        (episodes.RANDOM, {}, 10),
        (episodes.DISCRETE, {"rows": 3}, 30),
        (episodes.CONTINUOUS, {"min_interval": 0.3}, 3),
        (episodes.CONTINUOUS, {"observations": 32}, 16),
        (episodes.MONITORING, {"threshold": 0.35**0.5}, 30),
        (episodes.MONITORING, {"threshold": 0}, 10),
    ],
)
def test_how_long_a_policy_acts_blind(policy, options, ticks):
    assert first_wait(controller(policy, **options)) == ticks


def test_the_original_s_monitoring_skips_unsure_rows():
    class Known:
        def deviations(self):
            return jnp.array([0.0, 2, 0, 2, 2, 0])

    own = controller(episodes.MONITORING, 1, stop_at_threshold=False)
    rows, ticks = own._queue(jnp.arange(6.0)[:, None], Known(), 500)
    assert (rows[:3, 0].tolist(), ticks) == ([0, 2, 5], 30)


def test_tuning_takes_the_lower_median_and_the_original_leaves_out_the_limit():
    def tuned(**options):
        own = controller(episodes.ACTIVE, **options).tuner()
        return jax.jit(lambda key: own.advance(own.start(key)))(KEY).summed_deviations

    assert tuned() == pytest.approx(0.3**0.5, rel=0.02)
    by_action = Diffusion(lambda action: action)
    ratio = tuned(model=by_action) / tuned(model=by_action, scale_particle_actions=False)
    assert ratio == pytest.approx(Linear.limit, rel=1e-4)


def test_the_controller_sees_noise_unless_it_is_switched_off():
    def actions(**options):
        config = ObservingConfig(horizon=5, rollouts=20, **options)

        def first(noise):
            own = Controller(episodes.CONTINUOUS, TaskModel(Pendulum(), 0.1), config, noise)
            return own.advance(own.start(KEY)).actions[0, 0]

        return jax.jit(jax.vmap(first))(jnp.array([0.0, 0.5])).tolist()

    clean, noisy = actions()
    assert actions(noisy_observations=False) == pytest.approx([clean, clean])
    assert abs(noisy - clean) > 0.01


def test_scores_are_normalised_between_random_and_continuous_planning():
    def played(rewards, count):
        observed = np.tile(np.arange(500) < count, (3, 1))
        rewards = np.outer(rewards, np.ones(500))
        return Totals.of(episodes.Episode(*[None] * 5, observed, None, None, rewards))

    rewards = np.array([-1, 0, 1])
    policies = {
        episodes.RANDOM: played(rewards - 4, 50),
        episodes.CONTINUOUS: played(rewards - 2, 50),
        episodes.ACTIVE: played(rewards - 3, 20),
    }
    active = score_policies(policies, 50)[episodes.ACTIVE]
    assert (active["reward"], active["observations"], active["utility"]) == (-3, 20, -5)
    assert (active["normalized_reward"], active["normalized_utility"]) == (50, 200)
    half = 50 * 4.302653 / 3**0.5
    assert active["normalized_utility_interval"] == pytest.approx([200 - half, 200 + half])
