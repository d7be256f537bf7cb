"""Pictures of a few rollouts in one world, and a film of one."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Polygon, Rectangle
from matplotlib.ticker import NullFormatter

from jaxrl_suite.envs.robots import biped, corridor, minitaur
from jaxrl_suite.envs.robots.base import Robot
from jaxrl_suite.envs.robots.quadrotor import Quadrotor

SOLID, FAINT = "0.35", "0.88"
DASHES: tuple[Any, ...] = ("-", (0, (5, 2)), (0, (3, 3)), (0, (1, 1.5)), (0, (2, 4)))
"""Later lines have more gaps, so that rollouts which take the same path all show."""

_PATH, _END = "path", "end"
"""The `gid` of a rollout's lines, and of what marks its end."""


class _Rollout(NamedTuple):
    trace: Any
    style: dict[str, Any]

    def draw(self, axes: Axes, x: np.ndarray, y: np.ndarray, has_failed: bool) -> None:
        """Draw a line that ends in a cross or a dot."""
        axes.plot(x, y, gid=_PATH, **self.style)
        end: dict[str, Any] = {"marker": "X", "ms": 11} if has_failed else {"marker": "o", "ms": 7}
        axes.plot(x[-1], y[-1], color=self.style["color"], mec="white", zorder=5, gid=_END, **end)


def draw_rollouts(
    robot: Robot,
    world: Any,
    traces: Sequence[Any],
    costs: Sequence[float],
    labels: Sequence[str],
    title: str,
) -> Figure:
    """Draw rollouts in one world. The title gains the robot's label if it lacks it."""
    world, traces = jax.tree.map(np.asarray, (world, list(traces)))
    rollouts = [
        _Rollout(trace, {"color": f"C{k % 10}", "linestyle": dashes, "linewidth": 2, "zorder": 4})
        for k, (trace, dashes) in enumerate(zip(traces, itertools.cycle(DASHES)))
    ]
    figure = Figure(layout="constrained")
    keys = _DRAWERS[robot.name](figure, robot, world, rollouts)
    lines = [
        Line2D([], [], label=f"{label}: cost {cost:.3f}", **rollout.style)
        for rollout, label, cost in zip(rollouts, labels, costs, strict=True)
    ]
    figure.legend(handles=[*lines, *keys], loc="outside lower center", ncols=5, frameon=False)
    figure.suptitle(title if robot.label in title else f"{robot.label}: {title}".rstrip(": "))
    return figure


def animate(figure: Figure) -> Iterator[np.ndarray]:
    """Yield RGB pictures of a figure of one rollout, whose path grows by a step in each."""
    canvas = FigureCanvasAgg(figure)
    lines = (line for line in figure.findobj(Line2D) if line.get_gid() == _PATH)
    paths = {line: np.array(line.get_xydata()) for line in lines}
    ends = figure.findobj(lambda artist: artist.get_gid() == _END)
    for artist in (*paths, *ends):
        artist.set_animated(True)
    canvas.draw()
    background, steps = canvas.copy_from_bbox(figure.bbox), max(map(len, paths.values()))
    for step in range(1, steps + 1):
        canvas.restore_region(background)
        for line, points in paths.items():
            line.set_data(points[:step].T)
        for artist in (*paths, *(ends if step == steps else ())):
            figure.draw_artist(artist)
        yield np.array(canvas.buffer_rgba())[..., :3]


def _cross(label: str) -> Line2D:
    return Line2D([], [], color=SOLID, marker="X", ms=9, mec="white", linestyle="", label=label)


def _draw_quadrotor(
    figure: Figure, robot: Quadrotor, world: corridor.World, rollouts: list[_Rollout]
) -> list[Any]:
    figure.set_size_inches(12, 8.4)
    grid = figure.add_gridspec(2, 2, width_ratios=(5, 2), height_ratios=(5, 2))
    top = figure.add_subplot(grid[0, 0])
    side = figure.add_subplot(grid[1, 0], sharex=top)
    paths = [rollout.trace.path[: rollout.trace.steps] for rollout in rollouts]
    flown = np.concatenate([[corridor.START], *paths])
    height = float(np.median(flown[:, 2]))

    _draw_cylinders(top, world, height)
    _, left, right, roof = robot.boxes
    for axes, (start, end), (low, high) in (
        (top, left[1], left[0]),
        (top, right[1], right[0]),
        (side, roof[1], roof[2]),
    ):
        axes.add_patch(Rectangle((start, low), end - start, high - low, color="0.15", zorder=3))
    side.axhspan(-0.2, 0, color="0.15")
    for rollout, path in zip(rollouts, paths, strict=True):
        rollout.draw(top, path[:, 1], path[:, 0], rollout.trace.collided)
        rollout.draw(side, path[:, 1], path[:, 2], rollout.trace.collided)
        body = Circle(path[-1, 1::-1], corridor.BODY_RADIUS, fill=False, zorder=4, gid=_END)
        top.add_patch(body).set_edgecolor(rollout.style["color"])
    top.set(
        title="From above",
        ylabel="x (m)",
        xlim=(min(robot.y_min, 0) - 0.5, max(robot.y_max, flown[:, 1].max()) + 0.5),
        ylim=(max(robot.x_max, flown[:, 0].max()) + 0.3, min(robot.x_min, flown[:, 0].min()) - 0.3),
    )
    side.set(title="From the side, without the cylinders", xlabel="y (m)", ylabel="height (m)")

    view = figure.add_subplot(grid[:, 1])
    depth = np.asarray(jax.jit(robot.observe)(world, np.array(corridor.START, np.float32)))
    image = view.imshow(depth, norm=LogNorm(0.5, 20), cmap="magma")
    bar = figure.colorbar(image, cax=view.inset_axes((0, -0.1, 1, 0.05)), location="bottom")
    bar.set_ticks([0.5, 1, 2, 5, 10, 20], labels=["0.5", "1", "2", "5", "10", "≥ 20"])
    bar.ax.xaxis.set_minor_formatter(NullFormatter())
    bar.set_label("depth (m)")
    view.set(title="The first depth image", xticks=[], yticks=[])
    return [
        _cross("collision"),
        Rectangle((0, 0), 1, 1, color=SOLID, label=f"cylinder at {height:.1f} m up"),
        Rectangle((0, 0), 1, 1, color=FAINT, label="cylinder, floor to roof"),
    ]


