"""Worker processes whose death or hang costs one task and nothing else.

They are fresh interpreters. A fork would be unsafe beside JAX's threads, and multiprocessing's
other ways to start run the user's script again.
"""

import collections
import contextlib
import importlib
import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Generator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from jaxrl_suite.errors import RunError

_START = f"import sys; sys.path[:] = sys.argv[4:]; from {__name__} import serve; serve()"
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_START_SECONDS = 300.0
_QUEUED = 2
"""Tasks that a worker holds, so that it never waits for the parent."""


class Task(NamedTuple):
    """The arguments of one call, and the time after which it counts as hung."""

    args: tuple[Any, ...]
    seconds: float


class Failure(NamedTuple):
    """Stands for the result of a call that raised, hung, or took its process with it."""

    cause: str


class _Worker:
    def __init__(self, function: str) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.setblocking(True)
            theirs.setblocking(True)
            arguments = [function, str(theirs.fileno()), str(os.getpid()), *map(str, sys.path)]
            self.process = subprocess.Popen(
                [sys.executable, "-c", _START, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | _ONE_THREAD,
                process_group=0,  # Ctrl-C is for the parent, which then ends its workers.
            )
            self.line = Connection(ours.detach())
        self.held: collections.deque[int] = collections.deque()
        self.is_ready = False
        self.since = time.monotonic()

    def end(self) -> str:
        """Make sure that the process is gone, and say what ended it."""
        self.process.kill()
        self.line.close()
        try:
            code = self.process.wait(5)
        except subprocess.TimeoutExpired:  # It is stuck in the kernel, on a dead disk perhaps.
            return "hung"
        if code < 0:
            return f"died of signal {-code} ({signal.strsignal(-code)})"
        return f"exited with status {code}"


def run_tasks(
    function: str, tasks: Sequence[Task], count: int
) -> Generator[tuple[int, Any], None, None]:
    """Call `module:name` for each task in `count` processes. Yield positions and results.

    A task whose process dies is tried once more, since the cause may lie elsewhere.
    """
    waiting = collections.deque(range(len(tasks)))
    workers: list[_Worker] = []
    retried: set[int] = set()
    try:
        while waiting or any(worker.held for worker in workers):
            while waiting and len(workers) < min(count, len(tasks)):
                workers.append(_Worker(function))
            for worker in workers:
                while waiting and worker.is_ready and len(worker.held) < _QUEUED:
                    if not worker.held:
                        worker.since = time.monotonic()
                    worker.held.append(waiting.popleft())
                    with contextlib.suppress(OSError):  # Its death is noticed below.
                        worker.line.send(tasks[worker.held[-1]].args)
            now = time.monotonic()
            answered = wait([worker.line for worker in workers], timeout=0.2)
            for worker in list(workers):
                patience = tasks[worker.held[0]].seconds if worker.held else math.inf
                patience = patience if worker.is_ready else _START_SECONDS
                has_hung = worker.line not in answered and now - worker.since > patience
                if worker.line in answered:
                    try:
                        result = worker.line.recv()
                    except (EOFError, OSError):
                        pass
                    else:
                        worker.since, worker.is_ready = time.monotonic(), True
                        if worker.held:
                            yield worker.held.popleft(), result
                        continue
                elif not has_hung:
                    continue

                workers.remove(worker)
                cause = worker.end()
                cause = f"gave no answer for {patience:g} s" if has_hung else cause
                if not worker.is_ready:
                    raise RunError(f"A worker process {cause} as it started ({sys.executable}).")
                if worker.held and (has_hung or worker.held[0] in retried):
                    yield worker.held.popleft(), Failure(f"its worker {cause}")
                elif worker.held:
                    retried.add(worker.held[0])
                waiting.extendleft(reversed(worker.held))
    finally:
        for worker in workers:
            worker.end()


def serve() -> None:
    """Answer the parent's calls for as long as it lives."""
    reference, descriptor, parent = sys.argv[1:4]
    threading.Thread(target=_follow, args=(int(parent),), daemon=True).start()
    module, _, name = reference.partition(":")
    function = getattr(importlib.import_module(module), name)
    line, result = Connection(int(descriptor)), None
    with contextlib.suppress(EOFError, OSError):
        while True:
            line.send(result)  # The first one says that the worker is ready.
            args = line.recv()
            try:
                result = function(*args)
            except Exception as error:
                result = Failure(f"{type(error).__name__}: {error}")


def _follow(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)
