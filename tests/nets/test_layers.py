"""The forms for a CPU and for a GPU compute what the standard ones do."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from jaxrl_suite.nets import convolution, initializers, layers
from jaxrl_suite.trainer.tracing import plain_derivatives
from tests.support.forms import under


def assert_same_function(ours, standard, *shapes):
    keys = jax.random.split(jax.random.key(0), len(shapes))
    args = [jax.random.normal(key, shape) for key, shape in zip(keys, shapes, strict=True)]

    def value_and_gradients(function):
        value, back = jax.vjp(function, *args)
        return value, back(jnp.cos(value))

    found, wanted = (jax.jit(functools.partial(value_and_gradients, f))() for f in (ours, standard))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=2e-4), found, wanted)


@pytest.mark.parametrize(("platform", "batch"), [("cpu", 4), ("cpu", 32), ("gpu", 4)])
@pytest.mark.parametrize(
    ("inputs", "outputs"), [(4, 16), (16, 16), (16, 1), (16, 2), (3, 5), (40, 32)]
)
def test_affine(platform, batch, inputs, outputs):
    shapes = (batch, inputs), (inputs, outputs), (outputs,)
    assert_same_function(under(platform, layers.affine), lambda x, w, b: x @ w + b[None], *shapes)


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


@pytest.mark.parametrize(("size", "stride", "padding"), [(3, 2, 1), (2, 2, 0)])
def test_a_gpu_s_pooling_gives_a_tie_s_gradient_to_the_first_pixel(size, stride, padding):
    def tied(x):
        return convolution.max_pool(
            x.round() + (x - jax.lax.stop_gradient(x)), size, stride, padding
        )

    assert_same_function(under("gpu", tied), under("tpu", tied), (2, 6, 7, 3))


@pytest.mark.parametrize(
    ("room", "in_axes"), [(2**26, (None, 0)), (2**26, (0, None)), (5000, (0, 0)), (1, (0, 0))]
)
def test_a_gpu_convolves_with_several_kernels_in_no_groups(room, in_axes, monkeypatch):
    monkeypatch.setattr(convolution, "_MOST_WINDOWS", room)
    layer = functools.partial(convolution.convolve, stride=1, padding=1)
    ours, standard = (jax.vmap(under(platform, layer), in_axes) for platform in ("gpu", "tpu"))
    ones = (2, 5, 6, 4), (3, 3, 4, 2)
    shapes = [x if axis is None else (3, *x) for x, axis in zip(ones, in_axes, strict=True)]
    assert_same_function(ours, standard, *shapes)

    def is_grouped(function):
        traced = jax.jit(jax.grad(lambda *x: function(*x).var(), (0, 1)))
        return "group_count = 3" in traced.lower(*map(np.ones, shapes)).as_text()

    if in_axes == (0, 0):
        assert (is_grouped(ours), is_grouped(standard)) == (False, True)


def test_a_gpu_s_convolution_has_second_and_forward_derivatives():
    x = np.linspace(-1, 1, 32, dtype=np.float32).reshape(1, 4, 4, 2)

    def derivatives(kernel):
        def total(kernel):
            return jnp.sin(convolution.convolve(jnp.asarray(x), kernel, 1)).sum()

        with plain_derivatives():
            forward = jax.jvp(total, (kernel,), (kernel,))[1]
        return forward, jax.grad(lambda kernel: jax.grad(total)(kernel).var())(kernel)

    kernel = np.ones((3, 3, 2, 1), np.float32)
    found, wanted = (jax.jit(under(platform, derivatives))(kernel) for platform in ("gpu", "tpu"))
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-6), found, wanted)


@pytest.mark.parametrize("platform", ["cpu", "gpu", "tpu"])
def test_which_platforms_get_the_native_convolution_and_pooling(platform):
    def total(kernel, x):
        return convolution.max_pool(convolution.convolve(x, kernel, 1), 2, 2).sum()

    traced = jax.jit(jax.grad(under(platform, total)))
    text = traced.lower(jnp.ones((3, 3, 1, 2)), jnp.ones((1, 6, 6, 1))).as_text()
    assert ("stablehlo.convolution" in text) == (platform != "cpu")
    assert ("stablehlo.select_and_scatter" in text) == (platform == "tpu")


@pytest.mark.parametrize("shape", [(64, 64), (2, 2, 1, 9)])
def test_a_gpu_s_orthogonal_weights_are_jax_s_without_a_qr(shape):
    keys = jax.random.split(jax.random.key(0), 8)
    draw = under("gpu", lambda key: initializers.orthogonal(2.0)(key, shape))
    lowered = jax.jit(jax.vmap(draw)).lower(keys)
    assert "custom_call" not in lowered.as_text()
    found = np.asarray(lowered.compile()(keys))
    wanted = jax.lax.map(lambda key: jax.nn.initializers.orthogonal(2.0)(key, shape), keys)
    np.testing.assert_allclose(found, wanted, atol=1e-4)
    singular = np.linalg.svd(found.reshape(len(keys), -1, shape[-1]), compute_uv=False)
    np.testing.assert_allclose(singular, 2, rtol=2e-6)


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
