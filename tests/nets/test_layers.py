"""The CPU forms compute what the standard ones do."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from jaxrl_suite.nets import convolution, layers


def assert_same_function(ours, standard, *shapes):
    keys = jax.random.split(jax.random.key(0), len(shapes))
    args = [jax.random.normal(key, shape) for key, shape in zip(keys, shapes, strict=True)]

    def value_and_gradients(function):
        value, back = jax.vjp(function, *args)
        return value, back(jnp.cos(value))

    found, wanted = (jax.jit(functools.partial(value_and_gradients, f))() for f in (ours, standard))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=2e-4), found, wanted)


@pytest.mark.parametrize("batch", [4, 32])
@pytest.mark.parametrize(
    ("inputs", "outputs"), [(4, 16), (16, 16), (16, 1), (16, 2), (3, 5), (40, 32)]
)
def test_affine(batch, inputs, outputs):
    shapes = (batch, inputs), (inputs, outputs), (outputs,)
    assert_same_function(layers.affine, lambda x, w, b: x @ w + b[None], *shapes)


LAYERS = [(3, 1, 0, 4), (3, 1, 1, 2), (4, 2, 0, 4), (2, 3, 0, 4), (3, 2, 1, 4), (6, 3, 2, 4)]


@pytest.mark.parametrize(
    ("layer", "sides"),
    [
        *((layer, (9, 7)) for layer in LAYERS),
        *(((3, 2, 1, 4), sides) for sides in [(8, 6), (2, 2), (8, 5)]),
    ],
)
def test_convolve(layer, sides):
    size, stride, padding, features = layer

    def standard(x, kernel):
        layout, pads = ("NHWC", "HWIO", "NHWC"), [(padding, padding)] * 2
        return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, pads, None, None, layout)

    ours = functools.partial(convolution.convolve, stride=stride, padding=padding)
    assert_same_function(ours, standard, (2, *sides, 3), (size, size, 3, features))


def test_pooling_whole_cells():
    standard = functools.partial(nn.max_pool, window_shape=(2, 2), strides=(2, 2))
    assert_same_function(lambda x: convolution.max_pool(x, 2, 2), standard, (2, 5, 7, 3))


@pytest.mark.parametrize(("platform", "is_native"), [("cpu", False), ("cuda", True), ("tpu", True)])
def test_only_accelerators_get_the_native_convolution_and_pooling(platform, is_native):
    def total(kernel, x):
        return convolution.max_pool(convolution.convolve(x, kernel, 1), 2, 2).sum()

    exported = jax.export.export(jax.jit(jax.grad(total)), platforms=[platform])
    text = exported(jnp.ones((3, 3, 1, 2)), jnp.ones((1, 6, 6, 1))).mlir_module()
    assert ("stablehlo.convolution" in text) == is_native
    assert ("stablehlo.select_and_scatter" in text) == is_native


@pytest.mark.optimized
def test_tanh_is_accurate_bounded_and_passes_nan_on():
    x = np.concatenate([np.geomspace(1e-30, 1e30, 10_001), np.linspace(0, 10, 1_000_001)])
    x = np.concatenate([x, -x, [np.inf, -np.inf, np.nan]]).astype(np.float32)
    found = np.asarray(jax.jit(layers.tanh)(x))
    np.testing.assert_allclose(found, np.tanh(x.astype(np.float64)), rtol=5e-7)
    assert np.nanmax(np.abs(found)) <= 1
    assert_same_function(layers.tanh, jnp.tanh, (100,))


def test_dense_starts_orthogonal_with_its_gain():
    params = layers.Dense(8, gain=2.0).init(jax.random.key(0), jnp.ones((1, 16)))["params"]
    np.testing.assert_allclose(params["kernel"].T @ params["kernel"], 4 * np.eye(8), atol=1e-5)
    assert not params["bias"].any()


@pytest.mark.optimized
def test_selu_and_its_gradient_are_the_standard_ones():
    x = jnp.concatenate([jnp.linspace(-20, 20, 4001), jnp.array([0, -1e-6, 1e-6, -1e30, 1e30])])
    ours, standard = (
        jax.jit(jax.vmap(jax.value_and_grad(f)))(x) for f in (layers.selu, jax.nn.selu)
    )
    np.testing.assert_allclose(ours, standard, rtol=2e-7, atol=3e-7)
