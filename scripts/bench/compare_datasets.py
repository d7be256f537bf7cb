"""`make bench-datasets`: the scan and the pair loader beside torch, on this machine's CPU.

Each round runs every contender once on each workload, in a fresh process, on a synthetic cartpole
dataset in a temporary folder (set TMPDIR to move it). docs/performance.md gives the method.
"""

import argparse
import contextlib
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lmdb
import numpy as np
from processes import JAXRL, own_arguments, run_together
from results import comparison, machine, ratio_text, save

from jaxrl_suite.cli.tables import print_table
from jaxrl_suite.cores import usable_cores
from jaxrl_suite.datasets.layouts import LAYOUTS
from jaxrl_suite.datasets.pairs import load_dataset

OURS, PEER, TARGET = "ours", "torch", 2
CARTPOLE, CHECKPOINTS, BATCH_SIZE, SCALE = LAYOUTS["cartpole"], 200, 8192, 10
RUN_BYTES = 1_730_000  # Each checkpoint fills two pages of 4 KiB. The rest is indexes.
SCANS = {"scan, all cores": False, "scan, one core": True}
PAIRS = "a batch of pairs"


def write_run(folder: Path, seed: int) -> None:
    """Write a random walk in the published format."""
    random, name = np.random.default_rng(seed), f"{seed:06d}"
    steps = random.random((CHECKPOINTS, CARTPOLE.size), np.float32) - 0.5
    vectors = 0.8 * steps[0] + 0.02 * steps.cumsum(0)
    returns = np.linspace(0, 500 * random.random(), CHECKPOINTS).tolist()
    keys = [f"{name}/it{at:05d}.pt" for at in range(CHECKPOINTS)]
    run, sizes = folder / name, np.float32(CARTPOLE.sizes).tobytes()
    run.mkdir(parents=True)
    store = lmdb.open(str(run), map_size=4 * RUN_BYTES, sync=False, lock=False, lib_version=0)
    with store, store.begin(write=True) as transaction:
        for key, vector, score in zip(keys, vectors, returns, strict=True):
            transaction.put(key.encode(), vector.tobytes())
            transaction.put(f"{key}_arch".encode(), sizes)
            transaction.put(f"{key}_train_ret".encode(), np.float32(score).tobytes())
    record = {
        "checkpoints": {key: {"train_ret": x} for key, x in zip(keys, returns, strict=True)},
        "metadata": {
            "train_ret": returns,
            "optimal_train_ret": max(returns),
            "min_parameter_val": float(vectors.min()),
            "max_parameter_val": float(vectors.max()),
        },
    }
    (run / "runs.json").write_text(json.dumps(record, indent=2, sort_keys=True))
    (run / "DONE.txt").touch()


def make_datasets(folder: Path, runs: int, scale: int) -> tuple[Path, Path]:
    """Return a dataset, and one of `scale` times its size that shares its files."""
    needed, free = runs * scale * RUN_BYTES, shutil.disk_usage(folder).free
    if needed > free:
        sys.exit(f"The dataset needs {needed / 1e9:.1f} GB, and {folder} has {free / 1e9:.1f} GB.")
    print(f"writing {runs * scale:,} runs, {needed / 1e9:.1f} GB", file=sys.stderr, flush=True)
    small, large = folder / "cartpole", folder / "cartpole_large"
    for seed in range(runs):
        write_run(small, seed)
    if scale > 1:
        shutil.copytree(small, large, copy_function=os.link)
        for seed in range(runs, runs * scale):
            write_run(large, seed)
    os.sync()  # Or the first contender would run beside the writing.
    return small, large


@contextlib.contextmanager
def cores(only_one: bool):
    """Pin the processes started inside to one core."""
    before = os.sched_getaffinity(0) if only_one else None
    if before:
        os.sched_setaffinity(0, {min(before)})
    try:
        yield
    finally:
        if before:
            os.sched_setaffinity(0, before)


def timed(command: list) -> dict:
    """Run a command. Add its time from start to exit, and what it read from the disk itself."""
    blocks, started = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock, time.perf_counter()
    [result] = run_together([command])
    whole = time.perf_counter() - started
    blocks = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock - blocks
    return {**result, "whole_seconds": whole, "disk_mb": 512 * blocks / 1e6}


@contextlib.contextmanager
def cold_curation(dataset: Path):
    """Give the command that curates with no saved scan. It leaves `manifest_of(dataset)`."""
    manifest = manifest_of(dataset)
    shutil.rmtree(manifest.parent, ignore_errors=True)
    manifest.parent.mkdir()
    with tempfile.TemporaryDirectory() as cache:
        command = [*JAXRL, "dataset", "curate", dataset, "--test-runs", 0, "--out", manifest]
        yield ["env", f"XDG_CACHE_HOME={cache}", *command, "--json"]


