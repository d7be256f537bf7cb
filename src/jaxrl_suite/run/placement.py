"""Laying members out over devices."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrl_suite import splitting, trees
from jaxrl_suite.cores import usable_cores
from jaxrl_suite.run import threefry
from jaxrl_suite.trainer import CPU_BLOCK

_MEMBERS = PartitionSpec("members")

_GATHERED_BYTES = 2**27
"""Hosts gather through their devices. Past this size they go array by array, to leave room."""

_WORTH_CUTTING = 2**22
"""From this size on, an accelerator cuts off what is not wanted before it is copied to the host."""


def gpu_options(deterministic: bool) -> dict[str, bool]:
    """Return the options of XLA that make a GPU's kernels repeat bit for bit, or need not."""
    options = {"xla_gpu_deterministic_ops": deterministic}
    if deterministic and jax.__version_info__ >= (0, 11):
        # With no autotuning, XLA finds "no supported config" for a product that Triton would do.
        options["xla_gpu_enable_triton_gemm"] = False
    return options


class Placement:
    """Room for `members` members: sharded over teams of `split` devices, and in blocks within one.

    Every team gets as many blocks, and every block as many members. The places left over hold
    copies of the last member, which `gather` drops again. On GPUs, `deterministic` overrides XLA's
    flags for what is traced here.

    Attributes:
        devices: Those in use. On several hosts that is all, since each host has to take part.
        is_gpu: Whether they are GPUs, whose host has to wait for each test of a loop's end.
        size: The number of places.
        each: The places on one device.
        block: The places that a device computes at once.
    """

    def __init__(
        self,
        devices: Sequence[Any],
        members: int,
        cpu_block: int = CPU_BLOCK,
        split: int = 1,
        deterministic: bool | None = None,
    ) -> None:
        self.is_cpu, self.is_gpu = (devices[0].platform == name for name in ("cpu", "gpu"))
        is_asked = self.is_gpu and deterministic is not None
        self._gpu_options = gpu_options(bool(deterministic)) if is_asked else None
        self.spans_hosts = len({device.process_index for device in devices}) > 1
        teams = len(devices) // split
        each = -(-members // teams)
        self._teams = teams if self.spans_hosts else -(-members // each)
        self._blocks = -(-each // cpu_block) if self.is_cpu else 1
        self.devices = list(devices[: self._teams * split])
        self.block = -(-each // self._blocks)
        self.each = self._blocks * self.block
        self.size = self._teams * self.each
        self._mesh = Mesh(np.reshape(self.devices, (-1, split)), ("members", splitting.AXIS))
        self._sharded = NamedSharding(self._mesh, _MEMBERS)
        self._shared = NamedSharding(self._mesh, PartitionSpec())

    def compiler_options(self, is_concurrent: bool = False) -> dict[str, Any]:
        """Keep XLA's work off the CPU cores that other devices use.

        Vectors keep XLA's default width. With 512 bits, its `arctan` returns wrong numbers.
        """
        if not self.is_cpu:
            return {}
        # Several hosts have to compile the same program, whatever their cores.
        spare = 0 if self.spans_hosts else usable_cores() - len(self.devices)
        if spare > (0 if is_concurrent else len(self.devices)):
            return {}
        return {
            "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
            "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
        }

    def quick_options(self) -> dict[str, Any]:
        """Return options that halve a CPU's compiling, for a program that runs once or briefly."""
        if not self.is_cpu or jax.config.values["jax_disable_most_optimizations"]:
            return {}
        options = {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}
        has_older_emitters = jax.__version_info__ < (0, 11)
        return options | ({"xla_cpu_use_fusion_emitters": False} if has_older_emitters else {})

    def lower(self, traced: Any) -> Any:
        """Lower what `trace` gave."""
        return threefry.lower(traced) if self.is_cpu else traced.lower()

    def scatter(self, tree: Any) -> Any:
        """Pad arrays [members, ...] and shard them."""
        return jax.tree.map(lambda x: self._put(self._padded(x), self._sharded), tree)

    def share(self, tree: Any) -> Any:
        """Give every device the same arrays."""
        return jax.tree.map(lambda x: self._put(x, self._shared), tree)

    def _padded(self, x: Any) -> Any:
        return x[np.minimum(np.arange(self.size), len(x) - 1)]

    def _put(self, x: Any, sharding: NamedSharding) -> jax.Array:
        if self.spans_hosts:  # `device_put` would send it all round, to compare the hosts' copies.
            return jax.make_array_from_callback(x.shape, sharding, lambda index: x[index])
        return jax.device_put(x, sharding)

    def spread(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Map a function of one member's trees over all places. Its first call compiles it."""
        compiled = None

        def of_block(block: Any, _: Any) -> Any:
            return trees.vmap_unless_alone(function, *block)

        def call(*args: Any) -> Any:
            nonlocal compiled
            if compiled is None:
                one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), args)
                compiled = self.lower(self.trace(of_block, one, ())).compile(
                    self.compiler_options()
                )
            return compiled(
                jax.tree.map(lambda x: x if len(x) == self.size else self._padded(x), args), ()
            )

        return call

    def gather(self, tree: Any, members: int, count: int | None = None) -> Any:
        """Copy sharded numbers to every host: no padding, and `count` of any second axis."""
        if count and not self.is_cpu and trees.byte_count(tree) > _WORTH_CUTTING:
            tree = _first_columns(tree, 1 << (count - 1).bit_length())  # Few lengths to compile.
        if self.spans_hosts:
            if trees.byte_count(tree) > _GATHERED_BYTES and len(jax.tree.leaves(tree)) > 1:
                return jax.tree.map(lambda leaf: self.gather(leaf, members, count), tree)
            tree = _cutter(members, self._shared)(tree)
        for leaf in jax.tree.leaves(tree):
            if isinstance(leaf, jax.Array) and not self.is_cpu:
                leaf.copy_to_host_async()
        return jax.tree.map(lambda x: _copy(x, members, count), tree)

    def to_save(self, tree: Any, members: int) -> Any:
        """Copy sharded numbers for a checkpoint. Where it can, each host keeps its own to write."""
        if self.spans_hosts and members % self._teams == 0:
            return _cutter(members, self._sharded)(tree)
        return self.gather(tree, members)

    def trace(
        self, of_block: Callable[[Any, Any], Any], member: Any, shared: Any, *, donate: bool = False
    ) -> Any:
        """Spread `of_block(member, shared)` over all blocks, and return it traced, ready to lower.

        Args:
            of_block: Takes one block's arrays [block, ...] and the shared ones.
            member: The shapes of one member's arrays.
            shared: The shapes of the arrays that all members share.
            donate: Whether the result may take over the memory of `member`.
        """

        def of_device(own: Any, common: Any) -> Any:
            own, common = _with_empty(own, member, (self.each,)), _with_empty(common, shared, ())
            if self._blocks == 1:
                return of_block(own, common)
            blocks = jax.tree.map(lambda x: x.reshape(self._blocks, self.block, *x.shape[1:]), own)
            results = jax.lax.map(lambda block: of_block(block, common), blocks)
            return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), results)

        def placed(tree: Any, leading: tuple[int, ...], sharding: NamedSharding) -> Any:
            return jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(
                    (*leading, *jnp.shape(x)), x.dtype, sharding=sharding
                ),
                tree,
            )

        spread = jax.shard_map(
            of_device,
            mesh=self._mesh,
            in_specs=(_MEMBERS, PartitionSpec()),
            out_specs=_MEMBERS,
            check_vma=False,  # A member's loops may start from constants.
        )
        jitted = jax.jit(
            lambda member, shared: spread(*_without_empty((member, shared))),
            out_shardings=self._sharded,
            donate_argnums=(0,) if donate else (),
            compiler_options=self._gpu_options,
        )
        return jitted.trace(
            placed(member, (self.size,), self._sharded), placed(shared, (), self._shared)
        )


