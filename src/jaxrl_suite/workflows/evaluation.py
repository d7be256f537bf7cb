"""Playing saved members, placed as they are in training."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import UInt32

from jaxrl_suite import trees
from jaxrl_suite.diagnostics.console import Console
from jaxrl_suite.errors import InputError, as_input_error
from jaxrl_suite.run.devices import choose_devices
from jaxrl_suite.run.machine import cached_compilation
from jaxrl_suite.run.placement import Placement
from jaxrl_suite.run.settings import Settings
from jaxrl_suite.run.traced import Traced, TracedTrainer, shapes_of
from jaxrl_suite.trainer import matmul_precision

_EPISODE_BLOCK = 256
"""Episodes that a member plays at once, so that memory does not grow with their number."""

_STREAM = 0x6576616C
"""Folded into an episode's key, so that episode seed s shares no draws with training seed s."""


def episode_seeds(first: int, episodes: int) -> UInt32[np.ndarray, " episodes"]:
    """List the seeds of an evaluation's episodes."""
    if episodes < 1 or first < 0 or first + episodes > 2**32:
        raise InputError("--episodes should be at least 1, and --seed from 0 to 2**32 − episodes.")
    return np.arange(first, first + episodes, dtype=np.uint32)


def evaluate_members(
    traced: TracedTrainer,
    hypers: Sequence[Mapping[str, np.ndarray]],
    weights: Sequence[Mapping[str, np.ndarray]],
    seeds: UInt32[np.ndarray, " episodes"],
    settings: Settings,
    source: str,
    overridden: Collection[str],
) -> list[dict[str, float | None]]:
    """Return the mean metrics of members of one group over the episodes of `seeds`."""
    like = traced.weights["last"]
    members = [
        (dict(hyper), trees.from_arrays(like, arrays, source))
        for hyper, arrays in zip(hypers, weights, strict=True)
    ]

    def play(hyper: Any, data: Any, weights: Any, seed: jax.Array) -> Any:
        key = jax.random.fold_in(jax.random.key(seed), _STREAM)
        return dict(traced.trainer.evaluate(hyper, data, weights, key))

    with as_input_error(f"{traced.name}.evaluate"), matmul_precision(traced.config.precision):
        episode = Traced(play, *shapes_of((members[0][0], traced.data, like, seeds[0])))
    if "score" not in episode.outputs or any(x.ndim for x in episode.outputs.values()):
        raise InputError(f"{traced.name}.evaluate should return scalars, `score` among them.")

    for key in sorted(set(overridden) & set(hypers[0]) - episode.reads):
        Console().warn(f"{key} has no effect on this evaluation.")

    def of_block(block: Any, shared: Any) -> Any:
        data, seeds = shared

        def of_member(hyper: Any, weights: Any) -> Any:
            return jax.vmap(lambda seed: episode(hyper, data, weights, seed))(seeds)

        return jax.vmap(of_member)(*block)

    placement = Placement(choose_devices(settings), len(members))
    size = min(len(seeds), _EPISODE_BLOCK)
    with cached_compilation(settings.compilation_cache):
        shapes = shapes_of((members[0], (traced.data, seeds[:size])))
        compiled = placement.trace(of_block, *shapes).lower().compile()
    own = placement.scatter(jax.tree.map(lambda *each: np.stack(each), *members))
    data = placement.share(traced.data)
    blocks = [
        placement.gather(compiled(own, (data, placement.share(block))), len(members))
        for block in np.resize(seeds, (-(-len(seeds) // size), size))
    ]
    played = jax.tree.map(lambda *x: np.hstack(x)[:, : len(seeds)].astype(np.float64), *blocks)
    with np.errstate(all="ignore"):
        means = {name: values.mean(1) for name, values in played.items()}
        means["score_std"] = played["score"].std(1)
    return [
        {name: float(each[at]) if math.isfinite(each[at]) else None for name, each in means.items()}
        for at in range(len(members))
    ]
