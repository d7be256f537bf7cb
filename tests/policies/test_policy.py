"""`Policy`: a pytree that JAX can transform, with or without memory."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from jaxrl_suite import InputError, Policy, RunError, load_run, train
from jaxrl_suite.evolution.trainer import Evolution
from jaxrl_suite.imitation.trainer import Imitation
from jaxrl_suite.nets.convolution import convolve
from jaxrl_suite.nets.distributions import Categorical
from jaxrl_suite.ppo.trainer import PPO
from jaxrl_suite.trainer import Actions, Spaces, is_bfloat16
from jaxrl_suite.trainer.tracing import plain_derivatives
from tests.support import cloning
from tests.support.envs import ContinuousProbe, Probe
from tests.support.helpers import SMALL_PPO
from tests.support.policies import Counter

OBS = np.float32([[1, 0], [-1, 2], [1, 5]])
SPACES = Spaces(jax.ShapeDtypeStruct((2,), np.float32), Actions(True, 3, ()))


def trainer_of(name):
    if name == "cloning":
        demos = [cloning.write(f"{task}.npz", task, shape=(2,)) for task in "ab"]
        return Imitation(Imitation.Config(demos=demos, net_width_mul=1, aug_mode=None, task="b"))
    cls, values = {
        "ppo": (PPO, {"env": Probe, "normalize_observations": True}),
        "gaussian": (PPO, {"env": ContinuousProbe}),
        "evolution": (Evolution, {"env": ContinuousProbe}),
    }[name]
    return cls(cls.Config.parse(values | {"total_steps": 1, "hidden_units": 4}))


def random_policy(trainer, seed):
    """The trainer's policy of tracers, with random numbers in place of its trained weights."""
    hyper, rng = trainer.config.hypers(), np.random.default_rng(seed)

    def first_policy(key):
        return trainer.policy(
            hyper, trainer.weights(trainer.init(hyper, trainer.data, key))["last"]
        )

    like = jax.eval_shape(first_policy, jax.random.key(0))
    policy = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), like)
    params = jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape).astype(x.dtype), like.params)
    return policy.replace(params=params, bounds=None)


@pytest.mark.parametrize("name", ["ppo", "gaussian", "evolution", "cloning"])
def test_members_stack_and_both_modes_of_differentiation_agree(name):
    trainer = trainer_of(name)
    first, second = (random_policy(trainer, seed) for seed in (0, 1))
    assert isinstance(first, Policy)

    chex.clear_trace_counter()
    outputs = chex.assert_max_traces(lambda policy: policy.distribution(OBS)[0], n=1)
    expected = np.stack(list(map(jax.jit(outputs), (first, second))))
    both = jax.tree.map(lambda *x: np.stack(x), first, second)
    stacked = jax.jit(jax.vmap(lambda policy: policy.distribution(OBS)[0]))(both)
    np.testing.assert_allclose(stacked, expected, atol=1e-5)

    def total(policy, obs):
        return policy.distribution(obs)[0].sum()

    @jax.jit
    def slopes(policy, direction):
        gradient = jax.grad(total, (0, 1))(policy, OBS)
        along = jax.jvp(lambda policy: total(policy, OBS), (policy,), (direction,))[1]
        product = ravel_pytree(gradient[0])[0] @ ravel_pytree(direction)[0]
        return (product, gradient[1]), (along, jax.jacfwd(total, 1)(policy, OBS))

    reverse, forward = slopes(first, second)
    assert np.abs(forward[1]).max() > 0
    chex.assert_trees_all_close(reverse, forward, rtol=1e-4, atol=1e-5)


def test_a_fisher_vector_product_is_that_of_the_matrix():
    trainer = trainer_of("ppo")
    policy = random_policy(trainer, 0)
    flat, unravel = ravel_pytree(policy.params)
    vector, _ = ravel_pytree(random_policy(trainer, 1).params)

    def distribution(flat):
        return policy.replace(params=unravel(flat)).distribution(OBS)

    def kl(moved):
        return distribution(flat).kl(distribution(moved)).mean()

    def log_probs(flat):
        return jax.nn.log_softmax(distribution(flat).logits)

    product = jax.jit(lambda v: jax.jvp(jax.grad(kl), (flat,), (v,))[1])(vector)
    scores, weights = jax.jit(lambda x: (jax.jacfwd(log_probs)(x), jnp.exp(log_probs(x))))(flat)
    fisher = np.einsum("ba,bai,baj->ij", weights, scores, scores) / len(OBS)
    assert np.abs(product).max() > 1e-3
    np.testing.assert_allclose(product, fisher @ vector, atol=1e-5)


