"""The command as a process of its own, forked from one that has imported JAX but not started it."""

import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import jax

from jaxrl_suite.cli import main
from tests.support import emitters

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "jaxrl_suite.cli",
        "jaxrl_suite.api.training",
        *(f"jaxrl_suite.{name}.trainer" for name in ("ppo", "ensemble", "evolution", "imitation")),
        "gymnasium",  # gymnax starts JAX, so only what it imports can be here.
        "matplotlib.pyplot",
        "seaborn",
        "pytest",
    ]
)
_PATIENCE = 200


class Process:
    """Calls `before`, and then runs `jaxrl ARGS --json` for each command, on one device.

    All share the programs that any of them has compiled, unless `shares_programs` is off.
    With `as_user`, it has the compiler, the devices and the cache that the command itself chooses.
    """

    def __init__(self, *commands, before=None, shares_programs=True, as_user=False):
        self._folder, self._count = tempfile.TemporaryDirectory(), len(commands)
        commands = [[*map(str, args), "--json"] for args in commands]
        given = (commands, dict(os.environ), self._folder.name, before, shares_programs, as_user)
        self._process = _CONTEXT.Process(target=_run, args=given)
        self._process.start()
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()
        self._folder.cleanup()

    def wait_for(self, condition):
        deadline = time.monotonic() + _PATIENCE
        while not condition():
            assert self._process.is_alive(), self._read("0.err")
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def kill(self):
        self._process.kill()
        self._process.join()
        assert self._process.exitcode == -signal.SIGKILL, self._read("0.err")

    def results(self):
        """Wait for the end. Return each command's exit code, JSON and standard error."""
        self._process.join(_PATIENCE)
        errors = [self._read(f"{at}.err") for at in range(self._count)]
        assert self._process.exitcode == 0, "".join(errors)
        assert "Traceback" not in "".join(errors)
        return [
            (int(self._read(f"{at}.code")), json.loads(self._read(f"{at}.out")), err)
            for at, err in enumerate(errors)
        ]

    def _read(self, name):
        path = Path(self._folder.name, name)
        return path.read_text(errors="replace") if path.exists() else ""


def results_of(*commands, **options):
    with Process(*commands, **options) as process:
        return process.results()


def _compile_quickly(shares_programs):
    emitters.use_everywhere()
    jax.config.update("jax_disable_most_optimizations", True)
    jax.config.update("jax_num_cpu_devices", 1)
    if shares_programs:
        jax.config.update("jax_compilation_cache_dir", f"{os.environ['XDG_CACHE_HOME']}/forks")
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _run(commands, environment, folder, before, shares_programs, as_user):
    os.environ.clear()
    os.environ.update(environment)
    jax.config.update("jax_platforms", "cpu")
    if not as_user:
        _compile_quickly(shares_programs)
    if before:
        before()
    for at, args in enumerate(commands):
        for stream, name in ((sys.stdout, "out"), (sys.stderr, "err")):
            stream.flush()
            with Path(folder, f"{at}.{name}").open("w") as file:
                os.dup2(file.fileno(), stream.fileno())
        sys.argv = ["jaxrl", *args]
        try:
            main()
        except SystemExit as ended:
            Path(folder, f"{at}.code").write_text(str(ended.code))
