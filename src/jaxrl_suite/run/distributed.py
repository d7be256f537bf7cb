"""Several processes that train one run: joining them, agreeing, and giving up together.

Every process runs the same code in the same order. What one of them alone can know, such as its
clock, a signal or an error, is exchanged before anything depends on it. With a single process,
nothing here does anything.
"""

import atexit
import contextlib
import functools
import ipaddress
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax._src import distributed, xla_bridge  # JAX has no public way to give Gloo an address.
from jax.experimental import multihost_utils

from jaxrl_suite import nvidia
from jaxrl_suite.errors import InputError, RunError, gist

HEARTBEAT_SECONDS = 30
"""A process that has been silent for this long is taken for dead, and the others end."""

_JOIN_SECONDS = 300
_MESSAGE_BYTES = 512


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Wait for the other processes. `auto` asks Slurm, Open MPI or a TPU pod who they are."""
    if coordinator is None:
        if (processes, process_id) != (None, None):
            raise InputError("--processes and --process-id need --coordinator HOST:PORT.")
        return
    options: dict[str, Any] = {}
    loopback = None
    if coordinator != "auto":
        loopback = _loopback(_host_of(coordinator))
        if processes is None or process_id is None or not 0 <= process_id < processes:
            raise InputError(
                "--coordinator HOST:PORT needs --processes N, and a --process-id from 0 to N - 1 "
                "that differs in each process."
            )
        options = {
            "coordinator_address": coordinator,
            "coordinator_bind_address": coordinator if loopback else None,
            "cluster_detection_method": "deactivate",
        }
    if jax.distributed.is_initialized():
        return
    if xla_bridge.backends_are_initialized():
        raise InputError("JAX has started already. Give the coordinator before it computes.")
    if coordinator == "auto" and "JAX_LOCAL_DEVICE_IDS" not in os.environ:
        options["local_device_ids"] = _share_of_gpus()
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    try:
        jax.distributed.initialize(
            num_processes=processes,
            process_id=process_id,
            initialization_timeout=_JOIN_SECONDS,
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
            **options,
        )
    except ValueError as error:
        raise InputError(
            f"--coordinator {coordinator} found no cluster: {error} Give --coordinator HOST:PORT, "
            "--processes and --process-id."
        ) from error
    except RuntimeError as error:
        raise RunError(f"Cannot join the processes at {coordinator}: {gist(error):.300}") from error
    if loopback:
        _keep_to(loopback)


def _share_of_gpus() -> list[int] | None:
    """Divide a node's GPUs among its processes. JAX would give each the one of its own number."""
    gpus, place = len(nvidia.free_bytes()), _place_on_node(os.environ)
    if not gpus or place is None:
        return None
    number, neighbours = place
    if gpus < neighbours or os.environ.get("SLURM_GPUS_PER_TASK", "").split(":")[-1] == str(gpus):
        return list(range(gpus))  # It is shown only those that are its own.
    each = gpus // neighbours
    return list(range(number * each, (number + 1) * each))


def _place_on_node(variables: Mapping[str, str]) -> tuple[int, int] | None:
    """Return this process's number among those of its node, and how many they are."""
    with contextlib.suppress(KeyError):  # First, since mpirun may itself run under Slurm.
        prefix = "OMPI_COMM_WORLD_LOCAL"
        return int(variables[f"{prefix}_RANK"]), int(variables[f"{prefix}_SIZE"])
    with contextlib.suppress(KeyError, IndexError):
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", variables["SLURM_STEP_TASKS_PER_NODE"])
        tasks = [int(each) for each, nodes in runs for _ in range(int(nodes or 1))]  # 2(x3),1
        return int(variables["SLURM_LOCALID"]), tasks[int(variables["SLURM_NODEID"])]
    return None


