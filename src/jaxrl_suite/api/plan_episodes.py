"""Playing a controller's episodes on all devices."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, UInt32

from jaxrl_suite import trees
from jaxrl_suite.envs.control import EPISODE_TICKS, ControlTask
from jaxrl_suite.planning.config import PlannerConfig
from jaxrl_suite.planning.episodes import Controller, Episode, first_episode, is_running
from jaxrl_suite.run import memory
from jaxrl_suite.run.devices import choose_devices
from jaxrl_suite.run.machine import cached_compilation
from jaxrl_suite.run.placement import Placement
from jaxrl_suite.run.settings import Settings
from jaxrl_suite.run.traced import Traced, shapes_of
from jaxrl_suite.trainer import CPU_BLOCK

_MEMORY_SHARE = 0.5
"""The share of an accelerator's memory that the episodes which it plays at once may take."""

_PLAYING, _TUNING = 0x706C6179, 0x74756E65
"""Folded into an episode's key, so that a threshold is never tuned on the episodes that test it."""


def play(
    controller: Controller,
    seeds: UInt32[np.ndarray, " episodes"],
    settings: Settings,
    report: Callable[[float], None],
) -> Episode:
    """Return the finished episodes as NumPy arrays, with the episode as their first axis.

    One compiled call takes a batch of episodes from one observation to the next. Between calls,
    `report` is given the share that is done.
    """
    devices, task = choose_devices(settings), controller.model.task
    planner = PlannerConfig(**controller.config.model_dump(include=set(PlannerConfig.model_fields)))
    stream = np.uint32(_TUNING if controller.measures else _PLAYING)
    with cached_compilation(settings.compilation_cache):
        first = jax.device_get(_start(task, planner, seeds, stream))

    def advance(_: Any, episode: Episode, shared: Any) -> Episode:
        model = dataclasses.replace(controller.model, model=shared[0])
        player = dataclasses.replace(controller, model=model, threshold=shared[1])
        keyed = episode._replace(key=jax.random.wrap_key_data(episode.key))
        return player.advance(keyed)._replace(key=episode.key)

    shared = (controller.model.model, np.asarray(controller.threshold, np.float32))
    shapes = shapes_of((jax.tree.map(lambda x: x[0], first), shared))
    traced = Traced(advance, {}, *shapes)
    batches = -(-len(seeds) // (len(devices) * _at_once(traced, devices)))
    placement = Placement(devices, -(-len(seeds) // batches), deterministic=settings.deterministic)

    def of_block(block: Episode, shared: Any) -> Episode:
        def unless_over(episode: Episode) -> Episode:
            return jax.lax.cond(
                is_running(episode), lambda: traced({}, episode, shared), lambda: episode
            )

        # A core is kept busy by one plan, and in turn no episode waits for another's particles.
        if placement.is_cpu and placement.block > 1:
            return jax.lax.map(unless_over, block)
        return trees.vmap_unless_alone(unless_over, block)

    with cached_compilation(settings.compilation_cache):
        compiled = placement.lower(placement.trace(of_block, *shapes)).compile(
            placement.compiler_options()
        )
    shared, played = placement.share(shared), []
    for number, batch in enumerate(np.array_split(np.arange(len(seeds)), batches)):
        ticks = np.where(np.arange(placement.size) < len(batch), 0, EPISODE_TICKS).astype(np.int32)
        episodes = jax.tree.map(lambda x, batch=batch: x[batch], first)
        episodes = placement.scatter(episodes._replace(tick=ticks))  # The padding is over at once.
        while (ticks := placement.gather(episodes.tick, len(batch))).min() < EPISODE_TICKS:
            report((number + ticks.mean() / EPISODE_TICKS) / batches)
            episodes = compiled(episodes, shared)
        played.append(placement.gather(episodes._replace(key=None), len(batch)))
    return jax.tree.map(lambda *each: np.concatenate(each), *played)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _start(task: ControlTask, planner: PlannerConfig, seeds: Array, stream: Array) -> Episode:
    """Start each seed's episode, with its key as plain numbers. All policies share this program."""
    keys = jax.vmap(lambda seed: jax.random.fold_in(jax.random.key(seed), stream))(seeds)
    episodes = jax.vmap(functools.partial(first_episode, task, planner))(keys)
    return episodes._replace(key=jax.random.key_data(episodes.key))


def _at_once(advance: Traced, devices: Sequence[Any]) -> int:
    """Count the episodes in a device's batch. A CPU plays them in turn, in the room of one."""
    if devices[0].platform == "cpu":
        return CPU_BLOCK
    room = _MEMORY_SHARE * min(memory.installed(devices).device, 2.0**40)
    return max(int(room // memory.peak_bytes(advance.jaxpr, "cuda")), 1)
