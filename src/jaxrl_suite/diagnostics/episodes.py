"""Statistics of training episodes, kept on the device under rlpyt's names."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxrl_suite.trainer import Count, Latest, Metrics, Total, Window

WINDOW = 100
FIELDS = ("Length", "Return", "NonzeroRewards", "DiscountedReturn")


class Episodes(NamedTuple):
    """The episodes under way, and the last finished ones, newest last."""

    running: Float[Array, "envs fields"]
    discount: Float[Array, " envs"]
    window: Float[Array, "window fields"]
    filled: Int[Array, ""]


def init_episodes(num_envs: int, window: int = WINDOW) -> Episodes:
    """Return the state before any step."""
    return Episodes(
        running=jnp.zeros((num_envs, len(FIELDS))),
        discount=jnp.ones(num_envs),
        window=jnp.zeros((window, len(FIELDS))),
        filled=jnp.zeros((), jnp.int32),
    )


def record_episodes(
    episodes: Episodes,
    rewards: Float[Array, "time envs"],
    dones: Bool[Array, "time envs"],
    gamma: Float[Array, ""],
) -> tuple[Episodes, Metrics]:
    """Account for a rollout's raw rewards, and return the episode metrics."""

    def advance(
        carry: tuple[Array, Array], step: tuple[Array, Array]
    ) -> tuple[tuple[Array, Array], Array]:
        (running, discount), (reward, done) = carry, step
        running += jnp.stack([jnp.ones_like(reward), reward, reward != 0, discount * reward], -1)
        return (jnp.where(done[:, None], 0, running), jnp.where(done, 1, discount * gamma)), running

    start = (episodes.running, episodes.discount)
    (running, discount), totals = jax.lax.scan(advance, start, (rewards, dones))

    window = slide(episodes.window, totals.reshape(-1, len(FIELDS)), dones.ravel())
    new = dones.sum(dtype=jnp.int32)
    filled = jnp.minimum(episodes.filled + new, len(window))

    metrics: Metrics = {
        "Diagnostics/NewCompletedTrajs": Count(new),
        "Diagnostics/StepsInTrajWindow": Latest(window[:, 0].astype(jnp.int32).sum()),
        "Diagnostics/CumCompletedTrajs": Total(new),
        **{name: Window(window[:, index], filled) for index, name in enumerate(FIELDS)},
    }
    return Episodes(running, discount, window, filled), metrics


def restart_episodes(
    episodes: Episodes,
    rewards: Float[Array, "time envs"],
    dones: Bool[Array, "time envs"],
    gamma: Float[Array, ""],
) -> Episodes:
    """Drop the episodes under way for those that these steps leave open. None is reported."""
    fresh = init_episodes(len(episodes.running), 1)
    if len(rewards):
        fresh, _ = record_episodes(fresh, rewards, dones, gamma)
    return episodes._replace(running=fresh.running, discount=fresh.discount)


def slide(
    window: Float[Array, "size *rest"], entries: Float[Array, "n *rest"], is_new: Bool[Array, " n"]
) -> Float[Array, "size *rest"]:
    """Append the new ones among `entries`, and keep the last `size`."""
    size, new = len(window), is_new.sum(dtype=jnp.int32)
    slots = jnp.where(is_new, size - 1 - new + jnp.cumsum(is_new), -1)
    sources = jnp.arange(size) + new
    sources = sources.at[slots].set(
        size + jnp.arange(is_new.size), mode="drop", wrap_negative_indices=False
    )
    return jnp.concatenate([window, entries])[sources]


def recent_return(episodes: Episodes) -> Float[Array, ""]:
    """The mean return in the window, or 0 while it is empty."""
    return episodes.window[:, FIELDS.index("Return")].sum() / jnp.maximum(episodes.filled, 1)
