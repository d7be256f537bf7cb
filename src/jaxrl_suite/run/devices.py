"""Choosing devices, and noticing when the machine's owner wants one back."""

import re
import socket
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxrl_suite import nvidia
from jaxrl_suite.errors import InputError, RunError, gist
from jaxrl_suite.io.yaml_text import read_document
from jaxrl_suite.run import distributed
from jaxrl_suite.run.settings import Settings

DISALLOWED_FILE = Path("disallowed_devices.txt")

_TYPED = re.compile(r"(cpu|cuda|gpu|tpu)?(?:[: ]*(\d{1,6}))?")


def name_of(device: Any) -> str:
    """Name a device as users do: cpu:0, cuda:1, tpu:0."""
    return f"{'cuda' if device.platform == 'gpu' else device.platform}:{_number_on_host(device)}"


def _number_on_host(device: Any) -> int:
    if device.platform == "gpu" and distributed.own([device]):
        return int(device.local_hardware_id)  # A process may see only some of them.
    if distributed.count() == 1:
        return int(device.id)
    return jax.local_devices(device.process_index, device.platform).index(device)


def is_listed(device: Any, names: Collection[str]) -> bool:
    """Whether `names` holds this device, or its whole platform."""
    return _is_among(name_of(device), names)


def _is_among(name: str, names: Collection[str]) -> bool:
    return name in names or name.partition(":")[0] in names


def read_disallowed() -> list[str]:
    """Read this host's entry of disallowed_devices.txt, in the working directory."""
    if not DISALLOWED_FILE.exists():
        return []
    host = socket.gethostname()
    form = f'It should be JSON such as {{"{host}": ["cuda:0"]}}.'
    try:
        entries = read_document(DISALLOWED_FILE) or {}
    except InputError as error:
        raise InputError(f"{error} {form}") from None
    if not isinstance(entries, dict):
        raise InputError(f"{DISALLOWED_FILE} names no host. {form}")
    names = []
    for entry in (x for key, x in entries.items() if _is_same_host(key, host) and x is not None):
        listed = ",".join(map(str, entry)) if isinstance(entry, list) else str(entry)
        for name in filter(None, map(str.strip, listed.lower().split(","))):
            if not (match := _TYPED.fullmatch(name)):
                raise InputError(f"{DISALLOWED_FILE} lists {name[:40]!r}, no device. {form}")
            platform = (match[1] or "cuda").replace("gpu", "cuda")
            names.append(f"{platform}:{int(match[2])}" if match[2] else platform)
    return names


def _is_same_host(one: str, other: str) -> bool:
    """Whether two names are equal, or one is the other without its domain."""
    short, full = sorted((one.lower(), other.lower()), key=len)
    return short in (full, full.partition(".")[0])


def wanted_gpus(settings: Settings, *, is_alone: bool) -> list[int]:
    """Number the GPUs that JAX should open, before it starts. No number means all.

    Several processes must open equally many, so they open excluded ones too, and leave them idle.
    """
    if not (names := [f"cuda:{number}" for number in range(len(nvidia.free_bytes()))]):
        return []
    excluded = [*settings.ignore_devices, *read_disallowed()] if is_alone else []
    asked = [name for name in names if _is_among(name, [settings.device.replace("auto", "cuda")])]
    wanted = [name for name in asked if not _is_among(name, excluded)] or asked
    return [] if wanted == names else [names.index(name) for name in wanted]


def start_backend() -> list[Any]:
    """Start JAX's backend, so that a failure is not blamed on whatever needs it first."""
    try:
        return list(jax.local_devices())
    except AssertionError as error:  # It skips CUDA where there is no GPU, and then has nothing.
        raise RunError(
            "JAX cannot start its devices: this machine has none of "
            f"JAX_PLATFORMS={jax.config.values['jax_platforms']}. Unset that, or set it to cpu."
        ) from error
    except RuntimeError as error:
        raise RunError(
            f"JAX cannot start its devices, which another program may be using: {gist(error)}\n"
            "Try again, or use the CPU with JAX_PLATFORMS=cpu."
        ) from error


def choose_devices(settings: Settings) -> list[Any]:
    """Return the devices to train on, those with the most free memory first.

    Devices that are disallowed or ignored are left out. If that leaves none, all are returned,
    and the run stops before its first step.
    """
    platform = settings.device.partition(":")[0]
    usual = start_backend()
    try:
        available = usual if platform == "auto" else jax.local_devices(backend=platform)
    except RuntimeError:
        available = []
    wanted = [d for d in available if platform == "auto" or is_listed(d, [settings.device])]
    if not wanted:
        raise InputError(
            f"device={settings.device} is not on this machine, which has "
            f"{', '.join(map(name_of, usual))}. Use device=auto, or install the "
            "build of JAX for that accelerator."
        )
    if wanted[0].platform == "cpu":
        wanted = wanted[: settings.cpu_cores]
    return rank_devices(wanted, [*settings.ignore_devices, *read_disallowed()])


def training_devices(settings: Settings) -> list[Any]:
    """Return what `choose_devices` gives in every process of the run, process by process."""
    with distributed.together():
        chosen = choose_devices(settings)
    if distributed.count() == 1:
        return chosen
    by_id = {device.id: device for device in jax.devices(chosen[0].platform)}
    each = distributed.exchange(sorted(device.id for device in chosen))
    return [by_id[number] for numbers in each for number in numbers]


def split_of(settings: Settings, devices: Sequence[Any]) -> int:
    """Return how many devices share a member. On several hosts, none may be left over."""
    most = min(settings.devices_per_member, len(devices))
    return next(n for n in range(most, 0, -1) if distributed.count() == 1 or len(devices) % n == 0)


def rank_devices(devices: Sequence[Any], excluded: Collection[str]) -> list[Any]:
    """Drop the excluded devices, unless that is all of them, and sort GPUs by free memory."""

    def free_bytes(device: Any) -> int:
        known = dict(enumerate(nvidia.free_bytes())) if device.platform == "gpu" else {}
        return known.get(_number_on_host(device), 0) if known else 0

    allowed = [device for device in devices if not is_listed(device, excluded)]
    return sorted(allowed or devices, key=free_bytes, reverse=True)
