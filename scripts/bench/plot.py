"""`make bench-plot`: one picture of whatever the benchmarks have left in runs/bench/."""

import argparse
import statistics
import sys
from pathlib import Path

import results
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from ppo_summary import LABELS, OURS, describe, summarize
from processes import own_arguments

BLUE, RED, GREY, PALE = "#0072b2", "#d55e00", "#666666", "#c4c4c4"
ROW_INCHES, MARGIN_INCHES, WIDTH_INCHES = 0.25, 1.1, 18
# Each panel's title, the form of its numbers, and whether more is better.
PANELS = {
    "steps_per_second": ("Steps a second", "{:,.0f}", True),
    "compile_seconds": ("Compiling", "{:.1f} s", False),
    "seconds_to_target": ("Time to target", "{:.1f} s", False),
    "peak_mb": ("Peak memory", "{:,.0f} MB", False),
    "product_share": ("Share of product rate", "{:.1%}", True),
}


def tidy(axes: Axes, labels: list[str] | None, rows: int) -> None:
    """Lay rows out from the top, with `labels` on the left."""
    axes.set_ylim(rows - 0.4, -0.6)
    axes.set_yticks(range(len(labels or ())), labels or ())
    axes.tick_params(left=False)
    axes.spines[["top", "right"]].set_visible(False)


def write(axes: Axes, x: float, row: float, text: str, **style) -> None:
    """Put text just right of a point."""
    axes.annotate(text, (x, row), (4, 0), textcoords="offset points", va="center", **style)


def ppo_rows(workloads: dict[str, dict]) -> list[dict]:
    """List a heading for each workload, and under it a row for each contender."""
    rows = []
    for name, workload in workloads.items():
        found, target = summarize(workload["rounds"]), workload["target"]
        rows.append({"label": f"{name}: {workload['title']}, {describe(workload)}", "of": workload})
        rows += [
            {"label": LABELS[each], "name": each, "own": own, "found": found, "target": target}
            for each, own in found.items()
        ]
    return rows


def draw_bar(axes: Axes, at: int, row: dict, key: str) -> None:
    """Draw one contender's figure. Ours is red where a peer that counts does better."""
    _, form, more_is_better = PANELS[key]
    own, value = row["own"], row["own"][key]
    rivals = [x[key] for name, x in row["found"].items() if name != OURS and x["counts"]]
    rivals = [x for x in rivals if x]  # Stable-Baselines3 compiles nothing, which is no contest.
    is_beaten = row["name"] == OURS and any(
        value is None or (x > value if more_is_better else x < value) for x in rivals
    )
    if value is None:
        text = "not reached" if row["target"] else ""
        write(axes, 0, at, text, color=RED if is_beaten else GREY)
        return
    colour = RED if is_beaten else BLUE if row["name"] == OURS else GREY if own["counts"] else PALE
    longest = max(x[key] or 0 for x in row["found"].values())
    axes.barh(at, length := value / longest if value else 0, 0.75, color=colour)
    text = form.format(value) if value else "none"
    if key == "steps_per_second" and own["ratios"]:
        text += f"  (ours {statistics.median(own['ratios']):.2f}×)"
    write(axes, length, at, text)


def draw_ppo(figure: SubFigure, rows: list[dict]) -> None:
    """Draw a panel for each figure. Bars are to scale within a workload."""
    figure.suptitle(
        "PPO: medians over rounds, with bars to scale within a workload. Ours is blue, or red "
        "where a peer does better. Rejax's slower form is pale.",
        fontweight="bold",
    )
    panels = figure.subplots(1, len(PANELS), width_ratios=[1.5] + [1] * (len(PANELS) - 1))
    for axes, (key, (title, _, more_is_better)) in zip(panels, PANELS.items(), strict=True):
        tidy(axes, [row["label"] for row in rows] if axes is panels[0] else None, len(rows))
        axes.set(xlim=(0, 2 if axes is panels[0] else 1.5), xticks=[])
        axes.set_title(f"{title}\n({'more' if more_is_better else 'less'} is better)", loc="left")
        axes.spines["bottom"].set_visible(False)
        for at, row in enumerate(rows):
            if "own" in row:
                draw_bar(axes, at, row, key)
                continue
            axes.axhline(at - 0.5, color=PALE, linewidth=0.6)
            if key == "seconds_to_target":
                target = row["of"]["target"]
                write(axes, 0, at, f"return of {target}" if target else "too short", style="italic")
    for label, row in zip(panels[0].get_yticklabels(), rows, strict=True):
        label.set_fontweight("normal" if "own" in row else "bold")


