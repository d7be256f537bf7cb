"""Worker processes whose crash or hang is reported, and which end with their parent.

A worker is a fresh interpreter. A fork would be unsafe beside JAX's threads, and multiprocessing's
other ways to start run the user's script again.
"""

import collections
import contextlib
import io
import os
import pickle
import pkgutil
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Generator, Sequence
from multiprocessing.connection import wait
from typing import Any, NamedTuple, cast

from jaxrl_suite.errors import RunError

# A handler, not SIG_IGN, which the programs that a worker starts would inherit.
_START = f"""
import signal, sys
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: None)
    signal.siginterrupt(number, False)
function, line, parent, *sys.path[:] = sys.argv[1:]
del sys.argv[1:]
from {__name__} import serve
serve(function, int(line), int(parent))
"""
_QUIET_AND_SMALL = {
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "JAX_PLATFORMS": "cpu",  # Should a user's file import JAX, the accelerator stays the parent's.
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    "SDL_AUDIODRIVER": "dummy",
    "PYTHONUNBUFFERED": "1",
}
_STANDARD_ERROR = 2
_LOOK_SECONDS = 0.2
_CLOSE_SECONDS = 2.0
_EXIT_SECONDS = 5.0
_TRANSFER_SECONDS = 300.0
"""How long one message may take to cross. The first also waits for the worker's imports."""


class Task(NamedTuple):
    """The arguments of one call, and the time after which it counts as hung."""

    args: tuple[Any, ...]
    seconds: float


class Failure(NamedTuple):
    """Stands for the result of a call that raised, hung, or took its process with it."""

    cause: str


class WorkerLost(Exception):
    """A worker has died. The message says how, as "exited with status 3"."""


class WorkerHung(WorkerLost):
    """A worker has not answered in time."""


class Worker:
    """A process that calls `function`, given as `module:name`, once for each request.

    It inherits the descriptors in `shared`. If the function has a method `close`, the worker calls
    that before it exits.
    """

    def __init__(self, function: str, shared: Sequence[int] = ()) -> None:
        self._line, theirs = socket.socketpair()
        with theirs:
            arguments = [function, theirs.fileno(), os.getpid(), *sys.path]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=_STANDARD_ERROR,
                pass_fds=[theirs.fileno(), *shared],
                env=os.environ | _QUIET_AND_SMALL,
                start_new_session=True,  # Ctrl-C is for the parent, which then ends its workers.
            )
        self.pid, self.fileno = self._process.pid, self._line.fileno
        self._line.settimeout(_TRANSFER_SECONDS)
        self._answers, self._poll = self._line.makefile("rb"), select.poll()
        self._poll.register(self._line, select.POLLIN)
        self._patience = self._waited = self._checked_at = 0.0
        self._owes_answer = False

    def ask(self, args: tuple[Any, ...] | None, patience: float) -> None:
        """Start a call that may take `patience` seconds. None only asks for a sign of life."""
        self._patience, self._waited, self._checked_at = patience, 0.0, time.monotonic()
        self._owes_answer = True
        with contextlib.suppress(OSError):  # `answer` finds out why.
            self._line.sendall(pickle.dumps(args))

    def answer(self) -> Any:
        """Wait for the call's result, or raise `WorkerLost`."""
        while not self._poll.poll(1000 * _LOOK_SECONDS):
            self.check()
        try:
            result = pickle.load(self._answers)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise self._death() from None
        self._owes_answer = False
        return result

    def check(self) -> None:
        """Raise `WorkerLost` if a silent worker is dead or overdue."""
        if self._process.poll() is not None:  # A child of its own may hold the line open.
            raise self._death()
        before, self._checked_at = self._checked_at, time.monotonic()
        self._waited += min(self._checked_at - before, 2 * _LOOK_SECONDS)  # Not while suspended.
        if self._waited >= self._patience:
            raise WorkerHung(f"gave no answer for {self._patience:g} s")

    def _dismiss(self) -> None:
        with contextlib.suppress(OSError):
            self._line.shutdown(socket.SHUT_RDWR)
        self._answers.close()
        self._line.close()

    def _wait(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._process.wait(_EXIT_SECONDS)
        return None

    def _death(self) -> WorkerLost:
        if (code := self._wait()) is None:
            return WorkerLost("closed its connection")
        if code >= 0:
            return WorkerLost(f"exited with status {code}")
        hint = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
        return WorkerLost(f"was ended by signal {-code} ({signal.strsignal(-code)}){hint}")


def end_workers(workers: Collection[Worker]) -> None:
    """Make sure that workers are gone, with whatever they started. Idle ones may close first."""
    for worker in workers:
        worker._dismiss()
    for worker in workers:
        if not worker._owes_answer:
            worker._wait()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(worker.pid, signal.SIGKILL)
        worker._wait()


def run_tasks(
    function: str, tasks: Sequence[Task], count: int
) -> Generator[tuple[int, Any], None, None]:
    """Call `module:name` for each task in `count` workers. Yield positions and results.

    A task whose worker dies is tried once more, since the cause may lie elsewhere.
    """
    waiting = collections.deque(range(len(tasks)))
    busy: dict[Worker, int | None] = {}  # Each one's task, which is None while it starts.
    retried: set[int] = set()
    try:
        while waiting or any(position is not None for position in busy.values()):
            while waiting and len(busy) < min(count, len(tasks)):
                busy[worker := Worker(function)] = None
                worker.ask(None, _TRANSFER_SECONDS)
            answered = wait(cast(Any, list(busy)), _LOOK_SECONDS)
            for worker, position in list(busy.items()):
                try:
                    if worker not in answered:
                        worker.check()
                        continue
                    result = worker.answer()
                except WorkerLost as loss:
                    if position is None:
                        raise RunError(
                            f"A worker {loss} as it started ({sys.executable})."
                        ) from None
                    end_workers([worker])
                    del busy[worker]
                    if not (isinstance(loss, WorkerHung) or position in retried):
                        retried.add(position)
                        waiting.appendleft(position)
                        continue
                    result = Failure(f"its worker {loss}")
                else:
                    if waiting:
                        busy[worker] = following = waiting.popleft()
                        worker.ask(*tasks[following])
                    else:
                        end_workers([worker])
                        del busy[worker]
                if position is not None:
                    yield position, result
    finally:
        end_workers(busy)


class _Forgiving(io.FileIO):
    """A worker must not fail because nobody reads what it prints."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def serve(reference: str, descriptor: int, parent: int) -> None:
    """Be a worker: answer the parent's requests for as long as it keeps the line open."""
    raw = _Forgiving(sys.stderr.fileno(), "w", closefd=False)
    sys.stdout = sys.stderr = io.TextIOWrapper(raw, errors="backslashreplace", write_through=True)
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()
    line = socket.socket(fileno=descriptor)
    line.setblocking(True)
    line.set_inheritable(False)
    function, requests = pkgutil.resolve_name(reference), line.makefile("rb")
    with contextlib.suppress(EOFError, OSError):
        while True:
            args = pickle.load(requests)
            try:
                result = None if args is None else function(*args)
            except Exception as error:
                result = Failure(f"{type(error).__name__}: {error}")
            line.sendall(pickle.dumps(result))
    with contextlib.suppress(Exception):  # There may be nothing to close, or something broken.
        function.close()
    if os.getppid() != parent:
        os.killpg(0, signal.SIGKILL)


def _follow(parent: int) -> None:
    """End this process and its children after the parent, even in the middle of a call."""
    while os.getppid() == parent:
        time.sleep(_LOOK_SECONDS)
    time.sleep(_CLOSE_SECONDS)
    os.killpg(0, signal.SIGKILL)
