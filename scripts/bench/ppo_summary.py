"""From the rounds of a PPO workload to the figures that its table and the plot show."""

import itertools
import math
import statistics

from scipy import stats

from jaxrl_suite.cli.tables import print_table

OURS = "jaxrl-suite"
LABELS = {
    OURS: OURS,
    "jit": "Rejax, no vmap",
    "pinned": "Rejax, no vmap, held to a core",
    "vmap": "Rejax, vmap",
    "pmap": "Rejax, pmap over cores",
    "sb3": "Stable-Baselines3",
}
REJAX = ("jit", "pinned", "vmap", "pmap")
FIGURES = ("steps_per_second", "compile_seconds", "peak_mb", "seconds_to_target", "product_share")


def steps_to_target(curves: list[list[float]], every: int, target: float | None) -> float | None:
    """Return the step at which the mean of the seeds' curves first reaches `target`, if it does.

    The curves have a point every `every` steps, from that step on, and run straight between them.
    """
    if target is None:
        return None
    means = [statistics.fmean(point) for point in zip(*curves, strict=True)]
    if means[0] >= target:
        return every
    for number, (before, after) in enumerate(itertools.pairwise(means), 1):
        if after >= target:
            return every * (number + (target - before) / (after - before))
    return None


def median(runs: list[dict], key: str) -> float | None:
    """Return a figure's median over the rounds. A target that was not reached counts as endless."""
    middle = statistics.median(math.inf if run[key] is None else run[key] for run in runs)
    return middle if math.isfinite(middle) else None


def interval(values: list[float]) -> tuple[float, float]:
    """Return the mean, and the half-width of its 95% interval by Student's t."""
    if len(values) < 2:
        return values[0], math.inf
    return statistics.fmean(values), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)


def summarize(rounds: dict[str, list[dict]]) -> dict[str, dict]:
    """Return each contender's medians, its final return, and our speed over its own by round.

    `counts` is false for the forms of Rejax other than the fastest.
    """
    found = {
        name: {
            **{key: median(runs, key) for key in FIGURES},
            "return": interval([curve[-1] for run in runs for curve in run["curves"]]),
            "ratios": [
                ours["steps_per_second"] / theirs["steps_per_second"]
                for ours, theirs in zip(rounds[OURS], runs, strict=False)  # A round may be cut.
                if name != OURS
            ],
        }
        for name, runs in rounds.items()
        if runs
    }
    rates = {name: found[name]["steps_per_second"] for name in REJAX if name in found}
    best = max(rates, key=rates.get, default=None)
    return {
        name: own | {"counts": name not in REJAX or name == best} for name, own in found.items()
    }


def describe(workload: dict) -> str:
    """Say how many seeds a workload trains, and for how long."""
    seeds = workload["seeds"]
    return f"{seeds:,} seed{'s' * (seeds > 1)} × {workload['config']['total_steps']:,} steps"


def verdict(ours: tuple[float, float], theirs: tuple[float, float]) -> str:
    """Compare two returns by their intervals. One seed has none."""
    gap, reach = ours[0] - theirs[0], ours[1] + theirs[1]
    if math.isinf(reach):
        return "-"
    return "equal" if abs(gap) <= reach else "higher" if gap > 0 else "LOWER"


def print_workload(name: str, workload: dict) -> None:
    """Print medians over the rounds, and each round's ratio as a median and a range."""
    found, target = summarize(workload["rounds"]), workload["target"]
    header = ["", "steps/s", "compile s", "peak MB", "return (95%)", f"s to {target or 'target'}"]
    rows = [[*header, "of products", "ours is", "range", "our return"]]
    for contender, own in found.items():
        (mean, half), seconds, ratios = own["return"], own["seconds_to_target"], own["ratios"]
        row = [
            LABELS[contender] + ("" if own["counts"] else " (not its best)"),
            f"{own['steps_per_second']:,.0f}",
            f"{own['compile_seconds']:.1f}",
            f"{own['peak_mb']:,.0f}",
            f"{mean:.1f}" + (f" ± {half:.1f}" if math.isfinite(half) else ""),
            "-" if target is None else "not reached" if seconds is None else f"{seconds:.1f}",
            f"{own['product_share']:.1%}",
        ]
        if ratios:
            row += [f"{statistics.median(ratios):.2f}×", f"{min(ratios):.2f}-{max(ratios):.2f}"]
            row.append(verdict(found[OURS]["return"], own["return"]))
        rows.append(row + [""] * (len(rows[0]) - len(row)))
    ours = workload["rounds"][OURS]
    print(f"\n{name}: {workload['title']}, {describe(workload)}, {len(ours)} round(s)")
    print(
        f"A step is {workload['flops_per_step'] / 1e3:,.0f} kFLOP, and a large product runs at "
        f"{median(ours, 'product_flops_per_second') / 1e9:,.0f} GFLOP/s on {workload['machine']}.\n"
    )
    print_table(rows, left=1)
