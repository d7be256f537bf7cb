"""What a native library prints stays out of a command's result."""

import os
import subprocess
import sys

CODE = """
import ctypes
from jaxrl_suite.cli.common import _stdout_to_stderr
with _stdout_to_stderr():
    ctypes.CDLL(None).puts(b"banner")
print("result")
"""


def test_what_c_has_buffered_goes_to_standard_error():
    env = {key: x for key, x in os.environ.items() if key != "PYTHONUNBUFFERED"}
    done = subprocess.run([sys.executable, "-c", CODE], capture_output=True, env=env, timeout=200)
    assert (done.stdout, done.stderr) == (b"result\n", b"banner\n")
