"""How many CPU cores there are to work with, and how much memory."""

import contextlib
import math
import os
from pathlib import Path


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """Count the cores that this process may use, by its affinity and its container's quota."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # No such controller, or "max".
            quota, period = map(int, " ".join((cgroups / f).read_text() for f in files).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


def usable_memory(cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self")) -> float:
    """Return the machine's bytes, or any lower limit of this container or batch job."""
    limits = [math.inf]
    with contextlib.suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    groups = {Path()}
    with contextlib.suppress(OSError):
        for line in (own / "cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            groups |= {group, *group.parents}
    for group in groups:
        for file in (group / "memory.max", "memory" / group / "memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):
                limits.append(int((cgroups / file).read_text()))
    return min(limits)
