"""This machine's NVIDIA GPUs, as far as they can be known before JAX opens them."""

import contextlib
import ctypes
import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

_DEVICE_FILES = ("/dev/nvidia0", "/dev/nvidiactl", "/dev/dxg")
"""JAX looks for a GPU only where one of these exists."""

_PLUGIN, _KERNELS = "jax_plugins.xla_cuda12", "jax_cuda12_plugin"


def has_driver() -> bool:
    """Whether the machine may have a GPU."""
    return any(Path(name).exists() for name in _DEVICE_FILES)


def quiet_plugin() -> None:
    """Keep JAX's CUDA plugin from printing that there is no driver. It does no less for that."""
    if not importlib.util.find_spec(_KERNELS) or has_driver() or _PLUGIN in sys.modules:
        return
    with _muted(), contextlib.suppress(ImportError):
        for name in ("_linalg", "_prng", "_solver"):  # Importing JAX imports them, and each prints.
            importlib.import_module(f"{_KERNELS}.{name}")
    sys.modules[_PLUGIN] = stand_in = ModuleType(_PLUGIN)
    vars(stand_in).update(initialize=_initialize_plugin)


def _initialize_plugin() -> None:
    """JAX calls this as it starts. With no driver, the plugin loads only if it is not to run."""
    del sys.modules[_PLUGIN]
    if sys.modules["jax"].config.jax_platforms == "cpu":
        with _muted():
            importlib.import_module(_PLUGIN).initialize()


@contextlib.contextmanager
def _muted() -> Iterator[None]:
    """Discard what native code writes to standard error."""
    with Path(os.devnull).open("wb") as nowhere:
        kept = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept, 2)
            os.close(kept)


@functools.cache
def free_bytes() -> tuple[int, ...]:
    """Return what other programs leave free on cuda:0, cuda:1 and so on; 0 where that is unknown.

    JAX's `memory_stats` knows of this process alone. The first answer stands, so that what this
    process takes later does not count. Asking takes no memory on any GPU.
    """
    try:
        cuda, count = _library("libcuda.so.1"), ctypes.c_int()
    except OSError:
        return ()
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return ()
    return tuple(_free_on(cuda, number) for number in range(count.value))


def _free_on(cuda: ctypes.CDLL, number: int) -> int:
    """CUDA and NVML number GPUs differently, so find it by its address. Calls succeed with 0."""
    device, address = ctypes.c_int(), ctypes.create_string_buffer(32)
    handle, total_free_used = ctypes.c_void_p(), (ctypes.c_ulonglong * 3)()
    try:
        nvml = _library("libnvidia-ml.so.1")
    except OSError:
        return 0
    has_failed = (
        cuda.cuDeviceGet(ctypes.byref(device), number)
        or cuda.cuDeviceGetPCIBusId(address, len(address), device)
        or nvml.nvmlInit_v2()
        or nvml.nvmlDeviceGetHandleByPciBusId_v2(address, ctypes.byref(handle))
        or nvml.nvmlDeviceGetMemoryInfo(handle, total_free_used)
    )
    return 0 if has_failed else int(total_free_used[1])


def _library(name: str) -> ctypes.CDLL:
    if not has_driver():
        raise OSError(f"{name} needs NVIDIA's driver.")
    return ctypes.CDLL(name)
