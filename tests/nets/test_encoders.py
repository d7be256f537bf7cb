"""The encoders' initial weights, limits and keys. The DNA code's outputs are tested with PPO."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_suite.errors import InputError
from jaxrl_suite.nets.encoders import EncoderConfig, build_encoder, unread_keys
from jaxrl_suite.nets.initializers import fan_in_uniform


def config_of(**values):
    return EncoderConfig.parse({"total_steps": 1, **values})


def layers_of(shape, **values):
    """Each layer's kernel as [fan_in, outputs], and its bias."""
    encoder = build_encoder(config_of(**values))
    params = jax.jit(encoder.init)(jax.random.key(0), jnp.ones((1, *shape)))["params"]
    return {
        name: (np.reshape(layer["kernel"], (-1, len(layer["bias"]))), np.asarray(layer["bias"]))
        for name, layer in params.items()
    }


def assert_orthogonal(layer, gain):
    kernel, bias = layer
    np.testing.assert_allclose(np.linalg.svd(kernel, compute_uv=False), gain, rtol=1e-5)
    assert not bias.any()


def assert_uniform(values, limit):
    assert np.abs(values).max() <= limit
    error = 4 * math.sqrt(0.2 / values.size)  # Four standard errors of a uniform's deviation.
    assert np.sqrt(np.mean(values**2)) == pytest.approx(limit / math.sqrt(3), rel=error)


def test_nature_starts_orthogonal():
    layers = layers_of((36, 44), network="nature", base_channels=4, hidden_units=5)
    assert [kernel.shape for kernel, _ in layers.values()] == [(64, 4), (64, 8), (72, 8), (16, 5)]
    for layer in layers.values():
        assert_orthogonal(layer, 1.414)


def test_an_mlp_takes_a_gain_for_each_layer():
    layers = layers_of((3,), widths=[8, 8], gains=[5 / 3, 0.5])
    assert_orthogonal(layers["dense_0"], 5 / 3)
    assert_orthogonal(layers["dense_1"], 0.5)


def test_impala_starts_with_normed_units():
    layers = layers_of((8, 8, 3), network="impala", n_block=1, hidden_units=8)
    assert len(layers) == 10
    for name, (kernel, bias) in layers.items():
        gain = 1.414 if name == "dense" else 1 if "first" in name else 3**-0.25
        np.testing.assert_allclose(np.linalg.norm(kernel, axis=0), gain, rtol=1e-5)
        assert not bias.any()
    kernel, _ = layers["stacks_2_firstconv"]
    assert np.mean(kernel**4) / np.mean(kernel**2) ** 2 == pytest.approx(1.8, abs=0.1)  # Uniform.


def test_rtg_starts_as_torch_does():
    for kernel, bias in layers_of((18, 18, 2), network="rtg").values():
        assert_uniform(kernel, len(kernel) ** -0.5)
        assert_uniform(bias, len(kernel) ** -0.5)


def test_fan_in_uniform_is_scaled():
    assert_uniform(np.asarray(fan_in_uniform(3.0)(jax.random.key(0), (4, 4, 9, 64))), 3 / 12)


@pytest.mark.parametrize(
    ("network", "shape", "message"),
    [
        ("nature", (35, 84, 4), "at least 36×36"),
        ("nature", (4, 84, 84), "channels last"),
        ("rtg", (40, 17), "at least 18×18"),
        ("impala", (7,), "needs images"),
    ],
)
def test_observations_that_do_not_fit_are_refused(network, shape, message):
    with pytest.raises(InputError, match=message):
        layers_of(shape, network=network)


def test_keys_belong_to_their_networks():
    config = config_of(network="rtg", widths=[9], n_block=1, hidden_units=7, last_activation="elu")
    assert (unread_keys(config, "rtg"), config.widest) == (["widths", "n_block"], 7)
    assert unread_keys(config, "mlp") == ["hidden_units", "n_block"]
    assert config_of(widths=[9, 3], hidden_units=70).widest == 9
    with pytest.raises(InputError, match="one gain for each layer"):
        config_of(gains=[1.0])
