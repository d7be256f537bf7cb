"""`make bench-imitation`: an update of cloning beside torch's, on this machine's CPU.

Each round runs every contender once on each workload, in a fresh process. docs/performance.md gives
the method.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from processes import JAXRL, own_arguments, run_together
from results import comparison, machine, ratio_text, save

from jaxrl_suite.cli.tables import print_table
from jaxrl_suite.cores import usable_cores

SUITE = {"shape": (20, 20, 6), "tasks": 4, "actions": 6, "convs": "small", "width": 1}
MAGICAL = {"shape": (96, 96, 12), "tasks": 8, "actions": 18, "convs": "magical", "width": 2}
WORKLOADS = {
    "suite, 1 seed": SUITE | {"seeds": 1, "steps": 48_000, "updates": 2000},
    "suite, 4 seeds": SUITE | {"seeds": 4, "steps": 48_000, "updates": 1000},
    "MAGICAL, 1 seed": MAGICAL | {"seeds": 1, "steps": 400, "updates": 20},
}


def write_noise(folder: Path, work: dict) -> None:
    """Write one episode of random pixels and actions for each task."""
    rng, steps = np.random.default_rng(0), work["steps"] // work["tasks"]
    for task in range(work["tasks"]):
        np.savez(
            folder / f"{task}.npz",
            observations=rng.integers(256, size=(steps + 1, *work["shape"]), dtype=np.uint8),
            actions=rng.integers(work["actions"], size=steps),
            metadata=json.dumps({"task": f"task{task}", "num_actions": work["actions"]}),
        )


def measure_ours(work: dict) -> float:
    """Return the seconds that an update of all seeds takes, logs and the checkpoint included."""
    with tempfile.TemporaryDirectory() as folder:
        write_noise(Path(folder), work)
        train = [*JAXRL, "train", "imitation/magical", f"demos={folder}/*.npz", "aug_mode=none"]
        train += [f"net_width_mul={work['width']}", f"total_steps={work['updates']}"]
        train += ["eval_n_traj=0", "--seeds", work["seeds"], "--out", f"{folder}/run"]
        [result] = run_together([[*train, "--quiet", "--json"]])
    return work["seeds"] / result["steps_per_second"]


def measure_peer(work: dict, python: Path) -> float:
    """Return the same for the fastest of torch's memory layouts and ways to use the cores."""
    script, cores = [python, Path(__file__).with_name("peer_torch_imitation.py")], usable_cores()
    times = []
    for processes, threads in {(1, cores), (min(cores, work["seeds"]), 1)}:
        for channels_last in (True, False):
            own = work | {"threads": threads, "channels_last": channels_last}
            own["updates"] //= 4
            results = run_together([[*script, json.dumps(own)]] * processes)
            turns = -(-work["seeds"] // processes)
            times.append(turns * max(result["seconds"] for result in results))
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--venvs", type=Path, default=Path(".venvs"))
    args = own_arguments(parser)

    python, rounds = args.venvs / "torch/bin/python", {label: [] for label in WORKLOADS}
    for number in range(args.rounds):
        for label, work in WORKLOADS.items():
            seconds = {
                name: measure_ours(work) if name == "ours" else measure_peer(work, python)
                for name in ("ours", "torch")[:: -1 if number % 2 else 1]
            }
            rounds[label].append(seconds)
            times = ", ".join(f"{name} {1000 * value:.2f} ms" for name, value in seconds.items())
            print(f"round {number + 1}: {label}: {times}", file=sys.stderr, flush=True)

    rows = [["ms", "jaxrl-suite", "torch", "ours is"]]
    compared = []
    for label, runs in rounds.items():
        ratios = [run["torch"] / run["ours"] for run in runs]
        compared.append(comparison(label, "torch", ratios))
        medians = (statistics.median(run[name] for run in runs) for name in ("ours", "torch"))
        ratio = ratio_text(ratios)
        rows.append([label, *(f"{1000 * median:.2f}" for median in medians), ratio])
    out = save("imitation", rounds=rounds, comparisons=compared)
    print(f"\nAn update of 32 samples for each seed, {args.rounds} rounds, {machine()}\n")
    print_table(rows, left=1)
    print(f"\nEvery measurement is in {out}")


if __name__ == "__main__":
    main()
