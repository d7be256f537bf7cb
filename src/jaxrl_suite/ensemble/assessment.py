"""A model against a log: each column's error over several steps, and its intervals' coverage."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxrl_suite.ensemble import losses
from jaxrl_suite.ensemble.data_source import Batch
from jaxrl_suite.ensemble.log import Log
from jaxrl_suite.ensemble.model import Model
from jaxrl_suite.ensemble.recorded import as_batch, evenly

HORIZONS = (1, 5, 20)
_MOST_STARTS = 4096
"""Starts of the longer predictions, spread over the log. One step is tried from every row."""

_BLOCK = 1024


def assess(model: Model, log: Log) -> dict[str, Any]:
    """Return `losses.summarize`'s metrics, and `columns`: each one's `name`, `rmse` and `coverage`.

    `rmse` maps a number of steps to the error of following the model's mean for that long under the
    logged actions. It is NaN where no stretch of the log is that long without a gap.
    """
    batch = as_batch(log)
    errors = _in_blocks(_row_errors, model, batch)
    summary = losses.summarize(errors, batch.delta, model.dt, model.weights.scales.varies)
    rmse = {1: _root_mean_square(errors.error)}
    for steps in HORIZONS[1:]:
        starts = _starts(log, steps)
        obs = log.obs[starts]
        for rows in (starts + step for step in range(steps) if len(starts)):
            given = Batch(*(x[rows] for x in batch))._replace(obs=obs.astype(np.float32))
            obs = obs + _in_blocks(_mean_change, model, given)
        rmse[steps] = _root_mean_square(obs - log.next_obs[starts + steps - 1])
    return {
        "score": float(summary["nll"]),
        **{name: float(value) for name, value in summary.items()},
        "rows": len(log.obs),
        "columns": [
            {
                "name": name,
                "rmse": {str(steps): float(each[at]) for steps, each in rmse.items()},
                "coverage": float(errors.covered[:, at].mean()),
            }
            for at, name in enumerate(model.obs_names)
        ],
    }


def _starts(log: Log, steps: int) -> Int[np.ndarray, " starts"]:
    stretch = (~log.follows).cumsum()
    starts = np.flatnonzero(stretch[: 1 - steps] == stretch[steps - 1 :])
    return starts[evenly(len(starts), _MOST_STARTS)]


def _root_mean_square(errors: Float[np.ndarray, "rows n"]) -> Float[np.ndarray, " n"]:
    with np.errstate(all="ignore"):
        return np.sqrt((errors.astype(np.float64) ** 2).sum(0) / len(errors))


def _in_blocks(function: Callable[[Model, Batch], Any], model: Model, batch: Batch) -> Any:
    """Apply a compiled function to blocks of one size, so that a log's length does not matter."""
    rows = len(batch.obs)
    blocks = np.resize(np.arange(rows), (-(-rows // _BLOCK), _BLOCK))
    found = [jax.device_get(function(model, Batch(*(x[ids] for x in batch)))) for ids in blocks]
    return jax.tree.map(lambda *each: np.concatenate(each)[:rows], *found)


@jax.jit
def _row_errors(model: Model, batch: Batch) -> losses.RowErrors:
    return losses.row_errors(batch.change, model.members(*batch[:3]), model.weights.scales.varies)


@jax.jit
def _mean_change(model: Model, batch: Batch) -> Float[Array, "rows n"]:
    return model.members(*batch[:3]).means.mean(0)