def manifest_of(dataset: Path) -> Path:
    return dataset.with_name(f"{dataset.name}-curated") / "manifest.json"


def our_scan(dataset: Path) -> dict:
    """Time the command. `seconds` leaves out its imports, as torch's does, but not its workers'."""
    imports = "import jaxrl_suite.cli, jaxrl_suite.datasets.curation"
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", imports], check=True)
    start_up = time.perf_counter() - started
    with cold_curation(dataset) as command:
        result = timed(command)
    kept = {key: result[key] for key in ("whole_seconds", "disk_mb", "peak_mb", "coefficient")}
    return {
        **kept,
        "seconds": kept["whole_seconds"] - start_up,
        "bad_runs": len(result["bad_runs"]),
    }


def our_pairs(dataset: Path, batches: int) -> list:
    return [sys.executable, __file__, "--load", manifest_of(dataset), "--batches", batches]


def load(manifest: Path, batches: int) -> dict:
    """Time a batch, as the mean from asking for the first until the last arrives."""
    dataset = load_dataset(manifest, batch_size=BATCH_SIZE)
    started = time.perf_counter()
    arrivals = [time.perf_counter() for _ in dataset.batches(stop=batches)]
    return {"seconds": (arrivals[-1] - started) / len(arrivals)}


def peer(venvs: Path, task: str, **work) -> dict:
    script = Path(__file__).with_name("peer_torch_datasets.py")
    return timed([venvs / "torch/bin/python", script, task, json.dumps(work, default=str)])


def compare(dataset: Path, args: argparse.Namespace) -> dict[str, list[dict]]:
    """Measure both in each round, in an order that turns round each time."""
    coefficient = our_scan(dataset)["coefficient"]  # Untimed. It also warms the page cache.
    work = {"dataset": dataset, "coefficient": coefficient, "batch_size": BATCH_SIZE}
    trials = [
        peer(args.venvs, "pairs", **work, workers=workers, batches=max(2, workers))
        for workers in (0, usable_cores(), 2 * usable_cores())
    ]
    workers = min(trials, key=lambda trial: trial["seconds"])["workers"]
    batches = args.batches + -args.batches % max(workers, 1)  # No worker idles at the end.
    scans = {OURS: lambda: our_scan(dataset), PEER: lambda: peer(args.venvs, "scan", **work)}
    loaders = {
        OURS: lambda: timed(our_pairs(dataset, batches)),
        PEER: lambda: peer(args.venvs, "pairs", **work, workers=workers, batches=batches),
    }
    can_pin = hasattr(os, "sched_setaffinity")
    workloads = {name: scans for name in SCANS if can_pin or not SCANS[name]} | {PAIRS: loaders}
    rounds = {name: [] for name in workloads}
    for number in range(args.rounds):
        for name, contenders in workloads.items():
            with cores(SCANS.get(name, False)):
                order = (PEER, OURS) if number % 2 else (OURS, PEER)
                rounds[name].append(run := {who: contenders[who]() for who in order})
            times = ", ".join(f"{who} {run[who]['seconds']:.2f} s" for who in run)
            print(f"round {number + 1}: {name}: {times}", file=sys.stderr, flush=True)
    return rounds


def most_open_files(command: list) -> int | None:
    """Run a command, untimed, and watch how many files it and its workers hold together."""
    if not Path("/proc/self/fd").exists():
        return None
    process, most = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        parents, count = {}, 0
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
        family = [process.pid]
        for pid in family:
            family += [child for child, parent in parents.items() if parent == pid]
            with contextlib.suppress(OSError):
                count += len(list(Path(f"/proc/{pid}/fd").iterdir()))
        most = max(most, count)
        time.sleep(0.01)
    if process.returncode:
        sys.exit(f"{' '.join(process.args)} failed with exit code {process.returncode}.")
    return most


def grow(small: Path, large: Path, args: argparse.Namespace) -> dict:
    """Measure ours alone at both sizes. The pass that counts files also warms the page cache."""
    sizes, files = {"small": small, "large": large}, {}
    for size, dataset in sizes.items():
        with cold_curation(dataset) as command:
            files[size] = {"scan": most_open_files(command)}
        files[size]["pairs"] = most_open_files(our_pairs(dataset, args.batches))
    rounds = {"scan": [], "pairs": []}
    for number in range(args.rounds):
        order = list(reversed(sizes) if number % 2 else sizes)
        rounds["scan"].append({size: our_scan(sizes[size]) for size in order})
        rounds["pairs"].append(
            {size: timed(our_pairs(sizes[size], args.batches)) for size in order}
        )
        print(f"round {number + 1}: both sizes", file=sys.stderr, flush=True)
    return {"open_files": files, "rounds": rounds}


