"""What a planner needs to know of a task: a step's reward, and whether the step ends the episode.

jaxrl train ensemble/pets-pendulum env=examples/env.py:Puck \
    reward=examples/rewards.py:puck_reward terminated=examples/rewards.py:puck_arrived
jaxrl train ensemble/pets-pendulum env=CartPole-v1 \
    reward=examples/rewards.py:cartpole_reward terminated=examples/rewards.py:cartpole_fell
"""

import jax.numpy as jnp


def puck_reward(next_obs, action):
    return -jnp.linalg.norm(next_obs[:2])


def puck_arrived(next_obs, action):
    return jnp.linalg.norm(next_obs[:2]) < 0.1


def cartpole_reward(next_obs, action):
    """The task pays 1 a step. A plan is too short to see the track's end, so this adds a pull."""
    position, _, angle, _ = next_obs
    return 1 - (position / 2.4) ** 2 / 2 - (angle / 0.21) ** 2 / 2


def cartpole_fell(next_obs, action):
    position, _, angle, _ = next_obs
    return (jnp.abs(position) > 2.4) | (jnp.abs(angle) > jnp.radians(12))
