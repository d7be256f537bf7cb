"""Every trainer's chunk lowers for accelerators, in the forms and the precision meant for them."""

import re

import jax
import pytest

from jaxrl_suite.ensemble.trainer import Ensemble
from jaxrl_suite.evolution.trainer import Evolution
from jaxrl_suite.imitation.trainer import Imitation
from jaxrl_suite.ppo.trainer import PPO
from jaxrl_suite.run.placement import Placement
from jaxrl_suite.run.program import Program
from jaxrl_suite.run.traced import TracedTrainer
from jaxrl_suite.trainer import default_device, tracing_for
from tests.support import cloning
from tests.support.helpers import EVERY_PPO_PART, RND

WIDTHS = [13, 11]
"""No other axis has the first of these sizes, so it marks the hidden layers' products."""
MLP = {"env": "CartPole-v1", "widths": WIDTHS, "normalize_observations": True}
CONV = {"env": "Catch-bsuite", "network": "conv", "widths": WIDTHS, "architecture": "single"}
POPULATION = {"total_steps": 1, "num_trials": 2, "block_size": 8}

pytestmark = pytest.mark.slow
both_precisions = pytest.mark.parametrize("precision", ["medium", "bfloat16"])


def lowered(trainer, values, precision, forms="gpu"):
    """Lower a chunk for cuda and tpu, and check what holds for every trainer."""
    config = trainer.Config.parse(values | {"precision": precision})
    with tracing_for(forms):
        traced = TracedTrainer(trainer, config, config.hypers())
    chunk = Program(traced, config.hypers(), Placement(jax.devices(), 8), 4).trace_chunk()
    text = chunk.lower(lowering_platforms=("cuda", "tpu")).as_text()
    assert "callback" not in text

    state = jax.tree.leaves(chunk.args_info[0][0].state)
    [signature] = re.findall(r"func\.func public @main.*", text)
    assert all(leaf.donated for leaf in state)
    assert len(re.findall(r"tf\.aliasing_output|jax\.buffer_donor", signature)) >= len(state)
    assert "bf16" not in signature
    if precision != "bfloat16":
        assert "bf16" not in text

    exact = [line for line in operations(text, "dot_general") if "bf16" not in line]
    assert {"HIGHEST" in line for line in exact} == {precision != "low"}, "heads are float32"
    # The CPU forms have barriers around matrices. PPO's noise, a vector a member, has one anywhere,
    # and on an accelerator so have its episodes, beside a key.
    for line in operations(text, "optimization_barrier"):
        assert trainer is PPO
        assert re.search(r": tensor<2x\d+xf32>$|, tensor<2x2xui32>$", line)
    return text


def operations(text, name):
    return [line for line in text.splitlines() if re.search(rf"stablehlo\.{name}\b", line)]


def assert_precision(lines, precision):
    """There are such products, and all their operands have the type that was asked for."""
    types = {found for line in lines for found in re.findall(r"x(b?f\d+)>", line)}
    assert types == {"bf16" if precision == "bfloat16" else "f32"}


def hidden_products(text, width=WIDTHS[0]):
    return [line for line in operations(text, "dot_general") if f"x{width}x" in line]


@pytest.mark.parametrize(
    ("precision", "parts"),
    [("medium", EVERY_PPO_PART), ("bfloat16", RND | {"architecture": "single"})],
    ids=["medium", "bfloat16"],
)
def test_ppo_with_its_parts(precision, parts):
    text = lowered(PPO, MLP | parts | {"rnd.widths": WIDTHS}, precision)
    assert_precision(hidden_products(text), precision)
    assert operations(text, "tanh")


@pytest.mark.parametrize("precision", ["low", "medium", "high", "bfloat16"])
def test_convolutional_ppo(precision):
    text = lowered(PPO, CONV, precision, "tpu")
    convolutions = operations(text, "convolution")
    assert_precision(convolutions, precision)
    assert_precision(hidden_products(text), precision)
    assert {"HIGHEST" in line for line in convolutions} == {precision == "high"}


@pytest.mark.parametrize(
    ("precision", "parts"),
    [("medium", {"bootstrap": True, "control.episodes": 1}), ("bfloat16", {})],
    ids=["medium", "bfloat16"],
)
def test_the_ensemble(precision, parts):
    values = {"env": "oderl-pendulum", "total_steps": 1, "widths": WIDTHS, "activation": "selu"}
    text = lowered(Ensemble, values | parts, precision)
    assert_precision(hidden_products(text), precision)
    assert operations(text, "exponential_minus_one")


@both_precisions
def test_evolution(precision):
    text = lowered(Evolution, POPULATION | {"env": "Catch-bsuite", "widths": WIDTHS}, precision)
    assert_precision(hidden_products(text), precision)
    assert operations(text, "tanh")


@pytest.mark.parametrize(
    ("task", "precision"),
    [("quadrotor", "medium"), ("minitaur", "medium"), ("biped", "bfloat16")],
)
def test_evolution_of_a_robot(task, precision):
    text = lowered(Evolution, POPULATION | {"task": task}, precision)
    assert ("bf16" in text) == (precision == "bfloat16")


@both_precisions
def test_cloning_with_every_option(precision):
    options = dict.fromkeys(("net_coord_conv", "net_attention", "min_bc"), True)
    options |= {"net_dropout": 0.1, "net_task_spec_layers": 2, "validation_share": 0.3}
    demos = [cloning.write("a.npz", "a", shape=(9, 9, 3))]
    text = lowered(Imitation, options | {"demos": demos}, precision, "tpu")
    assert_precision(operations(text, "convolution"), precision)
    assert_precision(hidden_products(text, width=25), precision)  # Attention's places.
    assert "tensor<204x9x9x3xui8>" in text
    assert "x204x9x9x3x" not in text, "members share the images"
    assert "204x9x9x3xf32" not in text


def test_set_up_follows_the_default_device():
    assert default_device() == jax.devices()[0]
    with jax.default_device(jax.devices()[2]):
        assert default_device() == jax.devices()[2]
    with jax.default_device("cpu"):
        assert default_device().platform == "cpu"
