"""`make bench-ppo`: PPO's workloads beside Rejax and Stable-Baselines3, on this CPU.

Each round runs every contender once, in a fresh process and on fresh seeds, so that a slow spell
of the machine falls on all of them. Each keeps its policies at the same steps, and they are played
after the clock stops. docs/performance.md gives the method.
"""

import argparse
import dataclasses
import json
import os
import statistics
import sys
from pathlib import Path

import results
from ppo_summary import LABELS, OURS, print_workload, steps_to_target
from ppo_workloads import PRESET, WORKLOADS, Workload
from processes import own_arguments, positive, preset_values, run_together

from jaxrl_suite.cores import usable_cores

HERE = Path(__file__).parent
EPISODES = 32
USUAL_PEERS = ["jit", "vmap", "pmap", "sb3"]


def prepare(workload: Workload, preset: dict) -> dict:
    """Return all that a contender needs to know of a workload."""
    config, cores = workload.config(preset), usable_cores()
    return {
        "title": workload.title,
        "machine": results.machine(),
        "preset": PRESET,
        "config": config,
        "changed": [key for key in config if config[key] != preset[key]],
        "seeds": workload.seeds,
        "cores": cores,
        # pmap needs as many seeds on every core.
        "shards": max(count for count in range(1, cores + 1) if workload.seeds % count == 0),
        "episodes": EPISODES,
        "target": workload.target,
        "parameters": workload.parameters(config),
        "flops_per_step": workload.flops_per_step(config),
    }


def contenders(name: str, workload: dict, peers: list[str]) -> list[str]:
    """List those that suit a workload, in their order, with ours between Rejax's forms."""
    suits = {
        "jit": workload["seeds"] == 1,
        "vmap": workload["seeds"] > 1,
        OURS: True,
        "pinned": workload["seeds"] == 1 and hasattr(os, "sched_setaffinity"),
        "pmap": workload["shards"] > 1,
        "sb3": name == "standard",
    }
    return [each for each in suits if suits[each] and each in (OURS, *peers)]


def python_of(peer: str, venvs: Path) -> Path:
    """Return the interpreter of a peer's environment."""
    return venvs / ("sb3" if peer == "sb3" else "rejax") / "bin/python"


def commands(name: str, workload: dict, venvs: Path) -> list[list]:
    """List the processes that one contender runs at once."""
    text = json.dumps(workload)
    if name == OURS:
        return [[sys.executable, HERE / "ours_ppo.py", text]]
    if name == "sb3":
        script = [python_of(name, venvs), HERE / "peer_sb3.py", text]
        return [[*script, core] for core in range(workload["cores"])]
    return [[python_of(name, venvs), HERE / "peer_rejax.py", text, name]]


def measure(name: str, workload: dict, venvs: Path, product_rate: float) -> dict:
    """Run one contender once, and refuse a run that did other work than was asked."""
    found, config = run_together(commands(name, workload, venvs)), workload["config"]
    for key, wanted in (("steps", config["total_steps"]), ("parameters", workload["parameters"])):
        if found[0][key] != wanted:
            sys.exit(f"{LABELS[name]} trained {found[0][key]:,} {key}, not {wanted:,}.")
    totals = ("steps_per_second", "compile_seconds", "peak_mb")
    record = {key: sum(each[key] for each in found) for key in totals}
    rate, curves = record["steps_per_second"], [x for each in found for x in each["curves"]]
    reached = steps_to_target(curves, config["log_interval"], workload["target"])
    return record | {
        "final_return": statistics.fmean(curve[-1] for curve in curves),
        "steps_to_target": reached,
        "seconds_to_target": reached and workload["seeds"] * reached / rate,
        "product_flops_per_second": product_rate,
        "product_share": rate * workload["flops_per_step"] / product_rate,
        "curves": curves,
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=positive, help="by default 3 of standard, 1 of the others")
    parser.add_argument("--seeds", type=positive, help="instead of each workload's")
    parser.add_argument("--steps", type=positive, help="a seed, instead of each workload's")
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=list(LABELS)[1:],
        default=USUAL_PEERS,
        help="pinned is Rejax on one core, for one seed (default: %(default)s)",
    )
    parser.add_argument("--venvs", type=Path, default=Path(".venvs"))
    parser.add_argument(
        "--out",
        type=Path,
        default=results.FOLDER / "ppo.json",
        help="its other workloads are kept (default: %(default)s)",
    )
    return own_arguments(parser)


def main() -> None:
    args, preset = parse_arguments(), preset_values(PRESET)
    peers = [peer for peer in args.peers if python_of(peer, args.venvs).exists()]
    for peer in (peer for peer in args.peers if peer not in peers):
        print(f"Leaving out {LABELS[peer]}: no {python_of(peer, args.venvs)}.", file=sys.stderr)
    given = {key: value for key in ("rounds", "seeds", "steps") if (value := getattr(args, key))}
    chosen = {name: dataclasses.replace(WORKLOADS[name], **given) for name in args.workloads}
    saved = results.read(args.out).get("workloads", {})

    for name, choice in chosen.items():
        workload = prepare(choice, preset)
        order = contenders(name, workload, peers)
        rounds = {each: [] for each in LABELS if each in order}
        saved[name] = workload | {"rounds": rounds}
        for number in range(choice.rounds):
            [product] = run_together([[sys.executable, HERE / "product_rate.py"]])
            seeded = workload | {"first_seed": number * choice.seeds}
            for each in reversed(order) if number % 2 else order:
                record = measure(each, seeded, args.venvs, product["flops_per_second"])
                rounds[each].append(record)
                results.write(args.out, {"workloads": saved})
                rate = f"{record['steps_per_second']:,.0f} steps/s"
                print(f"{name}, round {number + 1}: {LABELS[each]}: {rate}", file=sys.stderr)
        print_workload(name, saved[name])
        print(flush=True)
    print(f"Every measurement is in {args.out}")


if __name__ == "__main__":
    main()
