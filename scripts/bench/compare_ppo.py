"""`make bench-ppo`: the standard workload beside Rejax and Stable-Baselines3, on this CPU.

Each round runs every contender once, in a fresh process and on fresh seeds, so that a slow spell
of the machine falls on all of them. docs/performance.md gives the method.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from processes import JAXRL, processor, run_together
from scipy import stats

from jaxrl_suite.cli.tables import print_table
from jaxrl_suite.cores import usable_cores

HERE = Path(__file__).parent
OURS = "jaxrl-suite"
LABELS = {
    OURS: OURS,
    "vmap": "Rejax, vmap as in its README",
    "pmap": "Rejax, pmap over all cores",
    "sb3": "Stable-Baselines3, a process a core",
}


def measure(name: str, workload: dict, venvs: Path) -> dict:
    """Run one contender once."""
    text = json.dumps(workload)
    if name == OURS:
        with tempfile.TemporaryDirectory() as folder:
            train = [*JAXRL, "train", "ppo/benchmark", "--out", folder, "--quiet", "--json"]
            train += ["--seeds", workload["seeds"], "--seed", workload["first_seed"]]
            train += [f"total_steps={workload['config']['total_steps']}"]
            # The default, a checkpoint a minute, would save only at the end of so short a run.
            [result] = run_together([[*train, "checkpoint_seconds=15"]])
            [played] = run_together(
                [[*JAXRL, "eval", folder, "--episodes", workload["episodes"], "--json"]]
            )
        results = [{**result, "returns": [member["score"] for member in played["members"]]}]
    elif name == "sb3":
        script = [venvs / "sb3/bin/python", HERE / "peer_sb3.py", text]
        results = run_together([[*script, core] for core in range(workload["cores"])])
    else:
        results = run_together([[venvs / "rejax/bin/python", HERE / "peer_rejax.py", text, name]])
    totals = ("steps_per_second", "compile_seconds", "peak_mb")
    return {
        **{key: sum(result[key] for result in results) for key in totals},
        "returns": [value for result in results for value in result["returns"]],
    }


def interval(values: list[float]) -> tuple[float, float]:
    """Return the mean, and the half-width of its 95% interval by Student's t."""
    if len(values) < 2:
        return values[0], float("inf")
    return statistics.fmean(values), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)


def report(rounds: dict[str, list[dict]]) -> None:
    """Print medians over the rounds, and each round's ratio as a median and a range."""
    returns = {
        name: interval([value for run in runs for value in run["returns"]])
        for name, runs in rounds.items()
    }
    rows = [
        ["", "steps/s", "compile s", "peak MB", "return (95%)", "ours is", "range", "our return"]
    ]
    for name, runs in rounds.items():
        rate, compiling, peak = (
            statistics.median(run[key] for run in runs)
            for key in ("steps_per_second", "compile_seconds", "peak_mb")
        )
        mean, half = returns[name]
        row = [LABELS[name], f"{rate:,.0f}", f"{compiling:.1f}", f"{peak:,.0f}"]
        row.append(f"{mean:.0f} ± {half:.0f}")
        ratios = [
            ours["steps_per_second"] / theirs["steps_per_second"]
            for ours, theirs in zip(rounds[OURS], runs, strict=True)
        ]
        gap = returns[OURS][0] - mean
        verdict = (
            "equal" if abs(gap) <= half + returns[OURS][1] else "higher" if gap > 0 else "LOWER"
        )
        compared = [
            f"{statistics.median(ratios):.2f}×",
            f"{min(ratios):.2f}-{max(ratios):.2f}",
            verdict,
        ]
        rows.append(row + (["", "", ""] if name == OURS else compared))
    print_table(rows, left=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=16)
    parser.add_argument("--steps", type=int, help="steps a seed, instead of the preset's")
    parser.add_argument("--peers", nargs="*", choices=list(LABELS)[1:], default=list(LABELS)[1:])
    parser.add_argument("--venvs", type=Path, default=Path(".venvs"))
    parser.add_argument("--out", type=Path, default=Path("runs/bench.json"))
    args = parser.parse_args()

    [preset] = run_together([[*JAXRL, "presets", "ppo/benchmark", "--json"]])
    config = {key["key"]: key["value"] for key in preset["keys"]}
    config["total_steps"] = args.steps or config["total_steps"]
    cores = usable_cores()
    # pmap needs as many seeds on every core.
    shards = max(count for count in range(1, cores + 1) if args.seeds % count == 0)
    workload = {
        "config": config,
        "seeds": args.seeds,
        "cores": cores,
        "shards": shards,
        "episodes": 32,
    }

    # Ours runs between the two forms of Rejax, and the order turns round each time.
    order = [name for name in ("vmap", OURS, "pmap", "sb3") if name in (OURS, *args.peers)]
    rounds = {name: [] for name in LABELS if name in order}
    for number in range(args.rounds):
        for name in reversed(order) if number % 2 else order:
            result = measure(name, {**workload, "first_seed": number * args.seeds}, args.venvs)
            rounds[name].append(result)
            rate = f"{result['steps_per_second']:,.0f} steps/s"
            print(f"round {number + 1}: {LABELS[name]}: {rate}", file=sys.stderr, flush=True)

    machine = f"{cores} cores of {processor()}"
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.write_text(json.dumps({"machine": machine, **workload, "rounds": rounds}, indent=1))
    print(
        f"\n{args.seeds} seeds × {config['total_steps']:,} steps, {args.rounds} rounds, {machine}\n"
    )
    report(rounds)
    print(f"\nEvery measurement is in {args.out}")


if __name__ == "__main__":
    main()
