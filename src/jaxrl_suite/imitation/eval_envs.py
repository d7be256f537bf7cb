"""The built-in environments in which a cloned policy can play its tasks."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrl_suite.demos.demo_set import DemoSet, Episode
from jaxrl_suite.env_keys import OPEN_SECTIONS
from jaxrl_suite.envs.config import RandomizedEnvConfig
from jaxrl_suite.envs.episodes import TaskEpisodes
from jaxrl_suite.envs.loading import built_in_names, load_env
from jaxrl_suite.envs.task import DEFAULT_CAP, Task
from jaxrl_suite.errors import InputError, nearest
from jaxrl_suite.imitation.config import DEMO
from jaxrl_suite.nets.distributions import random_choice
from jaxrl_suite.trainer.policy import Actor

_RANDOM_EPISODES = 1024
_DOWNLOADS = "MNISTBandit-bsuite"


def is_built_in(env: Mapping[str, Any] | None) -> bool:
    """Whether a file's `env` is one of ours in JAX. What else it may name is never imported."""
    if not env or not isinstance(name := env.get("env"), str):
        return False
    return name != _DOWNLOADS and name in built_in_names()


def in_pixels(source: DemoSet) -> DemoSet:
    """Turn a recording of a suite game's planes into the suite's pixels and six actions."""
    if not source.task.endswith(("-MinAtar", "-Pixels")):
        return source
    from jaxrl_suite.envs import suite

    if source.task in suite.SUITE:
        return dataclasses.replace(source, env={"env": source.task})
    name = next((k for k, game in suite.SUITE.items() if game.planes == source.task), None)
    if name is None:
        return source
    game, _ = load_env(source.task, {})
    action_sets = {len(own): np.asarray(own) for own in (game.action_set, game.full_action_set)}
    first = source.episodes[0]
    is_planes = first.frames.shape[1:] == game.obs_shape and first.stacks.shape[1] == 1
    if not (is_planes and source.actions.discrete and source.actions.size in action_sets):
        return source

    def painted(episode: Episode) -> Episode:
        rows = episode.stacks[:, 0]
        return episode._replace(
            frames=suite.paint(episode.frames, suite.SOLID),
            stacks=np.stack([np.concatenate([rows[:1], rows[:-1]]), rows], 1),
            actions=action_sets[source.actions.size][episode.actions],
        )

    return dataclasses.replace(
        source,
        task=name,
        episodes=[painted(episode) for episode in source.episodes],
        actions=source.actions._replace(size=suite.ACTIONS),
        env={"env": name},
    )


class EvalEnv:
    """A task's environment, and its variants. Only the suite's games have any but Demo."""

    def __init__(self, env: Mapping[str, Any], variants: Sequence[str] = ()) -> None:
        from jaxrl_suite.envs.suite import SUITE, VARIANTS

        self._game = SUITE.get(env["env"])
        for name in variants:
            if name not in VARIANTS:
                raise InputError(
                    f"Unknown variant {name!r}.{nearest(name, VARIANTS)} The suite has "
                    f"{', '.join(VARIANTS)}; other names need an evaluator."
                )
        others = (variants or VARIANTS) if self._game else ()
        self.variants = tuple(dict.fromkeys((DEMO, *others)))
        self._changes = {
            key: np.array([VARIANTS[name].get(key, 0) for name in self.variants], np.float32)
            for key in {key for name in self.variants for key in VARIANTS[name]}
        }
        values = {key: dict(env.get(key) or {}) for key in OPEN_SECTIONS}
        for name in sorted(self._changes):  # No draw may replace a variant's value, or drop it.
            values["env_params"][name], values["randomize"][name] = 0.0, None
        self.task = Task(RandomizedEnvConfig.parse(values | {"env": env["env"], "total_steps": 1}))
        self.limit = self.task.time_limit or DEFAULT_CAP

    def params(self, variant: Int[Array, ""] | int = 0) -> Any:
        """Return the environment's parameters in one of `variants`."""
        changes = sorted(self._changes.items())
        return self.task.params({f"env_params.{k}": jnp.asarray(x)[variant] for k, x in changes})

    def episodes(self, variant: Int[Array, ""] | int = 0) -> TaskEpisodes:
        """Return the episodes of one of `variants`."""
        return TaskEpisodes(self.task, self.params(variant))

    def random_return(self) -> float:
        """Return the mean return of uniformly random actions."""
        return self._game.random_return if self._game else float(self.random_returns().mean())

    def random_returns(self) -> Float[np.ndarray, " episodes"]:
        """Play the same random episodes at every call."""
        space = self.task.env.action_space(self.params())

        def step(carry: None, obs: Array, key: PRNGKeyArray, mask: Any) -> tuple[None, Any, bool]:
            if mask is None:
                return carry, space.sample(key), True
            return carry, self.task.first_action + random_choice(self.task.actions, key, mask), True

        def play(key: PRNGKeyArray) -> Array:
            return self.task.play(Actor(step), key, self.params()).total

        keys = jax.random.split(jax.random.key(0), _RANDOM_EPISODES)
        return np.asarray(jax.jit(jax.vmap(play))(keys), np.float64)
