"""The ensemble's networks: from an observation, an action and a duration to Gaussians."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxrl_suite.nets.layers import ACTIVATIONS, bfloat16_affine
from jaxrl_suite.trainer import is_bfloat16, is_for_cpu

Params = dict[str, Any]
"""`layer0`, `layer1`, ...: a `kernel` [members, in, out] and a `bias` [members, out] each; and the
bounds `max_logvar` and `min_logvar` [n], which the members share. Within an iteration, a tuple
may take the place of the members' axis."""


class Scales(NamedTuple):
    """The fixed constants between the system's units and the networks'.

    Attributes:
        change_mean: With `change_std`, turns an output into a change of observation.
        bound_unit: The deviation that has a log-variance of 0 in the trained bounds.
        varies: False for a column whose change is always `change_mean`. It is not learned.
    """

    obs_mean: Float[Array, " n"]
    obs_std: Float[Array, " n"]
    action_mean: Float[Array, " m"]
    action_std: Float[Array, " m"]
    time: Float[Array, ""]
    change_mean: Float[Array, " n"]
    change_std: Float[Array, " n"]
    bound_unit: Float[Array, " n"]
    varies: Bool[Array, " n"]


class Weights(NamedTuple):
    """All the numbers of one ensemble."""

    params: Params
    scales: Scales


class Gaussians(NamedTuple):
    """Each member's prediction of the change of observation, in the system's units."""

    means: Float[Array, "members rows n"]
    log_variances: Float[Array, "members rows n"]

    def combined(self) -> tuple[Float[Array, "rows n"], Float[Array, "rows n"]]:
        """Return the mean and the variance of the members' mixture."""
        return self.means.mean(0), jnp.exp(self.log_variances).mean(0) + self.means.var(0)


def _affine(x: Array, kernel: Array, bias: Array) -> Array:
    return x @ kernel + bias[None]


@dataclasses.dataclass(frozen=True)
class Network:
    """What decides the function that `Weights` compute.

    Attributes:
        timed: Whether the duration is an input.
        normalize: Whether inputs are standardised. If not, they are the observation, a third of
            the action, and the duration.
        normalize_time: Whether the duration is among those standardised.
    """

    timed: bool
    activation: str
    normalize: bool
    normalize_time: bool

    def init(
        self, key: PRNGKeyArray, scales: Scales, members: int, widths: Sequence[int], kind: str
    ) -> Weights:
        """Draw `xavier` or `normal` kernels, and biases as torch's `Linear` does."""
        n = len(scales.obs_mean)
        sizes = [n + len(scales.action_mean) + self.timed, *widths, 2 * n]
        params: Params = {"max_logvar": jnp.full(n, 0.5), "min_logvar": jnp.full(n, -10.0)}
        shapes = list(itertools.pairwise(sizes))
        keys = jax.vmap(lambda at: jax.random.split(jax.random.fold_in(key, at)))(
            jnp.arange(len(shapes))
        )
        uniform = functools.partial(jax.random.uniform, minval=-1)
        draw = jax.random.normal if kind == "normal" else uniform
        kernels = _draw_each(draw, keys[:, 0], [(members, *shape) for shape in shapes])
        biases = _draw_each(uniform, keys[:, 1], [(members, shape[1]) for shape in shapes])
        for at, (inputs, outputs) in enumerate(shapes):
            reach = 0.5 if kind == "normal" else math.sqrt(6 / (inputs + outputs))
            params[f"layer{at}"] = {"kernel": reach * kernels[at], "bias": biases[at] / inputs**0.5}
        return Weights(params, scales)

    def apply(
        self,
        weights: Weights,
        obs: Float[Array, "*members rows n"],
        action: Float[Array, "*members rows m"],
        delta: Float[Array, "*members rows"],
        affine: Callable[[Array, Array, Array], Array] = _affine,
    ) -> Gaussians:
        """Run the members on the same rows, or each on its own."""
        params, scales = weights
        activation = ACTIVATIONS[self.activation]
        hidden = bfloat16_affine if is_bfloat16() else affine

        def of_member(layers: list[dict[str, Array]], x: Array) -> Array:
            for at, layer in enumerate(layers):
                own = hidden if at < len(layers) - 1 else affine
                x = own(activation(x) if at else x, layer["kernel"], layer["bias"])
            return x

        inputs = self._inputs(scales, obs, action, delta)
        if not is_for_cpu():  # Or XLA transposes the first kernel and its gradient in each update.
            inputs = jnp.broadcast_to(inputs, (len(params["layer0"]["bias"]), *inputs.shape[-2:]))
        layers, is_own = layers_of(params), inputs.ndim == 3
        if isinstance(biases := layers[0]["bias"], tuple):
            apart = (
                [{k: x[at] for k, x in layer.items()} for layer in layers]
                for at in range(len(biases))
            )
            outputs = jnp.stack(
                [of_member(own, inputs[at] if is_own else inputs) for at, own in enumerate(apart)]
            )
        else:
            outputs = jax.vmap(of_member, (0, 0 if is_own else None))(layers, inputs)
        raw_mean, raw = jnp.split(outputs, 2, -1)
        # Either bound may pass the other in training, so they are applied in this order.
        upper, lower, mean, std, unit, varies = (
            jax.lax.broadcast_to_rank(column, raw.ndim)
            for column in (
                params["max_logvar"],
                params["min_logvar"],
                scales.change_mean,
                scales.change_std,
                scales.bound_unit,
                scales.varies,
            )
        )
        raw += 2 * jnp.log(std / unit)
        bounded = lower + jax.nn.softplus(upper - jax.nn.softplus(upper - raw) - lower)
        return Gaussians(
            mean + jnp.where(varies, raw_mean, 0) * std,
            2 * jnp.log(unit) + jnp.where(varies, bounded, 0),
        )

    def _inputs(self, scales: Scales, obs: Array, action: Array, delta: Array) -> Array:
        parts = [obs, action / 3]
        if self.normalize:
            parts = [
                _standardized(obs, scales.obs_mean, scales.obs_std),
                _standardized(action, scales.action_mean, scales.action_std),
            ]
            delta = delta / scales.time if self.normalize_time else delta
        return jnp.concatenate([*parts, delta[..., None]] if self.timed else parts, -1)


def _draw_each(
    draw: Callable[..., Array], keys: PRNGKeyArray, shapes: Sequence[tuple[int, ...]]
) -> list[Array]:
    """Return `draw(key, shape)` for each pair, from one draw, since each is slow to compile."""
    sizes = [math.prod(shape) for shape in shapes]
    drawn = jax.vmap(lambda key: draw(key, (max(sizes),)))(keys)
    return [drawn[at, : sizes[at]].reshape(shape) for at, shape in enumerate(shapes)]


def _standardized(
    x: Float[Array, "*rows n"], mean: Float[Array, " n"], std: Float[Array, " n"]
) -> Float[Array, "*rows n"]:
    return (x - jnp.broadcast_to(mean, x.shape)) / jnp.broadcast_to(std, x.shape)


def layers_of(params: Params) -> list[dict[str, Array]]:
    """List the layers from the input to the output."""
    return [params[f"layer{at}"] for at in range(sum(name.startswith("layer") for name in params))]
