"""`train --dry-run`: what a job would train, and in how much memory."""

import contextlib
from typing import Any

from jaxrl_suite.api.job import Job
from jaxrl_suite.api.preparing import Prepared, check_data, checked_sweep, open_sink, prepare
from jaxrl_suite.run import cards, distributed
from jaxrl_suite.run.memory import Bytes
from jaxrl_suite.run.plan import Group
from jaxrl_suite.run.target import Account, account_of
from jaxrl_suite.trainer import tracing_for


def dry_run(job: Job, card: cards.Card | None = None) -> dict[str, Any]:
    """Check a job as training would, and describe it. No run is written.

    With a `card`, plan the job for that GPU, and compile each group for it.
    """
    if card:
        cards.devices_of(card)  # Its errors come before any slow work.
    with tracing_for("gpu") if card else contextlib.nullcontext():
        return _dry_run(job, card)


def _dry_run(job: Job, card: cards.Card | None) -> dict[str, Any]:
    with distributed.leaving_on_failure():
        sweep, saved = checked_sweep(job)
        with sweep.trainer.making_inputs(sweep, job.folder, saved, None) as (sweep, notes):
            prepared = prepare(job, sweep, saved, card)
    plan, record = prepared.plan, prepared.record
    if saved and not notes:
        notes = check_data(plan, saved, record)
    emits = bool(open_sink(job, prepared, saved))
    groups = [_describe(prepared, group) for group in plan.groups]
    target = {"target": _compile_for(card, prepared, groups, emits)} if card else {}
    devices = plan.devices_in_use(prepared.parts, prepared.devices)
    return {
        "restores": str(job.folder.path) if saved else None,
        "unit": record.unit,
        "devices": len(devices),
        "device_kind": devices[0].device_kind,
        "devices_per_member": plan.groups[0].traced.split,
        "members": [
            member.model_dump(include={"index", "seed", "swept"}) for member in record.members
        ],
        "groups": groups,
        "parts": [{"members": part.members} for part in prepared.parts],
        **{key: max(group[key] for group in groups) for key in _memory(Bytes(0))},
        **target,
        "warnings": [*job.config.notes, *notes, *prepared.notes, *plan.notes()],
    }


def _describe(prepared: Prepared, group: Group) -> dict[str, Any]:
    plan = prepared.plan
    sizes = [len(part.members) for part in prepared.parts if plan.group_of(part) is group]
    first, *others = (plan.sweep.point_of(member).swept for member in group.members)
    return {
        "members": len(group.members),
        "swept": {k: value for k, value in first.items() if all(o[k] == value for o in others)},
        "parameter_count": group.traced.parameter_count,
        "total_steps": group.traced.total_steps,
        "parts": len(sizes),
        "part_size": max(sizes),
        **_memory(prepared.estimates[group].of(max(sizes))),
    }


def _compile_for(
    card: cards.Card, prepared: Prepared, groups: list[dict[str, Any]], emits: bool
) -> dict[str, Any]:
    """Give each group's account, and the largest of each figure."""
    plan, accounts = prepared.plan, []
    for group, described in zip(plan.groups, groups, strict=True):
        program = plan.program(group, prepared.devices, described["part_size"], emits=emits)
        accounts.append(account_of(program, group.start_weights))
    most = Account(*map(max, zip(*accounts, strict=True)))
    trainers = [group.traced.trainer for group in plan.groups]
    return {
        "card": card.name,
        "usable_bytes": card.usable_bytes,
        "fits": most.device_bytes <= card.usable_bytes,
        "uses_host": any(trainer.host_loop or trainer.review for trainer in trainers),
        **most._asdict(),
        "groups": [account._asdict() for account in accounts],
    }


def _memory(peak: Bytes) -> dict[str, int]:
    return {"memory_bytes": int(peak.host), "device_memory_bytes": int(peak.device)}
