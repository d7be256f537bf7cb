"""Check on this machine's accelerator that every trainer learns, resumes exactly, and how fast.

    python scripts/check_accelerator.py [--only TRAINER] [--device cpu] [--out FILE]

Each trainer runs `jaxrl train` four times: unbroken, stopped halfway, restored, and in bfloat16.
Exits with 1 if a check fails or the time runs out, and with 2 if there is no such device.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.console import Console
from rich.table import Table

BUDGET_SECONDS = 600
SEEDS = 2


class Case(NamedTuple):
    """A short run, and the median score that shows that it learned."""

    args: str
    steps: int
    threshold: float


CASES = {
    "ppo": Case("ppo/cartpole", 200_000, 475),
    "ensemble": Case("ensemble/pendulum substeps=false", 2000, -10),
    "evolution": Case("evolution/cartpole plot_parameters=false", 200, 0.2),
    "imitation": Case(
        "imitation/recorded demos=corners.npz net_width_mul=1 validation_share=0.2 "
        "eval_every_n_batches=100 eval_n_traj=0",
        400,
        0.2,
    ),
}

# In a process of its own, because JAX keeps most of a GPU's memory until it exits.
FIND_DEVICE = """
import json, sys, jax
platform, _, number = sys.argv[1].partition(":")
found = jax.local_devices(backend=None if platform == "auto" else platform)
device = next(each for each in found if not number or each.id == int(number))
print(json.dumps({"platform": device.platform, "name": device.device_kind, "jax": jax.__version__}))
"""


class CommandError(Exception):
    """A command failed, or had no time left."""


class Commands:
    """Runs commands in one folder, and kills the one that is running at the deadline."""

    def __init__(self, folder: Path, device: str, budget: float) -> None:
        self.folder, self.device, self.deadline = folder, device, time.monotonic() + budget

    def python(self, *args: str, cache: str = "") -> dict:
        """Return the JSON that a Python process prints. Processes that name a `cache` share it."""
        env = os.environ | {"XDG_CACHE_HOME": str(self.folder / "caches" / cache)}
        env.pop("JAX_COMPILATION_CACHE_DIR", None)
        if self.device == "cpu":
            env["JAX_PLATFORMS"] = "cpu"
        if (left := self.deadline - time.monotonic()) <= 0:
            raise CommandError("out of time")
        try:
            done = subprocess.run(
                [sys.executable, *args],
                cwd=self.folder,
                env=env,
                timeout=left,
                capture_output=True,
                text=True,
            )
        except subprocess.TimeoutExpired:
            raise CommandError("out of time") from None
        try:
            if not done.returncode:
                return json.loads(done.stdout)
        except ValueError:
            raise CommandError(f"the output is not JSON: {done.stdout[:200]}") from None
        print(done.stderr, file=sys.stderr)
        last = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
        raise CommandError(f"exit code {done.returncode}: {last}")

    def train(self, case: Case, out: str, *more: str) -> dict:
        """Train or restore the run `out`.

        A new run compiles afresh, since an accelerator may pick other kernels each time. To save
        time on a CPU, the resumed run takes the unbroken one's programs.
        """
        cache = out.removesuffix("-resumed") if self.device == "cpu" else out
        print("Training", out, *more, file=sys.stderr, flush=True)
        args = [*case.args.split(), f"total_steps={case.steps}", f"device={self.device}", *more]
        options = ["--seeds", str(SEEDS), "--out", out, "--json", "--quiet"]
        return self.python("-m", "jaxrl_suite", "train", *args, *options, cache=cache)


def write_corners(path: Path, episodes: int = 20, steps: int = 50) -> None:
    """Write demonstrations whose action names the bright corner of a noisy image."""
    rng = np.random.default_rng(0)
    corners = rng.integers(4, size=(episodes, steps + 1))
    bright = np.eye(4, dtype=np.uint8)[corners.ravel()].reshape(-1, 2, 2, 1)
    noise = rng.integers(192, size=(len(bright), 8, 8, 3), dtype=np.uint8)
    np.savez(
        path,
        observations=noise + 64 * bright.repeat(4, 1).repeat(4, 2),
        actions=corners[:, :-1].ravel(),
        truncations=np.arange(episodes * steps) % steps == steps - 1,
        metadata=json.dumps({"task": "corners", "num_actions": 4}),
    )


def of_members(run: dict, key: str) -> list:
    return [member[key] for member in run["members"]]


def learning(case: Case, run: dict) -> dict:
    """Judge a finished run's scores, and keep its speed."""
    scores, sign = of_members(run, "score"), 1 if run["higher_is_better"] else -1
    median = None if None in scores else statistics.median(scores)
    return {
        "passed": median is not None and sign * median >= sign * case.threshold,
        "score": median,
        "scores": scores,
        "target": f"{run['score_name']} {'>=' if sign > 0 else '<='} {case.threshold:g}",
        **{key: run[key] for key in ("unit", "steps_per_second", "compile_seconds")},
    }


