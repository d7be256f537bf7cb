"""The checks that every other test runs under."""

import jax.numpy as jnp
import pytest

from jaxrl_suite.ppo import losses


def test_a_call_that_contradicts_its_annotated_shapes_fails():
    with pytest.raises(AssertionError, match=r"value_loss, targets is float32\[1\]"):
        losses.value_loss(jnp.zeros(3), jnp.zeros(1), 0.5)


def test_implicit_rank_promotion_fails():
    with pytest.raises(ValueError, match="rank_promotion"):
        jnp.zeros((3, 3)) + jnp.zeros(3)