def median(runs: list[dict], who: str, key: str = "seconds") -> float:
    return statistics.median(run[who][key] for run in runs)


def ratio(runs: list[dict], above: str, below: str, key: str = "seconds") -> tuple[float, str]:
    """Return the median of each round's ratio, and that with its range as text."""
    ratios = [run[above][key] / run[below][key] for run in runs]
    return statistics.median(ratios), ratio_text(ratios)


def report(rounds: dict[str, list[dict]]) -> None:
    rows = [["seconds", "jaxrl-suite", "torch", "ours is", "target"]]
    for name, runs in rounds.items():
        views = {name: "seconds"} | ({"  with imports": "whole_seconds"} if name in SCANS else {})
        for label, key in views.items():
            middle, text = ratio(runs, PEER, OURS, key)
            times = [f"{median(runs, who, key):.3f}" for who in (OURS, PEER)]
            verdict = f"{TARGET}×, {'met' if middle >= TARGET else 'missed'}"
            rows.append([label, *times, text, "" if SCANS.get(name) else verdict])
    print_table(rows, left=1)
    workers = rounds[PAIRS][0][PEER]["workers"]
    print(f"A batch is {BATCH_SIZE:,} augmented pairs. Torch was fastest with {workers} workers.")
    note_disk_reads(rounds)


def report_growth(growth: dict, runs: int) -> None:
    counts = [f"{runs * scale * CHECKPOINTS:,}" for scale in (1, SCALE)]
    rows = [["checkpoints", *counts, "time grows", "most open files"]]
    for task, label in (("scan", "scan, seconds"), ("pairs", f"{PAIRS}, seconds")):
        measured, files = growth["rounds"][task], growth["open_files"]
        times = [f"{median(measured, size):.3f}" for size in files]
        most = " → ".join(str(files[size][task]) for size in files)
        rows.append([label, *times, ratio(measured, "large", "small")[1], most])
    print_table(rows, left=1)
    note_disk_reads(growth["rounds"])
    seconds = median(growth["rounds"]["scan"], "large") * CARTPOLE.published_runs / (runs * SCALE)
    print(
        f"A projection, not a measurement: at the larger size's rate, the published cartpole "
        f"dataset ({CARTPOLE.published_runs * CHECKPOINTS:,} checkpoints, 82 GB) is scanned in "
        f"{seconds:.0f} s, if its disk delivers {82e3 / seconds:,.0f} MB/s."
    )


def note_disk_reads(rounds: dict[str, list[dict]]) -> None:
    most = max(x["disk_mb"] for runs in rounds.values() for run in runs for x in run.values())
    held = "held" if most < 10 * RUN_BYTES / 1e6 else "did NOT hold"
    print(f"The page cache {held} everything: a timed run read at most {most:,.0f} MB from disk.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--dataset-runs", type=int, default=1000, help="of 200 checkpoints each")
    parser.add_argument("--batches", type=int, default=8, help="timed in each round")
    parser.add_argument("--scale", action="store_true", help="also time ours at ten times the size")
    parser.add_argument("--venvs", type=Path, default=Path(".venvs"))
    parser.add_argument("--load", type=Path, help=argparse.SUPPRESS)
    args = own_arguments(parser)
    if args.load:
        print(json.dumps(load(args.load, args.batches)))
        return

    runs = args.dataset_runs
    with tempfile.TemporaryDirectory() as folder:
        small, large = make_datasets(Path(folder), runs, SCALE if args.scale else 1)
        rounds = compare(small, args)
        growth = grow(small, large, args) if args.scale else None

    compared = [
        comparison(name, PEER, [run[PEER]["seconds"] / run[OURS]["seconds"] for run in measured])
        for name, measured in rounds.items()
    ]
    out = save("datasets", runs=runs, rounds=rounds, growth=growth, comparisons=compared)
    print(f"\n{runs * CHECKPOINTS:,} cartpole checkpoints, {args.rounds} rounds, {machine()}\n")
    report(rounds)
    if growth:
        print()
        report_growth(growth, runs)
    print(f"\nEvery measurement is in {out}")


if __name__ == "__main__":
    main()
