"""Playing a controller's episodes on all devices."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import UInt32

from jaxrl_suite.envs.control import EPISODE_TICKS
from jaxrl_suite.planning.episodes import Controller, Episode, is_running
from jaxrl_suite.run.devices import choose_devices
from jaxrl_suite.run.machine import cached_compilation
from jaxrl_suite.run.placement import Placement
from jaxrl_suite.run.settings import Settings
from jaxrl_suite.run.traced import shapes_of
from jaxrl_suite.trainer import CPU_BLOCK

_ACCELERATOR_BLOCK = 32
"""Episodes that an accelerator plays at once. Each one's particles take about 100 MB."""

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
    devices = choose_devices(settings)
    is_cpu = devices[0].platform == "cpu"
    batches = -(-len(seeds) // (len(devices) * (CPU_BLOCK if is_cpu else _ACCELERATOR_BLOCK)))
    placement = Placement(devices, -(-len(seeds) // batches))

    def of_block(block: Episode, shared: Any) -> Episode:
        model = dataclasses.replace(controller.model, model=shared[0])
        traced_controller = dataclasses.replace(controller, model=model, threshold=shared[1])

        def advance(episode: Episode) -> Episode:
            return jax.lax.cond(
                is_running(episode), traced_controller.advance, lambda same: same, episode
            )

        # A core is kept busy by one plan, and in turn no episode waits for another's particles.
        return jax.lax.map(advance, block) if is_cpu else jax.vmap(advance)(block)

    def start(seed: jax.Array, is_padding: jax.Array) -> Episode:
        stream = _TUNING if controller.measures else _PLAYING
        episode = controller.start(jax.random.fold_in(jax.random.key(seed), stream))
        return episode._replace(tick=episode.tick + is_padding * EPISODE_TICKS)

    shared = (controller.model.model, np.asarray(controller.threshold, np.float32))
    with cached_compilation(settings.compilation_cache):
        traced = placement.trace(
            of_block, jax.eval_shape(start, seeds[0], False), shapes_of(shared)
        )
        advance = traced.lower().compile(placement.compiler_options())
    shared, start_all, played = placement.share(shared), jax.jit(jax.vmap(start)), []
    for number, batch in enumerate(np.array_split(seeds, batches)):
        is_padding = np.arange(placement.size) >= len(batch)
        episodes = placement.scatter(start_all(np.resize(batch, placement.size), is_padding))
        while (ticks := placement.gather(episodes.tick, len(batch))).min() < EPISODE_TICKS:
            report((number + ticks.mean() / EPISODE_TICKS) / batches)
            episodes = advance(episodes, shared)
        played.append(placement.gather(episodes._replace(key=None), len(batch)))
    return jax.tree.map(lambda *each: np.concatenate(each), *played)
