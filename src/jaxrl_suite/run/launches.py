"""Counting what a GPU does to run a program, from the text of XLA's optimised module.

These are counts, not times. The module imports nothing of ours, so that a benchmark can count a
peer's program with it too.
"""

import collections
import functools
import re
from typing import Any, NamedTuple

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \(.*\{\n((?: .*\n)*)\}", re.MULTILINE)
_OPERATION = re.compile(r"= .*? ([a-z][a-z0-9-]*)\((?:%|\)|/\*)")
_CALLED = re.compile(r"(?:condition|body|to_apply|calls|_computations?)=\{?((?:%[\w.-]+(?:, )?)+)")
_TRIPS = re.compile(r'"known_trip_count":\{"n":"(\d+)"')
_KERNELS = frozenset({"fusion", "copy", "sort", "custom-call", "cholesky", "fft"})


class Counts(NamedTuple):
    """One call of a program.

    Attributes:
        launches: Its fusions, copies, sorts and library calls, times their loops' lengths. A loop
            of unknown length counts once, and of a choice the longest branch does.
        host_reads: How often the host must wait for a value: such a loop, or such a choice.
        sorts: The launches that sort.
    """

    launches: int
    host_reads: int
    sorts: int


def device_bytes(compiled: Any) -> int:
    """Return the memory that a compiled program takes: arguments, results and temporaries."""
    sizes = compiled.memory_analysis()
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return int(held + sizes.temp_size_in_bytes)


def count(module: str) -> Counts:
    """Count the program whose `as_text()` is `module`."""
    found = _COMPUTATION.findall(module)
    bodies = {name: lines.splitlines() for _, name, lines in found}

    @functools.cache
    def of_computation(name: str) -> collections.Counter[str]:
        return sum(map(of_instruction, bodies[name]), collections.Counter())

    def of_instruction(line: str) -> collections.Counter[str]:
        kind = match[1] if (match := _OPERATION.search(line)) else ""
        names = [
            name for called in _CALLED.findall(line) for name in re.findall(r"%([\w.-]+)", called)
        ]
        inner = [of_computation(name) for name in names]
        if kind in _KERNELS:
            is_sort = kind == "sort" or "RadixSort" in line or any(each["sorts"] for each in inner)
            return collections.Counter(launches=1, sorts=is_sort)
        if kind == "conditional":
            longest = max(inner, key=lambda each: each["launches"])
            return longest + collections.Counter(host_reads=1)
        if kind == "while" and (trips := _TRIPS.search(line)):  # Its condition is never run.
            body = of_computation(re.findall(r"body=%([\w.-]+)", line)[0])
            return collections.Counter({key: n * int(trips[1]) for key, n in body.items()})
        if kind in ("while", "call", "async-start"):
            return sum(inner, collections.Counter(host_reads=kind == "while"))
        return collections.Counter()

    total = of_computation(next(name for is_entry, name, _ in found if is_entry))
    return Counts(*(int(total[field]) for field in Counts._fields))
