"""A cost of your own for evolution: balance a noisy scalar system with a small network.

jaxrl train examples/cost.yaml --out runs/cost
jaxrl certify runs/cost --environments 1000 --trust-code
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

controller = nn.Sequential([nn.Dense(8), nn.tanh, nn.Dense(1)])


def cost(variables, key):
    """The share of 50 steps spent more than 0.3 from the origin. The key is the environment."""
    growth_key, noise_key = jax.random.split(key)
    growth = jax.random.uniform(growth_key, minval=1.0, maxval=1.3)

    def step(x, noise):
        x = growth * x + jnp.tanh(controller.apply(variables, x)) + noise
        return x, jnp.abs(x) > 0.3

    _, is_outside = jax.lax.scan(step, jnp.zeros(1), 0.1 * jax.random.normal(noise_key, (50, 1)))
    return is_outside.mean()
