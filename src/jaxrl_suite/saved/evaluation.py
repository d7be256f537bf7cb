"""Playing saved members, placed as they are in training."""

import math
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, UInt32

from jaxrl_suite.diagnostics.messages import Messages, warn
from jaxrl_suite.diagnostics.values import INFO_FINAL
from jaxrl_suite.errors import InputError, as_input_error
from jaxrl_suite.run.devices import choose_devices
from jaxrl_suite.run.machine import cached_compilation
from jaxrl_suite.run.placement import Placement
from jaxrl_suite.run.traced import Traced, TracedTrainer, shapes_of
from jaxrl_suite.run.unused_keys import refuse_env_params
from jaxrl_suite.saved.opened import OpenedRun
from jaxrl_suite.trainer import checks, matmul_precision
from jaxrl_suite.trainer.episodes import HostEpisodes, join_blocks
from jaxrl_suite.trees import vmap_unless_alone

_CALL_EPISODES = 256
"""Episodes that a member plays between two looks at signals, whatever their total."""

CUT_REMEDY = (
    "Give the task a time limit, as env_params.max_steps_in_episode=N or simulator.time_limit=N, "
    "and set max_eval_steps=none (for evolution, max_episode_steps=none) to play up to it."
)

Played = dict[str, Float[np.ndarray, "players episodes"]]
"""Each of a trainer's metrics, in float64."""


def episode_seeds(
    first: int, episodes: int, option: str = "--episodes"
) -> UInt32[np.ndarray, " episodes"]:
    """List the seeds of an evaluation's episodes."""
    if episodes < 1 or first < 0 or first + episodes > 2**32:
        raise InputError(f"{option} should be at least 1, and --seed from 0 to 2**32 less that.")
    return np.arange(first, first + episodes, dtype=np.uint32)


def unseen_seeds(run: OpenedRun, episodes: int) -> UInt32[np.ndarray, " episodes"]:
    """List seeds from 0, passing over those that any member was trained on."""
    seeds, parts = episode_seeds(0, episodes), run.weights.readable(range(len(run.record.members)))
    trained = run.sweep_of(0).trainer.training_seeds(run.weights.of(part[0]) for part in parts)
    if episodes <= trained.start:
        return seeds
    return np.append(seeds[: trained.start], episode_seeds(trained.stop, episodes - trained.start))


def play_episodes(
    run: OpenedRun,
    players: Sequence[tuple[int, Mapping[str, np.ndarray]]],
    seeds: UInt32[np.ndarray, " episodes"],
    *,
    for_certificate: bool = False,
) -> Played:
    """Play the episodes of `seeds` with each player: a member of one part, and weights for it."""
    traced, settings = run.trainer_of(players[0][0]), run.overrides.settings()
    trainer = traced.trainer
    members = [run.arguments_of(*player) for player in players]
    messages = Messages(quiet=settings.quiet)
    placement = Placement(
        choose_devices(settings),
        len(members),
        trainer.cpu_block,
        deterministic=settings.deterministic,
    )
    with messages.bar(), cached_compilation(settings.compilation_cache):
        episodes = run.episodes_of(players[0][0])
        if isinstance(episodes, HostEpisodes):
            policies = [trainer.policy(*member) for member in members]
            episodes = episodes.for_certificate() if for_certificate else episodes
            blocks = episodes.play_all(placement.spread, policies, seeds)
        else:
            changed = sorted(set(run.overrides.values) & set(members[0][0]))
            stacked = jax.tree.map(lambda *each: np.stack(each), *members)
            blocks = _play_in_jax(traced, placement, stacked, seeds, changed)
        results, played, title = [], 0, f"{len(members):,} × {len(seeds):,} episodes"
        messages.progress(0, title)
        for block in blocks:
            results.append(jax.tree.map(lambda x: x[: len(members)], block))
            played += block["score"].shape[1]
            messages.progress(min(played / len(seeds), 1), title)
    return join_blocks(results, len(seeds))


