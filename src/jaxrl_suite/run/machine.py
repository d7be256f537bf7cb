"""Preparing JAX for this machine: a device for each CPU core, XLA's flags and the cache."""

import contextlib
import os
from collections.abc import Iterator

import jax
from jax._src.xla_bridge import backends_are_initialized  # JAX has no public way to ask.
from jax.experimental.compilation_cache import compilation_cache

from jaxrl_suite import nvidia
from jaxrl_suite.cores import usable_cores
from jaxrl_suite.diagnostics.messages import warn
from jaxrl_suite.errors import InputError
from jaxrl_suite.io.files import cache_folder
from jaxrl_suite.run import devices, distributed
from jaxrl_suite.run.placement import gpu_options
from jaxrl_suite.run.settings import Settings
from jaxrl_suite.trainer import default_device

_opened_for = "auto"
"""The `device` of the call from Python that started JAX."""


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
        deterministic: Ask a GPU for kernels that repeat bit for bit, as in `make_train`. Training
            and evaluating a run follow their own `deterministic` setting.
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
    _configure(cpu_cores, deterministic)
    distributed.wait()


def _configure(cpu_cores: int | None, deterministic: bool) -> None:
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
    _set_flags(deterministic)


def _set_flags(deterministic: bool) -> None:
    """Cover the programs that no `Placement` compiles, such as those that collect data."""
    flags = os.environ.get("XLA_FLAGS", "")
    if "xla_gpu_deterministic_ops" not in flags:
        options = gpu_options(deterministic).items()
        ours = [f"--{name}={str(value).lower()}" for name, value in options if name not in flags]
        os.environ["XLA_FLAGS"] = " ".join([flags, *ours]).strip()


def start(
    settings: Settings,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
) -> None:
    """Set JAX up for a command, which owns its process."""
    if backends_are_initialized() and (coordinator, processes, process_id) == (None, None, None):
        return
    distributed.join(coordinator, processes, process_id)
    _configure(settings.cpu_cores, settings.deterministic)
    _open(settings)
    distributed.wait()


def open_devices(settings: Settings) -> None:
    """Start JAX for a call from Python. If nothing has yet, keep it off the GPUs not asked for."""
    global _opened_for
    if not backends_are_initialized() and nvidia.has_driver():
        _opened_for = settings.device
        _set_flags(settings.deterministic)
        _open(settings)
    elif _opened_for not in ("auto", "cuda", settings.device) and settings.device != "cpu":
        warn(
            f"An earlier call started JAX with device={_opened_for}, so it can use no other GPU. "
            "Use a new process, or call jax.devices() before either."
        )
    devices.start_backend()


def _open(settings: Settings) -> None:
    """Let JAX open only the GPUs that may be used, and make new arrays on the best of them.

    XLA reserves most of a GPU at the first array there, and gymnax makes arrays when imported.
    """
    if settings.device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    elif nvidia.has_driver() and jax.config.values["jax_platforms"] != "cpu":
        if jax.config.values["jax_cuda_visible_devices"] == "all":
            wanted = devices.wanted_gpus(settings, is_alone=not jax.distributed.is_initialized())
            jax.config.update("jax_cuda_visible_devices", ",".join(map(str, wanted)) or "all")
        with contextlib.suppress(InputError):  # It comes again, where all processes hear of it.
            first = devices.choose_devices(settings)[0]
            if first != default_device() and jax.config.values["jax_default_device"] is None:
                jax.config.update("jax_default_device", first)


@contextlib.contextmanager
def cached_compilation(enabled: bool) -> Iterator[None]:
    """Keep what is compiled inside on disk: in JAX's cache folder if one is set, else in ours."""
    # GPU hosts tune kernels together, and would wait for one that had found its program cached.
    enabled = enabled and distributed.count() == 1
    folder = jax.config.values["jax_compilation_cache_dir"] or cache_folder()
    changes: dict[str, object] = {
        "jax_compilation_cache_dir": str(folder) if enabled and folder else None,
        "jax_persistent_cache_min_compile_time_secs": 0,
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
