"""`make bench-logging`: the share of training time that logging takes, in ppo/benchmark.

A whole run of 1,024 members is too long to repeat, so the three costs are timed apart:

- Computing the metrics, on the device. Chunks of the real program alternate with chunks of one that
  reports nothing, and the median ratio counts. They are short, so that a pair meets the same load.
- Fetching them and keeping them until a row is due: the host's part of chunks of the usual length.
- Rows: all that a whole run does to reduce and write them, and to close the sinks. A real chunk's
  metrics stand for every chunk's. All of the time counts, though most overlaps the next chunk.

Opening the sinks is shown beside these. A run does it while it compiles, so it is not training's
time, but with a warm cache it delays the start.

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
from processes import own_arguments, processor
from results import limit, save
from scipy.stats import quantile_test

import jaxrl_suite

jaxrl_suite.setup()  # Before gymnax is imported.

from jaxrl_suite.api.configs import read_config
from jaxrl_suite.cli.tables import print_table
from jaxrl_suite.diagnostics.messages import Messages
from jaxrl_suite.ppo.trainer import PPO
from jaxrl_suite.run import provenance
from jaxrl_suite.run.chunk_schedule import CHUNK_SECONDS
from jaxrl_suite.run.member_writers import MemberWriters, choice_of
from jaxrl_suite.run.part import ActivePart
from jaxrl_suite.run.placement import Placement
from jaxrl_suite.run.plan import Plan
from jaxrl_suite.run.presets import find_config
from jaxrl_suite.run.program import Program
from jaxrl_suite.run.request import Request
from jaxrl_suite.run.sweep import Sweep
from jaxrl_suite.store.folder import RunFolder
from jaxrl_suite.trainer import Latest

TARGET = 0.05
PAIRED_SECONDS = 0.05
SINKS = {"CSV": (), "CSV and TensorBoard": ("tensorboard",), "CSV and W&B offline": ("wandb",)}


class Silent(PPO):
    """Learns the same, and reports nothing, so that the compiler drops the diagnostics."""

    def step(self, hyper, data, state, i):
        learned, _ = super().step(hyper, data, state, i)
        return learned._replace(episodes=state.episodes), {self.score.column: Latest(0.0)}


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
        return ActivePart(folder, 0, self.members, self.program, Messages(), None)

    def time_chunk(self, count: int) -> tuple[float, float]:
        """Return the seconds of `count` iterations: on the devices, and then on the host."""
        start = time.perf_counter()
        self.part.pending.add(count, 0.0, self.part.advance(count))
        return self.program.seconds, time.perf_counter() - start - self.program.seconds


def time_rows(real: Contender, metrics: dict, sinks: tuple[str, ...], path: Path) -> list[float]:
    """Return a whole run's seconds to open the sinks, and on rows, from an iteration's metrics."""
    path.mkdir()
    folder, settings = RunFolder(path), real.settings.model_copy(update={"log_to": sinks})
    choice_of(settings).check()  # Importing is part of start-up.
    record = real.plan.new_record(provenance.this_launch(jax.devices()))
    messages, part = Messages(path / "log.txt"), real.part_in(folder)
    pending = part.pending
    every = settings.log_interval // real.traced.trainer.units_per_step

    began, feeding = time.perf_counter(), 0.0
    writers = MemberWriters(settings, folder, record, messages, real.plan.score)
    with writers.following(real.members, 0):
        writers.open()
        start = time.perf_counter()
        for done in range(1, real.traced.iterations + 1):
            before = time.perf_counter()
            pending.add(1, 1.0, metrics)
            feeding += time.perf_counter() - before  # The chunks' times include this.
            if done % every == 0 or done == real.traced.iterations:
                part.write_row(writers)
                pending.start_row()
                folder.table.sync()
    seconds = time.perf_counter() - start - feeding
    if (path / "log.txt").exists():
        sys.exit("A sink failed, so its time means nothing.")
    return [start - began, seconds]


def measure(
    members: int, seconds: float, rounds: int, folder: Path
) -> list[tuple[list[str], float]]:
    """Return a line of the table for each choice of sinks, and its whole share."""
    real, silent = (Contender(trainer, members, folder) for trainer in (PPO, Silent))
    silent.time_chunk(1), real.time_chunk(1)
    iteration = min(silent.time_chunk(1)[0], real.time_chunk(1)[0])
    short, usual = (
        max(1, min(round(length / iteration), real.program.capacity))
        for length in (PAIRED_SECONDS, CHUNK_SECONDS)
    )
    times = []
    for pair in range(max(round(seconds / (2 * short * iteration)), 6)):
        order = (real, silent) if pair % 2 else (silent, real)
        taken = {each: each.time_chunk(short)[0] for each in order}
        times.append((taken[real], taken[silent]))
    extra = [on / off - 1 for on, off in times]
    middle, (low, high) = statistics.median(extra), quantile_test(extra).confidence_interval()
    fetching = statistics.median(host / on for on, host in map(real.time_chunk, [usual] * 5))
    bare = statistics.median(off for _, off in times) / short * real.traced.iterations

    metrics, lines = real.part.advance(1), []
    for number, (name, sinks) in enumerate(SINKS.items()):
        paths = [folder / f"{members}-{number}-{each}" for each in range(rounds)]
        timings = [time_rows(real, metrics, sinks, path) for path in paths]
        opening, rows = map(statistics.median, zip(*timings, strict=True))
        cost = (middle + fetching) * bare + rows
        share, shown = cost / (bare + cost), min(members, real.settings.log_members)
        name += f" ({shown} members)" if sinks and shown < members else ""
        spread = f"{middle:.1%} ({low:.1%} to {high:.1%})"
        cells = [f"{bare:.0f}", spread, f"{fetching:.2%}", f"{rows / bare:.2%}", f"{share:.1%}"]
        lines.append(([f"{members:,}", name, *cells, f"{opening:.2f}"], share))
    return lines


def main() -> None:
    """Measure, print a table, and fail if the target is missed."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--members", type=int, nargs="+", default=[16, 1024])
    parser.add_argument("--seconds", type=float, default=80, help="of paired chunks, at each size")
    parser.add_argument("--rounds", type=int, default=3, help="of a whole run's rows")
    args = own_arguments(parser)

    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
        os.environ.update({f"WANDB_{name}_DIR": folder for name in ("CONFIG", "CACHE", "DATA")})
        found = [
            line
            for members in args.members
            for line in measure(members, args.seconds, args.rounds, Path(folder))
        ]
        sys.modules["wandb"].teardown()
    print(f"{processor()}, JAX {jax.__version__} on {jax.device_count()} {jax.default_backend()}")
    header = ["Members", "Log", "Run, s", "Computing (95% interval)", "Fetching", "Rows", "In all"]
    header.append("Opening, s")
    print_table([header, *(cells for cells, _ in found)], left=2)
    table = [dict(zip(header, cells, strict=True)) for cells, _ in found]
    limits = [
        limit(f"Logging's share at {cells[0]} members, {cells[1]}", share, TARGET, "{:.1%}")
        for cells, share in found
    ]
    print(f"Saved in {save('logging', table=table, limits=limits)}")
    if over := [f"{cells[1]} at {cells[0]} members" for cells, share in found if share >= TARGET]:
        sys.exit(f"Over {TARGET:.0%} of the training time: {'; '.join(over)}")


if __name__ == "__main__":
    main()
