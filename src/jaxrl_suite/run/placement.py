"""Laying members out over devices."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrl_suite.cores import usable_cores
from jaxrl_suite.trainer import CPU_BLOCK
from jaxrl_suite.trees import vmap_unless_alone

_MEMBERS = PartitionSpec("members")


class Placement:
    """Room for `members` members: sharded over devices, and in blocks within a device.

    Every device gets as many blocks, and every block as many members. The places left over hold
    copies of the last member, which `gather` drops again.
    """

    def __init__(self, devices: Sequence[Any], members: int, cpu_block: int = CPU_BLOCK) -> None:
        each = -(-members // len(devices))
        self.devices = list(devices[: -(-members // each)])
        self.is_cpu = self.devices[0].platform == "cpu"
        self._blocks = -(-each // cpu_block) if self.is_cpu else 1
        self.size = len(self.devices) * self._blocks * -(-each // self._blocks)
        self._mesh = Mesh(np.array(self.devices), ("members",))
        self._sharded = NamedSharding(self._mesh, _MEMBERS)
        self._shared = NamedSharding(self._mesh, PartitionSpec())

    def compiler_options(self, is_concurrent: bool = False) -> dict[str, str]:
        """Keep XLA from spreading one device's work over cores that other devices are using."""
        spare = usable_cores() - len(self.devices)
        if not self.is_cpu or spare > (0 if is_concurrent else len(self.devices)):
            return {}
        return {
            "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
            "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
        }

    def scatter(self, tree: Any) -> Any:
        """Pad arrays [members, ...] and shard them."""

        return jax.tree.map(lambda x: jax.device_put(self._padded(x), self._sharded), tree)

    def _padded(self, x: Any) -> Any:
        return x[np.minimum(np.arange(self.size), len(x) - 1)]

    def spread(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Map a function of one member's trees over all places. Its first call compiles it."""
        compiled = None

        def call(*given: Any) -> Any:
            nonlocal compiled
            if compiled is None:
                one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), given)
                traced = self.trace(lambda own, _: vmap_unless_alone(function, *own), one, ())
                compiled = traced.lower().compile(self.compiler_options())
            return compiled(
                jax.tree.map(lambda x: x if len(x) == self.size else self._padded(x), given), ()
            )

        return call

    def share(self, tree: Any) -> Any:
        """Give every device the same arrays."""
        return jax.device_put(tree, self._shared)

    @staticmethod
    def gather(tree: Any, members: int) -> Any:
        """Copy sharded numbers to the host, without the padding."""
        return jax.tree.map(lambda x: np.array(x[:members]), jax.device_get(tree))

    def trace(
        self, of_block: Callable[[Any, Any], Any], own: Any, shared: Any, *, donate: bool = False
    ) -> Any:
        """Spread `of_block(own, shared)` over all blocks, and return it traced, ready to lower.

        Args:
            of_block: Takes one block's arrays [block, ...] and the shared ones.
            own: The shapes of one member's arrays.
            shared: The shapes of the arrays that all members share.
            donate: Whether the result may take over the memory of `own`.
        """

        def of_device(own: Any, shared: Any) -> Any:
            if self._blocks == 1:
                return of_block(own, shared)
            blocks = jax.tree.map(
                lambda x: x.reshape(self._blocks, len(x) // self._blocks, *x.shape[1:]), own
            )
            results = jax.lax.map(lambda block: of_block(block, shared), blocks)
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
        jitted = jax.jit(spread, out_shardings=self._sharded, donate_argnums=(0,) if donate else ())
        return jitted.trace(
            placed(own, (self.size,), self._sharded), placed(shared, (), self._shared)
        )
