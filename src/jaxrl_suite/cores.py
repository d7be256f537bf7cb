"""How many CPU cores there are to work with."""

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
