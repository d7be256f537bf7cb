"""PPO takes any Optax optimiser."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxrl_suite import InputError, load_run, train
from jaxrl_suite.nets.optimizer_choice import Optimizer
from jaxrl_suite.ppo import PPO
from jaxrl_suite.store.folder import RunFolder
from tests.ppo.test_iteration import BASE, stepper
from tests.ppo.test_overrides import traced
from tests.support.helpers import SMALL_PPO

DECAY = "optimizer_kwargs.weight_decay"
RUN = SMALL_PPO | {"trainer": "ppo", "env": "CartPole-v1"}


def test_a_step_is_optax_s_own_at_the_annealed_rate():
    def decay(learning_rate, weight_decay=0.0):
        """Ignore the gradient, so that a step needs nothing but the parameters."""
        shrink = optax.add_decayed_weights(weight_decay)
        return optax.chain(optax.set_to_zero(), shrink, optax.scale(-learning_rate))

    values = {"optimizer": decay, DECAY: 1, "learning_rate": 0.1, "anneal_learning_rate": True}
    step = stepper(**values)
    whole = step(0, **{DECAY: 10})[0]  # One update takes all of each weight.
    for i, weight_decay in ((0, 1), (5, 1), (5, 3)):
        share = 1 - (1 - 0.1 * (1 - i / 10) * weight_decay) ** 4
        change = step(i, **{DECAY: weight_decay})[0]
        np.testing.assert_allclose(optax.tree.norm(change) / optax.tree.norm(whole), share, 1e-4)


@pytest.mark.parametrize("name", ["optax:adamw", "optax.contrib:muon"])
def test_a_named_optimiser_follows_optax(name):
    params = {"kernel": jnp.arange(6.0).reshape(2, 3), "bias": jnp.ones(3)}
    ours = Optimizer("optimizer", name, {DECAY: 0.0})
    theirs = getattr(sys.modules[name.partition(":")[0]], name.partition(":")[2])
    theirs = theirs(0.1, weight_decay=0.5)

    @jax.jit
    def both(hyper, rate, grads):
        state = ours.init(hyper, rate, params)
        updates, _ = theirs.update(grads, theirs.init(params), params)
        stepped, _ = ours.step(hyper, rate, params, state, grads, jnp.zeros(()))
        return stepped, optax.apply_updates(params, updates)

    stepped, wanted = both({DECAY: 0.5}, 0.1, jax.tree.map(jnp.cos, params))
    for key in params:
        np.testing.assert_allclose(stepped[key], wanted[key], atol=1e-6)


def test_real_numbers_are_swept_without_recompiling_where_the_optimiser_allows_it():
    def picky(learning_rate, weight_decay=0.0, momentum=0.5, repeats=1):
        decays = [optax.add_decayed_weights(weight_decay)] * repeats if weight_decay > 0 else []
        return optax.chain(*decays, optax.sgd(learning_rate, momentum))

    kwargs = {"weight_decay": 0.1, "momentum": 0, "repeats": 2}
    trainer = traced(PPO, optimizer=picky, optimizer_kwargs=kwargs)
    assert {key for key in trainer.reads if "kwargs" in key} == {"optimizer_kwargs.momentum"}
    assert trainer.config.pinned_hypers() == {DECAY}


def test_a_phase_takes_the_shared_arguments_unless_it_has_its_own_kind():
    values = {"architecture": "dual", "optimizer": "optax:adamw", DECAY: 0.1}
    values |= {"optimizer_kwargs.b1": 0.5, "policy_opt.optimizer_kwargs.b1": 0.7}
    values |= {"value_opt.optimizer": optax.sgd, "value_opt.optimizer_kwargs.momentum": 0.9}
    config = PPO.Config.parse(BASE | values)
    assert [config.phase_optimizer(name).numbers for name in config.phase_names] == [
        {DECAY: 0.1, "policy_opt.optimizer_kwargs.b1": 0.7},
        {"value_opt.optimizer_kwargs.momentum": 0.9},
    ]
    assert config.value_opt.optimizer == "optax:sgd"
    assert config.unread_optimizer_kwargs() == ["optimizer_kwargs.b1"]
    assert PPO.Config.parse(BASE | {DECAY: 0.1}).unread_optimizer_kwargs() == [DECAY]


@pytest.mark.parametrize(("norm", "takes_turns"), [("spectral", True), ("frobenius", False)])
def test_members_take_turns_at_a_decomposition(norm, takes_turns):
    muon = Optimizer("optimizer", "optax.contrib:muon", {"optimizer_kwargs.preconditioning": norm})

    def step(params):
        rate = jnp.ones(())
        return muon.step({}, rate, params, muon.init({}, rate, params), params, rate)[0]

    program = jax.jit(jax.vmap(step)).lower({"kernel": jnp.ones((7, 4, 4))}).as_text()
    calls = [line for line in program.splitlines() if "custom_call @lapack" in line]
    assert bool(calls) == takes_turns
    assert not [line for line in calls if "tensor<7x" in line]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"optimizer": "adamw"}, "no such optimiser. Did you mean 'optax:adamw'"),
        ({"optimizer": "optax:muon"}, "Did you mean 'optax.contrib:muon'"),
        ({"optimizer": "optax:chain"}, "no such optimiser"),
        ({"optimizer": optax.adam(0.1)}, "the function, such as optax.adamw, and not its result"),
        ({"optimizer": "math:pi"}, "should be a function from a learning rate"),
        ({"optimizer": lambda rate: rate}, "It should return an Optax transformation"),
        ({"optimizer": "optax:adamw", "optimizer_kwargs.decay": 1}, "Did you mean 'weight_decay'"),
        ({"optimizer": "optax:sgd", "optimizer_kwargs.learning_rate": 1}, "Set learning_rate, and"),
        ({"optimizer": "optax:adam", "optimizer_kwargs.b1": "high"}, "optimizer_kwargs.b1='high'"),
        (
            {"optimizer": "optax.contrib:dpsgd"},
            "optimizer=optax.contrib:dpsgd failed.*l2_norm_clip",
        ),
    ],
)
def test_a_bad_choice_is_explained(values, message):
    with pytest.raises(InputError, match=message):
        traced(PPO, **values)


@pytest.mark.slow
def test_muon_is_swept_and_restored_without_trusting_any_code():
    config = RUN | {"optimizer": optax.contrib.muon, "sweep": {DECAY: [0, 0.5]}}
    whole = train(config, out="whole", quiet=True)
    train(config, total_steps=320, out="cut", quiet=True)
    restored = train("cut", total_steps=640, quiet=True)
    hashes = [[member.params_sha256 for member in run.members] for run in (whole, restored)]
    assert hashes[0] == hashes[1]
    assert len(set(hashes[0])) == 2
    assert len(RunFolder(Path("cut")).read_record().parts) == 1


@pytest.mark.slow
def test_a_user_s_optimiser_is_trusted_to_restore_and_not_imported_for_anything_else():
    source = "import optax\ndef mine(rate, decay=0.5): return optax.sgd(rate, decay)"
    Path("mine.py").write_text(source)
    train(RUN | {"optimizer": "mine.py:mine", "optimizer_kwargs.decay": 0.1}, out="a", quiet=True)
    with pytest.raises(InputError, match="add --trust-code"):
        train("a", total_steps=1280)
    Path("mine.py").unlink()
    assert load_run("a").evaluate(1)[0]["score"] > 0
    assert train(RUN | {"shaping.agent": "a"}, quiet=True).members[0].params_sha256
