"""Ways to harm a run's files, or the process that writes them."""

import ctypes
import itertools
import os
import signal
import sys
from pathlib import Path

FROZEN = Path("frozen")
_CHANGES = ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.truncate", "os.symlink")


def flip_a_bit(checkpoint, item):
    """Choose the middle of the largest file of array data."""
    path = max(Path(checkpoint, item).glob("ocdbt.*/d/*"), key=lambda path: path.stat().st_size)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def freeze_at(moment):
    """Make this process stop dead before its `moment`th change to a file, and create FROZEN."""
    changes, cache = itertools.count(1), os.environ["XDG_CACHE_HOME"]

    def watch(event, args):
        is_change = event in _CHANGES or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR))
        is_ours = is_change and not any(x in str(args[0]) for x in (cache, "__pycache__"))
        if is_ours and next(changes) == moment:
            FROZEN.touch()
            os.kill(os.getpid(), signal.SIGSTOP)

    sys.addaudithook(watch)


def obey_file_modes():
    """Root ignores them, until it gives up its capabilities. It still reads its own files."""
    if os.geteuid() == 0:
        version_3, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(version_3, none) == 0


def make_read_only(folder):
    for path in (Path(folder), *Path(folder).rglob("*")):
        path.chmod(path.stat().st_mode & ~0o222)
