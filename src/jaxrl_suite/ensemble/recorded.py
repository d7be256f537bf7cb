"""A fixed set of transitions: its split, and the scales that come from the training side."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxrl_suite.ensemble.config import FILES, EnsembleConfig
from jaxrl_suite.ensemble.data_source import Batch, DataSource, Sample
from jaxrl_suite.ensemble.log import Log, select
from jaxrl_suite.ensemble.network import Scales
from jaxrl_suite.errors import InputError
from jaxrl_suite.trainer import Hyper

_RESOLUTION = 1e-6
"""A spread below this share of a column's size is rounding."""


class Recorded(DataSource):
    """A log, split. Its `scales` and `dt` are those given, or else measured.

    Attributes:
        held_out: Every row that training never sees.
        trained_on: The others.
    """

    def __init__(
        self,
        config: EnsembleConfig,
        log: Log,
        scales: Scales | None = None,
        dt: float | None = None,
    ) -> None:
        self.obs_names, self.action_names, self.notes = log.obs_names, log.action_names, log.notes
        self.time_unit = log.time_unit
        is_held = np.zeros(len(log.obs), bool)
        if config.validation_size:
            if len(log.obs) < 2:
                raise InputError("The data has one transition, which cannot be split. Log more.")
            is_held = hold_out(log.episode, config.validation_fraction, config.data_seed)
            if config.origin == FILES or np.ptp(log.episode) == 0:
                self.notes += (_describe_split(log.episode, is_held),)
        train, self.held_out = select(log, ~is_held), select(log, is_held)
        self.trained_on, self.size = train, len(train.obs)
        self.dt = dt or _model_step(config, train.delta)
        scales = scales or measure_scales(train)
        if fixed := [name for name, x in zip(log.obs_names, scales.varies, strict=True) if not x]:
            if len(fixed) == len(log.obs_names):
                raise InputError("No observation varies in the data, so there is nothing to learn.")
            self.notes += (
                f"The change of {', '.join(fixed)} is the same in every training row. The model "
                "repeats it, and the NLL leaves it out.",
            )
        held = as_batch(self.held_out)
        spread = evenly(len(held.obs), config.validation_size)
        self.data = {
            "scales": scales,
            "train": as_batch(train),
            "validation": jax.tree.map(lambda x: x[spread], held),
        }

    def rows(self, hyper: Hyper, data: Any, key: PRNGKeyArray, ids: Int[Array, " rows"]) -> Batch:
        return jax.tree.map(lambda x: x[ids], data["train"])

    def validation(self, hyper: Hyper, data: Any) -> Sample:
        return Sample(data["validation"])


def _model_step(config: EnsembleConfig, delta: Float[np.ndarray, " rows"]) -> float:
    """Return the config's `dt`, if the data teaches steps of that length, or else the median."""
    median = float(f"{np.median(delta):.6g}")
    taught = delta if config.model == "pe" else np.array([median, delta.mean()])
    if config.dt and not 0.95 * taught.min() <= config.dt <= 1.05 * taught.max():
        raise InputError(
            f"dt={config.dt:g} would be the model's step, but the data's steps are of about "
            f"{median:g} ({delta.min():.3g} to {delta.max():.3g}). Drop dt."
        )
    return config.dt or median


def hold_out(
    episode: Int[np.ndarray, " rows"], fraction: float, seed: int
) -> Bool[np.ndarray, " rows"]:
    """Mark random whole episodes that come near `fraction` of the rows; of one episode, its end."""
    _, episode, lengths = np.unique(episode, return_inverse=True, return_counts=True)
    wanted = fraction * len(episode)
    if len(lengths) == 1:
        return np.arange(len(episode)) >= np.clip(len(episode) - round(wanted), 1, len(episode) - 1)
    # RandomState's stream is frozen, so that a run splits alike under every NumPy.
    order = np.random.RandomState(seed).permutation(len(lengths))
    chosen, rows = [], 0
    for number in order:
        if rows + lengths[number] / 2 < wanted and rows + lengths[number] < len(episode):
            chosen.append(number)
            rows += lengths[number]
    return np.isin(episode, chosen or order[lengths[order].argmin()])


def _describe_split(episode: Int[np.ndarray, " rows"], is_held: Bool[np.ndarray, " rows"]) -> str:
    count, held = len(np.unique(episode)), len(np.unique(episode[is_held]))
    if count == 1:
        return (
            f"The data is 1 episode, so its last {is_held.sum():,} rows are the validation set. "
            "Whole episodes would test the model better."
        )
    return (
        f"The data has {count:,} episodes. Validation holds out {held:,} of them, with "
        f"{is_held.sum():,} of the {len(episode):,} rows."
    )


def evenly(size: int, most: int) -> Int[np.ndarray, " count"]:
    """Pick at most `most` of `arange(size)`, evenly spread."""
    return np.arange(min(size, most)) * size // max(min(size, most), 1)


def as_batch(log: Log) -> Batch:
    """Round to float32 after taking the changes, which may be far smaller than the values."""
    columns: Any = (log.obs, log.action, log.delta, log.next_obs - log.obs)
    return Batch(*(column.astype(np.float32) for column in columns))


def measure_scales(log: Log) -> Scales:
    """Standardise every column, and measure the bounds in each change's deviation.

    So nothing that the networks or the optimiser see depends on a column's unit.
    """
    change = log.next_obs - log.obs
    obs_std, typical = _spread(log.obs), np.abs(change).max(0)
    # The second term is what rounding leaves of a steady change in a large value.
    floor = _RESOLUTION * typical + 1e-14 * np.abs(log.obs).max(0)
    varies = change.std(0) > floor
    change_std = np.where(varies, change.std(0), _RESOLUTION * obs_std)
    numbers = (
        *(log.obs.mean(0), obs_std, log.action.mean(0), _spread(log.action)),
        *(4 * log.delta.mean(), change.mean(0), change_std, change_std),
    )
    return Scales(*(np.asarray(x, np.float32) for x in numbers), varies)  # type: ignore[arg-type, call-arg]


def _spread(x: Float[np.ndarray, "rows k"]) -> Float[np.ndarray, " k"]:
    """Return each column's deviation; for a constant one, its size, or 1 if that is 0."""
    size = np.abs(x).max(0)
    return np.where(x.std(0) > _RESOLUTION * size, x.std(0), np.where(size > 0, size, 1))
