"""Convolution and pooling, with a form for each platform, as in `layers`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import lax
from jax.nn.initializers import Initializer
from jaxtyping import Array, Float

from jaxrl_suite.nets.initializers import orthogonal
from jaxrl_suite.nets.layers import in_bfloat16
from jaxrl_suite.trainer.tracing import (
    is_bfloat16,
    is_for_cpu,
    is_for_gpu,
    with_gradients,
)

_MOST_WINDOWS = 2**26
"""How many numbers a GPU may hold in the windows of several members' convolutions."""


class Conv(nn.Module):
    """A square convolution. By default it has orthogonal weights, a zero bias and no padding."""

    features: int
    size: int
    stride: int = 1
    precision: lax.Precision | None = None
    kernel_init: Initializer = orthogonal(2**0.5)
    bias_init: Initializer = nn.initializers.zeros
    padding: int = 0
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "batch h w c"]) -> Float[Array, "batch y x features"]:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, shape)
        product = functools.partial(
            convolve, stride=self.stride, precision=self.precision, padding=self.padding
        )
        y = in_bfloat16(product, x, kernel) if is_bfloat16() else product(x, kernel)
        if not self.use_bias:
            return y
        return y + self.param("bias", self.bias_init, (self.features,))[None, None, None]


def convolve(
    x: Float[Array, "batch h w c"],
    kernel: Float[Array, "size size c features"],
    stride: int,
    precision: lax.Precision | None = None,
    padding: int = 0,
) -> Float[Array, "batch y x features"]:
    """Cross-correlate, with `padding` zeros on every side.

    On CPU this is shifted slices and one matrix product, because `lax.conv` is many times slower
    there inside a loop. A GPU gets `lax.conv`, but not for several kernels at once: `vmap` would
    make that a grouped convolution, whose gradient is reported to be slow (jax-ml/jax#13800).
    """

    def native(x: Array, kernel: Array) -> Array:
        layout = ("NHWC", "HWIO", "NHWC")
        sides = [(padding, padding)] * 2
        return lax.conv_general_dilated(
            x, kernel, (stride, stride), sides, dimension_numbers=layout, precision=precision
        )

    def shifted(x: Array, kernel: Array) -> Array:
        size, _, channels, features = kernel.shape
        if (size, stride, padding) == (3, 2, 1) and x.shape[1] % 2 == x.shape[2] % 2 == 0:
            return _of_windows(_halving_patches(x), kernel)
        x = _padded(x, padding)
        if size % stride == 0 and features <= channels * stride**2:
            return _narrowing(*_without_stride(x, kernel, stride))
        if padding:
            return _of_windows(_patches_by_axis(x, size, stride), kernel)
        gather = _patches_by_axis if size >= 8 else _patches
        return gather(x, size, stride) @ kernel.reshape(-1, kernel.shape[-1])

    def product(x: Array, kernel: Array) -> Array:
        gather = _patches_by_axis if len(kernel) >= 8 else _patches
        patches = gather(_padded(x, padding), len(kernel), stride)
        return jnp.matmul(patches, lax.collapse(kernel, 0, 3), precision=precision)

    if is_for_cpu():
        return shifted(x, kernel)
    if not is_for_gpu():
        return native(x, kernel)
    y = jax.eval_shape(native, x, kernel)
    windows = math.prod(y.shape[:3]) * math.prod(kernel.shape[:3])
    block = None if windows <= 3 * (x.size + y.size) else _MOST_WINDOWS // windows
    return _ungrouped(native, product, block)(x, kernel)


