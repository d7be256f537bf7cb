"""The parent's hold on one worker: starting it, hearing from it, and ending it.

A worker is a fresh interpreter. A fork would be unsafe beside JAX's threads, and multiprocessing's
other ways to start run the user's script again.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from jaxrl_suite.envs.simulators import wire
from jaxrl_suite.errors import InputError, RunError

# A handler, not SIG_IGN, which the programs that a simulator starts would inherit.
_START = """
import signal, sys
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: None)
    signal.siginterrupt(number, False)
line, parent, *sys.path[:] = sys.argv[1:]
del sys.argv[1:]
from jaxrl_suite.envs.simulators.worker import serve
serve(int(line), int(parent))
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
_EXIT_SECONDS = 5.0


class Worker:
    """One process, which answers each message once. It inherits the descriptors in `shared`."""

    def __init__(self, title: str, shared: Sequence[int] = ()) -> None:
        self._title = title
        self._patience = self._waited = 0.0
        self._owes_answer = False
        self._line, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-c",
                    _START,
                    str(theirs.fileno()),
                    str(os.getpid()),
                    *map(str, sys.path),
                ],
                stdin=subprocess.DEVNULL,
                stdout=_STANDARD_ERROR,
                pass_fds=[theirs.fileno(), *shared],
                env=os.environ | _QUIET_AND_SMALL,
                start_new_session=True,  # Ctrl-C is for the parent, which then ends its workers.
            )
        self._line.settimeout(_LOOK_SECONDS)

    @property
    def pid(self) -> int:
        """The process id."""
        return self._process.pid

    def ask(self, message: Any, patience: float) -> None:
        """Send a message, whose answer may take `patience` seconds."""
        self._patience, self._waited, self._owes_answer = patience, 0.0, True
        data = wire.pack(message)
        while data:
            try:
                data = data[self._line.send(data) :]
            except TimeoutError:
                self._on_silence()
            except OSError:
                raise self._death() from None

    def answer(self) -> Any:
        """Wait for the answer. One that is an error is raised."""
        try:
            answer = wire.receive(self._line, self._on_silence)
        except (EOFError, OSError):
            raise self._death() from None
        self._owes_answer = False
        if isinstance(answer, InputError | RunError):
            raise answer
        return answer

    def dismiss(self) -> None:
        """Ask the worker to close its simulators and exit."""
        with contextlib.suppress(OSError):
            self._line.shutdown(socket.SHUT_RDWR)
        self._line.close()

    def end(self) -> None:
        """Make sure that the process is gone, with whatever it started."""
        self.dismiss()
        if not self._owes_answer:
            self._wait()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._wait()

    def _wait(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._process.wait(_EXIT_SECONDS)
        return None

    def _on_silence(self) -> None:
        if self._process.poll() is not None:  # A child of its own may hold the line open.
            raise self._death()
        self._waited += _LOOK_SECONDS  # Not the clock: time spent suspended must not count.
        if self._waited >= self._patience:
            raise RunError(
                f"The simulator {self._title} did not answer within {self._patience:g} s, so it "
                "was ended. If it is only slow, raise simulator.timeout_seconds."
            )

    def _death(self) -> RunError:
        code = self._wait()
        if code is None:
            how = "closed its connection"
        elif code >= 0:
            how = f"exited with status {code}"
        else:
            how = f"was ended by signal {-code} ({signal.strsignal(-code)})"
            how += ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
        return RunError(f"The simulator {self._title} died: its process {how}.")
