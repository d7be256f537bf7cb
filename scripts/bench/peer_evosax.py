"""evosax's PGPE on the biped, with a Flax policy. Runs in evosax's own environment.

Usage: peer_evosax.py WORK_JSON. Prints one JSON object.

PGPE is the closest algorithm there: antithetic pairs, Adam on the mean, and a deviation for each
weight. Its deviation takes plain gradient steps, where ours takes Adam's on the log variance.
"""

import json
import sys
import time

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from evosax.algorithms import PGPE

# The gait's values after the first, which follows the heading.
GAIT = [-0.467, -0.115, 0.191, -0.617, 0.359, 0.002, -1.541, 0.5]
GAIT += [-0.877, -2.006, 0.482, 0.098, -0.031, -0.059, -1.754, 1.349, 0.878]
POLICY = nn.Sequential([nn.Dense(20), nn.tanh, nn.Dense(20), nn.tanh, nn.Dense(19)])
LEAST_SECONDS = 2


def episode(weights, leader, noise):
    def step(state, world):
        (heading, position, gap, force, worst, is_up), (lead, slip) = state, world
        obs = jnp.concatenate([0.292 + heading[None], jnp.array(GAIT), force])
        turn = 0.92 * jnp.radians(5.0 * POLICY.apply(weights, obs).argmax() - 45) + slip
        middle = heading + turn / 2
        stride = 0.6 * jnp.stack([jnp.cos(middle), jnp.sin(middle)]) + 0.05 * force
        position, gap = position + is_up * stride, gap + is_up * (lead - stride)
        force, worst = 0.5 * gap + lead - stride, jnp.maximum(worst, jnp.linalg.norm(gap))
        is_up &= jnp.linalg.norm(force) <= 4
        return (heading + turn, position, gap, force, worst, is_up), None

    zero, origin = jnp.zeros(()), jnp.zeros(2)
    start = (zero, origin, origin, origin, zero, jnp.array(True))
    (_, position, _, _, worst, _), _ = jax.lax.scan(step, start, (leader, noise))
    return jnp.minimum(1, worst / jnp.linalg.norm(position))


def main():
    work = json.loads(sys.argv[1])
    environments, pairs = work["num_trials"], work["num_policy_eval"]
    # PGPE puts the mirror images in the second half of its population.
    homes = np.tile(np.arange(environments).repeat(pairs), 2)
    with np.load(work["worlds"]) as worlds:
        leader, noise = jnp.asarray(worlds["leader"][homes]), jnp.asarray(worlds["noise"][homes])

    def centred(population, fitness, state, params):
        costs = fitness.reshape(2, environments, pairs)
        return (costs - costs.mean((0, 2), keepdims=True)).ravel()

    zeros = jax.tree.map(jnp.zeros_like, POLICY.init(jax.random.key(0), jnp.zeros(20)))
    strategy = PGPE(len(homes), zeros, optax.adam(work["lr_mu"]), fitness_shaping_fn=centred)
    params = strategy.default_params.replace(std_init=work["sigma_init"])

    def generation(state, key):
        ask_key, tell_key = jax.random.split(key)
        population, state = strategy.ask(ask_key, state, params)
        costs = jax.vmap(episode)(population, leader, noise)
        state, _ = strategy.tell(tell_key, population, costs, state, params)
        return state, costs.mean()

    def train(key):
        keys = jax.random.split(key, work["generations"] + 1)
        state, costs = jax.lax.scan(generation, strategy.init(keys[0], zeros, params), keys[1:])
        return state.mean, state.std, costs

    key = jax.random.key(0)
    compiled = jax.jit(train).lower(key).compile()
    # A run that is too short to time is repeated.
    start, generations = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < LEAST_SECONDS:
        *_, costs = jax.device_get(compiled(key))
        generations += len(costs)
    first, last = costs[[0, -1]].tolist()
    print(json.dumps({"seconds": seconds / generations, "first_cost": first, "last_cost": last}))


if __name__ == "__main__":
    main()
