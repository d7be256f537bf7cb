"""The options that G.pt's recipe needs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_suite.diagnostics.episodes import init_episodes, recent_return, record_episodes
from jaxrl_suite.io.yaml_text import read_yaml
from jaxrl_suite.ppo import returns
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.ppo.learner import run_epochs
from jaxrl_suite.ppo.phases import Phase
from jaxrl_suite.ppo.trainer import PPO
from jaxrl_suite.run.placement import Placement
from jaxrl_suite.run.presets import find_config
from jaxrl_suite.run.program import Program
from jaxrl_suite.run.traced import TracedTrainer
from tests.support.envs import Probe


def recipe(**changes):
    values = read_yaml(find_config("ppo/gpt-cartpole")) | changes
    return PPOConfig.parse({k: v for k, v in values.items() if PPOConfig.field_of(k)})


@pytest.mark.parametrize("iteration", [0, 123, 499])
def test_the_rate_follows_a_cosine_by_epoch(iteration):
    config = recipe()
    rates = Phase(config, "policy", (), None).learning_rates(config.hypers(), 1 - iteration / 500)
    wanted = 3e-4 * (1 + np.cos(np.pi * (iteration + np.arange(8) / 8) / 500)) / 2
    np.testing.assert_allclose(rates, wanted, rtol=1e-5)


def test_unshuffled_minibatches_come_in_order_each_at_its_epoch_s_rate():
    config = recipe(num_envs=1, minibatch_size=8, epochs=2, optimizer="sgd", max_grad_norm=None)
    phase, params = Phase(config, "policy", ("net",), None), {"net": jnp.zeros(16)}

    def loss(own, batch, key):
        return (own["net"][batch] * (batch + 1)).sum(), {"batch": batch}

    args = (
        jnp.array([1.0, 0.5]),
        loss,
        params,
        phase.init(config.hypers(), params),
        jnp.arange(16),
    )
    after, _, stats = run_epochs(phase, {}, *args, jax.random.key(0))
    np.testing.assert_array_equal(stats["batch"].reshape(2, 16), [range(16)] * 2)
    np.testing.assert_allclose(after["net"], -1.5 * np.arange(1, 17))


def test_the_unbiased_deviation_divides_by_one_less():
    np.testing.assert_allclose(returns.standardize(jnp.array([1.0, 3, 5]), 0.0, 1), [-1, 0, 1])


def test_biases_are_uniform_and_the_deviation_is_that_of_twice_its_parameter():
    config = recipe(log_std_init=-1)
    agent = PPO(config).agent
    params = jax.jit(agent.init)(config.hypers(), jax.random.key(0)).params
    biases = []
    for net in params.values():
        for layer, fan_in in (("dense_0", 4), ("dense_1", 32)):
            biases.append(net["encoder"][layer]["bias"] * fan_in**0.5)
    assert len(np.unique(biases)) == 128
    np.testing.assert_allclose(
        [np.min(biases, 1), np.max(biases, 1)], [[-1] * 4, [1] * 4], atol=0.2
    )
    assert 0 < abs(params["policy_net"]["policy_head"]["bias"]) < 32**-0.5
    assert params["policy_net"]["log_std"] == -0.5
    assert agent.distribution(params, jnp.zeros((1, 1))).log_std == -1


def test_the_recent_return_covers_its_window_and_is_0_before_any_episode():
    rewards = jnp.arange(1.0, 6)[:, None]
    episodes, _ = record_episodes(init_episodes(1, 3), rewards, rewards > 0, 1.0)
    assert (recent_return(init_episodes(1, 3)), recent_return(episodes)) == (0, 4)


def test_the_first_return_is_earned_in_whole_episodes():
    config = recipe(env=Probe(), **{"env_params.length": 7, "env_params.step_reward": 2})
    trainer, hyper = PPO(config), config.hypers()
    first = jax.jit(lambda key: trainer.emit(hyper, (), trainer.init(hyper, (), key), True))
    assert first(jax.random.key(0))["return"] == 14


def test_the_chunk_lowers_for_accelerators_with_its_emissions():
    config = recipe()
    traced = TracedTrainer(PPO, config, config.hypers())
    program = Program(traced, config.hypers(), Placement(jax.devices(), 256), 128, emits=True)
    assert (
        "callback" not in program.trace_chunk().lower(lowering_platforms=("cuda", "tpu")).as_text()
    )
    assert program.capacity * 256 * 1250 * 4 <= 4 * 2**20, "emissions bound a chunk's length"
