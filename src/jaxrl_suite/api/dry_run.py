"""`train --dry-run`: what a job would train, and in how much memory."""

from typing import Any

from jaxrl_suite.api.job import Job
from jaxrl_suite.api.preparing import Prepared, check_data, checked_sweep, open_sink, prepare
from jaxrl_suite.run import distributed
from jaxrl_suite.run.memory import Bytes
from jaxrl_suite.run.plan import Group


def dry_run(job: Job) -> dict[str, Any]:
    """Check a job as training would, and describe it. No run is written."""
    with distributed.leaving_on_failure():
        sweep, saved = checked_sweep(job)
        with sweep.trainer.making_inputs(sweep, job.folder, saved, None) as (sweep, notes):
            prepared = prepare(job, sweep, saved)
    plan, record = prepared.plan, prepared.record
    if saved and not notes:
        notes = check_data(plan, saved, record)
    open_sink(job, prepared, saved)
    groups = [_describe(prepared, group) for group in plan.groups]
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
        "total_steps": group.traced.config.total_steps,
        "parts": len(sizes),
        "part_size": max(sizes),
        **_memory(prepared.estimates[group].of(max(sizes))),
    }


def _memory(peak: Bytes) -> dict[str, int]:
    return {"memory_bytes": int(peak.host), "device_memory_bytes": int(peak.device)}
