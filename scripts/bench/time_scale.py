"""`make bench-scale`: how `jaxrl train ppo/benchmark` grows with its members.

members: the cost of a member's step in a large sweep, beside that in one a tenth its size.
memory:  the peak resident memory of a very large sweep, with the default settings.
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import results
from ppo_workloads import PRESET
from processes import JAXRL, environment, own_arguments, positive, preset_values, run_together

from jaxrl_suite.cli.tables import print_table

TRAIN = [*JAXRL, "train", PRESET, "--quiet", "--json"]
ITERATION, ROWS = 512, 4
MOST_GROWTH, MOST_GIGABYTES = 1.2, 4


def step_costs(members: int, steps: int, cache: Path) -> dict[str, float]:
    """Return the microseconds of a member's step: in the whole run, and between its log rows.

    The second leaves out initialising and the final checkpoint, which weigh on a small sweep more.
    """
    every = -(-steps // (ROWS * ITERATION)) * ITERATION
    sizes = ["--seeds", members, f"total_steps={ROWS * every}", f"log_interval={every}"]
    with tempfile.TemporaryDirectory() as folder:
        [result] = run_together([[*TRAIN, *sizes, "--out", folder]], cache)
        with Path(folder, "progress.csv").open(newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["member"] == "0"]
    seconds, done = (
        float(rows[-1][key]) - float(rows[0][key])
        for key in ("Diagnostics/CumTime (s)", "Diagnostics/CumSteps")
    )
    return {"whole run": 1e6 / result["steps_per_second"], "steady": 1e6 * seconds / done / members}


def time_members(args: argparse.Namespace) -> dict:
    """Train both sizes in each round, in an order that turns round each time."""
    sizes, rounds = {"small": args.sizes[0], "large": args.sizes[1]}, []
    with tempfile.TemporaryDirectory() as cache:
        for number in range(args.rounds):
            order = reversed(sizes) if number % 2 else sizes
            rounds.append({x: step_costs(sizes[x], args.member_steps, Path(cache)) for x in order})
            print(f"members, round {number + 1}", file=sys.stderr)
    rows, limits = [["µs a member-step", *(f"{x:,} members" for x in args.sizes), "ratio"]], []
    for view in ("whole run", "steady"):
        costs = [statistics.median(run[size][view] for run in rounds) for size in sizes]
        ratios = [run["large"][view] / run["small"][view] for run in rounds]
        ratio = statistics.median(ratios)
        rows.append([view, *(f"{cost:.2f}" for cost in costs), results.ratio_text(ratios)])
        name = f"A step's cost at {sizes['large']:,} members over {sizes['small']:,}, {view}"
        limits.append(results.limit(name, ratio, MOST_GROWTH, "{:.2f}×"))
    print_table(rows, left=1)
    return {"sizes": sizes, "steps": args.member_steps, "rounds": rounds, "limits": limits}


def expected_bytes(command: list) -> int | None:
    """Return the memory that a dry run of `command` expects, if it gives any."""
    dry = subprocess.run(
        [*map(str, command), "--dry-run"], stdout=subprocess.PIPE, env=environment(), check=False
    )
    return None if dry.returncode else json.loads(dry.stdout.splitlines()[-1]).get("memory_bytes")


def measure_memory(args: argparse.Namespace) -> dict:
    """Stop the preset early, so that every setting is the default. It compiles, logs and saves."""
    steps = preset_values(PRESET)["log_interval"] if args.full else 2 * ITERATION
    with tempfile.TemporaryDirectory() as folder:
        command = [*TRAIN, "--seeds", args.memory_members, "--out", Path(folder, "run")]
        expected = expected_bytes(command)
        [result] = run_together([[*command, "--stop-after", steps]])
    name = f"Peak memory of {args.memory_members:,} members over {result['steps']:,} steps"
    peak = result["peak_mb"] / 1e3
    foreseen = "gave no figure" if expected is None else f"expected {expected / 1e9:.2f} GB"
    print(f"{name}: {peak:.2f} GB. The dry run {foreseen}.")
    return {
        "members": args.memory_members,
        "steps": result["steps"],
        "peak_mb": result["peak_mb"],
        "memory_bytes": expected,
        "limits": [results.limit(name, peak, MOST_GIGABYTES, "{:.2f} GB")],
    }


PARTS = {"members": time_members, "memory": measure_memory}


def main() -> None:
    """Measure, print, and fail at the end if a target is missed."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=positive, default=2, help="of members")
    parser.add_argument("--sizes", type=positive, nargs=2, default=[64, 640], metavar="MEMBERS")
    parser.add_argument("--member-steps", type=positive, default=4096, help="at both sizes")
    parser.add_argument("--memory-members", type=positive, default=4096)
    parser.add_argument(
        "--full", action="store_true", help="measure memory over a whole log interval, 50× as long"
    )
    args = own_arguments(parser)
    results.run_parts("scale", {part: PARTS[part] for part in args.parts}, args)


if __name__ == "__main__":
    main()
