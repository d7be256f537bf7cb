"""Compiling a group's programs for a described GPU, and reading XLA's account of them."""

import concurrent.futures
from typing import Any, NamedTuple

from jaxrl_suite.errors import InputError, RunError, gist
from jaxrl_suite.run import launches
from jaxrl_suite.run.machine import cached_compilation
from jaxrl_suite.run.program import Program


class Account(NamedTuple):
    """What a group's largest part asks of each GPU. The counts are those of `launches.Counts`.

    Attributes:
        launches: Of one iteration.
        host_reads: Of one iteration.
        sorts: Of one iteration.
        temporary_bytes: An iteration's memory, besides its arguments and results.
        periodic_launches: Of the trainer's periodic work, which follows only some iterations.
        start_launches: Of initialising the members.
        start_bytes: All the memory that the start takes.
        device_bytes: The most that an iteration, the start or periodic work takes.
    """

    launches: int
    host_reads: int
    sorts: int
    temporary_bytes: int
    periodic_launches: int
    start_launches: int
    start_bytes: int
    device_bytes: int


def account_of(program: Program, start_weights: Any) -> Account:
    """Compile an iteration and the start, side by side."""
    kind = program.placement.devices[0].device_kind
    try:
        # JAX cannot load a cached program without the device.
        with cached_compilation(False), concurrent.futures.ThreadPoolExecutor(1) as thread:
            compiling = thread.submit(program.trace_chunk().lower().compile)
            start = program.trace_start(start_weights).lower().compile()
            periodic = [x.lower().compile() for x in [program.trace_periodic()] if x]
            step = compiling.result()
    except (RuntimeError, ValueError) as error:  # Lowering raises both, and XLA the first.
        if "Unknown backend" in str(error):  # JAX lowers a callback only for a real device.
            raise InputError(
                f"--target cannot compile a callback to Python, which {program.traced.name} makes "
                "here: jax.debug.print, pure_callback or the like. A real GPU can. Leave it out "
                "for the dry run."
            ) from error
        raise RunError(
            f"{program.traced.name} does not compile for an {kind}: {gist(error):.500}"
        ) from error
    return Account(
        *launches.count(step.as_text()),
        temporary_bytes=step.memory_analysis().temp_size_in_bytes,
        periodic_launches=sum(launches.count(x.as_text()).launches for x in periodic),
        start_launches=launches.count(start.as_text()).launches,
        start_bytes=launches.device_bytes(start),
        device_bytes=max(map(launches.device_bytes, (start, step, *periodic))),
    )
