"""What each of our own kernels gains over the standard form that it stands in for.

Each workload's chunk is compiled as the runner compiles it: once as it is, and once for each kernel
with only that one replaced. The programs then take turns from the same state. A gain is how much
longer the standard form takes, round by round. A second copy of our own program shows the noise.
"""

import argparse
import contextlib
import statistics
import sys
import time
from collections.abc import Iterator
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
from processes import own_arguments, positive, processor

from jaxrl_suite import shuffle
from jaxrl_suite.algorithms import find_trainer
from jaxrl_suite.cli.tables import print_table
from jaxrl_suite.ensemble import learner as ensemble_learner
from jaxrl_suite.io.yaml_text import read_yaml
from jaxrl_suite.nets import layers, optimizers
from jaxrl_suite.run.presets import find_config
from jaxrl_suite.run.program import Program
from jaxrl_suite.run.traced import TracedTrainer

OURS, NOISE = "ours", "none (noise)"
SWAPS = {
    "tanh": [(layers.tanh, jnp.tanh)],
    "SELU": [(layers.selu, jax.nn.selu)],
    "Adam": [
        (optimizers.scale_by_adam, optax.scale_by_adam),
        (ensemble_learner._ADAM, optax.scale_by_adam()),
    ],
    "thin layers": [(layers.affine, lambda x, kernel, bias: x @ kernel + bias[None])],
    "shuffle": [(shuffle.permutation, jax.random.permutation)],
}
"""For each kernel, pairs of what is ours and what replaces it."""
WORKLOADS = [
    ("ppo/benchmark", 8, ("tanh", "Adam", "thin layers", "shuffle")),
    ("ppo/gpt-cartpole", 1, ("SELU",)),
    ("ensemble/pendulum", 1, ("tanh", "Adam", "thin layers")),
]
"""A preset, its number of members, and the kernels that it uses."""
LONGEST_CHUNK = 64


@contextlib.contextmanager
def swapped(kernel: str) -> Iterator[None]:
    """Replace a kernel under every name that the package has for it."""
    spaces = [vars(x) for name, x in sys.modules.items() if name.startswith("jaxrl_suite.")]
    with contextlib.ExitStack() as stack:
        for ours, standard in SWAPS.get(kernel, ()):
            for space in (*spaces, layers.ACTIVATIONS):
                if names := [name for name, value in space.items() if value is ours]:
                    stack.enter_context(mock.patch.dict(space, dict.fromkeys(names, standard)))
        yield


def build(preset: str, members: int, kernel: str) -> Program:
    """Compile a preset's chunk for one core, with the standard form of `kernel`."""
    values = read_yaml(find_config(preset))
    trainer = find_trainer(values["trainer"])
    config = trainer.Config.parse({k: v for k, v in values.items() if trainer.Config.field_of(k)})
    with swapped(kernel):
        traced = TracedTrainer(trainer, config, config.hypers())
        placement = traced.placement(jax.devices()[:1], members)
        program = Program(traced, config.hypers(), placement, LONGEST_CHUNK)
        program.compile_chunk()
    return program


def seconds_of(program: Program, start: object, iterations: int) -> float:
    """Time so many iterations, from a copy of `start`."""
    members = jax.block_until_ready(jax.tree.map(jnp.copy, start))
    began = time.perf_counter()
    jax.block_until_ready(program.advance(members, 0, iterations))
    return time.perf_counter() - began


def measure(
    preset: str, members: int, kernels: tuple[str, ...], rounds: int, seconds: float
) -> dict[str, list[float]]:
    """Return each kernel's gain in each round, as a share of our own program's time."""
    programs = {kernel: build(preset, members, kernel) for kernel in (OURS, *kernels)}
    ours = programs[OURS]
    for kernel in kernels:
        if programs[kernel].traced.step.fingerprint() == ours.traced.step.fingerprint():
            sys.exit(f"Replacing {kernel} changes nothing in {preset}. Update SWAPS or WORKLOADS.")
    programs[NOISE] = ours
    hyper = {key: np.stack([x] * members) for key, x in ours.traced.config.hypers().items()}
    ours.compile_start(None)
    start, _ = ours.start(hyper, range(members), None)
    for program in programs.values():
        seconds_of(program, start, 1)
    iterations = min(max(round(seconds / seconds_of(ours, start, 1)), 1), ours.capacity)
    times: dict[str, list[float]] = {kernel: [] for kernel in programs}
    for at in range(rounds):
        for kernel in np.roll(list(programs), at):
            times[kernel].append(seconds_of(programs[kernel], start, iterations))
    return {x: list(np.divide(times[x], times[OURS]) - 1) for x in (*kernels, NOISE)}


def main() -> None:
    """Measure, and print a table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=positive, default=21)
    parser.add_argument("--seconds", type=float, default=0.15, help="of one program's turn")
    parser.add_argument("--kernel", choices=SWAPS, action="append", help="by default, all")
    parser.add_argument("--members", type=positive, help="by default, each workload's own number")
    args = own_arguments(parser)

    rows = [["Workload", "Kernel", "Median gain", "Quartiles", "Range"]]
    for preset, usual_members, used in WORKLOADS:
        members = args.members or usual_members
        if kernels := tuple(x for x in used if x in (args.kernel or SWAPS)):
            print(f"Timing {preset} × {members}", file=sys.stderr)
            measured = measure(preset, members, kernels, args.rounds, args.seconds)
            for kernel, gains in measured.items():
                spans = (np.quantile(gains, ends) for ends in ([0.25, 0.75], [0, 1]))
                texts = (f"{low:+.1%} to {high:+.1%}" for low, high in spans)
                median = f"{statistics.median(gains):+.1%}"
                rows.append([f"{preset} × {members}", kernel, median, *texts])
    print(f"{processor()}, JAX {jax.__version__} on {jax.default_backend()}")
    print_table(rows, left=2)


if __name__ == "__main__":
    main()
