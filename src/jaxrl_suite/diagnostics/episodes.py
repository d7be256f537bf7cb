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

    # The window slides along the old entries followed by the rollout's finished episodes.
    ended, size = dones.ravel(), len(episodes.window)
    new = ended.sum(dtype=jnp.int32)
    slots = jnp.where(ended, size - 1 - new + jnp.cumsum(ended), -1)
    sources = jnp.arange(size) + new
    sources = sources.at[slots].set(
        size + jnp.arange(ended.size), mode="drop", wrap_negative_indices=False
    )
    window = jnp.concatenate([episodes.window, totals.reshape(-1, len(FIELDS))])[sources]
    filled = jnp.minimum(episodes.filled + new, size)

    metrics: Metrics = {
        "Diagnostics/NewCompletedTrajs": Count(new),
        "Diagnostics/StepsInTrajWindow": Latest(window[:, 0].astype(jnp.int32).sum()),
        "Diagnostics/CumCompletedTrajs": Total(new),
        **{name: Window(window[:, index], filled) for index, name in enumerate(FIELDS)},
    }
    return Episodes(running, discount, window, filled), metrics


def recent_return(episodes: Episodes) -> Float[Array, ""]:
    """The mean return in the window, or 0 while it is empty."""
    return episodes.window[:, FIELDS.index("Return")].sum() / jnp.maximum(episodes.filled, 1)
