"""What the benchmarks share: reading options, running contenders, and naming the machine."""

import argparse
import json
import os
import platform
import re
import resource
import subprocess
import sys
from pathlib import Path

JAXRL = [sys.executable, "-m", "jaxrl_suite"]


def own_arguments(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Parse the options. `make bench` gives every benchmark the others' too, so those only warn."""
    parser.allow_abbrev = False
    args, others = parser.parse_known_args()
    if others:
        print(f"{parser.prog} ignores {' '.join(others)}", file=sys.stderr)
    return args


def positive(text: str) -> int:
    """Read an option that counts something."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it should be at least 1")
    return int(text)


def environment(cache: Path | None = None) -> dict[str, str]:
    """Return a contender's variables: the CPU, and no compilation cache but the folder `cache`."""
    own = {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_COMPILATION_CACHE": "true" if cache else "false"}
    # An environment that was installed without bytecode would compile its imports at every start.
    dropped = ("JAX_COMPILATION_CACHE_DIR", "PYTHONDONTWRITEBYTECODE")
    inherited = {k: v for k, v in os.environ.items() if k not in dropped}
    return inherited | own | ({"JAX_COMPILATION_CACHE_DIR": str(cache)} if cache else {})


def run_together(commands: list[list], cache: Path | None = None) -> list[dict]:
    """Run commands at once, and return the JSON object that each printed.

    One that gives no `peak_mb` of its own gets that of its whole process.
    """
    processes = [
        subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, env=environment(cache))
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
        results.append({"peak_mb": peak_mb(usage), **json.loads(output.splitlines()[-1])})
    return results


def preset_values(name: str) -> dict:
    """Return every value of a preset by its key. This process stays clear of JAX."""
    [preset] = run_together([[*JAXRL, "presets", name, "--json"]])
    return {key["key"]: key["value"] for key in preset["keys"]}


def own_peak_mb() -> float:
    """Return this process's peak memory so far."""
    return peak_mb(resource.getrusage(resource.RUSAGE_SELF))


def peak_mb(usage) -> float:
    """Read the peak memory in a process's resource usage."""
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def processor() -> str:
    """Name the CPU."""
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor()