@functools.cache
def _check_even() -> None:
    """Refuse processes with different numbers of devices, among which JAX cannot exchange."""
    each = [len(jax.local_devices(process)) for process in range(count())]
    if len(set(each)) > 1:
        raise _AgreedError(
            f"The processes have {', '.join(map(str, each))} devices. Give each as many, with "
            "cpu_cores or CUDA_VISIBLE_DEVICES."
        )


def count() -> int:
    """Return the number of processes."""
    return jax.process_count() if jax.distributed.is_initialized() else 1


def is_first() -> bool:
    """Whether this is the process that writes the logs."""
    return count() == 1 or jax.process_index() == 0


def own(devices: Sequence[Any]) -> list[Any]:
    """Select this process's devices."""
    return [d for d in devices if count() == 1 or d.process_index == jax.process_index()]


def exchange(value: Any) -> list[Any]:
    """Return every process's `value`, which is anything that JSON can hold."""
    if count() == 1:
        return [value]
    _check_even()
    text, size = json.dumps(value).encode(), _MESSAGE_BYTES
    while True:  # Messages have a few fixed sizes, since each size is compiled.
        padded = np.frombuffer(text[:size].ljust(size), np.uint8)
        gathered = np.asarray(
            multihost_utils.process_allgather(np.append(padded, len(text) > size))
        )
        if not gathered[:, -1].any():
            return [json.loads(message[:-1].tobytes()) for message in gathered]
        size *= 16


def of_first(value: Any) -> Any:
    """Return the first process's `value`."""
    return exchange(value)[0]


def check_same(value: Any, problem: str) -> None:
    """Raise in every process unless all have the same `value`."""
    first, *others = exchange(value)
    if any(other != first for other in others):
        raise _AgreedError(f"{problem} Check that they share that folder, and start them again.")


def wait() -> None:
    """Return once every process has come this far.

    Do so before devices first talk to each other: Gloo gives them only half a minute to connect.
    """
    exchange(None)


class _AgreedError(InputError):
    """An error that every process raises, so that they can part in order."""


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Wait for every process to get through. Bad input in one is then raised in all.

    The processes must exchange nothing inside.
    """
    if count() == 1:
        yield
        return
    message = None
    try:
        yield
    except InputError as error:
        message = str(error)
    messages = exchange(message)
    for process, message in enumerate(messages):
        if message is not None:
            is_common = len(set(messages)) == 1
            raise _AgreedError(message if is_common else f"Process {process}: {message}")


@contextlib.contextmanager
def leaving_on_failure() -> Iterator[None]:
    """After a failure of this process alone, do not wait at exit for the others to finish.

    They are waiting for this one, and only its end tells them to give up.
    """
    try:
        yield
    except BaseException as error:
        if count() > 1 and not isinstance(error, _AgreedError):
            atexit.register(_leave, 2 if isinstance(error, InputError) else 1)
            if is_lost_peer(error):
                raise RunError(
                    "Another process of this run has ended, or cannot be reached. The checkpoints "
                    "are intact: start the run again, on any number of processes. "
                    f"({gist(error):.300})"
                ) from error
        raise


def is_lost_peer(error: BaseException) -> bool:
    """Whether an error is that of a collective operation, which has no type of its own."""
    return count() > 1 and bool(re.search(r"Gloo|NCCL|[Cc]oordination ?[Ss]ervice", str(error)))


def _leave(code: int) -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)


def _host_of(address: str) -> str:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(
            f"--coordinator should be auto, or HOST:PORT on the host of process 0, not {address}."
        )
    return host.strip("[]")


def _loopback(host: str) -> str | None:
    with contextlib.suppress(ValueError):
        return host if host == "localhost" or ipaddress.ip_address(host).is_loopback else None
    return None


def _keep_to(host: str) -> None:
    """Keep the CPUs' traffic on loopback too. Gloo would listen on the machine's own address."""

    def client() -> Any:
        gloo = xla_bridge._jax.make_gloo_tcp_collectives(distributed.global_state.client, host)
        return xla_bridge.make_cpu_client(gloo)

    xla_bridge.register_backend_factory("cpu", client, priority=0, fail_quietly=False)
