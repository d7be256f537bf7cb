"""`make bench-evolution`: evolution on the biped beside torch and evosax, on this machine's CPU.

Each round runs every contender once on each workload, in a fresh process. docs/performance.md gives
the method.
"""

import argparse
import csv
import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from processes import JAXRL, own_arguments, preset_values, run_together
from results import comparison, machine, ratio_text, save

from jaxrl_suite.cli.tables import print_table
from jaxrl_suite.cores import usable_cores
from jaxrl_suite.envs.robots.biped import Biped

PRESET, OURS = "evolution/biped", "ours"
LABELS = {
    OURS: "jaxrl-suite",
    "single": "torch, one at a time",
    "vmap": "torch, vmap",
    "evosax": "evosax, PGPE",
}
# Costs are compared after `generations`. Ours is timed over `total_steps`, to last some seconds.
WORKLOADS = {
    48: {"num_trials": 12, "num_policy_eval": 2, "generations": 100, "total_steps": 3000},
    4096: {"num_trials": 128, "num_policy_eval": 16, "generations": 20, "total_steps": 60},
}
# Who runs, in this order, and how many times as fast ours should be. None is only reported.
TARGETS = {
    48: {"single": 50, OURS: None, "vmap": 3, "evosax": None},
    4096: {"vmap": 1, OURS: None, "evosax": None},
}
FROM_PRESET = ("lr_mu", "lr_logvar", "sigma_init", "start_seed")


def save_worlds(path: Path, seeds: np.ndarray) -> None:
    """Give the peers our environments: the leader's strides, and the noise on each turn."""
    world = Biped().worlds(seeds)
    np.savez(path, leader=np.stack([world.leader_dx, world.leader_dy], -1), noise=world.noise)


def train(work: dict, *overrides: str) -> tuple[dict, list[dict]]:
    """Run the command. Return its result and the rows of its log."""
    population = [f"{key}={work[key]}" for key in ("num_trials", "num_policy_eval")]
    with tempfile.TemporaryDirectory() as folder:
        command = [*JAXRL, "train", PRESET, *population, *overrides]
        [result] = run_together([[*command, "--out", folder, "--quiet", "--json"]])
        with Path(folder, "progress.csv").open(newline="") as file:
            return result, list(csv.DictReader(file))


def our_costs(work: dict) -> dict:
    """Return the first and last cost of an untimed run that is as long as the peers' runs."""
    _, rows = train(work, f"total_steps={work['generations']}", "log_interval=1")
    return {"first_cost": float(rows[0]["Cost"]), "last_cost": float(rows[-1]["Cost"])}


def measure(name: str, work: dict, venvs: Path) -> dict:
    """Return the seconds that a generation takes, and a peer's first and last cost."""
    here = Path(__file__).parent
    if name == OURS:
        result, _ = train(work, f"total_steps={work['total_steps']}")
        return {"seconds": 1 / result["steps_per_second"]}
    if name == "evosax":
        command = [venvs / "evosax/bin/python", here / "peer_evosax.py", json.dumps(work)]
        return run_together([command])[0]
    # vmap gets one thread or all, whichever is faster. One small network cannot use a second.
    script = [venvs / "torch/bin/python", here / "peer_torch_evolution.py", name]
    results = [
        run_together([[*script, json.dumps({**work, "threads": threads})]])[0]
        for threads in ({1, usable_cores()} if name == "vmap" else {1})
    ]
    return min(results, key=lambda result: result["seconds"])


def ratios_to(name: str, runs: list[dict]) -> list[float]:
    """Return how many times as fast as a contender ours was in each round."""
    return [run[name]["seconds"] / run[OURS]["seconds"] for run in runs]


def report(rollouts: int, runs: list[dict]) -> None:
    """Print medians over the rounds, and each round's ratio as a median and a range."""
    costs_title = f"cost, generation 1 → {WORKLOADS[rollouts]['generations']}"
    rows = [[f"{rollouts:,} rollouts", "ms a generation", costs_title, "ours is", "target"]]
    for name in (name for name in LABELS if name in runs[0]):
        seconds, first, last = (
            statistics.median(run[name][key] for run in runs)
            for key in ("seconds", "first_cost", "last_cost")
        )
        ratios = ratios_to(name, runs)
        ratio, target = statistics.median(ratios), TARGETS[rollouts][name]
        rows.append(
            [
                LABELS[name],
                f"{1000 * seconds:.2f}",
                f"{first:.3f} → {last:.3f}",
                "" if name == OURS else ratio_text(ratios),
                f"{target}×, {'met' if ratio >= target else 'missed'}" if target else "",
            ]
        )
    print_table(rows, left=1)


def run_rounds(count: int, workloads: dict[int, dict], venvs: Path) -> dict[int, list[dict]]:
    """Measure everyone in each round, in an order that turns round each time."""
    costs = {rollouts: our_costs(work) for rollouts, work in workloads.items()}
    rounds = {rollouts: [] for rollouts in workloads}
    for number in range(count):
        for rollouts, work in workloads.items():
            order = reversed(TARGETS[rollouts]) if number % 2 else TARGETS[rollouts]
            run = {name: measure(name, work, venvs) for name in order}
            run[OURS] |= costs[rollouts]
            rounds[rollouts].append(run)
            times = ", ".join(f"{name} {1000 * run[name]['seconds']:.2f} ms" for name in run)
            print(f"round {number + 1}: {rollouts} rollouts: {times}", file=sys.stderr, flush=True)
    return rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--venvs", type=Path, default=Path(".venvs"))
    args = own_arguments(parser)

    config = {key: value for key, value in preset_values(PRESET).items() if key in FROM_PRESET}
    with tempfile.TemporaryDirectory() as folder:
        workloads = {}
        for rollouts, work in WORKLOADS.items():
            worlds = Path(folder, f"{rollouts}.npz")
            save_worlds(worlds, config["start_seed"] + np.arange(work["num_trials"]))
            workloads[rollouts] = {**work, **config, "worlds": str(worlds)}
        rounds = run_rounds(args.rounds, workloads, args.venvs)

    compared = [
        comparison(f"{rollouts:,} rollouts", LABELS[name], ratios_to(name, runs))
        for rollouts, runs in rounds.items()
        for name in TARGETS[rollouts]
        if name != OURS
    ]
    out = save("evolution", rounds=rounds, comparisons=compared)
    print(f"\nThe biped (stand-in dynamics), 1,239 weights, {args.rounds} rounds, {machine()}")
    for rollouts, runs in rounds.items():
        print()
        report(rollouts, runs)
    print(f"\nEvery measurement is in {out}")


if __name__ == "__main__":
    main()