@pytest.mark.parametrize(("size", "stride", "padding"), [(3, 2, 1), (3, 1, 0)])
def test_a_convolution_has_a_forward_mode_that_matches_its_gradient(size, stride, padding):
    rng = np.random.default_rng(0)
    x, kernel = (rng.normal(size=s).astype("f4") for s in ((1, 4, 4, 2), (size, size, 2, 2)))
    conv = functools.partial(convolve, stride=stride, padding=padding)
    with plain_derivatives():
        forward = jax.jit(jax.jacfwd(conv, (0, 1)))(x, kernel)
    chex.assert_trees_all_close(forward, jax.jit(jax.jacrev(conv, (0, 1)))(x, kernel), atol=1e-5)


def test_a_policy_with_memory_steps_and_refuses_a_call():
    policy = Counter(params=jnp.float32(1), spaces=SPACES)
    carry, action = policy.step(policy.initial_carry(), OBS[0])
    assert (carry, action) == (1, 0)
    carry, actions = policy.step(carry, np.stack([OBS, OBS]))
    np.testing.assert_array_equal(actions, np.ones((2, 3)))
    np.testing.assert_array_equal(policy.step(carry, np.stack([OBS, OBS]))[1], actions + 1)
    assert policy.distribution(OBS[0], jnp.float32(2)).logits.argmax() == 2
    for call in (policy, policy.distribution):
        with pytest.raises(InputError, match=r"has memory.*policy\.step\(carry, obs\)"):
            call(OBS)
    for wrong in (None, carry):
        with pytest.raises(InputError, match="initial_carry"):
            policy.step(wrong, OBS[:2])


def test_a_distribution_over_the_wrong_number_of_actions_is_refused():
    class Narrow(Policy):
        def forward(self, carry, inputs):
            return carry, Categorical(inputs)

    with pytest.raises(AssertionError, match=r"shape \(3, 2\)"):
        Narrow(params=(), spaces=SPACES)(OBS)


def test_a_policy_keeps_its_precision_wherever_it_is_called():
    class Teller(Counter):
        def forward(self, carry, inputs):
            return super().forward(carry + is_bfloat16(), inputs)

    for precision, action in (("medium", 0), ("bfloat16", 1)):
        policy = Teller(params=jnp.float32(1), spaces=SPACES, precision=precision)
        assert policy.step(policy.initial_carry(), OBS[0])[1] == action


@pytest.mark.slow
def test_members_of_a_group_stack_although_they_were_saved_apart(monkeypatch):
    run = train("ppo/cartpole", sweep={"gamma": [0.9, 0.99]}, stop_after=0, **SMALL_PPO)
    run = load_run(run.path)
    monkeypatch.setattr(run._opened.weights, "description_of", lambda member: {})
    assert jax.tree.structure(run.policy(0)) == jax.tree.structure(run.policy(1))


def test_subclasses_with_the_same_fields_never_share_a_compiled_program():
    spaces = Spaces(jax.ShapeDtypeStruct((2,), jnp.float32), Actions(True, 2, ()))
    one, other = (type(name, (Policy,), {})(params=1.0, spaces=spaces) for name in "AB")
    assert jax.tree.structure(one) != jax.tree.structure(other)


@pytest.mark.parametrize("name", ["ppo", "cloning"])
def test_no_discrete_action_is_made_up_for_a_nan_observation(name):
    policy = random_policy(trainer_of(name), 0)
    with pytest.raises(RunError, match="Look for NaN or infinity in the observation"):
        policy(np.float32([[1, 0], [np.nan, 2]]))
    assert policy(OBS).tolist() == jax.jit(lambda obs: policy(obs))(OBS).tolist()


def test_a_callback_s_episodes_score_nan_if_no_action_can_be_chosen():
    def evaluator(policy, task, variant, episodes, seed):
        return [policy(np.float32([np.nan if task == "a" else 0, 1])) for _ in range(episodes)]

    demos = [cloning.write(f"{task}.npz", task, shape=(2,)) for task in "ab"]
    config = {"trainer": "imitation", "demos": demos, "net_width_mul": 1, "aug_mode": None}
    [member] = train(config, evaluator=evaluator, total_steps=2, batch_size=4).members
    assert member.status == "finished"
    assert member.results["Test/A/Demo"] is None
    assert member.results["Test/B/Demo"] is not None
