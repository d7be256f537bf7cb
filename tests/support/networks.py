"""Modules that a user might write. Between them they use every primitive that can be exported."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.gelu(nn.LayerNorm()(nn.Dense(8)(x)))
        x = x + nn.softplus(nn.RMSNorm()(nn.Dense(8)(x)))
        return nn.elu(nn.glu(nn.Dropout(0.5, deterministic=True)(x)))


class Convolutional(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Conv(4, (3, 2), strides=2)(x)
        x = nn.relu(nn.GroupNorm(2)(x))
        x = nn.Conv(4, (3, 3), kernel_dilation=2, feature_group_count=2)(x)
        pools = nn.max_pool(x, (2, 2), (2, 2), "SAME"), nn.avg_pool(x, (3, 2), (2, 2), "SAME")
        return jnp.concatenate(pools, -1).reshape(len(x), -1)


class Sequential(nn.Module):
    """Takes a sequence: each row of its input is a token."""

    @nn.compact
    def __call__(self, x):
        x = nn.Conv(4, (2,), padding="CAUSAL")(x) + nn.Embed(2, 4)((x[..., 0] > 0).astype(int))
        x = x + nn.MultiHeadDotProductAttention(2)(
            x, mask=np.tri(x.shape[1], dtype=bool)[None, None]
        )
        each = nn.Conv(2, (3,))(x[..., None]).min(-1)
        return jnp.einsum("st,btf->bsf", np.eye(x.shape[1])[::-1], each).mean(1)


class Arithmetic(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.remat(nn.Dense)(4)(x)
        is_mild = ((x > -1) & (x <= 1)) | ~(x >= -2)
        parts = [
            jnp.where(is_mild, jnp.sin(x), jnp.cos(x)) + jnp.sign(x) * jnp.log1p(jnp.abs(x)),
            jnp.roll(x, 1, -1)[:, ::-1] ** 3 / 9 + jax.lax.stop_gradient(1 + x**2) ** -0.5,
            jnp.tile(x[:, [3, 0]], (1, 2)) + jax.lax.clamp(-0.5, x, 0.5) + jnp.floor(x),
            nn.one_hot(x.argmax(-1), 4) + nn.gelu(x, approximate=False),
            jnp.ones_like(x),
        ]
        return jnp.stack(parts, 1).reshape(len(x), -1)


MODULES = {
    "normalised": (Normalised(), (5,)),
    "convolutional": (Convolutional(), (9, 7, 2)),
    "sequential": (Sequential(), (3, 5)),
    "arithmetic": (Arithmetic(), (5,)),
}
"""Each with the shape of one of its observations."""
