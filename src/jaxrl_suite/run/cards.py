"""GPUs that XLA can compile for on a machine that has none. Nothing can run on them."""

import importlib.util
from typing import Any, NamedTuple

from jaxrl_suite.errors import InputError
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


def devices_of(card: Card) -> list[Any]:
    """Return one such card, as a device that arguments can be placed on to lower and compile."""
    import jax
    from jax.experimental import topologies

    if not any(importlib.util.find_spec(f"jax_cuda{n}_plugin") for n in (12, 13)):
        raise missing("jax-cuda12-plugin", "target", "--target")
    jax.devices()  # This loads the plugin.
    described = topologies.get_topology_desc(
        platform="cuda", target_config=_description(card), topology="1x1x1"
    )
    return list(described.devices)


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
