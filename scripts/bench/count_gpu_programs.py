"""Count what an iteration asks of a GPU, for every trainer and for Rejax. No GPU is needed.

These are counts, not times. `make bench-gpu-programs` supplies JAX's CUDA plugin.
"""

import argparse
import json
import os
from pathlib import Path

import results
from processes import JAXRL, own_arguments, preset_values, run_together

from jaxrl_suite.run.cards import CARDS

STANDARD = "ppo/benchmark"
MEMBERS = {
    STANDARD: 2048,
    "ppo/cartpole-gpu": 64,
    "ppo/minatar-breakout-gpu": 64,
    "ensemble/pendulum-gpu": 64,
    "evolution/quadrotor-gpu": 64,
    "imitation/minatar-gpu": 64,
}
MOST_LAUNCHES = 2300
"""Of the standard workload on an H100."""

HERE = Path(__file__).resolve().parent
REJAX = Path(".venvs/rejax")


def ours(preset: str, card: str) -> dict:
    """Compile a preset's members as one part."""
    sizes = [f"seeds={MEMBERS[preset]}", f"part_size={MEMBERS[preset]}"]
    command = [*JAXRL, "train", preset, *sizes, "--dry-run", "--target", card, "--json"]
    [plan] = run_together([command])
    return plan["target"] | {"estimate_bytes": plan["device_memory_bytes"]}


def rejax(card: str) -> dict:
    """Compile Rejax's standard workload, with the plugin of its own JAX and with our counter."""
    path = os.pathsep.join(map(str, [REJAX / "cuda-plugin", HERE.parents[1] / "src"]))
    command = ["env", f"PYTHONPATH={path}", REJAX / "bin/python", HERE / "peer_rejax_counts.py"]
    workload = [json.dumps(preset_values(STANDARD)), MEMBERS[STANDARD], card]
    return run_together([command + workload])[0]


def show(name: str, members: int, found: dict) -> None:
    """Print a row of the table."""
    keys = ("launches", "host_reads", "sorts", "periodic_launches", "start_launches")
    counts = [members, *(found.get(key, 0) for key in keys)]
    sizes = [found.get(key) for key in ("temporary_bytes", "device_bytes", "estimate_bytes")]
    cells = [f"{x:,}" for x in counts] + [f"{x / 1e6:,.0f}" if x else "" for x in sizes]
    print(f"| {' | '.join([name, *cells])} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--card", choices=CARDS, default="h100")
    card = own_arguments(parser).card
    print(f"One iteration on an {CARDS[card].name}. These are counts, not times.\n")
    print(
        "| Program | Members | Launches | Host reads | Sorts | Periodic launches "
        "| Launches to start | Temporaries, MB | Memory, MB | Our estimate, MB |"
    )
    print("|---" * 10 + "|")
    found = {"rejax": rejax(card)}
    show("Rejax's standard workload", MEMBERS[STANDARD], found["rejax"])
    for preset, members in MEMBERS.items():
        found[preset] = ours(preset, card)
        show(f"`{preset}`", members, found[preset])
    launches = found[STANDARD]["launches"]
    name = "Launches of the standard workload on an H100"
    limits = [results.limit(name, launches, MOST_LAUNCHES, "{:,}")] if card == "h100" else []
    print(f"\nWe make {launches / found['rejax']['launches']:.2f} of Rejax's launches.")
    print(f"Wrote {results.save('gpu-programs', card=card, programs=found, limits=limits)}")
    results.exit_if_over(limits)


if __name__ == "__main__":
    main()
