"""Train a small model to predict where training takes a network.

    jaxrl dataset curate DIR --out manifest.json
    python examples/learn_from_checkpoints.py manifest.json

The model gets a checkpoint, its metric and a wanted metric, and predicts the later checkpoint. That
is G.pt's task without the diffusion. It is judged on test runs, against predicting no change.
A handful of short runs is too little to beat that.
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn

import jaxrl_suite


class Update(nn.Module):
    """Scales and shifts every parameter, by amounts that the two metrics decide."""

    @nn.compact
    def __call__(self, earlier, metrics):
        hidden = nn.gelu(nn.Dense(32)(metrics))
        change = nn.Dense(2 * earlier.shape[-1], kernel_init=nn.initializers.zeros)(hidden)
        scale, shift = jnp.split(change, 2, axis=-1)
        return earlier + scale * earlier + shift


def learn(manifest, steps=500, batch_size=128, seed=0):
    """Return the mean squared error on test pairs of predicting no change, and of the model."""
    train = jaxrl_suite.load_dataset(manifest, batch_size=batch_size, seed=seed)
    test = jaxrl_suite.load_dataset(manifest, split="test", batch_size=1024).batch(0)
    first = train.batch(0)
    seen = np.concatenate([first.earlier_metric, first.later_metric])
    centre, spread = seen.mean(), seen.std() or 1.0  # The loader leaves metrics unscaled.
    model, optimizer = Update(), optax.adam(optax.cosine_decay_schedule(1e-3, steps))

    def inputs(pairs):
        metrics = jnp.stack([pairs.earlier_metric, pairs.later_metric], axis=-1)
        return pairs.earlier, (metrics - centre) / spread

    def errors(params, pairs):
        return model.apply(params, *inputs(pairs)) - pairs.later

    def loss(params, pairs):  # Absolute, so that a run with one huge weight cannot dominate.
        return jnp.abs(errors(params, pairs)).mean()

    @jax.jit
    def init(key, pairs):
        params = model.init(key, *inputs(pairs))
        return params, optimizer.init(params)

    @jax.jit
    def step(params, state, pairs):
        updates, state = optimizer.update(jax.grad(loss)(params, pairs), state)
        return optax.apply_updates(params, updates), state

    params, state = init(jax.random.key(seed), first)
    for pairs in train.batches(stop=steps):
        params, state = step(params, state, pairs)
    return [np.square(x).mean() for x in (test.earlier - test.later, jax.jit(errors)(params, test))]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("manifest", help="a manifest with test runs")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--batch-size", type=int, default=128)
    args = parser.parse_args(arguments)
    try:
        unchanged, learned = learn(args.manifest, args.steps, args.batch_size)
    except jaxrl_suite.InputError as error:
        parser.error(str(error))
    print(f"Squared error on test runs: {unchanged:.3e} for no change, {learned:.3e} for the model")


if __name__ == "__main__":
    main()
