"""A subclass of PPO changes its losses."""

import ast
import runpy
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxrl_suite import InputError, load_run, train
from jaxrl_suite.ppo import PPO
from jaxrl_suite.run.traced import TracedTrainer
from tests.docs import pages
from tests.ppo.test_iteration import BASE
from tests.ppo.test_parts import DNA, RND, TVF
from tests.support.helpers import ROOT, SMALL_PPO

EXAMPLE = ROOT / "examples/kl_penalty.py"
LOSSES = ("policy", "value", "distil", "tvf", "intrinsic_value", "rnd")


def traced(trainer, **values):
    config = trainer.Config.parse(BASE | values)
    return TracedTrainer(trainer, config, config.hypers())


def test_the_guide_shows_the_example_which_is_short_and_uses_no_private_name():
    source = EXAMPLE.read_text(encoding="utf-8")
    shown = next(x for kind, x in pages.blocks(pages.PAGES["extending"]) if kind == "python")
    assert source.endswith(shown)
    assert len(source.splitlines()) < 20
    names = [x.attr for x in ast.walk(ast.parse(source)) if isinstance(x, ast.Attribute)]
    assert not [name for name in names if name.startswith("_")]


def test_the_penalty_s_weight_is_swept_in_one_trace_and_holds_the_policy_back():
    trainer = runpy.run_path(str(EXAMPLE))["KLPenalty"]
    config = trainer.Config.parse(BASE | {"learning_rate": 0.01, "epochs": 8})
    ppo, hyper = trainer(config), config.hypers()
    state = jax.jit(ppo.init)(hyper, {}, jax.random.key(0))

    @jax.jit
    @chex.assert_max_traces(1)
    def drift(weight):
        return ppo.step(hyper | {"kl_weight": weight}, {}, state, 0)[1]["klPenalty"].mean()

    assert drift(100.0) < drift(0.0) / 3


def test_the_old_values_and_log_probabilities_are_those_before_the_first_update():
    class Drifts(PPO):
        def policy_loss(self, hyper, batch, new):
            loss, _ = super().policy_loss(hyper, batch, new)
            log_probs = new.policy.log_probs(batch.actions).sum(-1)
            return loss, {"policyDrift": abs(log_probs - batch.old_log_probs).max()}

        def value_loss(self, hyper, batch, new):
            loss, _ = super().value_loss(hyper, batch, new)
            drift = abs(new.values - batch.old_values).max()
            return loss, {"valueDrift": drift, "left": hyper["fraction_left"]}

    config = PPO.Config.parse(BASE | {"learning_rate": 0.01})
    ppo, hyper = Drifts(config), config.hypers()
    _, metrics = jax.jit(lambda key: ppo.step(hyper, {}, ppo.init(hyper, {}, key), 5))(
        jax.random.key(0)
    )
    for name in ("policyDrift", "valueDrift"):
        assert metrics[name][0] < 1e-6
        assert metrics[name][-1] > 1e-4
    np.testing.assert_allclose(metrics["left"], 0.5)


def test_every_loss_can_be_overridden_and_add_a_column():
    def override(name):
        def loss(self, hyper, batch, new):
            value, stats = getattr(PPO, f"{name}_loss")(self, hyper, batch, new)
            size = optax.tree.norm(new.params) + batch.old_values.mean()
            return value + hyper["adam_epsilon"] * size, {**stats, f"{name}Mine": size}

        return loss

    assert {x for x in vars(PPO) if x.endswith("_loss")} == {f"{x}_loss" for x in LOSSES}
    trainer = type("Mine", (PPO,), {f"{name}_loss": override(name) for name in LOSSES})
    values = DNA | TVF | RND | {"tvf.include_ext": True, "distil.period": 2}
    assert {name for name in traced(trainer, **values).metrics if name.endswith("Mine")} == {
        *("policyMine", "valueMine", "tvfMine", "intrinsic_valueMine"),
        *("distilDistilMine", "rndRndMine"),
    }


def test_what_no_loss_reads_is_not_in_the_program():
    class Clipped(PPO):
        def value_loss(self, hyper, batch, new):
            values = jnp.clip(new.values, batch.old_values - 1, batch.old_values + 1)
            return super().value_loss(hyper, batch, new._replace(values=values))

    plain, clipped = (
        str(traced(trainer).step.jaxpr).count("gather[") for trainer in (PPO, Clipped)
    )
    assert clipped == plain + 1


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda x: x.mean(), "value_loss should return a loss and its diagnostics"),
        (lambda x: (x, {}), r"gives the loss the shape \[32\]. Return its mean"),
        (lambda x: (x.mean(), {"errors": x}), "gives errors the shape"),
    ],
)
def test_a_loss_of_the_wrong_form_is_explained(result, message):
    class Wrong(PPO):
        def value_loss(self, hyper, batch, new):
            return result(new.values)

    with pytest.raises(InputError, match=message):
        traced(Wrong)


@pytest.mark.slow
def test_the_example_is_swept_restored_and_exported(tmp_path):
    config = SMALL_PPO | {"trainer": f"{EXAMPLE}:KLPenalty", "env": "CartPole-v1"}
    config |= {"sweep": {"kl_weight": [0, 10]}}
    whole = train(config, out=tmp_path / "whole", quiet=True)
    train(config, total_steps=320, out=tmp_path / "cut", quiet=True)
    restored = train(tmp_path / "cut", total_steps=640, trust_code=True, quiet=True)
    hashes = [[member.params_sha256 for member in run.members] for run in (whole, restored)]
    assert hashes[0] == hashes[1]
    assert len(set(hashes[0])) == 2
    load_run(tmp_path / "cut", trust_code=True).export(
        tmp_path / "policy.safetensors", to="safetensors", member=1
    )
    assert (tmp_path / "policy.safetensors").stat().st_size


@pytest.mark.slow
def test_the_formulas_load_without_the_trainer():
    code = "import sys, jaxrl_suite.ppo.losses; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jaxrl_suite.ppo.trainer", "flax", "optax", "gymnax"} & set(loaded)


@pytest.mark.parametrize("name", ["clipFraction", "Return", "loss", "valueLoss", "gradNorm"])
def test_a_diagnostic_never_takes_the_place_of_another(name):
    class Clashing(PPO):
        def value_loss(self, hyper, batch, new):
            return super().value_loss(hyper, batch, new)[0], {name: batch.targets.mean()}

    with pytest.raises(InputError, match=f"Two metrics are named '{name}'"):
        traced(Clashing)
