"""Hidden layers in bfloat16."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from jaxrl_suite.nets.convolution import Conv
from jaxrl_suite.nets.layers import Dense
from jaxrl_suite.trainer import matmul_precision

ROUNDING = 2.0**-8
"""The largest relative error of one rounding to bfloat16."""


def trace(module, precision):
    x = jnp.ones((2, 3))
    with matmul_precision(precision):
        return str(jax.make_jaxpr(module.apply)(module.init(jax.random.key(0), x), x))


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (Dense(12), (5, 20)),
        (Conv(4, 3), (2, 6, 6, 3)),
        (Conv(2, 3, padding=1), (2, 6, 6, 3)),
        (Conv(4, 3, stride=2, padding=1), (2, 6, 6, 3)),
    ],
)
def test_a_layer_and_its_gradients_are_float32_and_differ_by_rounding(layer, shape):
    x = jax.random.normal(jax.random.key(0), shape)
    params = jax.jit(layer.init)(jax.random.key(1), x)

    @jax.jit
    def value_and_gradients(params, x):
        value, back = jax.vjp(layer.apply, params, x)
        return value, back(jnp.cos(jnp.arange(value.size, dtype=float)).reshape(value.shape))

    wanted = value_and_gradients(params, x)
    with matmul_precision("bfloat16"):
        found = value_and_gradients(params, x)
    assert not np.array_equal(found[0], wanted[0])
    for ours, exact in zip(*map(jax.tree.leaves, (found, wanted)), strict=True):
        assert ours.dtype == np.float32
        # Two operands and the result are rounded.
        assert np.linalg.norm(ours - exact) <= 3 * ROUNDING * np.linalg.norm(exact)


@pytest.mark.parametrize("module", [Dense(4, is_head=True), nn.Dense(4)])
def test_heads_and_flax_layers_stay_float32(module):
    assert trace(module, "bfloat16") == trace(module, "medium")


def test_a_cached_trace_is_not_reused_under_another_precision():
    x = jnp.ones((2, 3))
    layer = jax.jit(functools.partial(Dense(4).apply, Dense(4).init(jax.random.key(0), x)))
    gradient = jax.grad(lambda x: layer(x).sum())
    for precision in ("medium", "bfloat16", "medium"):
        with matmul_precision("bfloat16"), matmul_precision(precision):
            assert ("bf16" in str(jax.make_jaxpr(gradient)(x))) == (precision == "bfloat16")


@pytest.mark.parametrize(("forward", "backward"), [("bfloat16", "medium"), ("medium", "bfloat16")])
def test_the_backward_pass_has_the_precision_of_the_forward_one(forward, backward):
    x = jnp.ones((2, 3))
    with matmul_precision(forward):
        y, back = jax.vjp(Dense(4).apply, Dense(4).init(jax.random.key(0), x), x)
    with matmul_precision(backward):
        assert ("bf16" in str(jax.make_jaxpr(back)(y))) == (forward == "bfloat16")
