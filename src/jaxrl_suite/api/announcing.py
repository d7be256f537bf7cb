"""What a run says as it begins: to its user, and to its log."""

import functools
import os
import shlex
from collections.abc import Iterable, Sequence
from typing import Any

from jaxrl_suite.diagnostics.messages import Messages
from jaxrl_suite.report.text import counted
from jaxrl_suite.run import distributed, machine, provenance
from jaxrl_suite.run.plan import Plan
from jaxrl_suite.store.manifest import RunManifest


def announce(
    messages: Messages,
    plan: Plan,
    record: RunManifest,
    devices: Sequence[Any],
    is_restore: bool,
    path: os.PathLike[str],
) -> None:
    """Record where the run was started, and say what it will train."""
    messages.record(f"Command: {shlex.join(record.command) or 'a call from Python'}")
    messages.record(f"Host {record.host}, process {record.pid}, code hash {record.code_hash}")
    messages.record("Versions: " + ", ".join(f"{k} {v}" for k, v in record.versions.items()))
    for precision in dict.fromkeys(group.traced.config.precision for group in plan.groups):
        digits = provenance.product_digits(distributed.own(devices)[0], precision)
        messages.record(f"Precision {precision}: a matrix product keeps {digits:.1f} digits")

    def spread(values: Iterable[int]) -> str:
        low, *rest = sorted(set(values))
        return f"{low:,} to {rest[-1]:,}" if rest else f"{low:,}"

    members, groups, split = len(record.members), len(plan.groups), plan.groups[0].traced.split
    lengths = (each.traced.iterations * each.traced.trainer.units_per_step for each in plan.groups)
    messages.info(f"{'Restoring' if is_restore else 'Training in'} {path}")
    messages.info(
        counted(members, "member")
        + (f" in {groups} groups" if groups > 1 else "")
        + (f" in {len(record.parts)} parts" if len(record.parts) > groups else "")
        + f", {spread(member.parameter_count for member in record.members)} parameters and "
        f"{spread(lengths)} {record.unit} each, "
        f"on {counted(len(devices), f'{devices[0].device_kind} device')}"
        + (f" of {distributed.count()} processes" if distributed.count() > 1 else "")
        + (f", {split} to a member" if split > 1 else "")
    )
    for note in plan.notes():
        messages.warn(note)
    is_cpu = devices[0].platform == "cpu"
    if is_cpu and members > 1 and not machine.device_count_is_chosen():
        for advice in _setup_advice():
            messages.warn(advice)


@functools.cache
def _setup_advice() -> Iterable[str]:
    """An iterator that the process shares, so that its one line is said once."""
    cores = machine.usable_cores()
    advice = (
        f"JAX has one CPU device, and this machine has {cores} cores. To use them all, call "
        "jaxrl_suite.setup() first."
    )
    return iter([advice] if cores > 1 else [])
