"""The options that we give XLA change speed, and no result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_suite.run.placement import Placement

FUNCTIONS = (
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh"),
    *("arctanh", "exp", "expm1", "log", "log1p", "sqrt", "cbrt"),
)


@pytest.mark.optimized
@pytest.mark.parametrize("kind", ["compiler_options", "quick_options"])
def test_elementary_functions_are_right_in_every_lane_of_a_vector(kind):
    def evaluate(xp, x):
        found = {name: getattr(xp, name)(0.99 * x) for name in FUNCTIONS}
        return found | {"arctan2": xp.arctan2(x, 1 - x), "power": x ** (1 + x)}

    x = np.linspace(0.1, 0.9, 128, dtype=np.float32)
    options = getattr(Placement(jax.devices(), 8, 8), kind)()
    found = jax.jit(lambda x: evaluate(jnp, x)).lower(x).compile(options)(x)
    for name, expected in evaluate(np, np.float64(x)).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-5, err_msg=name)
