"""What saved weights are given: the keys that they depend on, and a policy's observations."""

import jax
import numpy as np
import pytest

from jaxrl_suite import InputError
from jaxrl_suite.ppo.config import PPOConfig
from jaxrl_suite.run.restoring import check_inference_keys
from jaxrl_suite.trainer.spaces import as_batch


def test_keys_that_leave_the_function_as_it_is_may_change():
    saved = PPOConfig(env="CartPole-v1").flat()
    same = {"architecture": "dual", "last_activation": "tanh", "observation_epsilon": 3}
    check_inference_keys(PPOConfig(env="CartPole-v1", hidden_units=7, **same), saved, "it")
    with pytest.raises(InputError, match="last_activation=relu would change"):
        check_inference_keys(PPOConfig(env="CartPole-v1", last_activation="relu"), saved, "it")


def test_pixels_that_were_scaled_are_not_cut_to_zero():
    example = jax.ShapeDtypeStruct((2,), np.uint8)
    assert as_batch([3.0, 4.0], example)[0].sum() == 7
    with pytest.raises(InputError, match=r"uint8, which cannot hold 0\.5"):
        as_batch(np.float32([0.5, 1]), example)
