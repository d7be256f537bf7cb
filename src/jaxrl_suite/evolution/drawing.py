"""Pictures of an evolved member: its rollouts on a robot, and its weights."""

import collections
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.envs.robots.episodes import RobotEpisodes
from jaxrl_suite.errors import InputError
from jaxrl_suite.io.outputs import save_figure
from jaxrl_suite.pac_bayes.certificate_folder import SavedCertificate
from jaxrl_suite.run.request import Request
from jaxrl_suite.saved.certifying import certified_policy
from jaxrl_suite.saved.evaluation import episode_seeds
from jaxrl_suite.saved.opened import OpenedRun
from jaxrl_suite.store.folder import RunFolder

SHOWN = ("rollout", "parameters")
_DEMONSTRATED = 5
_LABELS = {"mu": "mean μ", "sigma": "deviation σ"}


def draw(
    run: OpenedRun, show: str, member: int | None, weights: str, seed: int, certificate: Any
) -> Figure:
    """Return the figure that `Run.draw` describes."""
    if show not in SHOWN:
        raise InputError(f"show should be {' or '.join(SHOWN)}, not {show!r}.")
    if certificate is not None and (show != "rollout" or member is not None):
        raise InputError(
            "--certificate chooses the policies of a rollout. Drop --show and --member."
        )
    if show == "parameters":
        return _parameter_figure(run, member or 0, weights)
    seeds = episode_seeds(seed, 1, "The number of environments")
    if certificate is None:
        players = {"mean weights": (member or 0, run.weights.of(member or 0, weights))}
    else:
        saved = SavedCertificate.read(certificate)
        rng = np.random.default_rng(seed)
        drawn = rng.choice(len(saved.posterior), _DEMONSTRATED, p=saved.posterior).tolist()
        players = {
            f"policy {at}" + f" (× {count})" * (count > 1): certified_policy(run, saved, at)
            for at, count in sorted(collections.Counter(drawn).items())
        }
    return _rollout_figure(run, players, seeds)


def draw_latest(folder: RunFolder) -> None:
    """Keep parameters.png up to date after training. Failing to is no reason to fail a run."""
    if folder.checkpoints(0).steps():
        run = OpenedRun(folder.path, Request({}, {}), trust_code=False)
        try:
            save_figure(_parameter_figure(run, 0, "last"), folder.path / "parameters.png", True)
        except InputError as error:
            warn(str(error))


def spread_figures(weights: Mapping[str, np.ndarray]) -> dict[str, Figure]:
    """Return μ and σ as two figures, for a dashboard. Fixed margins make them quick to draw."""
    figures = {}
    for name in _LABELS:
        figures[f"Parameters/{name}"] = figure = Figure(figsize=(7, 3.5))
        axes = figure.add_axes((0.14, 0.15, 0.83, 0.78))
        _scatter(axes, weights, name)
        axes.set_xlabel("parameter index")
    return figures


def _scatter(axes: Any, weights: Mapping[str, np.ndarray], name: str) -> None:
    """Scatter each weight's mean, or its standard deviation, against its place in the vector."""
    values = weights["mu"] if name == "mu" else np.exp(weights["logvar"].astype(np.float64) / 2)
    size = float(np.clip(120 / np.sqrt(len(values)), 0.5, 5))
    axes.plot(values, linestyle="none", marker=".", markersize=size, rasterized=True)
    axes.set_ylabel(_LABELS[name])
    if name == "sigma" and values.max() > 30 * values.min() > 0:
        axes.set_yscale("log")


def _parameter_figure(run: OpenedRun, member: int, which: str) -> Figure:
    weights, steps = run.weights.of(member, which), run.record.members[member].steps
    title = f"{run.subject([member])}: member {member}, {which} weights"
    title += f" after {steps:,} generations" if steps else ""
    figure = Figure(figsize=(9, 5.5), layout="constrained")
    grid = figure.subplots(2, sharex=True)
    for axes, name in zip(grid, _LABELS, strict=True):
        _scatter(axes, weights, name)
    grid[1].set_xlabel("parameter index")
    figure.align_ylabels()
    figure.suptitle(title)
    return figure


def _rollout_figure(run: OpenedRun, players: dict[str, Any], seeds: np.ndarray) -> Figure:
    from jaxrl_suite.envs.robots.drawing import draw_rollouts

    member = next(iter(players.values()))[0]
    episodes = run.episodes_of(member)
    if not isinstance(episodes, RobotEpisodes):
        raise InputError("Only the robots' rollouts can be drawn. Try --show parameters.")
    robot, rollout = episodes.robot, jax.jit(lambda *arguments: episodes.rollout(*arguments))
    world = jax.tree.map(lambda x: x[0], robot.worlds(seeds))
    played = [rollout(run.policy_of(*player), world) for player in players.values()]
    costs, traces = zip(*jax.device_get(played), strict=True)
    title = f"{robot.label}, seed {seeds[0]}"
    return draw_rollouts(robot, world, traces, costs, list(players), title)
