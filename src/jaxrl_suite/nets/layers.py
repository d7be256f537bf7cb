"""Dense layers and activations, with the forms that XLA runs fastest on each platform.

Each form computes the same function as the standard one, to rounding, with the same parameters.
It is chosen while tracing, by `is_for_cpu` and `is_for_gpu`.

Under `precision=bfloat16` a hidden layer rounds the operands and the result of its product, and so
do its gradients. Every layer still takes and returns float32.
"""

import functools
from collections.abc import Callable
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import pydantic
from flax import linen as nn
from jax import lax
from jax.nn.initializers import Initializer
from jaxtyping import Array, Float

from jaxrl_suite.errors import nearest
from jaxrl_suite.nets.initializers import orthogonal
from jaxrl_suite.trainer.tracing import is_bfloat16, is_for_cpu, is_for_gpu, with_gradients

NARROW = 8
"""XLA's CPU kernels work on eight or more columns at once; thinner products need help."""


class Dense(nn.Module):
    """An affine layer. By default it has orthogonal weights of the given gain and a zero bias.

    One that `is_head` computes in float32 at every precision.
    """

    features: int
    gain: float = 2**0.5
    use_bias: bool = True
    kernel_init: Initializer | None = None
    bias_init: Initializer = nn.initializers.zeros
    is_head: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "batch inputs"]) -> Float[Array, "batch features"]:
        shape = (x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init or orthogonal(self.gain), shape)
        bias = jnp.zeros(self.features)
        if self.use_bias:
            bias = self.param("bias", self.bias_init, (self.features,))
        if is_bfloat16() and not self.is_head:
            return bfloat16_affine(x, kernel, bias)
        return affine(x, kernel, bias)


def in_bfloat16(product: Callable[..., Array], a: Array, b: Array) -> Array:
    """Return `product(a, b, precision=...)` of rounded operands, as float32.

    The product's own result is bfloat16, so its gradients are products in bfloat16 too.
    """
    a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    return product(a, b, precision=lax.Precision.DEFAULT).astype(jnp.float32)


def bfloat16_affine(
    x: Float[Array, "batch inputs"],
    kernel: Float[Array, "inputs outputs"],
    bias: Float[Array, " outputs"],
) -> Float[Array, "batch outputs"]:
    """`x @ kernel` in bfloat16, plus `bias` in float32."""
    return in_bfloat16(jnp.matmul, x, kernel) + bias[None]


def affine(
    x: Float[Array, "batch inputs"],
    kernel: Float[Array, "inputs outputs"],
    bias: Float[Array, " outputs"],
) -> Float[Array, "batch outputs"]:
    """`x @ kernel + bias`. Thin layers, such as heads, get forms of their own."""
    if is_for_cpu():
        return _cpu_affine(x, kernel, bias)
    if is_for_gpu() and min(kernel.shape) < NARROW:
        return _gpu_affine(x, kernel, bias)
    return x @ kernel + bias[None]


def _short_product(a: Array, b: Array) -> Array:
    return _outer_sum(a, b) if 0 < len(b) < NARROW else a @ b


@with_gradients(lambda x, kernel, _, g: (_short_product(g, kernel.T), x.T @ g, g.sum(0)))
def _gpu_affine(x: Array, kernel: Array, bias: Array) -> Array:
    return _short_product(x, kernel) + bias[None]


def _cpu_gradients(x: Array, kernel: Array, _: Array, g: Array) -> tuple[Array, Array, Array]:
    keep = lax.optimization_barrier  # Or XLA would rewrite these into the standard forms.
    inputs, outputs = kernel.shape
    if outputs < NARROW:
        return _outer_sum(g, kernel.T), keep(keep(g.T) @ x).T, g.sum(0)
    if inputs < NARROW:  # A row of ones makes the bias gradient part of the same product.
        both = keep(jnp.vstack([x.T, jnp.ones(len(x), x.dtype)])) @ g
        return g @ kernel.T, both[:-1], both[-1]
    if 8 * len(x) <= min(inputs, outputs):  # Transposing the few rows is cheaper than the kernel.
        return keep(kernel @ keep(g.T)).T, keep(x.T) @ g, g.sum(0)
    return g @ kernel.T, x.T @ g, g.sum(0)


@with_gradients(_cpu_gradients)
def _cpu_affine(x: Array, kernel: Array, bias: Array) -> Array:
    inputs, outputs = kernel.shape
    if inputs < NARROW and (len(x) <= NARROW or outputs >= NARROW):
        return _outer_sum(x, kernel) + bias[None]
    if outputs == 2:
        return jnp.stack([x @ column for column in kernel.T], axis=-1) + bias[None]
    return x @ kernel + bias[None]


def _outer_sum(a: Array, b: Array) -> Array:
    """`a @ b` as a sum of outer products, which fuses with the operations around it."""
    return functools.reduce(jnp.add, (a[:, k, None] * b[None, k] for k in range(len(b))))


def _with_slope(slope: Callable[[Array], Array]) -> Callable[[Callable[..., Array]], Any]:
    """Decorate an activation whose derivative is `slope` of its output."""

    def decorate(function: Callable[..., Array]) -> Any:
        custom = jax.custom_jvp(jax.jit(function))
        custom.defjvps(lambda tangent, y, _: tangent * slope(y))
        return custom

    return decorate


def tanh(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The hyperbolic tangent, within 5e-7 relative. On CPU it takes half the time of XLA's."""
    return _rational_tanh(x) if is_for_cpu() else jnp.tanh(x)


@_with_slope(lambda y: 1 - y * y)
def _rational_tanh(x: Array) -> Array:
    """x P(x²) / Q(x²), a minimax fit of the relative error on [-8, 8]."""
    x = lax.clamp(jnp.asarray(-8, x.dtype), x, jnp.asarray(8, x.dtype))
    z = x * x
    p = (((1.529232e-08 * z + 2.19390318e-05) * z + 0.00357430799) * z + 0.134467909) * z + 1
    q = (((8.54763969e-07 * z + 0.000341570971) * z + 0.0261747837) * z + 0.467801202) * z + 1
    return x * p / q


_SELU_SLOPE, _SELU_FLOOR = 1.0507009873554805, -1.7580993408473766


def selu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """SELU, within 3e-7 absolute below 0. On CPU, XLA's `expm1` costs far more than `exp`."""
    return _selu_by_exp(x) if is_for_cpu() else jax.nn.selu(x)


@_with_slope(lambda y: jnp.where(y > 0, _SELU_SLOPE, y - _SELU_FLOOR))
def _selu_by_exp(x: Array) -> Array:
    return jnp.where(x > 0, _SELU_SLOPE * x, _SELU_FLOOR * (1 - jnp.exp(x)))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": tanh,
    "relu": nn.relu,
    "leaky_relu": nn.leaky_relu,
    "elu": nn.elu,
    "selu": selu,
    "celu": nn.celu,
    "gelu": functools.partial(nn.gelu, approximate=False),
    "silu": nn.silu,
    "swish": nn.silu,
    "mish": jax.nn.mish,
    "softplus": nn.softplus,
    "sigmoid": nn.sigmoid,
    "identity": lambda x: x,
}


def _known_activation(name: str) -> str:
    if name not in ACTIVATIONS:
        raise ValueError(f"it is unknown.{nearest(name, ACTIVATIONS)}".rstrip("."))
    return name


Activation = Annotated[str, pydantic.AfterValidator(_known_activation)]
"""The type of a config field that names one of `ACTIVATIONS`."""
