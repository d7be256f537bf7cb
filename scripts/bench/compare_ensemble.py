"""`make bench-ensemble`: the default ensemble beside two torch baselines, on this machine's CPU.

Each round runs every contender once on each workload, in a fresh process. docs/performance.md gives
the method.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from processes import JAXRL, own_arguments, run_together
from results import comparison, machine, ratio_text, save

from jaxrl_suite.cli.tables import print_table
from jaxrl_suite.cores import usable_cores

WORKLOADS = {
    "update, batch 16": {"batch": 16, "updates": 5000},
    "update, batch 256": {"batch": 256, "updates": 1000},
    "MPPI update": {"batch": 0, "updates": 25},
}
PEERS = {"separate": "torch, one member at a time", "batched": "torch, batched"}
DEFAULT_MODEL = ["widths=256,256,256", "activation=tanh", "schedule=constant", "substeps=false"]


def time_planning(folder: str, updates: int) -> None:
    """Print the time of one call of `act`, with its action copied to the host."""
    import jax

    import jaxrl_suite
    from jaxrl_suite.envs.control import Pendulum

    planner = jaxrl_suite.MPPI(jaxrl_suite.load_run(folder).model(), Pendulum().reward, -2, 2)
    seconds = []
    for key in jax.random.split(jax.random.key(0), updates + 2):
        start = time.perf_counter()
        float(planner.act(key, [-1.0, 0.0, 0.0])[0][0])
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"seconds": statistics.fmean(seconds[2:])}))


def measure_ours(work: dict) -> float:
    """Return the seconds that an update takes."""
    with tempfile.TemporaryDirectory() as folder:
        train = [*JAXRL, "train", "ensemble/pendulum", *DEFAULT_MODEL, "learning_rate=1e-4"]
        train += [f"batch_size={work['batch'] or 16}", f"total_steps={work['updates']}"]
        [result] = run_together([[*train, "--out", folder, "--quiet", "--json"]])
        if work["batch"]:
            return 1 / result["steps_per_second"]
        script = [sys.executable, __file__, "--time-planning", folder]
        return run_together([script])[0]["seconds"]


def measure_peer(form: str, work: dict, python: Path) -> float:
    """Return the seconds that an update takes, on one thread or on all, whichever is faster."""
    script = [python, Path(__file__).with_name("peer_torch_ensemble.py"), form]
    short = {**work, "updates": work["updates"] // 5}
    return min(
        run_together([[*script, json.dumps({**short, "threads": threads})]])[0]["seconds"]
        for threads in {1, usable_cores()}
    )


def report(rounds: dict[str, list[dict]]) -> None:
    """Print medians over the rounds, and each round's ratio as a median and a range."""
    rows = [["ms", "jaxrl-suite", *(x for name in PEERS.values() for x in (name, "ours is"))]]
    for label, runs in rounds.items():
        row = [label, f"{1000 * statistics.median(run['ours'] for run in runs):.2f}"]
        for form in PEERS:
            ratios = [run[form] / run["ours"] for run in runs]
            row.append(f"{1000 * statistics.median(run[form] for run in runs):.2f}")
            row.append(ratio_text(ratios))
        rows.append(row)
    print_table(rows, left=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--venvs", type=Path, default=Path(".venvs"))
    parser.add_argument("--time-planning", metavar="RUN", help=argparse.SUPPRESS)
    args = own_arguments(parser)
    if args.time_planning:
        return time_planning(args.time_planning, WORKLOADS["MPPI update"]["updates"])

    python, order = args.venvs / "torch/bin/python", ["separate", "ours", "batched"]
    rounds = {label: [] for label in WORKLOADS}
    for number in range(args.rounds):
        for label, work in WORKLOADS.items():
            seconds = {
                name: measure_ours(work) if name == "ours" else measure_peer(name, work, python)
                for name in (reversed(order) if number % 2 else order)
            }
            rounds[label].append(seconds)
            times = ", ".join(f"{name} {1000 * value:.2f} ms" for name, value in seconds.items())
            print(f"round {number + 1}: {label}: {times}", file=sys.stderr, flush=True)

    compared = [
        comparison(label, peer, [run[form] / run["ours"] for run in runs])
        for label, runs in rounds.items()
        for form, peer in PEERS.items()
    ]
    out = save("ensemble", rounds=rounds, comparisons=compared)
    print(f"\nFive members of 3 × 256 on the pendulum, {args.rounds} rounds, {machine()}\n")
    report(rounds)
    print(f"\nEvery measurement is in {out}")


if __name__ == "__main__":
    main()
