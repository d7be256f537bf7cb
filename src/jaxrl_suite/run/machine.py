"""Preparing JAX for this machine: a device for each CPU core, XLA's flags and the cache."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import jax
from jax._src.xla_bridge import backends_are_initialized  # JAX has no public way to ask.
from jax.experimental.compilation_cache import compilation_cache

from jaxrl_suite.cores import usable_cores
from jaxrl_suite.errors import InputError
from jaxrl_suite.io.files import cache_folder
from jaxrl_suite.run import distributed
from jaxrl_suite.run.settings import Settings


def device_count_is_chosen() -> bool:
    """Whether `setup`, or the user, has set the number of CPU devices."""
    forced = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    return forced or jax.config.values["jax_num_cpu_devices"] > 0


def setup(
    cpu_cores: int | None = None,
    *,
    deterministic: bool = True,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
) -> None:
    """Give JAX a device for each CPU core, as the `jaxrl` command does.

    Call it before JAX computes anything and before importing gymnax. A device count or an XLA
    flag that is set already is left alone, so a second call does nothing.

    Args:
        cpu_cores: Use at most this many cores.
        deterministic: Ask a GPU for kernels that repeat bit for bit.
        coordinator: To train on several hosts, HOST:PORT of process 0; or `auto`, to find it and
            the two numbers from Slurm, Open MPI or a TPU pod. The call waits for all processes.
        processes: How many there are.
        process_id: This one's number, from 0.

    Raises:
        InputError: If JAX has started without a device count.

    Examples:
        >>> import jaxrl_suite
        >>> jaxrl_suite.setup()  # doctest: +SKIP
    """
    if cpu_cores is not None and cpu_cores < 1:
        raise InputError(f"cpu_cores should be at least 1, not {cpu_cores}.")
    distributed.join(coordinator, processes, process_id)
    if backends_are_initialized():
        if device_count_is_chosen():
            return
        raise InputError(
            "JAX has started already, so its devices are fixed. Call jaxrl_suite.setup() before "
            "importing gymnax and before any JAX computation."
        )
    if not device_count_is_chosen():
        cores = usable_cores()
        jax.config.update("jax_num_cpu_devices", min(cores, cpu_cores or cores))
    flags = os.environ.get("XLA_FLAGS", "")
    if deterministic and "xla_gpu_deterministic_ops" not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} --xla_gpu_deterministic_ops=true".strip()
    distributed.wait()


def start(settings: Settings, **joining: Any) -> None:
    """Set JAX up for a command, which owns its process. `joining` is passed to `setup`."""
    if backends_are_initialized() and not joining:
        return
    if settings.device == "cpu":  # Or JAX would reserve memory on every GPU.
        jax.config.update("jax_platforms", "cpu")
    setup(settings.cpu_cores, deterministic=settings.deterministic, **joining)


@contextlib.contextmanager
def cached_compilation(enabled: bool) -> Iterator[None]:
    """Keep what is compiled inside on disk: in JAX's cache folder if one is set, else in ours."""
    folder = jax.config.values["jax_compilation_cache_dir"] or cache_folder()
    changes: dict[str, object] = {
        "jax_compilation_cache_dir": str(folder) if enabled and folder else None,
        "jax_persistent_cache_min_compile_time_secs": 0.2,
    }

    def apply(values: dict[str, object]) -> None:
        for name, value in values.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()  # JAX reads these settings once.

    before = {name: jax.config.values[name] for name in changes}
    apply(changes)
    try:
        yield
    finally:
        apply(before)
