"""What the benchmarks share: running contenders, and naming the machine."""

import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

JAXRL = [sys.executable, "-m", "jaxrl_suite"]


def run_together(commands: list[list]) -> list[dict]:
    """Run commands at once. Return the JSON object that each printed, with its peak memory."""
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    processes = [
        subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, env=environment)
        for command in commands
    ]
    results = []
    for process in processes:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            for other in processes:
                other.kill()
            sys.exit(f"{' '.join(process.args[:2])} failed with exit code {process.returncode}.")
        results.append({**json.loads(output.splitlines()[-1]), "peak_mb": peak_mb(usage)})
    return results


def peak_mb(usage) -> float:
    """Read the peak memory in a process's resource usage."""
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def processor() -> str:
    """Name the CPU."""
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor()
