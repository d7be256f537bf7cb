"""Running the check's commands, each in a process of its own, and none past the deadline."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path


class CommandError(Exception):
    """A command failed."""


class OutOfTimeError(CommandError):
    """A command was killed at the deadline."""


@dataclasses.dataclass
class Commands:
    """Runs commands in one folder. JAX keeps most of a GPU's memory until its process exits.

    Attributes:
        device: As the config's `device` names it.
        deadline: By `time.monotonic`.
        is_tiny: Whether runs are only long enough to show that they work.
    """

    folder: Path
    device: str
    deadline: float
    is_tiny: bool

    def python(self, *args, program=sys.executable, env: dict | None = None) -> dict:
        """Return the JSON that a process prints last. It keeps no compiled program by default."""
        inherited = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
        own = {
            "XDG_CACHE_HOME": str(self.folder / "cache"),
            "JAX_ENABLE_COMPILATION_CACHE": "false",
        }
        if paths := os.environ.get("PYTHONPATH"):
            own["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
        if self.device == "cpu":
            own["JAX_PLATFORMS"] = "cpu"
        try:
            done = subprocess.run(
                [program, *map(str, args)],
                cwd=self.folder,
                env=inherited | own | (env or {}),
                timeout=max(self.deadline - time.monotonic(), 0),
                capture_output=True,
                text=True,
            )
        except subprocess.TimeoutExpired:
            raise OutOfTimeError("out of time") from None
        except OSError as error:
            raise CommandError(f"{program}: {error.strerror}") from None
        if done.returncode:
            with (self.folder / "errors.txt").open("a") as file:
                print("$", program, *args, f"\n{done.stderr}", file=file)
            last = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
            raise CommandError(f"exit code {done.returncode}: {last[:500]}")
        try:
            return json.loads(done.stdout)
        except ValueError:
            raise CommandError(f"the output is not JSON: {done.stdout[:200]}") from None

    def jaxrl(self, *args, device: str | None = None, is_timed: bool = False) -> dict:
        """Run a command on the device.

        An accelerator compiles afresh, since it may pick other kernels each time, and the checks
        should see that. To save time, a CPU keeps its programs unless the command is timed.
        """
        device = device or self.device
        env = {"JAX_ENABLE_COMPILATION_CACHE": "true"} if device == "cpu" and not is_timed else {}
        return self.python("-m", "jaxrl_suite", *args, f"device={device}", "--json", env=env)

    def train(self, out: str, *args, is_timed: bool = False) -> dict:
        """Start the run `out`, in place of any that an earlier call left."""
        shutil.rmtree(self.folder / out, ignore_errors=True)
        return self.jaxrl("train", *args, "--out", out, "--quiet", is_timed=is_timed)