def _ungrouped(native: Callable[..., Any], product: Callable[..., Any], block: int | None) -> Any:
    """Return `native`, a function of an image, a kernel and perhaps gradients.

    Under a `vmap` over kernels it is `product`, for `block` of them at a time or for all. Where not
    even two fit, they take turns in `native`. Its gradients do the same.
    """
    mapped = jax.custom_batching.custom_vmap(native)

    @mapped.def_vmap
    def over_members(count: int, are_batched: Any, *args: Any) -> tuple[Any, Any]:
        in_axes = jax.tree.map(lambda has_axis: 0 if has_axis else None, tuple(are_batched))
        if not jax.tree.leaves(are_batched)[1]:
            results = jax.vmap(native, in_axes)(*args)
        elif block is None or block >= count:
            results = jax.vmap(product, in_axes)(*args)
        else:
            each = jax.vmap(lambda *args: args, in_axes)(*args)
            function, size = (product, block) if block > 1 else (native, None)
            results = lax.map(lambda args: function(*args), each, batch_size=size)
        return results, jax.tree.map(lambda _: True, results)

    def gradients(*args: Any) -> Any:
        def of(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *args: jax.vjp(function, *args[:-1])[1](args[-1])

        return _ungrouped(of(native), of(product), block)(*args)

    return with_gradients(gradients, plain=native)(mapped)


def _padded(x: Array, padding: int) -> Array:
    return jnp.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)]) if padding else x


def _of_windows(patches: Array, kernel: Array) -> Array:
    rows = _tall_product(lax.collapse(patches, 0, 3), lax.collapse(kernel, 0, 3))
    return rows.reshape(*patches.shape[:3], -1)


def _tall_gradients(rows: Array, kernel: Array, g: Array) -> tuple[Array, Array]:
    """Left to itself, XLA computes `g` a second time, transposed, which costs more than this."""
    g = lax.optimization_barrier(g)
    return g @ kernel.T, lax.optimization_barrier(
        lax.dot_general(g, rows, (((0,), (0,)), ((), ())))
    ).T


@with_gradients(_tall_gradients)
def _tall_product(rows: Array, kernel: Array) -> Array:
    return rows @ kernel


