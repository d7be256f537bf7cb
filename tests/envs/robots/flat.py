"""Flat weight vectors as policies, and what the robots' tests share."""

import functools
import io

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxrl_suite import torch_io
from jaxrl_suite.envs.robots.drawing import draw_rollouts
from jaxrl_suite.trainer.policy import Actor
from tests.support.samples import sample


@functools.cache
def shapes_of(robot):
    obs = jax.tree.map(lambda x: np.zeros((1, *x.shape), x.dtype), robot.observation())
    return jax.eval_shape(lambda: robot.network().init(jax.random.key(0), obs))


def actor(function):
    return Actor(lambda carry, obs, key: (carry, function(obs), True))


def flat_policy(robot, flat):
    _, unravel = ravel_pytree(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes_of(robot)))
    network = robot.network()
    return actor(lambda obs: network.apply(unravel(flat), jax.tree.map(lambda x: x[None], obs))[0])


def published(name):
    return np.asarray(torch_io.load(sample(f"evolution/{name}")[0])["0"])


def pick(tree, index):
    return jax.tree.map(lambda x: np.asarray(x)[index], tree)


def check_picture(robot, world, traces, costs):
    """Render the rollouts, and return the lines of the first panel."""
    labels = [f"policy {k}" for k in range(len(traces))]
    figure = draw_rollouts(robot, world, traces, costs, labels, "one world")
    figure.savefig(io.BytesIO(), format="raw", dpi=30)
    assert figure.get_suptitle() == f"{robot.label}: one world"
    assert figure.legends[0].get_texts()[0].get_text() == f"policy 0: cost {costs[0]:.3f}"
    return figure.axes[0].lines
