"""What a run records about the machine and the code that it ran on."""

import datetime
import hashlib
import importlib.metadata
import math
import os
import platform
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_suite.run.devices import name_of
from jaxrl_suite.store.manifest import Launch
from jaxrl_suite.trainer import matmul_precision

_PACKAGES = ("jaxrl-suite", "jax", "jaxlib", "flax", "optax", "gymnax", "orbax-checkpoint", "numpy")
_SOURCES = Path(__file__).parents[1]


def code_hash(root: Path = _SOURCES) -> str:
    """Hash the sources under `root`: each file's relative path and contents, in path order."""
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(root).as_posix() for path in root.rglob("*.py")):
        digest.update(name.encode() + hashlib.sha256((root / name).read_bytes()).digest())
    return digest.hexdigest()[:16]


def this_launch(devices: Sequence[Any], command: Sequence[str] = ()) -> Launch:
    """Describe the present process."""
    return Launch(
        command=list(command),
        host=socket.gethostname(),
        pid=os.getpid(),
        started=datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        devices=[f"{name_of(device)} ({device.device_kind})" for device in devices],
        versions={
            "python": platform.python_version(),
            **{name: importlib.metadata.version(name) for name in _PACKAGES},
        },
        code_hash=code_hash(),
    )


def product_digits(device: Any, precision: str) -> float:
    """Measure how many decimal digits of 0.1 survive a matrix product with the identity."""
    dtype = jnp.bfloat16 if precision == "bfloat16" else jnp.float32
    size = 128  # A GPU computes a small product in float32, whatever the precision.
    tenths, identity = np.full((size, size), 0.1, dtype), np.eye(size, dtype=dtype)
    with matmul_precision(precision):
        product = np.asarray(jax.device_put(tenths, device) @ identity)
    return -math.log10((abs(0.1 - float(product[0, 0])) + 1e-15) / 0.1)