def _without_stride(x: Array, kernel: Array, stride: int) -> tuple[Array, Array]:
    """Fold each stride × stride block of pixels into the channels, of the image and the kernel."""

    def fold(a: Array) -> Array:
        height, width = (extent // stride for extent in a.shape[1:3])
        blocks = a[:, : height * stride, : width * stride].reshape(
            len(a), height, stride, width, -1
        )
        return blocks.swapaxes(2, 3).reshape(len(a), height, width, -1)

    if stride == 1:
        return x, kernel
    return fold(x), jnp.moveaxis(fold(jnp.moveaxis(kernel, -1, 0)), 0, -1)


def _narrowing_gradients(x: Array, kernel: Array, g: Array) -> tuple[Array, Array]:
    """The output's windows are the smaller ones, and give both gradients in a product each."""
    size, _, channels, features = kernel.shape
    padded = jnp.pad(g, [(0, 0), (size - 1, size - 1), (size - 1, size - 1), (0, 0)])
    windows = _patches_by_axis(padded, size, 1).reshape(-1, size * size * features)
    of_x = windows @ kernel[::-1, ::-1].swapaxes(2, 3).reshape(-1, channels)
    of_kernel = (x.reshape(-1, channels).T @ windows).reshape(channels, size, size, features)
    return of_x.reshape(x.shape), jnp.moveaxis(of_kernel, 0, 2)[::-1, ::-1]


@with_gradients(_narrowing_gradients)
def _narrowing(x: Array, kernel: Array) -> Array:
    """A convolution of stride 1 that has no more outputs than inputs."""
    return _patches_by_axis(x, len(kernel), 1) @ kernel.reshape(-1, kernel.shape[-1])


def _patches(x: Array, size: int, stride: int) -> Array:
    """Lay each window's pixels along the channels, row by row."""
    height, width = (extent - size + 1 for extent in x.shape[1:3])
    shifts = [
        lax.slice(
            x,
            (0, row, column, 0),
            (len(x), row + height, column + width, x.shape[-1]),
            (1, stride, stride, 1),
        )
        for row in range(size)
        for column in range(size)
    ]
    return jnp.concatenate(shifts, axis=-1)


def _patches_by_axis(x: Array, size: int, stride: int) -> Array:
    """`_patches` from 2·size slices, not size². Deep and wide encoders compile sooner so."""
    for axis in (2, 1):
        span = x.shape[axis] - size + 1
        if stride > 1 and x.shape[axis] % stride == 0 and size < 2 * stride:
            x = _overlapping_blocks(x, size, stride, axis)
            continue
        shifts = [lax.slice_in_dim(x, at, at + span, stride, axis) for at in range(size)]
        x = jnp.concatenate(shifts, axis=-1)
    return x


def _halving_gradient(_: Array, g: Array) -> tuple[Array]:
    """Each pixel gathers from its windows. Transposing the slices would pad an image for each."""
    batch, height, width = g.shape[:3]
    g = g.reshape(batch, height, width, 3, 3, -1)

    def pairs(taps: list[Array], axis: int) -> Array:
        """An even pixel is a window's centre. An odd one is after it, and before the next."""
        before, centre, after = taps
        end = [(0, 1 if each == axis else 0) for each in range(before.ndim)]
        following = jnp.pad(lax.slice_in_dim(before, 1, None, axis=axis), end)
        return jnp.concatenate([centre, after + following], -1).reshape(batch, height, -1)

    rows = [pairs([g[:, :, :, row, column] for column in range(3)], 2) for row in range(3)]
    return (pairs(lax.optimization_barrier(rows), 1).reshape(batch, 2 * height, 2 * width, -1),)


@with_gradients(_halving_gradient)
def _halving_patches(x: Array) -> Array:
    """The 3 × 3 windows around the even pixels of an image with even sides."""
    return _patches_by_axis(_padded(x, 1), 3, 2)


def _overlapping_blocks(x: Array, size: int, stride: int, axis: int) -> Array:
    """Windows along one axis from plain slices: a strided slice has a slow gradient."""
    count = (x.shape[axis] - size) // stride + 1
    blocks = x.reshape(*x.shape[:axis], -1, stride, *x.shape[axis + 1 :])
    shifts = [
        lax.index_in_dim(
            lax.slice_in_dim(blocks, at // stride, at // stride + count, axis=axis),
            at % stride,
            axis + 1,
            keepdims=False,
        )
        for at in range(size)
    ]
    return jnp.concatenate(shifts, axis=-1)


def max_pool(
    x: Float[Array, "batch h w c"], size: int, stride: int, padding: int = 0
) -> Float[Array, "batch y x c"]:
    """Take the largest value of each window. Padding never wins."""

    def native(x: Array) -> Array:
        return nn.max_pool(x, (size, size), (stride, stride), [(padding, padding)] * 2)

    def by_cells(x: Array) -> Array:
        height, width = (extent // size for extent in x.shape[1:3])
        whole = x[:, : height * size, : width * size]
        return whole.reshape(len(x), height, size, width, size, -1).max((2, 4))

    def gradient(x: Array, g: Array) -> tuple[Array]:
        """Give `g` to each window's first largest pixel. XLA would scatter it, by a sort."""
        y, sides = native(x), [(0, 0), (padding, padding), (padding, padding), (0, 0)]
        padded = jnp.pad(x, sides, constant_values=-jnp.inf)
        spans = (np.array(y.shape[1:3]) - 1) * stride + 1
        total, is_found = jnp.zeros_like(x), jnp.zeros(y.shape, bool)
        for corner in np.ndindex(size, size):
            rows, columns = (slice(a, a + n, stride) for a, n in zip(corner, spans, strict=True))
            is_largest = padded[:, rows, columns] == y
            before = np.array(corner) - padding
            gaps = zip(before, x.shape[1:3] - spans - before, [stride - 1] * 2, strict=True)
            share = jnp.where(is_largest & ~is_found, g, 0)
            total += lax.pad(share, jnp.zeros((), g.dtype), [(0, 0, 0), *gaps, (0, 0, 0)])
            is_found |= is_largest
        return (total,)

    if is_for_cpu() and size == stride and not padding:  # The native gradient is slow there.
        return by_cells(x)
    return with_gradients(gradient)(native)(x) if is_for_gpu() else native(x)