def _without_empty(tree: Any) -> Any:
    """JAX 0.11.2's compiler crashes the process if a `shard_map` reads an array of no elements."""
    return jax.tree.map(lambda x: x if x.size else None, tree)


def _with_empty(tree: Any, shapes: Any, leading: tuple[int, ...]) -> Any:
    def filled(like: Any, x: Any) -> Any:
        return jnp.zeros((*leading, *jnp.shape(like)), like.dtype) if x is None else x

    return jax.tree.map(filled, shapes, tree)


@functools.partial(jax.jit, static_argnums=1)
def _first_columns(tree: Any, count: int) -> Any:
    return jax.tree.map(lambda x: x[:, :count], tree)


@functools.cache
def _cutter(members: int, sharding: NamedSharding) -> Callable[[Any], Any]:
    return jax.jit(lambda tree: jax.tree.map(lambda x: x[:members], tree), out_shardings=sharding)


def _copy(x: jax.Array | np.ndarray, members: int, count: int | None) -> np.ndarray:
    """Shard by shard, so that only what is wanted is copied, and only once."""
    wanted = () if count is None else (slice(None), slice(count))
    if isinstance(x, np.ndarray):
        return x[:members][wanted].copy()
    copy = np.empty((members, *np.broadcast_to(0, x.shape)[wanted].shape[1:]), x.dtype)
    for shard in {shard.index[0].start: shard for shard in x.addressable_shards}.values():
        room = copy[shard.index[0]]
        room[...] = np.asarray(shard.data)[: len(room)][wanted]
    return copy
