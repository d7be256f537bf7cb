"""`make bench-atari`: PPO on Pong beside Stable-Baselines3, and beside the simulator alone.

Each round runs every contender once. docs/performance.md gives the method.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from ale_py.vector_env import AtariVectorEnv
from processes import JAXRL, own_arguments, preset_values, run_together
from results import comparison, machine, save

from jaxrl_suite.cli.tables import print_table
from jaxrl_suite.cores import usable_cores
from jaxrl_suite.envs.simulators.config import SimulatorConfig
from jaxrl_suite.envs.simulators.pool import Pool

PRESET, OURS, ACTIONS = "ppo/atari", "ours", 6
LABELS = {
    "loop": "Stable-Baselines3, games in a loop",
    OURS: "jaxrl-suite",
    "processes": "Stable-Baselines3, games in processes",
    "pool": "Our simulators, random actions",
    "bare": "ale-py's AtariVectorEnv, random actions",
}
COMPARED = [
    ("PPO on Pong", LABELS["loop"], OURS, "loop"),
    ("PPO on Pong", LABELS["processes"], OURS, "processes"),
    ("simulators alone", "ale-py's AtariVectorEnv", "pool", "bare"),
]


def stepping_rate(step, envs: int, steps: int) -> float:
    """Return the steps a second of a batch under random actions."""
    actions = np.random.default_rng(0).integers(ACTIONS, size=(steps // envs, envs), dtype=np.int32)
    start = time.perf_counter()
    for each in actions:
        step(each)
    return actions.size / (time.perf_counter() - start)


def measure(name: str, workload: dict, venvs: Path) -> float:
    """Return one contender's steps a second."""
    config, steps = workload["config"], workload["steps"]
    envs = config["num_envs"]
    if name == "bare":
        env = AtariVectorEnv("pong", envs, repeat_action_probability=0, use_fire_reset=False)
        env.reset(seed=0)
        return stepping_rate(env.step, envs, steps)
    if name == "pool":
        own = {k.partition(".")[2]: v for k, v in config.items() if k.startswith("simulator.")}
        with Pool(config["env"], {}, SimulatorConfig.parse(own), envs) as pool:
            pool.reset(np.arange(envs))
            return stepping_rate(pool.step, envs, steps)
    with tempfile.TemporaryDirectory() as folder:
        command = [*JAXRL, "train", PRESET, f"total_steps={steps}", "--out", folder, "--quiet"]
        peer = [venvs / "sb3/bin/python", Path(__file__).with_name("peer_sb3_atari.py")]
        command = [*command, "--json"] if name == OURS else [*peer, json.dumps(workload), name]
        return run_together([command])[0]["steps_per_second"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--iterations", type=int, default=6)
    parser.add_argument("--venvs", type=Path, default=Path(".venvs"))
    args = own_arguments(parser)

    config = preset_values(PRESET)
    steps = args.iterations * config["num_envs"] * config["rollout_steps"]
    workload = {"config": config, "steps": steps, "cores": usable_cores()}
    rates: dict[str, list[float]] = {name: [] for name in LABELS}
    for number in range(args.rounds):
        for name in reversed(LABELS) if number % 2 else LABELS:
            rates[name].append(measure(name, workload, args.venvs))
            print(f"round {number + 1}: {LABELS[name]}: {rates[name][-1]:,.0f}", file=sys.stderr)

    compared = [
        comparison(work, peer, [a / b for a, b in zip(rates[ours], rates[theirs], strict=True)])
        for work, peer, ours, theirs in COMPARED
    ]
    out = save("atari", steps=steps, rounds=rates, comparisons=compared)
    print(f"\n{steps:,} steps, {args.rounds} rounds, {machine()}\n")
    rows = [["", "steps/s", "ours is", "range"]]
    for name, own in rates.items():
        ratios = [ours / theirs for ours, theirs in zip(rates[OURS], own, strict=True)]
        cells = [f"{statistics.median(ratios):.2f}×", f"{min(ratios):.2f}-{max(ratios):.2f}"]
        rate = f"{statistics.median(own):,.0f}"
        rows.append([LABELS[name], rate, *(["", ""] if name == OURS else cells)])
    print_table(rows, left=1)
    print(f"\nEvery measurement is in {out}")


if __name__ == "__main__":
    main()