def draw_comparisons(figure: SubFigure, rows: list[dict]) -> None:
    """Draw ratios from 1 on a logarithmic axis, so that half as fast is as long as twice."""
    figure.suptitle(
        "Other benchmarks: our speed over each peer's, as the median and range over rounds",
        fontweight="bold",
    )
    axes, every = figure.subplots(), [ratio for row in rows for ratio in row["ratios"]]
    axes.set_xscale("log", base=2)
    axes.set_xlim(min(0.25, min(every) / 1.5), max(4, 2 * max(every)))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.axvline(1, color="black", linewidth=0.8)
    tidy(axes, [f"{x['benchmark']}, {x['workload']}: {x['peer']}" for x in rows], len(rows))
    for at, row in enumerate(rows):
        ratio, low, high = (each(row["ratios"]) for each in (statistics.median, min, max))
        is_slower = ratio < 1
        axes.barh(at, ratio - 1, 0.75, left=1, color=RED if is_slower else BLUE)
        axes.plot([low, high], [at, at], color="black", linewidth=1)
        text = f"{ratio:.2f}×" + ", slower" * is_slower
        write(axes, max(high, 1), at, text, color=RED if is_slower else "black")


def draw_limits(figure: SubFigure, rows: list[dict]) -> None:
    """Draw each figure as a share of its limit."""
    figure.suptitle("Our own targets: each figure as a share of its limit", fontweight="bold")
    axes, shares = figure.subplots(), [row["value"] / row["most"] for row in rows]
    axes.set_xlim(0, 1.3 * max(1, *shares))
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.axvline(1, color="black", linewidth=0.8)
    tidy(axes, [row["name"] for row in rows], len(rows))
    for at, (row, share) in enumerate(zip(rows, shares, strict=True)):
        is_over = share > 1
        axes.barh(at, share, 0.75, color=RED if is_over else BLUE)
        text = row["text"] + ", missed" * is_over
        write(axes, max(share, 1), at, text, color=RED if is_over else "black")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=results.FOLDER)
    parser.add_argument("--png", type=Path, help="by default benchmarks.png in that folder")
    args = own_arguments(parser)

    files = {path.stem: results.read(path) for path in sorted(args.folder.glob("*.json"))}
    workloads = {k: v for file in files.values() for k, v in file.get("workloads", {}).items()}
    compared = [
        row | {"benchmark": name.capitalize()}
        for name, file in files.items()
        for row in file.get("comparisons", ())
    ]
    limits = [row for file in files.values() for row in file.get("limits", ())]
    sections = {draw_ppo: ppo_rows(workloads), draw_comparisons: compared, draw_limits: limits}
    sections = {draw: rows for draw, rows in sections.items() if rows}
    if not sections:
        sys.exit(f"{args.folder} has no measurements. Run `make bench` first.")

    heights = [MARGIN_INCHES + ROW_INCHES * len(rows) for rows in sections.values()]
    figure = Figure(figsize=(WIDTH_INCHES, sum(heights) + 0.4), layout="constrained")
    machines = {x["machine"] for x in (*files.values(), *workloads.values()) if "machine" in x}
    figure.suptitle(f"jaxrl-suite on {' and on '.join(sorted(machines))}", fontsize=16)
    parts = figure.subfigures(len(sections), height_ratios=heights, squeeze=False)[:, 0]
    for part, (draw, rows) in zip(parts, sections.items(), strict=True):
        draw(part, rows)
    png = args.png or args.folder / "benchmarks.png"
    png.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(png, dpi=100)
    print(f"Drew {png}")


if __name__ == "__main__":
    main()
