"""Encoders for the entries of a dictionary or tuple, which reach a network joined in one vector."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from jaxrl_suite.envs import entries
from jaxrl_suite.envs.entries import Entries, Entry
from jaxrl_suite.envs.simulators.recipe import SMALLEST_IMAGE
from jaxrl_suite.errors import InputError
from jaxrl_suite.nets.encoders import BUILT_IN, MLP, build_encoder
from jaxrl_suite.nets.layers import ACTIVATIONS
from jaxrl_suite.ppo.config import PPOConfig

_NARROWEST = 16


class View(NamedTuple):
    """The spans of the joined observation that one encoder reads, and the shape that they form."""

    spans: tuple[tuple[int, int], ...]
    shape: tuple[int, ...] = (-1,)
    has_channels_first: bool = False

    def of(self, x: Float[Array, "batch joined"]) -> Float[Array, "batch *entry"]:
        """Cut it out of a batch. An image has its channels put last."""
        x = jnp.concatenate([x[:, start:stop] for start, stop in self.spans], 1)
        x = x.reshape(len(x), *self.shape)
        return jnp.moveaxis(x, 1, -1) if self.has_channels_first and x.ndim == 4 else x


class EntryEncoder(nn.Module):
    """An encoder for each view and, if there are several, one more over all their features."""

    views: tuple[View, ...]
    entries: tuple[nn.Module, ...]
    joint: nn.Module | None = None

    def __call__(self, x: Float[Array, "batch joined"]) -> Float[Array, "batch ..."]:
        pairs = zip(self.views, self.entries, strict=True)
        features = [encode(view.of(x)) for view, encode in pairs]
        return features[0] if self.joint is None else self.joint(jnp.concatenate(features, 1))


def encoders_for(config: PPOConfig, listed: Entries | None) -> dict[str, nn.Module]:
    """Build the encoder of each network, for the entries of `actor_obs` and of `critic_obs`."""
    actor = entries.choose(listed, config.actor_obs, "actor_obs")
    critic = entries.choose(listed, config.critic_obs, "critic_obs")
    if actor == critic:
        return dict.fromkeys(("policy_net", "value_net"), _encoder(config, listed or (), actor))
    if config.architecture == "single":
        raise InputError(
            "actor_obs and critic_obs choose different entries, and architecture=single has one "
            "encoder for both. Set architecture=separate, or make them the same."
        )
    seen = {"policy_net": actor, "value_net": critic}
    return {net: _encoder(config, listed or (), own) for net, own in seen.items()}


def _encoder(config: PPOConfig, listed: Entries, seen: Entries) -> nn.Module:
    images, spans = _images(config, listed), entries.spans_of(listed)
    if not images:
        view = View(tuple(spans[x] for x in seen))
        encoder = build_encoder(config)
        return encoder if seen == listed else EntryEncoder((view,), (encoder,))

    def dense() -> nn.Module:
        return MLP((max(config.widest, _NARROWEST),), ACTIVATIONS[config.final_activation])

    def view_of(entry: Entry) -> View:
        if entry not in images:
            return View((spans[entry],))
        is_stacked = config.frame_stack > 1  # Stacking has put the channels last already.
        return View((spans[entry],), entry.shape, entry.has_channels_first and not is_stacked)

    return EntryEncoder(
        tuple(map(view_of, seen)),
        tuple(build_encoder(config) if x in images else dense() for x in seen),
        None if len(seen) == 1 and seen[0] in images else dense(),
    )


def _images(config: PPOConfig, listed: Entries) -> Entries:
    """List what a convolutional `network` reads. A small table counts only if nothing else does."""
    if config.network == "mlp" or config.network not in BUILT_IN:
        return ()
    others = [x for x in listed if x.keys and x not in entries.of_mask(listed)]
    grids = tuple(x for x in others if len(x.shape) in (2, 3))
    return tuple(x for x in grids if len(x.shape) == 3 or min(x.shape) >= SMALLEST_IMAGE) or grids
