"""A policy with memory, and a trainer that needs nothing else to act."""

import jax
import jax.numpy as jnp

from jaxrl_suite.envs.config import EnvConfig
from jaxrl_suite.envs.episodes import TaskEpisodes
from jaxrl_suite.envs.task import Task
from jaxrl_suite.envs.task_spaces import TaskSpaces
from jaxrl_suite.nets.distributions import Categorical, Gaussian
from jaxrl_suite.trainer import Latest, Policy, Score, Trainer


class Counter(Policy):
    """Ignores what it sees, and takes its actions in turn, moving on by `params` at each step."""

    def initial_carry(self):
        return 0.0

    def forward(self, carry, inputs):
        actions = self.spaces.actions
        turn = jax.nn.one_hot(carry.astype(int) % actions.size, actions.size)
        if actions.discrete:
            return carry + self.params, Categorical(100 * turn)
        return carry + self.params, Gaussian(turn, jnp.full_like(turn, -jnp.inf))


class Counting(Trainer):
    """Trains nothing, and gives a `Counter`."""

    Config = EnvConfig
    score = Score("Pace", higher_is_better=True)

    def __init__(self, config):
        super().__init__(config)
        self.task = Task(config)

    def init(self, hyper, data, key):
        return {"pace": jnp.float32(1)}

    def step(self, hyper, data, state, i):
        return state, {"Pace": Latest(state["pace"])}

    def weights(self, state):
        return {"last": state}

    def policy(self, hyper, weights):
        return Counter(params=weights["pace"], spaces=TaskSpaces(self.task))

    def make_episodes(self, hyper):
        return TaskEpisodes(self.task, self.task.params(hyper))