def check(commands: Commands, name: str) -> dict:
    """Return a trainer's checks. One that could not be made holds the `error`."""
    case, unbroken = CASES[name], {}

    def in_float32() -> dict:
        unbroken.update(commands.train(case, name))
        return learning(case, unbroken)

    def resume() -> dict:
        if not unbroken:
            raise CommandError("no unbroken run to compare with")
        stopped = commands.train(case, f"{name}-resumed", "--stop-after", str(case.steps // 2))
        if set(of_members(stopped, "status")) != {"stopped"}:
            raise CommandError("the run did not stop halfway")
        restored = commands.train(case, f"{name}-resumed", "--restore", "always")
        wanted, found = (of_members(run, "params_sha256") for run in (unbroken, restored))
        return {"passed": found == wanted, "unbroken": wanted, "restored": found}

    def in_bfloat16() -> dict:
        return learning(case, commands.train(case, f"{name}-bfloat16", "precision=bfloat16"))

    results = {}
    for key, run in (("float32", in_float32), ("resume", resume), ("bfloat16", in_bfloat16)):
        try:
            results[key] = run()
        except CommandError as error:
            results[key] = {"passed": False, "error": str(error)}
    return results


def table_of(report: dict) -> Table:
    device = report["device"]
    title = f"{device['name']}, JAX {device['jax']}, {SEEDS} seeds, {report['seconds']:.0f} s"
    table = Table("Trainer", "Check", "Result", "Found", "Speed", "Compiling", title=title)
    for name, checks in report["trainers"].items():
        for key, found in checks.items():
            if "error" in found:
                cells = [found["error"]]
            elif key == "resume":
                cells = ["the same weights" if found["passed"] else "other weights"]
            else:
                score = "diverged" if found["score"] is None else f"{found['score']:.3g}"
                cells = [
                    f"{score} ({found['target']})",
                    f"{found['steps_per_second']:,.0f} {found['unit']}/s",
                    f"{found['compile_seconds']:.1f} s",
                ]
            table.add_row(name, key, "pass" if found["passed"] else "FAIL", *cells)
    return table


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", choices=CASES, help="Check one trainer.")
    parser.add_argument("--device", default="auto", help="auto, cuda, cuda:N, tpu, tpu:N or cpu.")
    parser.add_argument("--out", type=Path, default=Path("accelerator.json"), help="The report.")
    parser.add_argument("--budget", type=float, default=BUDGET_SECONDS, help="Seconds in all.")
    args, started = parser.parse_args(), time.monotonic()
    if args.out.is_dir() or not args.out.parent.is_dir():
        parser.error(f"--out {args.out} should be a file in a folder that exists.")

    with tempfile.TemporaryDirectory(prefix="jaxrl-check-") as folder:
        commands = Commands(Path(folder), args.device, args.budget)
        try:
            device = commands.python("-c", FIND_DEVICE, args.device)
        except CommandError as error:
            parser.error(f"Cannot open --device {args.device}: {error}")
        if device["platform"] == "cpu" and not args.device.startswith("cpu"):
            parser.error(
                "JAX finds no accelerator. Install '.[cuda]' or '.[tpu]', or give --device cpu."
            )
        write_corners(commands.folder / "corners.npz")
        trainers = {name: check(commands, name) for name in ([args.only] if args.only else CASES)}

    passed = all(found["passed"] for checks in trainers.values() for found in checks.values())
    seconds = time.monotonic() - started
    report = {"passed": passed, "device": device, "seconds": seconds, "trainers": trainers}
    Console(markup=False, width=None if sys.stdout.isatty() else 120).print(table_of(report))
    args.out.write_text(json.dumps(report, indent=2) + "\n")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
