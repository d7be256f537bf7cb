"""`--profile`: a trace of one iteration, and where its time went."""

import collections
import contextlib
import gzip
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax

from jaxrl_suite.diagnostics.messages import Messages

_SHOWN = 8
_CONTAINERS = ("while", "call", "conditional", "cond")


@contextlib.contextmanager
def profiling(folder: Path, messages: Messages) -> Iterator[None]:
    """Trace what runs inside, for Perfetto and XProf, and list its costliest operations."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with jax.profiler.trace(folder, create_perfetto_trace=True, profiler_options=options):
        yield
    file = max(folder.rglob("perfetto_trace.json.gz"), key=lambda path: path.stat().st_mtime_ns)
    with gzip.open(file) as trace:
        times = operation_times(json.load(trace)["traceEvents"])
    lines = [f"{time / times.total():6.1%}  {name}" for name, time in times.most_common(_SHOWN)]
    messages.info("\n".join([f"The profile of one iteration is {file}", *lines]))


def operation_times(events: Iterable[dict[str, Any]]) -> collections.Counter[str]:
    """Add up the microseconds of each kind of operation, over all devices."""
    times: collections.Counter[str] = collections.Counter()
    for event in events:
        if name := event.get("args", {}).get("hlo_op"):
            kind = re.sub(r"\.\d+|\.clone", "", name)
            if kind not in _CONTAINERS:
                times[kind] += event.get("dur", 0)
    return +times