def _draw_cylinders(axes: Axes, world: corridor.World, height: float) -> None:
    """Each cylinder's outline from above, and its cut at `height`."""
    upright = np.stack(world.axis, axis=1)
    upright *= np.where(upright[:, 2:] < 0, -1, 1)
    for x, y, radius, axis in zip(world.x, world.y, world.radius, upright, strict=True):
        lean, rise = np.hypot(*axis[:2]), max(axis[2], 1e-6)
        along = axis[:2] / lean if lean else np.array([1.0, 0.0])
        frame = np.array([along, (-along[1], along[0])])
        foot = np.array([x, y])

        start = -min(radius / rise, corridor.HALF_LENGTH)
        end = min(corridor.CEILING / rise, corridor.HALF_LENGTH) * lean + radius * rise
        outline = np.array([(start, -radius), (end, -radius), (end, radius), (start, radius)])
        axes.add_patch(Polygon((foot + outline @ frame)[:, ::-1], color=FAINT, zorder=1))
        if len(cut := _cut(radius, lean, rise, height)):
            axes.add_patch(Polygon((foot + cut @ frame)[:, ::-1], color=SOLID, lw=0, zorder=2))


def _cut(radius: float, lean: float, rise: float, height: float) -> Float[np.ndarray, "points 2"]:
    """The ellipse in which a level plane meets a cylinder, less what lies beyond its cap."""
    angles = np.linspace(0, 2 * np.pi, 60)
    along = (height * lean + radius * np.cos(angles)) / rise
    points = np.stack([along, radius * np.sin(angles)], axis=1)
    return points[along * lean + height * rise <= corridor.HALF_LENGTH]


def _draw_biped(
    figure: Figure, robot: biped.Biped, world: biped.World, rollouts: list[_Rollout]
) -> list[Any]:
    figure.set_size_inches(11, 7.5)
    top, gaps = figure.subplots(2, 1, height_ratios=(5, 2))
    steps = np.stack([world.leader_dx, world.leader_dy], axis=1)
    leader = np.pad(np.cumsum(steps, axis=0), ((1, 0), (0, 0)))
    keys = top.plot(*leader.T, color="0.78", linewidth=6, solid_capstyle="round", label="leader")
    for rollout in rollouts:
        path = rollout.trace.path[: rollout.trace.steps + 1]
        gap = np.linalg.norm(path - leader[: len(path)], axis=1)
        rollout.draw(top, path[:, 0], path[:, 1], rollout.trace.fell)
        rollout.draw(gaps, np.arange(len(gap)), gap, rollout.trace.fell)
    top.set(title="From above", xlabel="x (m)", ylabel="y (m)")
    top.set_aspect("equal", adjustable="datalim")
    gaps.set(xlabel="stride", ylabel="gap to the leader (m)", ylim=(0, None))
    return [*keys, _cross("fall")]


def _draw_minitaur(
    figure: Figure, robot: minitaur.Minitaur, world: minitaur.World, rollouts: list[_Rollout]
) -> list[Any]:
    figure.set_size_inches(11, 7.5)
    side, pitch, times = figure.subplots(3, 1, sharex=True, height_ratios=(3, 2, 2))
    x = np.union1d(np.linspace(-0.3, robot.goal + 0.3, 2000), world.apex[world.apex < robot.goal])
    side.fill_between(x, -0.05, np.asarray(minitaur.ground(world, x)), color="0.75", linewidth=0)
    for rollout in rollouts:
        trace, count = rollout.trace, rollout.trace.steps + 1
        way = trace.path[:count, 0]
        rollout.draw(side, way, trace.path[:count, 1], trace.fell)
        rollout.draw(pitch, way, np.degrees(trace.pitch[:count]), trace.fell)
        rollout.draw(times, way, minitaur.DT * np.arange(count), trace.fell)
    for sign in (-1, 1):
        limit = pitch.axhline(sign * np.degrees(minitaur.FALL_PITCH), color=SOLID, linestyle=":")
    for axes in (side, pitch, times):
        goal = axes.axvline(robot.goal, color="0.15", linewidth=1, label="goal")
    limit.set_label("pitch of a fall")
    side.set(title="From the side, with height stretched", ylabel="height (m)", ylim=(-0.05, None))
    pitch.set(ylabel="pitch (degrees)")
    times.set(xlabel="x (m)", ylabel="time (s)", xlim=(x[0], x[-1]))
    figure.align_ylabels()
    return [_cross("fall"), limit, goal]


_DRAWERS: dict[str, Any] = {
    "quadrotor": _draw_quadrotor,
    "biped": _draw_biped,
    "minitaur": _draw_minitaur,
}
