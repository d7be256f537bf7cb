"""`make bench-logging`: the share of training time that logging takes, in ppo/benchmark.

A whole run of 1,024 members is too long to repeat, so the three costs are timed apart:

- Computing the metrics, on the device. Chunks of the real program alternate with chunks of one that
  reports nothing, and the median ratio counts. Only this figure needs an idle machine.
- Fetching them and keeping them until a row is due: the rest of those chunks' time.
- Rows: all that a whole run does to reduce and write them, from opening the sinks to closing them.
  A real chunk's metrics stand for every chunk's. The time is set against that of the whole run.

W&B is offline, and writes to a temporary folder.
"""

# ruff: noqa: E402

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import jax
from processes import processor

import jaxrl_suite

jaxrl_suite.setup()  # Before gymnax is imported.

from jaxrl_suite.cli.tables import print_table
from jaxrl_suite.diagnostics.console import Console
from jaxrl_suite.ppo.trainer import PPO
from jaxrl_suite.run import provenance
from jaxrl_suite.run.mirrored import MirroredMembers, choice_of
from jaxrl_suite.run.part import ActivePart
from jaxrl_suite.run.placement import Placement
from jaxrl_suite.run.plan import Plan
from jaxrl_suite.run.presets import find_config
from jaxrl_suite.run.program import Program
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.runner import CHUNK_SECONDS
from jaxrl_suite.run.sweep import Sweep
from jaxrl_suite.store.folder import RunFolder
from jaxrl_suite.trainer import Latest
from jaxrl_suite.workflows.configs import read_config

TARGET = 0.05
SINKS = {"CSV": (), "CSV and TensorBoard": ("tensorboard",), "CSV and W&B offline": ("wandb",)}


class Silent(PPO):
    """Learns the same, and reports nothing, so that the compiler drops the diagnostics."""

    def step(self, *args):
        return super().step(*args)[0], {self.score.column: Latest(0.0)}


class TimedProgram(Program):
    """Notes how long the devices took over the last chunk."""

    def advance(self, *args):
        start = time.perf_counter()
        result = jax.block_until_ready(super().advance(*args))
        self.seconds = time.perf_counter() - start
        return result


class Contender:
    """One part of the standard workload, compiled and ready to advance."""

    def __init__(self, trainer: type[PPO], members: int, folder: Path) -> None:
        request, _ = read_config(find_config("ppo/benchmark"), Request.of({"seeds": members}))
        self.plan, self.members = Plan(Sweep(request, trainer)), list(range(members))
        self.settings, self.traced = self.plan.sweep.settings, self.plan.groups[0].traced
        placement = Placement(jax.devices(), members, self.traced.trainer.cpu_block)
        hyper = self.plan.sweep.points[0].hyper
        self.program = TimedProgram(self.traced, hyper, placement, self.settings.chunk_length)
        self.program.compile_start(None)
        self.program.compile_chunk()
        self.part = self.part_in(RunFolder(folder))
        self.part.start(*self.program.start(self.plan.hyper_of(self.members), self.members, None))

    def part_in(self, folder: RunFolder) -> ActivePart:
        """Return a part that logs to `folder`."""
        return ActivePart(folder, 0, self.members, self.program, Console(), None)

    def time_chunk(self, count: int) -> tuple[float, float]:
        """Return the seconds of `count` iterations: on the devices, and then on the host."""
        start = time.perf_counter()
        self.part.pending.add(count, 0.0, self.part.advance(count))
        return self.program.seconds, time.perf_counter() - start - self.program.seconds


def time_rows(real: Contender, metrics: dict, sinks: tuple[str, ...], path: Path) -> float:
    """Return the seconds that a whole run spends on rows, given one iteration's `metrics`."""
    path.mkdir()
    folder, settings = RunFolder(path), real.settings.model_copy(update={"log_to": sinks})
    choice_of(settings).check()  # Importing is part of start-up.
    record = real.plan.new_record(provenance.this_launch(jax.devices()))
    console, part = Console(path / "log.txt"), real.part_in(folder)
    pending = part.pending
    every = settings.log_interval // real.traced.trainer.units_per_step

    start, feeding = time.perf_counter(), 0.0
    mirrored = MirroredMembers(settings, folder, record, console)
    with mirrored.following(real.members, 0):
        for done in range(1, real.traced.iterations + 1):
            before = time.perf_counter()
            pending.add(1, 1.0, metrics)
            feeding += time.perf_counter() - before  # The chunks' times include this.
            if done % every == 0 or done == real.traced.iterations:
                part.write_row(mirrored)
                pending.start_row()
                folder.table.sync()
    seconds = time.perf_counter() - start - feeding
    if (path / "log.txt").exists():
        sys.exit("A sink failed, so its time means nothing.")
    return seconds


def measure(members: int, pairs: int, rounds: int, folder: Path) -> list[tuple[list[str], float]]:
    """Return a line of the table for each choice of sinks, and its whole share."""
    real, silent = (Contender(trainer, members, folder) for trainer in (PPO, Silent))
    silent.time_chunk(1), real.time_chunk(1)
    count = round(CHUNK_SECONDS / min(silent.time_chunk(1)[0], real.time_chunk(1)[0]))
    count = max(1, min(count, real.program.capacity))
    times = []
    for pair in range(pairs):
        order = (real, silent) if pair % 2 else (silent, real)
        seconds = {each: each.time_chunk(count) for each in order}
        times.append((*seconds[real], seconds[silent][0]))
    low, middle, high = statistics.quantiles([on / off - 1 for on, _, off in times], n=4)
    fetching = statistics.median(host / off for _, host, off in times)
    bare = statistics.median(off for *_, off in times) / count * real.traced.iterations

    metrics, lines = real.part.advance(1), []
    for number, (name, sinks) in enumerate(SINKS.items()):
        paths = [folder / f"{members}-{number}-{each}" for each in range(rounds)]
        rows = statistics.median(time_rows(real, metrics, sinks, path) for path in paths)
        cost = (middle + fetching) * bare + rows
        share, shown = cost / (bare + cost), min(members, real.settings.log_members)
        name += f" ({shown} members)" if sinks and shown < members else ""
        spread = f"{middle:.1%} ({low:.1%} to {high:.1%})"
        cells = [f"{bare:.0f}", spread, f"{fetching:.2%}", f"{rows / bare:.2%}", f"{share:.1%}"]
        lines.append(([f"{members:,}", name, *cells], share))
    return lines


def main() -> None:
    """Measure, print a table, and fail if the target is missed."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--members", type=int, nargs="+", default=[16, 1024])
    parser.add_argument("--pairs", type=int, default=14, help="of chunks, with and without metrics")
    parser.add_argument("--rounds", type=int, default=3, help="of a whole run's rows")
    args = parser.parse_args()
    if args.pairs < 2:
        parser.error("--pairs should be at least 2.")

    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
        os.environ.update({f"WANDB_{name}_DIR": folder for name in ("CONFIG", "CACHE", "DATA")})
        found = [
            line
            for members in args.members
            for line in measure(members, args.pairs, args.rounds, Path(folder))
        ]
        sys.modules["wandb"].teardown()
    print(f"{processor()}, JAX {jax.__version__} on {jax.device_count()} {jax.default_backend()}")
    header = ["Members", "Log", "Run, s", "Computing (quartiles)", "Fetching", "Rows", "In all"]
    print_table([header, *(cells for cells, _ in found)], left=2)
    if any(share >= TARGET for _, share in found):
        sys.exit(f"Logging should take under {TARGET:.0%} of the training time.")


if __name__ == "__main__":
    main()