def _play_in_jax(
    traced: TracedTrainer,
    placement: Placement,
    members: Any,
    seeds: UInt32[np.ndarray, " episodes"],
    changed: Sequence[str],
) -> Iterator[dict[str, np.ndarray]]:
    """Yield a block of episodes at a time. `members` are their stacked hypers and weights."""
    trainer, member = traced.trainer, jax.tree.map(lambda x: x[0], members)
    count = -(-len(seeds) // _CALL_EPISODES)
    turns = -(-len(seeds) // (count * trainer.episode_block))
    blocks = np.resize(seeds, (count, turns * -(-len(seeds) // (count * turns))))

    def play(*args: Any) -> Any:
        return dict(trainer.evaluate(*args))

    with as_input_error(f"{traced.name}.evaluate"), matmul_precision(traced.config.precision):
        first = trainer.episodes(blocks[0])
        hyper, weights = member
        one = jax.tree.map(lambda x: x[0], first)
        episode = Traced(play, *shapes_of((hyper, traced.data, weights, one)))
    if "score" not in episode.outputs or any(x.ndim for x in episode.outputs.values()):
        raise InputError(f"{traced.name}.evaluate should return scalars, `score` among them.")

    refuse_env_params(unread := [key for key in changed if key not in episode.reads])
    for key in unread:
        warn(f"{key} has no effect on this evaluation.")

    def of_block(block: Any, shared: Any) -> Any:
        data, episodes = shared

        def of_member(hyper: Any, weights: Any) -> Any:
            def of_turn(turn: Any) -> Any:
                return vmap_unless_alone(lambda start: episode(hyper, data, weights, start), turn)

            in_turns = jax.tree.map(
                lambda x: x.reshape(turns, len(x) // turns, *x.shape[1:]), episodes
            )
            return jax.tree.map(lambda x: x.ravel(), jax.lax.map(of_turn, in_turns))

        return vmap_unless_alone(of_member, *block)

    shapes = shapes_of((member, (traced.data, first)))
    compiled = placement.lower(placement.trace(of_block, *shapes)).compile()
    placed, data = placement.scatter(members), placement.share(traced.data)
    players = len(jax.tree.leaves(members)[0])
    for number, block in enumerate(blocks):
        episodes = placement.share(trainer.episodes(block) if number else first)
        played = jax.device_get(compiled(placed, (data, episodes)))
        for who, which in np.argwhere(np.isnan(played["score"][:players]))[:1]:
            hyper, weights = jax.tree.map(operator.itemgetter(who), members)
            one = jax.tree.map(operator.itemgetter(which), trainer.episodes(block))
            with matmul_precision(traced.config.precision):
                checks.replay(play, hyper, traced.data, weights, one)
        yield played


def evaluate_members(
    run: OpenedRun,
    members: Sequence[int],
    which: str,
    seeds: UInt32[np.ndarray, " episodes"],
    data: str | os.PathLike[str] | None,
) -> list[dict[str, Any]]:
    """Return what `Run.evaluate` does. Members that have weights and did not diverge play."""
    results: dict[int, dict[str, Any]] = {}
    files = None if data is None else os.fspath(data)
    for part in run.weights.readable(set(members)):
        if not (sound := [m for m in part if run.record.members[m].status != "diverged"]):
            continue
        trainer = run.sweep_of(sound[0]).trainer
        metrics = trainer.evaluate_saved(run, sound, which, seeds, files)
        results |= zip(sound, metrics or mean_metrics(run, sound, which, seeds), strict=True)
    return [
        run.record.members[member].model_dump(include={"index", "seed", "swept", "status"})
        | run.setting_of(member)
        | {"score": None, **results.get(member, {})}
        for member in members
    ]


def mean_metrics(
    run: OpenedRun, members: Sequence[int], which: str, seeds: UInt32[np.ndarray, " episodes"]
) -> list[dict[str, Any]]:
    """Play members of one part. Return their means, `score_std`, and the count of `cut`.

    `info` holds each task metric's mean over the episodes that have it.
    """
    players = [(member, run.weights.of(member, which)) for member in members]
    if overlap := shared_seeds(training_seeds(run, *players[0]), seeds):
        warn(f"{overlap} For unseen environments, give another --seed, or none.")
    played = play_episodes(run, players, seeds)
    scores = played["score"]
    cut = np.count_nonzero(played.pop("cut", np.zeros_like(scores)), axis=1)
    if cut.any():
        warn(
            f"{cut.sum():,} of {scores.size:,} episodes were cut before they ended, and count "
            f"with their score so far. {CUT_REMEDY}"
        )
    if failed := np.count_nonzero(~np.isfinite(scores).all(1)):
        warn(
            f"{failed:,} of {len(members):,} members have no score, because an episode gave NaN "
            "or infinity."
        )
    infos = {name: played.pop(name) for name in list(played) if name.startswith(INFO_FINAL)}
    with np.errstate(all="ignore"):
        means = {name: values.mean(1) for name, values in played.items()}
        means["score_std"] = scores.std(1)
        info = {
            name.removeprefix(INFO_FINAL): np.nansum(values, 1) / (~np.isnan(values)).sum(1)
            for name, values in infos.items()
        }

    def of_member(columns: Mapping[str, np.ndarray], at: int) -> dict[str, Any]:
        return {name: float(x[at]) if math.isfinite(x[at]) else None for name, x in columns.items()}

    return [
        of_member(means, at) | {"cut": int(cut[at]), "info": of_member(info, at)}
        for at in range(len(members))
    ]


def training_seeds(run: OpenedRun, member: int, arrays: Mapping[str, np.ndarray]) -> range:
    """Return the episode seeds that a member's weights were trained on."""
    return run.sweep_of(member).trainer.training_seeds([arrays])


def shared_seeds(trained: range, seeds: UInt32[np.ndarray, " episodes"]) -> str | None:
    """Say how rising `seeds` overlap those of training, if they do."""
    low, high = trained.start, trained.stop - 1
    if not np.any((seeds >= np.int64(low)) & (seeds <= np.int64(high))):
        return None
    return f"Seeds {seeds[0]} to {seeds[-1]} overlap the training seeds, {low} to {high}."
