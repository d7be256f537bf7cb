"""GPUs that XLA can compile for on a machine that has none. Nothing can run on them."""

import contextlib
import importlib.metadata
import math
import os
import shutil
from typing import Any, NamedTuple

from jaxrl_suite.errors import InputError, RunError, gist
from jaxrl_suite.extras import missing


class Card(NamedTuple):
    """What XLA's description of a card holds, besides the limits that all recent ones share."""

    name: str
    compute_capability: int
    memory_bytes: int
    bandwidth: int
    cores: int
    fpus_per_core: int
    shared_bytes_per_core: int
    l2_bytes: int
    clock_ghz: float

    @property
    def usable_bytes(self) -> int:
        """What JAX may use of its memory: three quarters, unless a variable says otherwise."""
        return int(self.memory_bytes * _memory_share())


# The figures are XLA's own: from openxla/xla#25919, and from its a100_40.txtpb.
CARDS = {
    "h100": Card(
        "NVIDIA H100 80GB HBM3", 9, 84929347584, 3352320000000, 132, 128, 233472, 52428800, 1.98
    ),
    "a100": Card(
        "NVIDIA A100-SXM4-40GB", 8, 42331013120, 1555200000000, 108, 64, 167936, 41943040, 1.41
    ),
}


def card_named(name: str) -> Card:
    """Look a card up by the name that `--target` takes."""
    if name.lower() not in CARDS:
        raise InputError(f"--target should be {' or '.join(CARDS)}, not {name!r}.")
    return CARDS[name.lower()]


def devices_of(card: Card, count: int = 1) -> list[Any]:
    """Return such cards, as devices that arguments can be placed on to lower and compile.

    Call it before JAX starts, which then gets only the CPU; or start JAX with `JAX_PLATFORMS=cpu`.
    """
    import jax
    from jax.experimental import topologies

    _memory_share()  # The plugin would fail to load on a bad one.
    _check_installed()
    jax.config.update("jax_platforms", "cpu")  # Or the plugin would ask for a driver.
    try:
        jax.devices()  # This loads the plugin.
        described = topologies.get_topology_desc(
            platform="cuda", target_config=_description(card), topology=f"1x1x{count}"
        )
    except RuntimeError as error:
        raise RunError(
            f"JAX's CUDA plugin cannot describe an {card.name}: {gist(error)}"
        ) from error
    return list(described.devices)


def _memory_share() -> float:
    names = list(filter(os.getenv, ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")))
    if not names:
        return 0.75
    if len(names) > 1:
        raise InputError(f"JAX takes only one of {' and '.join(names)}. Unset the second.")
    with contextlib.suppress(ValueError):
        if 0 < (share := float(os.environ[names[0]])) < math.inf:
            return share
    raise InputError(f"{names[0]} should be a share such as 0.9, not {os.environ[names[0]]!r}.")


def _check_installed() -> None:
    """Refuse a plugin of another version than JAX's, which could crash the process."""
    import jax
    from jax._src.lib import cuda_path  # Where XLA finds ptxas. JAX has no public way to ask.

    wanted = jax.lib.__version__
    cuda = "cuda13" if _version("jax-cuda13-plugin") else "cuda12"
    for package in (f"jax-{cuda}-plugin", f"jax-{cuda}-pjrt"):
        if not (found := _version(package)):
            raise missing(package, "target", "--target")
        if found != wanted:
            raise InputError(
                f"--target needs {package} at jaxlib's version, {wanted}, but it is {found}. Run: "
                f"pip install 'jax-{cuda}-plugin=={wanted}'"
            )
    if not (cuda_path or shutil.which("ptxas")):
        raise missing("nvidia-cuda-nvcc-cu12", "target", "--target")


def _version(package: str) -> str | None:
    return next((x.version for x in importlib.metadata.distributions(name=package)), None)


def _description(card: Card) -> str:
    return f"""
        platform_name: "CUDA"
        device_description_str: "{card.name}"
        runtime_version {{ major: 12 minor: 9 }}
        dnn_version_info {{ major: 9 minor: 7 }}
        gpu_device_info {{
            cuda_compute_capability {{ major: {card.compute_capability} }}
            device_memory_size: {card.memory_bytes}
            memory_bandwidth: {card.bandwidth}
            l2_cache_size: {card.l2_bytes}
            clock_rate_ghz: {card.clock_ghz}
            core_count: {card.cores}
            fpus_per_core: {card.fpus_per_core}
            shared_memory_per_core: {card.shared_bytes_per_core}
            shared_memory_per_block_optin: {card.shared_bytes_per_core - 1024}
            shared_memory_per_block: 49152
            threads_per_warp: 32
            threads_per_block_limit: 1024
            threads_per_core_limit: 2048
            registers_per_block_limit: 65536
            registers_per_core_limit: 65536
            block_dim_limit_x: 2147483647
            block_dim_limit_y: 65535
            block_dim_limit_z: 65535
        }}
    """
