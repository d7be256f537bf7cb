"""What distillation, masks, RND and curricula do to an iteration."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxrl_suite.ppo import curriculum, distillation, returns
from jaxrl_suite.ppo.novelty import Novelty
from jaxrl_suite.ppo.part_configs import RNDConfig
from jaxrl_suite.ppo.phases import Phase
from jaxrl_suite.ppo.trainer import PPO
from jaxrl_suite.run.traced import TracedTrainer
from tests.ppo.test_iteration import BASE, build, rollout_of, samples_of, stepper
from tests.support.envs import ContinuousProbe

DNA = {"architecture": "dual", "distil.enabled": True}
RND = {"normalize_observations": True, "rnd.enabled": True, "rnd.features": 8}
TVF = {"tvf.enabled": True, "tvf.value_heads": 4, "tvf.max_horizon": 6}
KEY = jax.random.key(0)


def moved(change):
    return float(optax.tree.norm(change)) > 0


def test_a_part_that_is_off_adds_nothing_to_the_program():
    def traced(values):
        config = PPO.Config.parse(BASE | values)
        return TracedTrainer(PPO, config, config.hypers())

    idle = {"tvf.value_heads": 3, "tvf.gamma": 0.5, "rnd_opt.epochs": 9, "distil.period": 2}
    plain, other = traced({}), traced(idle)
    assert not [key for key in other.reads if key.startswith(("tvf", "rnd", "distil", "shaping"))]
    assert other.fingerprint() == plain.fingerprint()
    assert [note.split()[0] for note in other.trainer.idle_keys.values()] == [
        "distil.period",
        "tvf.value_heads",
        "rnd_opt.epochs",
    ]
    config = PPO.Config.parse(BASE | TVF | RND | {"tvf.trimming_mode": "random", "rnd.channel": 1})
    assert list(PPO(config).idle_keys) == ["tvf.trimming_mode", "rnd.channel"]


def test_distillation_trains_the_actor_alone_in_the_last_iteration_of_its_period():
    step = stepper(**DNA, **{"distil.period": 3, "distil_opt.learning_rate": 0.01})
    for i, is_due in ((0, False), (1, False), (2, True), (3, False)):
        change, metrics = step(i, learning_rate=0)
        assert moved(change["policy_net"]["encoder"]) == is_due
        assert not moved(change["value_net"])
        assert metrics["Diagnostics/CumUpdates"].value == 8 + 4 * is_due
        assert metrics["distilLoss"].filled == 4 * (i >= 2)
        assert float(metrics["Diagnostics/CumReplayRatio"].value) == pytest.approx(
            4 + 2 * (i >= 2) / (i + 1)
        )


@pytest.mark.slow
@pytest.mark.parametrize("order", ["after_policy", "before_policy"])
def test_the_reference_is_the_policy_just_before_the_phase(order):
    _, metrics = stepper(**DNA, learning_rate=0.03, **{"distil.order": order})()
    assert metrics["distilConstraint"][0] == pytest.approx(0, abs=1e-6)
    assert metrics["distilConstraint"][-1] > 1e-5
    assert (abs(metrics["klTrue"][0]) < 1e-6) == (order == "after_policy")


def test_a_subset_is_taught_the_updated_critic():
    ppo, hyper, weights, rollout = rollout_of(**DNA, **{"distil.batch_size": 32})

    @jax.jit
    def taught(later):
        samples, state = samples_of(ppo, hyper, weights, rollout), ppo.learner.init(hyper, later)
        _, refreshed = ppo.learner.phases[2].run(hyper, state, samples, 0, lambda *args: args)
        return samples.distil_targets, refreshed.distil_targets

    later = jax.tree.map(lambda x: x, weights)
    later.params["value_net"]["value_head"]["bias"] += 1
    stored, fresh = taught(later)
    np.testing.assert_allclose(fresh, stored + 1, atol=1e-5)
    assert ppo.learner.phases[2].is_partial


@pytest.mark.parametrize("target", ["return", "advantage"])
def test_the_other_targets_fit_the_head_of_the_action_taken(target):
    ppo, hyper, weights, rollout = rollout_of(**DNA, **{"distil.target": target})
    prepare = jax.jit(functools.partial(samples_of, ppo))
    samples = prepare(hyper | {"lambda_value": 0.6}, weights, rollout)
    values = ppo.agent.estimates(hyper, weights, samples.obs).value
    wanted = samples.targets - values * (target == "advantage")
    np.testing.assert_allclose(samples.distil_targets[:, 0], wanted, atol=1e-5)

    policy = samples.old_policy
    batch = samples._replace(distil_policy=policy)
    guess = jnp.where(jax.nn.one_hot(samples.actions, 2), samples.distil_targets + 2, 99)
    assert float(distillation.loss(ppo.config.distil, 1, policy, guess, batch, None)[0]) == (
        pytest.approx(2)
    )


def test_a_gaussian_s_deviation_is_not_distilled():
    step = stepper(**DNA, env=ContinuousProbe, **{"distil_opt.learning_rate": 0.01})
    change, _ = step(learning_rate=0)
    assert moved(change["policy_net"]["policy_head"])
    assert not moved(change["policy_net"]["log_std"])


def test_few_heads_keep_the_last():
    assert [distillation.kept_heads(8, most).tolist() for most in (1, 3)] == [[7], [0, 3, 7]]
    assert distillation.kept_heads(3, 9).tolist() == [0, 1, 2]


@pytest.mark.parametrize("mask", [{"tvf.feature_window": 4}, {"tvf.feature_sparsity": 0.75}])
@pytest.mark.slow
def test_masked_weights_stay_zero_in_both_networks(mask):
    ppo, hyper, state = build(**DNA, **TVF, **RND, **mask)
    before, after = state.learner.weights, jax.jit(ppo.step)(hyper, {}, state, 0)[0].learner.weights
    for net, head in (("value_net", "tvf_head"), ("policy_net", "distil_head")):
        first, last = (weights.params[net][head]["kernel"] for weights in (before, after))
        kept = after.tvf_masks[net]
        assert 0.1 < kept.mean() < 0.4
        np.testing.assert_array_equal(last != 0, kept)
        np.testing.assert_array_equal(last != first, kept)
    value = [weights.params["value_net"]["value_head"]["bias"] for weights in (before, after)]
    assert (value[0] != value[1]).tolist() == [False, True], "TVF replaces only the ordinary value"
    np.testing.assert_equal(*jax.tree.map(np.array, (before.rnd_target, after.rnd_target)))
    assert moved(optax.tree.sub(*(w.params["rnd_predictor"] for w in (before, after))))


def test_the_intrinsic_advantage_is_added_before_standardising():
    ppo, hyper, weights, rollout = rollout_of(**RND)
    samples = jax.jit(functools.partial(samples_of, ppo))(
        hyper | {"rnd.scale": 0.3}, weights, rollout
    )
    found = ppo.agent.estimates(hyper, weights, samples.obs)
    both = samples.targets - found.value + 0.3 * (samples.intrinsic_targets - found.intrinsic)
    np.testing.assert_allclose(samples.advantages, (both - both.mean()) / both.std(), atol=1e-4)


def test_the_predictor_s_subset_is_drawn_from_the_whole_rollout():
    config = PPO.Config.parse(BASE | RND | {"rnd_opt.minibatch_size": 8})
    choose = functools.partial(Phase(config, "rnd", (), None).choose, jnp.arange(64))
    subsets = np.asarray(jax.jit(jax.vmap(choose))(jax.random.split(KEY, 400)))
    assert {len(set(subset)) for subset in subsets} == {16}
    np.testing.assert_allclose(np.bincount(subsets.ravel()) / 400, np.full(64, 0.25), atol=0.09)


@pytest.mark.parametrize(
    ("shape", "channel", "read"),
    [((36, 36, 3), 0, [1, 0, 0]), ((36, 36, 3), -1, [0, 0, 1]), ((5, 5, 3), 0, [1, 1, 1])],
)
def test_rnd_reads_the_newest_frame_of_an_image_and_all_of_anything_else(shape, channel, read):
    novelty = Novelty(RNDConfig(features=4, channel=channel), None)

    @jax.jit
    def gradient(key):
        inputs = jax.random.normal(key, (1, *shape))
        return jax.grad(lambda x: novelty.error(*novelty.init(inputs, key), x).sum())(inputs)

    assert gradient(KEY).any((0, 1, 2)).tolist() == read


def test_shaping_adds_up_to_minus_the_first_potential():
    potentials = jax.random.normal(KEY, (7, 1))
    dones, discounts = jnp.arange(6)[:, None] == 5, 0.9 ** np.arange(6)
    for final in (0.0, 2.0):  # A true end, and a time limit.
        term = returns.shaping_term(dones, potentials, jnp.full((6, 1), final), 0.9)
        np.testing.assert_allclose(discounts @ term, 0.9**6 * final - potentials[0], atol=1e-6)


def test_a_curriculum_holds_ramps_and_holds():
    ramps = {
        "clock": {"start": 0.2, "from_step": 100, "until_step": 300},
        "length": {"start": 7, "until_step": 640},
    }
    hyper = PPO.Config.parse(BASE | {"curriculum": ramps}).hypers()
    found = curriculum.parameters_at(hyper, ramps, jnp.array([0.0, 100, 200, 400, 700]))
    np.testing.assert_allclose(found["env_params.clock"], [0.2, 0.2, 0.6, 1, 1], rtol=1e-6)
    assert found["env_params.length"].tolist() == [7, 6, 6, 4, 3]
