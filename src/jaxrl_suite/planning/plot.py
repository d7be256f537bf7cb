"""A picture of one episode under each policy."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from jaxrl_suite.envs.control import EPISODE_TICKS, TICK, ControlTask
from jaxrl_suite.planning.episodes import Episode


def plot_episodes(task: ControlTask, played: Mapping[str, Episode], seed: int) -> Figure:
    """Draw each policy's first episode in a column, with a line at every observation."""
    rows = len(task.obs_names) + 2
    figure = Figure(figsize=(1.5 + 4 * len(played), 1 + 1.3 * rows), layout="constrained")
    grid = figure.subplots(rows, len(played), sharex=True, sharey="row", squeeze=False)
    edges = TICK * np.arange(EPISODE_TICKS + 1)
    for column, (policy, episodes) in zip(grid.T, played.items(), strict=True):
        *obs_axes, action_axes, reward_axes = column
        seen, rewards = edges[:-1][episodes.observed[0]], episodes.rewards[0]
        for axes, values in zip(
            [*obs_axes, reward_axes], [*episodes.obs[0].T, rewards], strict=True
        ):
            axes.plot(edges[1:], values)
        for name, values in zip(task.action_names, episodes.actions[0].T, strict=True):
            action_axes.stairs(values, edges, baseline=None, label=name, linewidth=1.5)
        for axes in column:
            across = axes.get_xaxis_transform()
            axes.vlines(seen, 0, 1, transform=across, color="0.8", linewidth=0.7, zorder=0)
        column[0].set_title(f"{policy}\n{len(seen)} observations, mean reward {rewards.mean():.3g}")
        reward_axes.set(xlabel="time", xlim=(0, edges[-1]))
    is_one = len(task.action_names) == 1
    labels = [*task.obs_names, task.action_names[0] if is_one else "action", "reward"]
    for axes, label in zip(grid[:, 0], labels, strict=True):
        axes.set_ylabel(label)
    if not is_one:
        grid[-2, -1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    figure.align_ylabels()
    figure.suptitle(f"{task.name}, seed {seed}. Grey lines are observations.")
    return figure
